"""`ti.init`, its variables, and the parts of Taichi that are refused."""

import logging

import numpy as np
import pytest

import ti_runtime as ti


@pytest.fixture(autouse=True)
def restored():
    yield
    ti.reset()
    logging.getLogger("ti_runtime").setLevel(logging.NOTSET)


def test_arguments_beat_variables_which_beat_defaults(monkeypatch):
    for name, value in {"TI_DEFAULT_FP": "64", "TI_DEBUG": "1", "TI_RANDOM_SEED": "5", "TI_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    ti.init(ti.cpu, random_seed=6, print_ir=True, device_memory_GB=2)
    cfg = ti.lang.impl.current_cfg()
    assert (cfg.default_fp, cfg.default_ip, cfg.random_seed, cfg.cpu_max_num_threads) == (ti.f64, ti.i32, 6, 1)
    assert cfg is ti.cfg and cfg.check_out_of_bound and cfg.print_ir and cfg.arch == ti.cpu
    assert ti.math.vec2.dtype == ti.f64


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"debgu": True}, KeyError, "Did you mean debug"),
        ({"default_fp": ti.i32}, ValueError, "default_fp must be a float type"),
        ({"random_seed": "1"}, TypeError, "random_seed must be an integer"),
        ({"arch": "cpu"}, TypeError, "arch must be"),
        ({"arch": ti.vulkan, "enable_fallback": False}, RuntimeError, "out of scope"),
        ({"require_version": "1.8.0"}, RuntimeError, "version mismatch"),
        ({"log_level": "loud"}, ValueError, "Unknown logging level"),
    ],
)
def test_a_bad_option_is_refused_and_the_program_lives_on(options, error, text):
    ti.init(require_version="1.6.0")
    array = ti.ndarray(int, 1)
    with pytest.raises(error, match=text):
        ti.init(**options)
    assert array[0] == 0


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("TI_DEFAULT_IP", "3")
    with pytest.raises(ValueError, match="Invalid TI_DEFAULT_IP=3, should be 32 or 64"):
        ti.init()


def test_an_absent_arch_falls_back_with_a_warning():
    with pytest.warns(UserWarning, match="Arch metal is not available"):
        ti.init(ti.metal)
    assert ti.lang.misc.is_arch_supported(ti.cfg.arch) and not ti.lang.misc.is_arch_supported(ti.metal)


def test_logging_levels():
    ti.init(log_level=ti.ERROR)
    assert ti.is_logging_effective(ti.CRITICAL) and not ti.is_logging_effective(ti.WARN)
    ti.set_logging_level(ti.TRACE)
    assert ti.is_logging_effective(ti.DEBUG)


def test_types_describe_themselves():
    assert ti.types.is_real(ti.f16) and ti.types.is_integral(ti.u1) and not ti.types.is_signed(ti.u8)
    assert ti.types.is_tensor(ti.math.mat2) and ti.math.mat2.get_shape() == (2, 2)
    assert ti.lang.util.to_numpy_type(ti.u16) is np.uint16 and ti.lang.util.to_taichi_type(np.float64) is ti.f64
    assert ti.lang.misc.is_extension_supported(ti.cpu, ti.extension.sparse)
    assert not ti.lang.misc.is_extension_supported(ti.cpu, ti.extension.mesh)


@pytest.mark.parametrize(
    "use",
    [
        lambda: ti.Mesh.load_meta("bunny"),
        lambda: ti.simt.subgroup.barrier(),
    ],
)
def test_what_is_absent_says_so(use):
    with pytest.raises(NotImplementedError, match="out of scope"):
        use()


def test_the_paths_that_taichi_programs_import_from():
    from ti_runtime._lib import core
    from ti_runtime.types.ndarray_type import NdarrayType
    from ti_runtime.types.primitive_types import f32

    assert (NdarrayType, f32, ti.lang.TaichiSyntaxError) == (ti.types.ndarray, ti.f32, ti.TaichiSyntaxError)
    assert not core.with_vulkan() and core.with_cuda() == ti.lang.misc.is_arch_supported(ti.cuda)
    assert isinstance(ti.math.vec2, ti.lang.matrix.MatrixType) and ti.lang.struct.StructField is ti.StructField
    assert "vec2" in dir(ti.math) and "broadcast" not in dir(ti.math)
    with pytest.warns(DeprecationWarning, match="Use ti.real_func"):
        ti.experimental.real_func(test_the_paths_that_taichi_programs_import_from)
