"""Makes the archive of a release: job files, and the stores that the release wrote for them.

The archives beside this file are what their releases wrote: never make one again. For a new release, in an empty folder
and with that release installed:

    python make.py CHECKOUT ARCHIVE.tar.xz
"""

import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import yaml

SIMULATIONS = {
    "cavity": {"n": 8},
    "dam_break": {"n": 16, "particles": 40},
    "gray_scott": {"n": 12},
    "heat": {"n": 16},
    "ising": {"n": 8},
    "nbody": {"n": 8},
    "taylor_green": {"n": 8},
}
FILES = {
    "rates.py": "GROWTH = 3\n",
    "fields.py": '''
"""Fields that are made in an order other than that of their use, and that different paths lead to."""
import numpy as np
import ti_runtime as ti
from rates import GROWTH

ti.init(debug=True)
unused = ti.field(ti.i32, 4)
depth = ti.field(ti.f32, 4)
depth.from_numpy(np.arange(4) / 2)


@ti.data_oriented
class Model:
    def __init__(self):
        self.history = [ti.field(ti.i32, 4), ti.field(ti.i32, 4)]
        self.cells = ti.Struct.field({"age": ti.i32, "noise": ti.u32}, shape=4)
        self.history[1].from_numpy(np.arange(4))

    @ti.kernel
    def advance(self):
        for i in total:
            assert total[i] >= 0
            self.history[0][i], self.history[1][i] = self.history[1][i], self.history[0][i] + self.history[1][i]
            self.cells[i].age += 1
            self.cells[i].noise ^= ti.random(ti.u32)
            total[i] += GROWTH * self.history[0][i] + self.cells[i].age
            noise[i] = self.cells[i].noise


model = Model()
total, noise = ti.field(ti.i32, 4, name="total"), ti.field(ti.u32, 4)
''',
    "fields.yaml": """
{kernels: fields.py, seed: 3, step: model.advance(), steps: 4, save: {every: 2, arrays: [total, noise, depth]}}
""",
    "kernels.py": """
import ti_runtime as ti


@ti.kernel
def advance(x: ti.types.ndarray(dtype=ti.u32, ndim=1), add: ti.u32):
    for i in x:
        x[i] = x[i] * 1664525 + add


@ti.kernel
def brighten(image: ti.types.rw_texture(num_dimensions=1, fmt=ti.Format.rgba8), by: ti.types.ndarray()):
    for i in by:
        image.store(ti.Vector([i]), image.load(ti.Vector([i])) + by[i] / 255)
""",
    "texture.yaml": """
kernels: kernels.py
arrays: {image: {texture: rgba8, shape: [3], from: 1}, by: {dtype: f32, from: by.npy}}
step: brighten(image, by)
steps: 4
save: {every: 2, arrays: [image]}
""",
    "counter.yaml": """
kernels: kernels.py
params: {add: 1, spare: 2}
arrays: {x: {dtype: u32, shape: [4], from: 7}}
step: advance(x, add)
steps: 4
save: {arrays: [x]}
checkpoint: {every: 0.2s}
""",
}
# The kinds of job that came with run store 2.
FILES |= {
    "solver.py": """
import numpy as np
import ti_runtime as ti


@ti.data_oriented
class Tally:
    def __init__(self):
        self.marks = ti.field(ti.i32)
        ti.root.pointer(ti.i, 8).dense(ti.i, 4).place(self.marks)
        self.total, self.time, self.draws, self.rng = ti.field(ti.i32, ()), 0.0, [], np.random.default_rng(5)

    @ti.kernel
    def mark(self, at: ti.i32, turn: ti.i32):
        self.marks[at] += turn
        for i in self.marks:
            self.total[None] += self.marks[i]

    def step(self):
        self.draws.append(int(self.rng.integers(32)))
        self.mark(self.draws[-1], len(self.draws))
        self.time += 0.5


@ti.kernel
def shrink(x: ti.types.ndarray(), rate: ti.f32, misfit: ti.types.ndarray()):
    misfit[None] = 0
    for i in x:
        x[i] -= rate * x[i]
        misfit[None] += (x[i] - 0.8**4) ** 2


def sums(results):
    return results.x.isel(step=-1, i=0).to_dataset(name="first")
""",
    "solver.yaml": """
kernels: solver.py
model: Tally()
arrays: {total: {is: model.total}}
step: model.step()
clock: model.time
steps: 4
save: [{every: 2, arrays: [total]}, {name: fine, every: 1, arrays: [total]}]
""",
    "fit.yaml": """
kernels: solver.py
params: {rate: 0.05}
arrays: {x: {dtype: f32, shape: [3], from: 1}, misfit: {dtype: f32, shape: []}}
step: shrink(x, rate, misfit)
steps: 4
fit: {minimize: misfit, vary: {rate: {min: 0.01, max: 0.5}}, iterations: 2}
""",
    "members.yaml": "{extends: counter.yaml, name: members, ensemble: {add: [1, 2], seeds: 3}}\n",
    "study.yaml": """
extends: counter.yaml
name: study
needs: {warm: counter.yaml}
arrays: {x: {from: warm, dims: [i]}}
sweep: {add: [1, 2]}
after: solver.py:sums
""",
}


def command(*words):
    return [sys.executable, "-m", "ti_flows", *words, "arch=cpu"]


def run(*words):
    subprocess.run([*command("run", *words), "--local"], check=True)


def stopped(output, how):
    process = subprocess.Popen([*command("run", "counter.yaml", "steps=1e15", f"output={output}"), "--local"])
    while len(list(Path(output).glob("checkpoints/*/zarr.json"))) < 2:
        time.sleep(0.05)
    process.send_signal(how)
    process.wait()


def make(checkout):
    for name, params in SIMULATIONS.items():
        shutil.copy(checkout / f"configs/{name}.py", ".")
        job = yaml.safe_load((checkout / f"configs/{name}.yaml").read_text())
        job = {key: value for key, value in job.items() if key not in ("sweep", "schedule")}
        job |= {"params": job["params"] | params, "steps": 1}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
        run(f"{name}.yaml")
    for name, text in FILES.items():
        Path(name).write_text(text.lstrip())
    np.save("by.npy", [1, 2, 5])
    for name in ("fields", "texture", "solver", "fit", "members", "study"):
        run(f"{name}.yaml")
    run("counter.yaml", "sweep={add: [1, 2], seeds: 2}", "output=runs/sweep")
    subprocess.run([*command("compile", "counter.yaml"), "-o", "counter.tcm"], check=True)
    run("counter.yaml", "kernels=counter.tcm", "output=runs/module")
    stopped("runs/stopped", signal.SIGTERM)
    stopped("runs/killed", signal.SIGKILL)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
    with tarfile.open(sys.argv[2], "x:xz") as archive:
        archive.add(".", filter=lambda member: None if "__pycache__" in member.name else member)
