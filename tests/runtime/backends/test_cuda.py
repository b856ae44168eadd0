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


def test_an_illegal_depth_of_recursion_names_the_limit_that_cures_it(cuda, start, output_of):
    source = """
        import os

        ti.init(arch=ti.cuda, enable_fallback=False, cuda_stack_limit=int(os.environ["BYTES"]))

        @ti.real_func
        def fibonacci(n: ti.i32, a: ti.i32, b: ti.i32) -> ti.i32:
            if n == 0:
                return a
            return fibonacci(n - 1, b, (a + b) % 1000) + 1

        @ti.kernel
        def deep(n: ti.i32) -> ti.i32:
            return fibonacci(n, 0, 1)

        try:
            print(deep(300))
        except ti.TaichiRuntimeError as error:
            print(error)
    """
    assert re.search("CUDA_ERROR.*deep.*cuda_stack_limit=2048", output_of(start(source, BYTES="2048")))
    assert output_of(start(source, BYTES="65536")) == f"{600 + 300}\n"  # the 300th number ends in 600


@pytest.mark.skipif(tooling.cuda_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_fallback_never_runs_on_the_cpu(start, output_of):
    source = """
        try:
            ti.init(arch=ti.cuda, enable_fallback=False)
        except RuntimeError as error:
            print(error)
    """
    assert output_of(start(source, TI_ARCH="cpu")).startswith("Arch cuda is not available: ")
