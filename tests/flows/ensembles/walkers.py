"""A noisy model that uses all that a member may: fields, reductions, loops, a clock, a flag and the step's number."""

import itertools

import numpy as np
import ti_flows

KERNELS = """
import os, time
import ti_runtime as ti

Array = ti.types.ndarray()
visits = ti.field(ti.i32, 6)
visits.fill(3)

@ti.kernel
def scatter(x: Array, push: ti.math.vec2):
    for i in x:
        x[i] = ti.random() + push.x - push.y

@ti.kernel
def walk(x: Array, total: Array, t: Array, rate: ti.f32, step: ti.i32):
    total[None] = 0
    for i in x:
        x[i] += rate * (ti.random() - 0.4) + step * 1e-4
        total[None] += x[i]
        visits[i % 6] += x[i] > 1
    t[None] += rate * (0.5 + ti.random())

@ti.kernel
def judge(total: Array, far: Array, busy: Array, limit: ti.f32):
    far[None] = total[None] > limit
    busy[None] = 1

@ti.kernel
def relax(x: Array, busy: Array):
    x[0] *= 0.9
    busy[None] = ti.random() < 0.5

@ti.kernel
def jump(x: Array, size: ti.template()):
    x[1] += size

@ti.kernel
def divide(x: Array, step: ti.i32, at: ti.i32):
    x[2] /= (step != at) * 1.0

def pause():
    time.sleep(0.004 * ("PAUSES" in os.environ))
"""
JOB = """
kernels: walk.py
arch: cpu
params: {rate: 0.5, push: [0.5, 0.25], limit: 400, turns: 1, at: -1}
derived: {half: rate / 2}
arrays:
  x: {dtype: f32, shape: [300], dims: [walker], units: m}
  total: {dtype: f32, shape: []}
  t: {dtype: f64, shape: []}
  far: {dtype: i32, shape: []}
  busy: {dtype: i32, shape: []}
coords: {walker: {start: 1, step: 2}}
init: scatter(x, push)
step:
  - repeat: turns
    do: walk(x, total, t, 2 * half, 7)
  - judge(total, far, busy, limit)
  - {repeat_while: busy, max: 3, do: "relax(x, busy)"}
  - {every: 3, do: "jump(x, 1)"}
steps: 11
save: {every: 4, arrays: [x, total, visits]}
ensemble: {rate: [0.5, 2], seeds: 3}
"""


def run(changes=None, **options):
    return ti_flows.run("walk.yaml", changes or {}, local=True, **options)


def members(data):
    for index in itertools.product(*map(range, data.status.shape)):
        yield data.isel(dict(zip(data.status.dims, index, strict=True)))


def assert_as_single_runs(changes, output="runs/walk", names=("series",)):
    """Each member of the output has the bits of the job run alone with its values. Gives those runs' results."""
    job, results = ti_flows.load("walk.yaml", changes), []
    for index, member in enumerate(members(ti_flows.open(output))):
        own = {name: str(member[name].item()) for name in job.varied}
        own = [f"{'params.' * (name in job.params)}{name}={value}" for name, value in own.items()]
        kept = {key: value for key, value in changes.items() if not key.startswith(("ensemble", "sweep"))}
        single = ti_flows.load(ti_flows.load("walk.yaml", kept | {"ensemble": None, "output": f"one/{index}"}), own)
        results.append(result := ti_flows.run(single, local=True, overwrite=True))
        assert (member.status, member.last_step) == ("finished", result.step)
        for name in names:
            alone, among = result.open(name), list(members(ti_flows.open(output, name)))[index]
            along, count = among.step.dims[0], alone.sizes["step"]
            rows = np.isin(among.step, alone.step) if along == "step" else np.arange(among.step.size) < count
            assert among.snapshots_saved == count == rows.sum()
            for key in (*alone.data_vars, *alone.coords.keys() - {"status"}):
                found = among[key].isel({along: rows}, missing_dims="ignore").values
                assert found.astype(alone[key].dtype).tobytes() == alone[key].values.tobytes(), (own, name, key)
                assert key in among.coords or along not in among[key].dims or among[key][~rows].isnull().all()
    return results
