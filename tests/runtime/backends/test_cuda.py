"""What only a GPU can get wrong."""

import re

import pytest

from ti_runtime import tooling

WILD_WRITE = """
    ti.init(arch=ti.cuda, enable_fallback=False)

    @ti.kernel
    def scribble(x: ti.types.ndarray(ti.i32, ndim=1), where: ti.i32):
        for i in x:
            x[i + where] = 1

    x, Arg, kind = ti.ndarray(ti.i32, 64), ti.graph.Arg, ti.graph.ArgKind
    builder = ti.graph.GraphBuilder()
    builder.dispatch(scribble, Arg(kind.NDARRAY, "x", ti.i32, ndim=1), Arg(kind.SCALAR, "where", ti.i32))
    graph = builder.compile()
    for attempt in (lambda: ({launch}, ti.sync()), x.to_numpy):
        try:
            attempt()
        except ti.TaichiRuntimeError as error:
            print(error)
"""


@pytest.mark.parametrize("launch", ["scribble(x, 2_000_000_000)", "graph.run(dict(x=x, where=2_000_000_000))"])
def test_an_illegal_address_raises_and_names_the_kernel(cuda, start, output_of, launch):
    lines = output_of(start(WILD_WRITE.format(launch=launch))).splitlines()
    assert len(lines) == 2
    # Which of the two it is depends on where the array lies.
    assert all(re.search(r"CUDA_ERROR_(ILLEGAL_ADDRESS|INVALID_ADDRESS_SPACE).*scribble", line) for line in lines)


@pytest.mark.skipif(tooling.cuda_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_fallback_never_runs_on_the_cpu(start, output_of):
    source = """
        try:
            ti.init(arch=ti.cuda, enable_fallback=False)
        except RuntimeError as error:
            print(error)
    """
    assert output_of(start(source, TI_ARCH="cpu")).startswith("Arch cuda is not available: ")
