"""Kernels, functions and classes that exist only in memory become one file, which does what they do."""

import itertools
import linecache
import re
import runpy
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows.job.cells import values

import ti_runtime as ti
from ti_runtime import tooling

NUMBERS = itertools.count()


@pytest.fixture
def cell(folder):
    """Runs text as a notebook does: in one namespace, with its source only in `linecache`."""

    def run(text):
        name, text = f"<cell {next(NUMBERS)}>", textwrap.dedent(text).lstrip("\n")
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        exec(compile(text, name, "exec"), scope)
        return scope

    ti.init(ti.cpu)
    scope = {"__name__": "__main__"}
    run("import numpy as np\nimport ti_runtime as ti")
    yield run
    ti.reset()


def file_of(kernels, step="probe()", **more):
    return Path(ti_flows.load({"kernels": kernels, "step": [step], "steps": 1, **more}).kernels)


def probed(kernels):
    """What `probe` gives when the file is run, in a program of its own."""
    file = file_of(kernels)
    with tooling.JOBS.visiting():
        ti.init(ti.cpu)
        module = sys.modules["carried"] = type(sys)("carried")
        try:
            exec(compile(file.read_text(), file, "exec"), vars(module))
            return module.probe()
        finally:
            del sys.modules["carried"]
            tooling.JOBS.end()


PYTHON = {
    "values as they are now": """
        dt = 1.0
        def probe(first=dt, *, second=[
            dt]):
            return first, second, dt, odd
        dt, odd = 2.0, (float("inf"), -0.0, 1j, np.float32(0.1), b"\\0", "é'\\n", {2, "a"}, range(3), None, ())
        """,
    "closures that share a name": """
        n = 1
        def counter(n):
            def count():
                nonlocal n
                n += 1
                return f"{n}"
            return count
        a, b = counter(10), counter(20)
        def probe():
            global fresh
            fresh = a(), a(), b(), n
            return fresh
        """,
    "lambdas on one line": """
        twice, less = lambda x: 2 * x, lambda x, k=3: (lambda: x
            - k)()
        def probe():
            return twice(5), less(5)
        """,
    "decorators": """
        import contextlib, functools
        def scaled(k):
            def decorate(f):
                @functools.wraps(f)
                def wrapper(*args):
                    return k * f(*args)
                return wrapper
            return decorate
        @functools.cache
        def fib(n: "Missing") -> np.int8:
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        @contextlib.contextmanager
        def seven():
            yield 7
        @scaled(3)
        def probe():
            with seven() as n:
                return fib(n) + fib.cache_info().currsize
        """,
    "classes": """
        import abc, functools
        class Base(abc.ABC):
            made = 0
            def __init__(self, n):
                self.__n = n
                Base.made += 1
            @property
            def n(self):
                return self.__n
            @n.setter
            def n(self, n):
                self.__n = 2 * n
            @staticmethod
            def text():
                return '''a
          b'''
            @classmethod
            def make(cls):
                return cls(4)
        class Child(Base):
            __slots__ = ("slot",)
            def __init__(self, n):
                super().__init__(n + 1)
                self.slot = self
            @functools.cached_property
            def square(self):
                return self.n**2
            @functools.partial(lambda f: lambda self: f(self) + "!")
            def shout(self):
                return super().text()
        old = Child(1)
        Child.later = lambda self: self.n + 100
        def probe():
            new = Child.make()
            new.n = 3
            return new.square, old.later(), old.slot is old, Base.made, new.shout(), type(old).__name__
        """,
    "records": """
        import collections, dataclasses, enum, typing
        class Edge(enum.IntEnum):
            COLD = 1
            WARM = 5
            def twice(self):
                return 2 * self
        class Point(typing.NamedTuple):
            x: float
            y: float = 2.0
            def total(self):
                return self.x + self.y
        @dataclasses.dataclass(frozen=True)
        class Config:
            kinds: typing.ClassVar[int] = 3
            n: int
            edge: Edge = Edge.WARM
            sizes: list = dataclasses.field(default_factory=list)
        @dataclasses.dataclass(slots=True)
        class Small:
            n: int = 1
        config, point, small = Config(3, sizes=[Point(1.0)]), collections.namedtuple("P", "a b")(1, 2), Small(4)
        def probe():
            changed = dataclasses.replace(config, n=4)
            return repr(changed), changed.edge.twice(), config.sizes[0].total(), point.b, Config.kinds, repr(small)
        """,
    "shared and circular objects": """
        import collections, pathlib, types
        from math import sin as sine
        from numpy import cos
        shared = [np.arange(6.0).reshape(2, 3).T]
        holder = types.SimpleNamespace(items=shared, queue=collections.deque([1], 3), path=pathlib.Path("a"))
        shared.append(holder)
        rng, counts = np.random.default_rng(3), collections.defaultdict(list, a=[1])
        def probe():
            holder.items[0][0, 1] = 9
            same = shared[1] is holder
            return shared[0].tolist(), same, holder.queue, holder.path, rng.random(), counts["b"], sine(1), cos(1)
        """,
    "views of one array": """
        grid = np.asfortranarray(np.arange(12.0).reshape(3, 4))
        row, backwards, apart = grid[1], grid.T[::-1], np.arange(10**8, 10**8 + 9)[:2]
        def probe():
            import math
            row[2] = -math.pi
            return backwards.tolist(), apart.tolist()
        """,
    "names that the file itself uses": """
        float, io, base64, table, big = 1, 2, 3, np.arange(3), 1e999
        def probe():
            return float, io, base64, table.tolist(), big
        """,
}


@pytest.mark.parametrize("case", PYTHON)
def test_python_does_in_the_file_what_it_does_in_memory(cell, case):
    scope = cell(PYTHON[case])
    assert probed({"probe": scope["probe"]}) == scope["probe"]()


def test_kernels_keep_their_types_fields_and_options(cell):
    ti.init(ti.cpu, default_fp=ti.f64)
    cell("""
        real, pair = ti.f32, ti.types.vector(2, float)
        @ti.dataclass
        class Particle:
            at: pair
            mass: float
            @ti.func
            def moment(self):
                return self.at * self.mass
        particles, shift = Particle.field(shape=3), ti.Vector([0.1, 0.2])
        particles.mass.from_numpy(np.array([1.0, 2.0, 3.0]))
        masses, one = particles.mass, Particle(at=[1, 2], mass=0.5)
        grid = ti.field(int, (2, 3), order="ji", offset=(-1, 0))
        grid[-1, 2] = 7
        table = ti.ndarray(ti.math.vec2, 2)
        table.fill(1.5)
        def make(kind, scale):
            @ti.kernel
            def total(extra: ti.types.ndarray(dtype=ti.math.vec2), x: kind) -> float:
                narrow: real = 0.1
                masses[0] = 4
                found = x * scale + narrow + 0.1 + grid[-1, 2] + extra[1].y + one.mass
                for i in range(3):
                    particles[i].at = shift
                return found + particles[0].moment().y + particles[2].mass
            return total
        total = make(ti.i32, 10)
        """)
    scope = cell("def probe():\n    return total(table, 2), grid._loop_order()")
    found = float(20 + np.float32(0.1)) + 0.1 + 7 + 1.5 + 0.5 + 0.8 + 3
    assert probed([scope["probe"]]) == (pytest.approx(found, rel=1e-14), [1, 0])
    assert scope["masses"][0] == 1


def test_the_users_own_modules_come_along_as_they_are_now(cell, folder, monkeypatch):
    folder.write("lab_config.py", "n = 1\ndef bump():\n    global n\n    n += 1\n    return n\nunused = open(__file__)")
    monkeypatch.syspath_prepend(folder.path)
    scope = cell("""
        import lab_config
        lab_config.unused.close()
        n, lab_config.n = 100, 5
        def probe():
            return n, lab_config.bump(), lab_config.n
        """)
    del sys.modules["lab_config"]
    assert probed(scope) == (100, 6, 6)
    assert runpy.run_path(file_of(scope, "lab_config.bump()"), {"__name__": "x"})["bump"]() == 6


def test_of_a_module_only_what_the_job_names_is_taken_and_the_file_does_not_depend_on_the_rest(cell):
    text = "@ti.kernel\ndef step(u: ti.types.ndarray(), k: float):\n    u[0] = k * scale\nscale = {}"
    job = {"step": "step(u, k=n)", "params": {"n": 1}, "arrays": {"u": {"dtype": "f32", "shape": [1]}}}
    first = file_of(cell(text.format(2)), **job).read_text()
    scope = cell("\n\nu = n = k = iter(x for x in [])\n" + text.format(2))
    scope["step"](np.zeros(1, "f4"), 1.0)
    assert file_of(scope, **job).read_text() == first
    assert file_of(cell(text.format(3)), **job).read_text() == first.replace("scale = 2", "scale = 3")


@pytest.mark.parametrize(
    ("making", "cause"),
    [
        ("(x for x in [])", "a generator cannot be copied"),
        ("ti.graph.GraphBuilder()", "a GraphBuilder belongs to your own program"),
        ("ti.field(ti.f32)", "not placed"),
        ("ti.field(ti.f32, 2); ti.reset()", "has since ended"),
        ("eval('lambda: 1')", "the source of <lambda> cannot be read"),
        ("lambda: 1\ndef thing():\n    import tests.flows", "`import tests.flows` imports your own code"),
        ("[np.zeros(1000), np.ones(100), np.ones(100)]", "pass the limit of 1.0 KiB"),
        ("[]\nfor _ in range(5000): thing = [thing]", "nested too deeply"),
    ],
)
def test_what_cannot_be_carried_is_refused_with_the_function_that_uses_it(cell, monkeypatch, making, cause):
    monkeypatch.setattr(values, "ARRAY_BYTES", 1024)
    scope = cell(f"def probe():\n    return thing\nthing = {making}")
    with pytest.raises(ti_flows.JobError, match=rf"^job: probe \(<cell \d+>:1\) uses thing, which .*{cause}"):
        file_of(scope["probe"])


@pytest.mark.parametrize(
    ("kernels", "cause"),
    [
        ([], "kernels is empty"),
        ([lambda: 1], "no name to call it by"),
        ({"a b": len}, "'a b', which gives no name"),
        ([np.sin, ti.sin], "two things called sin"),
    ],
)
def test_kernels_without_usable_names_are_refused(kernels, cause):
    with pytest.raises(ti_flows.JobError, match=cause):
        file_of(kernels)


def test_an_error_in_a_kernel_names_its_cell_and_line(cell):
    scope = cell("""
        x = 1
        @ti.kernel
        def broken():
            for i in range(2):
                print(absent)
        """)
    with pytest.raises(ti_flows.JobError) as caught:
        ti_flows.check({"kernels": scope["broken"], "step": ["broken()"], "steps": 1, "arch": "cpu"})
    assert re.search(r'File "<cell \d+>", line 5, in broken', str(caught.value))


def test_a_warning_names_its_cell_and_line(cell, caplog):
    scope = cell("def noisy():\n    return np.random.default_rng().random()")
    [warning] = ti_flows.check({"kernels": scope["noisy"], "step": "noisy()", "steps": 1, "arch": "cpu"}).warnings
    assert re.match(r"<cell \d+>:2: this generator has no seed", warning) and warning in caplog.text


def test_a_function_that_makes_a_graph_may_be_a_step(cell):
    scope = cell("""
        symbol = ti.graph.Arg(ti.graph.ArgKind.NDARRAY, "u", ti.i32, ndim=1)
        @ti.kernel
        def count(u: ti.types.ndarray()):
            u[0] += 1
        def twice():
            builder = ti.graph.GraphBuilder()
            builder.dispatch(count, symbol)
            builder.dispatch(count, symbol)
            return builder
        """)
    job = {"kernels": scope, "step": [{"graph": "twice"}], "steps": 3, "arch": "cpu", "save": {}}
    assert ti_flows.run(job, {"arrays.u.from": np.array([1], "i4")}, local=True).open().u[-1] == 7


def test_a_store_can_be_run_on_from_its_own_record_of_the_cells(cell):
    scope = cell("""
        u = ti.field(ti.f32, 3)
        u.from_numpy(np.array([1, 2, 3], "f4"))
        @ti.kernel
        def double():
            for i in u:
                u[i] *= 2
        """)
    job = {"kernels": [scope["double"]], "step": ["double()"], "steps": 2, "arch": "cpu", "save": {"arrays": ["u"]}}
    result = ti_flows.run(job, local=True)
    assert result.open().u[-1].values.tolist() == [4, 8, 12]
    assert scope["u"].to_numpy().tolist() == [1, 2, 3]
    later = ti_flows.run(f"{result.output}/job.yaml", {"steps": 3}, local=True)
    assert (later.first_step, later.open().u[-1].values.tolist()) == (2, [8, 16, 24])


SOLVER = """
    history = []
    @ti.data_oriented
    class Walk:
        def __init__(self, n):
            self.now, self.next, self.time = ti.field(ti.f32, n), ti.field(ti.f32, n), 0.0
        @ti.kernel
        def move(self, u: ti.template(), v: ti.template(), by: ti.f32):
            for i in u:
                v[i] = u[i] + by * ti.random()
        def step(self):
            history.append(1 / (LIMIT - len(history)))
            self.move(self.now, self.next, sum(history))
            self.now, self.next, self.time = self.next, self.now, self.time + 0.5
    LIMIT = 8
    """


@pytest.mark.parametrize("name", ["model", "walk"])
def test_a_class_or_an_instance_from_cells_resumes_to_what_plain_python_gives(cell, name):
    scope = cell(SOLVER)
    cell("walk = Walk(5)")
    job = {"kernels": scope, "arch": "cpu", "step": f"{name}.step()", "clock": f"{name}.time", "save": {}}
    job |= {"arrays": {"u": {"is": f"{name}.now"}}, "params": {"n": 5}, "model": "Walk(n)" * (name == "model") or None}
    ti_flows.run(job, {"steps": 3}, local=True)
    result = ti_flows.run(job, {"steps": 7}, local=True)
    assert (result.first_step, result.time, scope["history"]) == (3, 3.5, [])
    cell("for _ in range(7): walk.step()")
    np.testing.assert_array_equal(result.open().u[-1], scope["walk"].now.to_numpy())


def test_an_exception_in_a_step_names_its_cell_and_line(cell):
    job = {"kernels": cell(SOLVER)["Walk"], "arch": "cpu", "model": "Walk(2)", "step": "model.step()", "steps": 9}
    with pytest.raises(ti_flows.RunError, match=r'(?s)File "<cell \d+>", line 11, in step.*ZeroDivisionError'):
        ti_flows.run(job, local=True)
