"""Under fast_math, every way of running a program on one device gives the same bits."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import COUNT, array_arg, scalar_arg, sequence
from tests.runtime.properties.float_programs import FloatProgram
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.graph import GraphBuilder
from ti_runtime.runtime import launcher

TURNS, SCALARS = 4, {"p": 0.37, "q": 0.81}


class Ways:
    def __init__(self, program, arch, folder):
        self.program, self.arch, self.folder = program, arch, folder

    def start(self, **options):
        dtype = getattr(ti, self.program.dtype)
        ti.init(arch=self.arch, enable_fallback=False, default_fp=dtype, **options)
        names = load(self.program.source, self.folder / "kernels.py")
        self.kernels, self.arrays = [names[name] for name in self.program.names], {}
        for name, data in self.program.arrays().items():
            self.arrays[name] = ti.ndarray(dtype, data.shape)
            self.arrays[name].from_numpy(data)

    def results(self):
        return {name: array.to_numpy() for name, array in self.arrays.items()}

    def calls(self, **options):
        self.start(**options)
        for kernel in self.kernels * TURNS:
            kernel(*self.arrays.values(), *SCALARS.values())
        return self.results()

    def builder(self, count):
        dtype, builder = getattr(ti, self.program.dtype), GraphBuilder()
        args = [array_arg(name, dtype, len(array.shape)) for name, array in self.arrays.items()]
        args += [scalar_arg(name, dtype) for name in SCALARS]
        builder.repeat(sequence(builder, *((kernel, *args) for kernel in self.kernels)), count)
        return builder

    def graph(self, **options):
        self.start(**options)
        self.builder(TURNS).compile().run(self.arrays | SCALARS)
        return self.results()

    def graph_in_two_runs(self, **options):
        self.start(**options)
        graph = self.builder(COUNT).compile()
        for count in (1, TURNS - 1):
            graph.run(self.arrays | SCALARS | {"count": count})
        return self.results()

    def module(self):
        self.start()
        module = ti.aot.Module()
        module.add_graph("steps", self.builder(TURNS))
        module.archive(self.folder / "steps.tcm")
        ti.aot.load(self.folder / "steps.tcm").graphs["steps"].run(self.arrays | SCALARS)
        return self.results()


@pytest.mark.parametrize("seed", seeds(quick=[0, 1, 2, 3]))
def test_a_random_program_gives_the_same_bits_however_it_is_run(arch, seed, tmp_path, monkeypatch, request):
    program = FloatProgram(seed)
    ways = Ways(program, arch, tmp_path)
    expected = ways.calls(cpu_max_num_threads=1)
    found = {"in a graph": ways.graph(cpu_max_num_threads=3)}
    if seed % 3 == 2:
        found["with a run-time count"] = ways.graph_in_two_runs(cpu_max_num_threads=2)
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "MOST_SPECIALISATIONS", 0)
        found["with run-time shapes"] = ways.graph(cpu_max_num_threads=5)
    if "emulated" not in request.node.name:
        found["from a module"] = ways.module()
    story = f"{program.shape}\n{program.source}"
    for way, arrays in found.items():
        wrong = {name: int(np.sum(arrays[name] != expected[name])) for name in expected}
        assert not any(wrong.values()), f"Numbers that differ {way}: {wrong}\n{story}"
    # They might all be wrong alike.
    plain = Ways(program, ti.cpu, tmp_path).calls(fast_math=False, advanced_optimization=False, cpu_max_num_threads=1)
    for name, array in plain.items():
        np.testing.assert_allclose(expected[name], array, rtol=0.02, atol=1e-4, err_msg=story)
