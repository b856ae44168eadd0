"""`fit` on solvers as people write them: classes with fields, whose Python steps, reads back and writes."""

import math

import numpy as np
import pytest
import ti_flows
from scipy.optimize import minimize_scalar
from ti_flows.stages import live
from ti_flows.stages.fitting.by_graph import GraphProblem
from ti_flows.stages.fitting.choosing import problem_of

from tests.runtime.ad.helpers import differences

SOLVER = """
import math
import time

import numpy as np
import taichi as ti

ti.init(default_fp=ti.f64)

@ti.data_oriented
class String:
    def __init__(self, n, scale=1.0):
        self.u, self.new, self.stiffness = (ti.field(float, n) for _ in range(3))
        self.wind, self.misfit = ti.Vector.field(2, float, ()), ti.field(float, ())
        self.u.from_numpy(np.sin(np.arange(n)))
        self.stiffness.fill(0.5)
        self.time, self.rate, self.peaks, self.shown = 0.0, 0.0, [], np.zeros(n)

    @ti.kernel
    def relax(self, u: ti.template(), new: ti.template(), dt: float):
        for i in u:
            pull = u[(i + 1) % u.shape[0]] - u[i] + self.wind[None].dot(ti.Vector([1, u[i]]))
            new[i] = u[i] + dt * self.stiffness[i] * ti.sin(pull)

    @ti.kernel
    def push(self, force: ti.types.ndarray(), shown: ti.types.ndarray(), u: ti.template()):
        for i in u:
            u[i] += force[i]
            shown[i] = u[i]

    @ti.kernel
    def peak(self, u: ti.template()) -> float:
        found = 0.0
        for i in u:
            ti.atomic_max(found, abs(u[i]))
        return found

    @ti.kernel
    def measure(self, u: ti.template()):
        for i in u:
            self.misfit[None] += (u[i] - 0.1 * i) ** 2

    @ti.kernel
    def decay(self):
        for i in self.u:
            self.u[i] *= 1 - self.rate

    @ti.kernel
    def times(self, factor: ti.template()):
        for i in self.u:
            self.u[i] *= factor

    def blow(self, wind):
        self.wind[None] = wind
        self.wind[None].y = wind[1] ** 2

    def step(self, rate, adapts):
        self.peaks.append(self.peak(self.u))
        dt = math.sqrt(rate) / (1 + self.peaks[-1] * adapts)
        self.relax(self.u, self.new, dt)
        self.u, self.new = self.new, self.u
        self.time += dt
        self.u[0] = math.cos(rate * self.time)
        self.push(rate * np.linspace(0, 0.1, self.u.shape[0]), self.shown, self.u)
        self.new.copy_from(self.u)
        self.measure(self.new)

    def captures(self, rate):
        self.rate = rate
        self.decay()

    def bakes(self, rate):
        self.times(rate)

    def wanders(self, rate):
        self.u[1] = rate + time.time_ns() % 1_000_003

    def jitters(self, rate):  # by far less than the number, and by far more than a step of the rate
        with open("calls", "a") as calls:  # No checkpoint holds it.
            calls.write(".")
            self.u[1] = 3e4 + 1e-3 * rate + 0.1 * math.sin(calls.tell())
        self.measure(self.u)

    def leaps(self, rate):
        self.u[1] = rate == 0.3

    def hides(self):
        self.shown[:] = np.float32(300 + self.new.to_numpy())
        self.misfit[None] = ((self.shown - 305) ** 2).sum()
"""
JOB = """
kernels: solver.py
arch: cpu
params: {rate: 0.3, wind: [0.1, -0.4], adapts: 0, scale: 1.0}
model: String(6, scale)
arrays: {stiffness: {is: model.stiffness}, misfit: {is: model.misfit}, peak: {is: model.time}}
init: model.blow(wind)
step: model.step(rate, adapts)
steps: 5
save: {arrays: [misfit]}
fit: {minimize: misfit, vary: {rate: {min: 0.01, max: 0.75}}, iterations: 30}
output: out
"""


def misfit(rate=0.3, wind=(0.1, -0.4), stiffness=0.5, adapts=0):
    u, time, total = np.sin(np.arange(6)), 0.0, 0.0
    for _ in range(5):
        dt = math.sqrt(rate) / (1 + abs(u).max() * adapts)
        u = u + dt * stiffness * np.sin(np.roll(u, -1) - u + wind[0] + wind[1] ** 2 * u)
        time += dt
        u[0] = math.cos(rate * time)
        u += rate * np.linspace(0, 0.1, 6)
        total += ((u - 0.1 * np.arange(6)) ** 2).sum()
    return total


@pytest.fixture
def job(folder):
    folder.write("solver.py", SOLVER)
    return folder.write("solver.yaml", JOB)


def at_the_start(job, overrides):
    job = ti_flows.stages.build(ti_flows.load(job, overrides)).job
    with live.session(job) as session:
        problem, simulation = problem_of(job, session), session.simulation(job)
        found = [problem.evaluate(simulation, problem.start(simulation)) for _ in range(2)]
    ti_flows.stages.end_session()
    np.testing.assert_equal(*found)
    return problem, *found[0]


def test_the_gradient_follows_params_through_python_and_an_adaptive_step(job):
    _, loss, gradient = at_the_start(job, {"params.adapts": 1, "fit.vary.wind": {}})
    assert loss == pytest.approx(misfit(adapts=1))
    assert gradient["rate"] == pytest.approx(differences(lambda rate: misfit(rate, adapts=1), 0.3), 1e-5)
    assert gradient["wind"] == pytest.approx(differences(lambda wind: misfit(wind=wind, adapts=1), [0.1, -0.4]), 1e-5)


def test_the_gradient_by_a_field_is_found_though_python_reads_what_depends_on_it(job):
    _, _, gradient = at_the_start(job, {"fit.vary.stiffness": {"min": 0.5}})
    assert gradient["stiffness"] == pytest.approx(differences(lambda each: misfit(stiffness=each), np.full(6, 0.5)))
    assert gradient["rate"] == pytest.approx(differences(misfit, 0.3), 1e-5)


def test_a_model_whose_step_is_only_kernels_is_one_graph(job):
    step = ["model.relax(model.u, model.new, rate)", "model.measure(model.new)"]
    problem, _, gradient = at_the_start(job, {"init": [], "step": step, "steps": 1, "fit.vary.stiffness": {}})

    def exact(stiffness):
        u = np.sin(np.arange(6))
        return ((u + 0.3 * stiffness * np.sin(np.roll(u, -1) - u) - 0.1 * np.arange(6)) ** 2).sum()

    assert isinstance(problem, GraphProblem)
    assert gradient["stiffness"] == pytest.approx(differences(exact, np.full(6, 0.5)))


def test_a_solver_is_fitted_goes_further_and_ends_with_a_clean_run(job):
    best = minimize_scalar(misfit, bounds=(0.01, 0.75), options={"xatol": 1e-8})
    ti_flows.run(job, {"fit.iterations": 1}, local=True)
    result = ti_flows.run(job, local=True)
    assert result.open("fit").rate[-1] == pytest.approx(best.x, abs=1e-4)
    assert result.open().misfit[-1] == pytest.approx(best.fun)


@pytest.mark.filterwarnings("ignore:.*captured")
@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        ({"params.adapts": 1, "fit.vary.stiffness": {}}, r"dt of kernel relax at .*solver.py:\d+ depends on stiffness"),
        ({"step": "model.captures(rate)"}, "self.rate is now .*, but kernel decay captured 0.3"),
        ({"step": "model.bakes(rate)"}, "kernel times is compiled anew for other values"),
        ({"step": "model.wanders(rate)"}, "what Python writes at .* differs between two runs from the same values"),
        ({"step": "model.jitters(rate)"}, "what Python writes at .* differs between two runs from the same values"),
        ({"step": "model.leaps(rate)"}, "what Python writes at .* has no slope at these values"),
        (
            {"step": "model.hides()", "arrays.zeros": {"is": "model.new"}, "fit.vary": {"zeros": {}}},
            "what Python writes at .* depends on zeros through Python",
        ),
        ({"fit.vary.scale": {}}, "cannot vary scale: it is built into the model"),
        ({"fit.minimize": "peak"}, "peak must be one float, in an ndarray or a field"),
    ],
)
def test_what_no_gradient_can_follow_is_refused_with_the_reason(job, folder, overrides, text):
    with pytest.raises(ti_flows.JobError, match=text):
        ti_flows.run(job, overrides, local=True)
    assert not (folder.path / "out").exists()
