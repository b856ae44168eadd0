"""A kernel is compiled from the text that Python ran, wherever that was."""

import ast
import gc
import runpy
import subprocess
import sys

import pytest

import ti_runtime as ti

NOTEBOOK = r'''
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

shell = InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
KERNEL = """
%pwd
scale = 2
@ti.kernel
def answer(n: int) -> int:
    return sum([n {} scale for _ in range(1)])
got.append(answer(10))
"""
FACTORY = """%%time
def {}():
    @ti.kernel
    def answer(n: int) -> int:
        return n {} 4
    return answer
"""


def run(cell, kept=True):
    shell.run_cell(cell, store_history=kept).raise_error()


run("import ti_runtime as ti\nti.init(arch=ti.cpu)\ngot = []")
run("%%time" + KERNEL.format("+"))
run("%%time\n\n" + KERNEL.format("-"), kept=False)
run("%%timeit -n1 -r1" + KERNEL.format("*"))
run("%%prun -q" + KERNEL.format("//"))
run("%%capture\n%%time" + KERNEL.format("<<"))
run(FACTORY.format("first", "+"))
run(FACTORY.format("second", "-"))
run("got += [first()(10), second()(10)]")
print(shell.user_ns["got"])
'''
FACTORY = """import ti_runtime as ti
def make():
    @ti.kernel
    def answer() -> int:
        return 1
    return answer
"""


def test_kernels_work_under_cell_magics(start, output_of, tmp_path):
    output = output_of(start(NOTEBOOK, IPYTHONDIR=str(tmp_path)))
    assert output.endswith("[12, 8, 20, 5, 40, 14, 6]\n")


def test_a_kernel_works_in_a_command():
    command = [sys.executable, "-c", FACTORY + "ti.init(arch=ti.cpu)\nprint(make()())"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "1\n"


def test_a_kernel_without_text_says_so(cpu):
    exec(FACTORY, names := {})
    with pytest.raises(ti.TaichiCompilationError, match="cannot be read from <string>: define it in a file"):
        names["make"]()()


@pytest.fixture
def loaded(cpu, tmp_path):
    (path := tmp_path / "factory.py").write_text(FACTORY)
    return path, runpy.run_path(str(path))["make"]


@pytest.mark.filterwarnings("error")
def test_a_kernel_made_after_an_edit_is_the_one_that_was_loaded(loaded):
    path, make = loaded
    path.write_text("# it has moved down\n" * 3 + FACTORY)
    assert make()() == 1
    path.write_text(FACTORY.replace("return 1", "return 22"))
    assert (make()(), runpy.run_path(str(path))["make"]()()) == (1, 22)


def test_an_edit_is_reported_if_the_loaded_text_was_never_seen(loaded):
    path, make = loaded
    path.write_text(FACTORY.replace("return 1", "return 22"))
    with pytest.warns(UserWarning, match="answer was edited after its file was loaded"):
        assert make()() == 22
    path.write_text(FACTORY.replace("answer", "another"))
    with pytest.raises(ti.TaichiCompilationError, match="has been edited since it was loaded"):
        make()()


def test_a_kernel_is_read_while_each_collection_of_garbage_parses_something_else():
    def parse_too(phase, info):
        ast.parse("1 + 1")

    ti.init(arch=ti.cpu)

    @ti.kernel
    def answer(n: int) -> int:
        return (n + 1) * (n + 2) - (n + 3) * (n + 4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(parse_too)
    gc.set_threshold(10)
    try:
        assert answer(1) == -14
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(parse_too)
    assert gc.isenabled()
