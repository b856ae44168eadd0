"""What is on disk: its records, its version, and what is refused."""

import dataclasses
import enum
import hashlib
import itertools
import json
import os
import platform
import random
import subprocess
import sys
import zipfile
from pathlib import Path
from types import NoneType, UnionType
from typing import get_args, get_origin, get_type_hints

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.aot.fixtures.make import build
from ti_runtime.aot import codec, container, contents, metadata, plans
from ti_runtime.aot.build_records import BuildRecord
from ti_runtime.backends.cuda.ptx import within_driver
from ti_runtime.compiler import abi
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.ir.nodes import Layout

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "version-1"

USER = """
import sys
import ti_runtime as ti

ti.init(getattr(ti, sys.argv[1]), enable_fallback=False)
module = ti.aot.load(sys.argv[2])
x = ti.ndarray(ti.f32, 500_000)
module.add(x, 1)
module.add_often.run({"x": x, "amount": 0.5, "times": 4})
print(module.total(x, 2), module.calls.to_numpy().tolist())
"""

USER_OF_THE_REST = """
import sys
import numpy as np
import ti_runtime as ti

ti.init(getattr(ti, sys.argv[1]), enable_fallback=False, random_seed=3)
module = ti.aot.load(sys.argv[2])
by = ti.types.struct(mass=ti.f16, at=ti.math.vec2)(0, [1, 4])
body, is_first = module.move(0, by)
print(body.mass, body.at.to_list(), is_first, module.heights.to_numpy().tolist(), module.bodies[0].at.x)
try:
    module.move(1, by)
except ti.TaichiAssertionError as error:
    print("index [1] in shape [2]" in str(error))
print(module.draw(), module.draw())
out = ti.ndarray(ti.math.mat3, 5000)
module.spread(ti.types.argpack(out=ti.types.ndarray(ti.math.mat3, 1), gain=ti.u8)(out, 2), np.arange(9.0).reshape(3, 3))
print(out[4000][2, 1], module.pick(ti.i32, (ti.Vector([0.5, 2.5]), module.heights, "text", None, True, int)))
image, grey, state = ti.Texture(ti.Format.rgba8, (3, 2)), ti.ndarray(ti.f32, (3, 2)), np.array([1, 0], np.int16)
grey.fill(0.2)
image.from_ndarray(grey)
module.dawn.run({"canvas": image, "image": image, "by": ti.Vector([0.2, 0]), "state": state})
print(state.tolist(), image.to_numpy()[2, 1].tolist())
"""


def use_with_no_compiler(arch, path, user=USER, expected=f"{9.0 * 500_000} [10, 25, 30]\n"):
    environment = os.environ | {"TI_CXX": "no-such-compiler", "TI_OFFLINE_CACHE": "0", "TI_NUM_THREADS": "3"}
    environment["TI_KERNEL_PROFILER"] = os.environ.get("TI_TEST_OLD_DRIVER", "0")  # the host then steps there too
    command = [sys.executable, "-c", user, "cpu" if arch is ti.cpu else "cuda", str(path)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout == expected, f"Status {done.returncode}: {done.stderr}"


@pytest.fixture
def folder(cpu, tmp_path):
    build(cpu).save(tmp_path / "module")
    return tmp_path / "module"


def rewrite(folder, name, change):
    """Edits a file as a program that writes modules would, with the right checksum."""
    data = json.loads((folder / name).read_bytes())
    change(data)
    (folder / name).write_bytes(text := json.dumps(data).encode())
    if name != "module.json":
        entry = {"size": len(text), "sha256": hashlib.sha256(text).hexdigest()}
        rewrite(folder, "module.json", lambda manifest: manifest["files"].update({name: entry}))


def test_a_new_process_needs_neither_source_nor_compiler(arch, tmp_path):
    build(arch).save(tmp_path)
    use_with_no_compiler(arch, tmp_path)


def released(arch, version, kind=""):
    if arch is ti.cpu and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the module is for Linux on x86-64")
    return FIXTURES / f"version-{version}" / f"{'cpu' if arch is ti.cpu else 'cuda'}{kind}.tcm"


@pytest.mark.parametrize("version", [1, 2])
def test_each_released_version_still_runs(arch, version):
    use_with_no_compiler(arch, released(arch, version))

    @ti.kernel
    def draw() -> ti.u32:
        return ti.random(ti.u32)

    ti.init(arch, random_seed=3)
    lines = ["moving 0 4.0", "1.5 [1.0, 4.0] False [0.0, 4.0] 1.0", "moving 1 4.0", "True", f"{draw()} {draw()}"]
    lines += ["4014.0 6.0", "[0, 4] [255, 0, 204, 255]", ""]
    use_with_no_compiler(arch, released(arch, version, "-rest"), USER_OF_THE_REST, "\n".join(lines))


@pytest.mark.parametrize("size", [100, 7])
def test_released_plans_and_gradients_still_run(arch, monkeypatch, size):
    monkeypatch.setenv("TI_CXX", "no-such-compiler")
    module, turns = ti.aot.load(released(arch, 2, "-optimised")), np.arange(1, 31)
    x, total = ti.ndarray(ti.f32, size), ti.ndarray(ti.f32, ())
    args, squares = {"x": x, "rate": 0.1, "total": total, "times": 30}, 0.9 ** (2 * turns)
    x.fill(1)
    module.cool.run(args)
    assert total[None] == pytest.approx(size * squares.sum(), 1e-5)
    x.fill(1)
    slopes = module.slope.run(args)
    assert slopes["x"].to_numpy() == pytest.approx(2 * squares.sum(), 1e-5)
    assert slopes["rate"] == pytest.approx(-size * (2 * turns * squares).sum() / 0.9, 1e-5)
    assert ("has optimised code" in module.slope.explain()) == (size == 100)


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*/cuda*.tcm")), ids=lambda path: path.stem)
def test_a_cuda_module_is_read_to_the_end_and_refused_on_the_cpu(cpu, archive):
    with pytest.raises(ti.TaichiRuntimeError, match="compiled for arch cuda, but the program runs on cpu"):
        ti.aot.load(archive)


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("*.tcm")), ids=lambda path: path.stem)
def test_released_builds_and_layouts_are_written_back_as_they_were_read(archive):
    files = container.read(archive)
    saved = codec.decode(contents.Contents, files[contents.FILE], files)
    again = dataclasses.replace(
        saved,
        code=tuple(dataclasses.replace(code, build=BuildRecord.of(code.build.restore())) for code in saved.code),
        regions=tuple(
            dataclasses.replace(each, layout=contents.LayoutRecord.of(each.layout.restore())) for each in saved.regions
        ),
    )
    before, after = json.loads(files[contents.FILE]), json.loads(codec.encode(again, {}))
    assert [after["code"], after["regions"]] == [before["code"], before["regions"]]


def test_a_loop_keeps_the_names_of_version_1():
    stored = {"body": [], "count": 1, "count_offset": 2, "flag_offset": 3, "flag_size": 4, "share": 5, "leftover": True}
    sizes = {"args_size": 0, "tmp_size": 0, "by_value": False, "written": [], "written_roots": []}
    text = json.dumps({"images": [], "frames": [], "steps": [stored], **sizes}).encode()
    build = codec.decode(BuildRecord, text, {}).restore()
    assert build.steps[0].turns(13) == 3  # what is left of 13 by turns of 5
    assert json.loads(codec.encode(BuildRecord.of(build), {}))["steps"] == [stored]


def filled(kind, numbers, within=()):
    """Values of this type, one for each choice of a union. No number in them is another's, and none is a default."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return [
            value for each in arguments if each not in (NoneType, *within) for value in filled(each, numbers, within)
        ]
    if origin in (tuple, frozenset):
        return [origin(value for each in arguments if each is not ... for value in filled(each, numbers, within))]
    if kind is type(ti.f32):
        return [ti.u16]
    if dataclasses.is_dataclass(kind):
        hints, inner = get_type_hints(kind), (*within, kind)
        return [kind(**{each.name: filled(hints[each.name], numbers, inner)[0] for each in dataclasses.fields(kind)})]
    if issubclass(kind, enum.Enum):
        return [list(kind)[-1]]
    return [{bool: bool, int: int, float: float, str: str, bytes: bytes}[kind](next(numbers))]


def test_the_records_drop_no_field_of_a_build_or_of_what_it_assumes():
    def stored(record):
        return codec.decode(type(record), codec.encode(record, files := {}), files)

    (built,), (layout,) = (filled(kind, itertools.count(1)) for kind in (abi.Build, Layout))
    assert repr(stored(BuildRecord.of(built)).restore()) == repr(dataclasses.replace(built, source=""))
    assert "is_guarded=True" in repr(built)
    assert stored(contents.LayoutRecord.of(layout)).restore() == layout
    assert get_type_hints(plans.ArrayRecord).keys() == get_type_hints(Facts).keys()


def test_the_format_holds_no_class_of_the_compiler():
    seen, pending = set(), [contents.Contents, metadata.Metadata, plans.Plans]
    while pending:
        if (kind := pending.pop()) not in seen:
            seen.add(kind)
            is_record = dataclasses.is_dataclass(kind) and kind is not type(ti.f32)  # A dtype is stored as its name.
            pending += get_type_hints(kind).values() if is_record else get_args(kind)
    packages = {kind.__module__.rpartition(".")[0] for kind in seen if isinstance(kind, type)}
    assert packages == {"", "ti_runtime.aot", "ti_runtime.base"}


def test_the_metadata_has_taichis_records_with_true_values(cpu, tmp_path):
    grid, flags = ti.Matrix.field(2, 2, ti.f64, (3, 5)), ti.field(ti.u8, 7)

    @ti.kernel
    def mixed(a: ti.i8, x: ti.types.ndarray(ti.types.vector(3, ti.f32), 2), b: ti.i16, c: ti.f64) -> ti.types.vector(
        3, ti.i16
    ):
        for i, j in grid:
            grid[i, j] = x[i, j][0] * c
        return [a, b, 0]

    grid[0, 0], flags[0] = [[1.5, 0], [0, 0]], 77
    module = ti.aot.Module(keep_values=True)
    module.add_kernel(mixed)
    module.add_field("grid", grid)
    module.add_field("flags", flags)
    module.save(tmp_path)
    data = json.loads((tmp_path / "metadata.json").read_text())["aot_data"]
    assert list(data) == ["kernels", "kernel_tmpls", "fields", "required_caps", "root_buffer_size"]
    kernel = data["kernels"]["mixed"]
    task = kernel.pop("tasks")[0]
    assert kernel == {
        "args_count": 4,
        "rets_count": 1,
        "args_buffer_size": 32 + 5 * 8 + 2 * 8,  # the arguments, the array's shape and strides, and two binds
        "rets_buffer_size": 6,
        "scalar_args": {
            "0": {"dtype_name": "i8", "offset_in_args_buf": 0},
            "2": {"dtype_name": "i16", "offset_in_args_buf": 16},
            "3": {"dtype_name": "f64", "offset_in_args_buf": 24},
        },
        "arr_args": {
            "1": {
                "dtype_name": "f32",
                "field_dim": 2,
                "element_shape": [3],
                "shape_offset_in_args_buf": 32,
                "bind_index": 8,
            }
        },
    }
    assert task.pop("name").encode() in (tmp_path / task.pop("source_path")).read_bytes()
    assert {"buffer": {"type": "Root", "id": 0}, "binding": 72} in task.pop("buffer_binds")
    assert task == {"type": "range_for", "range_hint": "15", "gpu_block_size": 0, "texture_binds": []}
    offsets = [field.pop("mem_offset_in_parent") for field in data["fields"]]
    assert data["fields"] == [
        {
            "field_name": "grid",
            "dtype": 2,
            "dtype_name": "f64",
            "shape": [3, 5],
            "is_scalar": False,
            "element_shape": [2, 2],
        },
        {"field_name": "flags", "dtype": 8, "dtype_name": "u8", "shape": [7], "is_scalar": True, "element_shape": []},
    ]
    root = (tmp_path / json.loads((tmp_path / "contents.json").read_text())["values"]).read_bytes()
    assert len(root) == data["root_buffer_size"] == offsets[1] + 7
    assert (memoryview(root[offsets[0] :][:8]).cast("d")[0], root[offsets[1]]) == (1.5, 77)
    assert data["required_caps"][f"cpu_{platform.machine()}"] == 1


def test_a_cuda_module_is_built_without_a_gpu(cpu, cuda_compiler, tmp_path):
    build(ti.cuda).save(tmp_path)
    data = json.loads((tmp_path / "metadata.json").read_text())["aot_data"]
    assert list(data["kernel_tmpls"]) == ["total|power=2,"]
    assert (capability := data["required_caps"]["cuda_compute_capability"]) in (70, 75)
    task = data["kernels"]["add"]["tasks"][0]
    code = (tmp_path / task["source_path"]).read_text()
    assert f".target sm_{capability}" in code and f".entry {task['name']}(" in code
    assert f".maxntid {task['gpu_block_size']}" in code
    ti.aot.Module(ti.cuda, caps=["cuda_compute_capability=90"]).save(tmp_path)
    assert json.loads((tmp_path / "metadata.json").read_text())["aot_data"]["required_caps"] == {
        "cuda_compute_capability": 90
    }


@pytest.mark.parametrize(("driver", "version"), [(12000, "8.0"), (12060, "8.5"), (13000, "9.0"), (13090, "9.5")])
def test_ptx_is_stamped_for_an_older_driver(driver, version):
    assert (
        within_driver(b"//\n.version 9.5\n.target sm_75\n", driver)
        == f"//\n.version {version}\n.target sm_75\n".encode()
    )


def test_a_newer_format_and_missing_caps_are_refused(folder):
    rewrite(folder, "metadata.json", lambda data: data["aot_data"]["required_caps"].update(cpu_riscv64=1))
    with pytest.raises(ti.TaichiRuntimeError, match="requires the caps cpu_riscv64=1, but this machine has cpu_"):
        ti.aot.load(folder)
    rewrite(folder, "module.json", lambda data: data.update(version=3, files="elsewhere"))
    with pytest.raises(ti.TaichiRuntimeError, match=r"format version 3, which is newer .* Upgrade"):
        ti.aot.load(folder)


def test_damage_to_any_file_is_named(folder):
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        for broken in (whole[: len(whole) // 2], b"", whole + b"x", None):
            path.unlink() if broken is None else path.write_bytes(broken)
            with pytest.raises(ti.TaichiRuntimeError, match=f"(damaged|not a module).*{path.name}"):
                ti.aot.load(folder)
        path.write_bytes(whole)
    rewrite(folder, "contents.json", lambda data: data["regions"][0].update(offset=1 << 20))
    with pytest.raises(ti.TaichiRuntimeError, match=r"damaged.*outside the root buffer"):
        ti.aot.load(folder)
    with pytest.raises(FileNotFoundError, match="no module at"):
        ti.aot.load(folder / "absent")


def test_a_flipped_bit_in_an_archive_is_refused_or_harmless(cpu, tmp_path):
    build(cpu).archive(path := tmp_path / "module.tcm")
    whole, chance, refused = path.read_bytes(), random.Random(0), 0
    for position in [*chance.sample(range(len(whole)), 60), *range(len(whole) - 140, len(whole))]:
        broken = bytearray(whole)
        broken[position] ^= 1 << chance.randrange(8)
        path.write_bytes(broken)
        try:
            assert ti.aot.load(path).calls.to_numpy().tolist() == [10, 20, 30]
        except ti.TaichiRuntimeError:
            refused += 1
    assert refused > 60


@pytest.mark.parametrize("name", ["../outside", "/outside", "inside/../../outside", "..\\outside"])
def test_a_path_that_leaves_the_folder_is_refused(folder, name):
    with zipfile.ZipFile(path := folder.with_suffix(".tcm"), "w") as archive:
        for file in folder.iterdir():
            archive.write(file, file.name)
        archive.writestr(name, b"")
    rewrite(folder, "module.json", lambda data: data["files"].update({name: {"size": 0, "sha256": ""}}))
    for module in (path, folder):
        with pytest.raises(ti.TaichiRuntimeError, match="leaves the module's folder"):
            ti.aot.load(module)


def test_saving_replaces_a_module_and_nothing_else(folder, tmp_path):
    (folder / "notes.txt").write_text("mine")
    ti.aot.Module().save(folder)
    assert not ti.aot.load(folder).kernels
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".json", ".json", ".so", ".txt"]
    (tmp_path / "metadata.json").write_text("mine")
    with pytest.raises(FileExistsError, match=r"metadata\.json, which is not part of one"):
        ti.aot.Module().save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metadata.json", "module"]
