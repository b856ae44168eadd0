"""`python -m ti_runtime`, and Taichi's longer import paths."""

import importlib
import os
import subprocess
import sys
import textwrap
from operator import attrgetter
from pathlib import Path

import pytest

import ti_runtime as ti


@pytest.fixture
def run(tmp_path):
    """Another package called taichi is on the path, which fails if it is imported."""

    def run(*words, **files):
        files |= {"site/taichi/__init__": "raise SystemError", "site/taichi/examples/logo": "from taichi import f32"}
        for name, source in files.items():
            (path := tmp_path / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(source).lstrip())
        path = str(Path(ti.__file__).parents[1]), str(tmp_path / "site"), os.environ.get("PYTHONPATH")
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
        command = [sys.executable, "-m", "ti_runtime", *words]
        return subprocess.run(command, cwd=tmp_path, env=env, text=True, capture_output=True, timeout=240)

    return run


def test_a_program_runs_as_it_stands_with_its_arguments_neighbours_and_workers(run):
    source = """
        import multiprocessing, sys
        import taichi as ti
        import taichi.tools.image
        from taichi.examples.logo import f32
        from taichi.lang.simt import block
        from taichi.math.mathimpl import vec2
        from taichi.ui.gui import GUI
        from neighbour import twice

        def name():
            return ti.__name__

        if __name__ == "__main__":
            ti.init()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(name), twice(21), sys.argv[1:], (GUI, vec2, f32) == (ti.GUI, ti.math.vec2, ti.f32))
            sys.exit(3)
    """
    neighbour = "import taichi as ti\n@ti.kernel\ndef twice(x: int) -> int:\n    return 2 * x"
    done = run("app/main.py", "--help", "x", **{"app/main": source, "app/neighbour": neighbour})
    assert (done.stdout, done.stderr, done.returncode) == ("ti_runtime 42 ['--help', 'x'] True\n", "", 3)


def test_a_module_runs_and_an_error_shows_the_programs_own_frames_first(run):
    done = run("-m", "app.main", "x", **{"app/main": "import sys\nprint(sys.argv[1:])\nimport taichi.nothing"})
    assert (done.stdout, done.returncode) == ("['x']\n", 1)
    assert 'main.py", line 3' in done.stderr.splitlines()[1] and "which has no taichi.nothing" in done.stderr


@pytest.mark.parametrize(("words", "said"), [([], "usage:"), (["lost.py"], "there is no file lost.py")])
def test_a_wrong_command_is_refused(run, words, said):
    assert said in (done := run(*words)).stderr and done.returncode == 2


@pytest.mark.parametrize(
    ("long", "short"),
    [
        ("tools.image.imwrite", "tools.imwrite"),
        ("profiler.memory_profiler.print_memory_profiler_info", "profiler.print_memory_profiler_info"),
        ("lang.kernel_impl.kernel", "kernel"),
        ("lang.impl.field", "field"),
        ("lang.snode.length", "length"),
        ("lang.ops.popcnt", "math.popcnt"),
        ("math.mathimpl.length", "math.length"),
        ("_snode.fields_builder.FieldsBuilder", "FieldsBuilder"),
        ("linalg.matrixfree_cg.MatrixFreeCG", "linalg.MatrixFreeCG"),
        ("ui.constants.RELEASE", "ui.RELEASE"),
    ],
)
def test_a_long_path_is_an_attribute_and_a_module(long, short):
    path, _, name = long.rpartition(".")
    assert attrgetter(long)(ti) is getattr(importlib.import_module(f"ti_runtime.{path}"), name) is attrgetter(short)(ti)


def test_an_absent_part_can_be_imported_and_only_its_use_raises():
    from ti_runtime.lang.mesh import Mesh

    with pytest.raises(NotImplementedError, match=r"ti\.Mesh.*out of scope"):
        Mesh()


def test_windows_tools_and_trees_are_loaded_only_when_they_are_used(start, output_of):
    source = """
        import sys
        late = {"PIL", "pygame", "scipy", "ti_runtime.drawing", "ti_runtime.media", "ti_runtime.ui"}
        late.add("ti_runtime.compiler.trees.lower")
        print(late & sys.modules.keys(), ti.GUI is ti.lang.GUI, "ti_runtime.ui" in sys.modules)
    """
    assert output_of(start(source)) == "set() True True\n"
