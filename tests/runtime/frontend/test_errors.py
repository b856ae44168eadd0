"""A kernel that cannot be compiled says why, and where."""

import runpy
import textwrap

import numpy as np
import pytest

import ti_runtime as ti

SYNTAX, TYPE = ti.TaichiSyntaxError, ti.TaichiTypeError
HEADER = """\
import math
import ti_runtime as ti
LIMIT, FIELD = 3, ti.field(int, 2)
@ti.func
def scaled(v: ti.math.vec2, by):
    return v * by
@ti.func
def endless(n):
    return endless(n)
@ti.real_func
def bump(n: ti.ref(ti.i32)):
    n += 1
@ti.real_func
def both(a: ti.ref(ti.i32), b: ti.ref(ti.i32), n: int):
    if n:
        both(b, a, n - 1)
@ti.real_func
def halve(n: int):
    n //= 2
"""


@pytest.fixture
def define(cpu, tmp_path):
    def run(source):
        (path := tmp_path / "model.py").write_text(HEADER + source, encoding="utf-8")
        return runpy.run_path(str(path))

    return run


@pytest.mark.parametrize(
    ("body", "error", "text"),
    [
        ("y = LIMT", ti.TaichiNameError, 'Name "LIMT" is not defined. Did you mean LIMIT'),
        ("if n:\n y = 1\nz = y", ti.TaichiNameError, 'Name "y"'),
        ("n = 1", SYNTAX, 'Kernel argument "n" is immutable'),
        ("LIMIT += 1", SYNTAX, 'Global "LIMIT" is immutable'),
        ("for i in a:\n i = 0", SYNTAX, 'Loop variable "i" is immutable'),
        ("for n in range(2): pass", SYNTAX, "already declared in the outer scope"),
        ("for i in a: break", SYNTAX, "Cannot break in the outermost loop"),
        ("for i, j in a: pass", SYNTAX, r"dimensionality \(2 != 1\)"),
        ("for i in ti.ndrange(2, 2): pass", SYNTAX, "not equal to the dimension of the ndrange"),
        ("for i in ti.ndrange(x): pass", TYPE, "should be an integer scalar"),
        ("for i in [1, 2]: pass", TYPE, "use ti.static"),
        ("for i in ti.static(range(n)): pass", TYPE, "cannot be unrolled"),
        ("for i in ti.static(range(2)):\n if n: break", SYNTAX, "inside a non-static `if`"),
        ("while n: pass\nelse: pass", SYNTAX, "'else' clause for 'while'"),
        ("if x: pass", TYPE, "conditions must be an integer; found f32"),
        ("assert x", TYPE, "`assert` conditions must be an integer"),
        ("y = 1 if x else 2", TYPE, "takes integral inputs only"),
        ("if 0.5: pass", TYPE, "conditions must be an integer; found f32"),
        ("y = n and x", TYPE, "for '&&': 'i32' and 'f32'"),
        ("y = not v", TYPE, "takes integral inputs only"),
        ("y = v + ti.math.vec3(0)", TYPE, r"for '\+': '\[Tensor \(2\) f32\]' and '\[Tensor \(3\) f32\]'"),
        ("y = n + None", TYPE, "Invalid constant scalar data type"),
        ("y = 'text'", TYPE, "Invalid constant scalar data type"),
        ("y = ti.static(LIMIT is None)", SYNTAX, 'Operator "is"'),
        ("y = sum(k for k in range(2))", SYNTAX, 'Unsupported node "GeneratorExp"'),
        ("y = v[:-1]", SYNTAX, "Negative indices"),
        ("y = ti.Matrix([[1], [2]])[0]", IndexError, "Expected 2 indices, got 1"),
        ("y = ti.Struct(a=1)\ny = 2", TYPE, "Only dict or Struct"),
        ("y = ti.sqrt(1, 2)", TYPE, r"TypeError when calling `sqrt`: sqrt\(\) takes 1"),
        ("a = 1", SYNTAX, 'Kernel argument "a" is immutable'),
        ("ti.loop_config(serialize=True)\nfor i in FIELD: break", SYNTAX, "Cannot break in the outermost loop"),
        ("for i, i in ti.ndrange(2, 2): pass", SYNTAX, "Recreating variables"),
        ("for i in ti.static(ti.static(range(2))): pass", SYNTAX, "'ti.static' cannot be nested"),
        ("for i in ti.grouped(ti.static(ti.ndrange(2))): pass", SYNTAX, "not allowed inside 'ti.grouped'"),
        ("for i, j in ti.static(ti.grouped(ti.ndrange(2, 2))): pass", SYNTAX, "1 loop target, found 2"),
        ("print(f'{n:x}')", TYPE, "'x' doesn't match 'i32'"),
        ("y = 0\nboth(y, y, n)", SYNTAX, "must not overlap"),
        ("y = ti.Vector.zero(float, n)", TYPE, "compile-time constant"),
        ("halve(n)", SYNTAX, 'argument "n" is immutable'),
        ("while v: pass", TYPE, r"Consider using `\.any\(\)`"),
        ("y = not x", TYPE, "takes integral inputs only"),
        ("y = x and n", TYPE, "unsupported operand type"),
        ("y = x << 1", TYPE, "for '<<': 'f32' and 'i32'"),
        ("y = 1 if v else 2", SYNTAX, "ti.select"),
        ("y = n is None", SYNTAX, 'Operator "is"'),
        ("y = n in [1]", SYNTAX, "only supported inside `ti.static`"),
        ("y = n\ny = v", TYPE, r"cannot assign '\[Tensor \(2\) f32\]' to 'i32'"),
        ("y: int = 1\ny: float = 2", SYNTAX, "type overloading"),
        ("y, z = 1, 2, 3", SYNTAX, "number of targets"),
        ("y = 2**31", TYPE, "exceeded the range of default_ip"),
        ("y = ti.u8(256)", TYPE, "exceeded the range of specified dtype"),
        ("y = ti.f32(1)", TYPE, "Integer literals must be annotated with a integer type"),
        ("y = ti.f64(LIMIT + 1)", TYPE, "Integer literals must be annotated with a integer type"),
        ("y = ti.i32(1.5)", TYPE, "Floating-point literals must be annotated with a floating-point type"),
        *[
            (f"y = ti.{name}(n)", TYPE, f"'{name}' takes real inputs only, however 'i32' is provided")
            for name in ("floor", "ceil", "round", "sin", "cos", "tan", "asin", "acos", "tanh")
        ],
        ("y = ti.floor(ti.Vector([1, 2]))", TYPE, "'floor' takes real inputs only"),
        ("y = ti.select(v, 1, 2)", TYPE, "takes integral inputs only, however 'f32'"),
        ("y = FIELD", TYPE, r"Invalid constant scalar data type.*y = ti\.static"),
        ("y = a", TYPE, "Invalid constant scalar data type"),
        ("for j in range(2):\n for i in FIELD: pass", RuntimeError, "struct_for cannot be nested"),
        ("while n:\n for i in ti.grouped(FIELD): pass", RuntimeError, "struct_for cannot be nested"),
        ("y = ti.i32(v)", SYNTAX, "compound type"),
        ("y = n**-1", RuntimeError, "Negative exponent"),
        ("y = ti.bit_cast(x, ti.i64)", TYPE, "one size"),
        ("y = a[0, 0]", IndexError, "dim 1 accessed with indices of dim 2"),
        ("y = a[x]", TYPE, "indices must be integers"),
        ("y = v[-1]", SYNTAX, "Negative indices"),
        ("y = v[n:]", SYNTAX, "variables in slice"),
        ("y = [1, 2][n]", TYPE, "indexed only by constants"),
        ("y = math.sqrt(x)", TYPE, "Did you mean to use `ti.sqrt`"),
        ("y = scaled(v)", SYNTAX, "Parameter `by` missing"),
        ("y = scaled(ti.math.vec3(0), 1)", SYNTAX, "with n 2, but got 3"),
        ("y = endless(n)", SYNTAX, "needs @ti.real_func"),
        ("y = 1.0\nbump(y)", TYPE, "needs a variable of that type"),
        ("ti.atomic_add(n + 1, 1)", SYNTAX, "non-writable target"),
        ("y = ti.static(n)", TYPE, "compile-time constants"),
        ("ti.static_assert(LIMIT > 5, 'too small')", ti.TaichiCompilationError, "too small"),
        ("ti.static_assert(n)", TYPE, "non-static condition"),
        ("assert n, x", SYNTAX, "constant or formatted string"),
        ("print(f'{x:d}')", TYPE, "'d' doesn't match 'f32'"),
        ("print('{} {}'.format(n))", SYNTAX, "Expected 2 positional"),
        ("print('%d' % (n, n))", SYNTAX, "takes 1 value"),
        ("return 1", SYNTAX, "must be annotated with a return type"),
        ("if n: return", SYNTAX, "Return inside non-static if"),
        ("run(n, x, v, a)", SYNTAX, "Kernels cannot call other kernels"),
        ("def inner(): pass", SYNTAX, "Function definition is not allowed"),
        ("import os", SYNTAX, 'Unsupported node "Import"'),
        ("ti.mesh_patch_idx()", ti.TaichiCompilationError, "out of scope"),
        ("ti.append(a, 0, 1)", ti.TaichiTypeError, "takes an SNode"),
    ],
)
@pytest.mark.filterwarnings("ignore:Calling non-taichi function")
def test_a_fault_in_the_body(define, body, error, text):
    head = "@ti.kernel\ndef run(n: int, x: float, v: ti.math.vec2, a: ti.types.ndarray()):\n"
    kernel = define(head + textwrap.indent(body, "    ") + "\n")["run"]
    with pytest.raises(error, match=text) as caught:
        kernel(1, 1.0, [0, 0], np.zeros(2))
    assert 'model.py", line' in str(caught.value) and "^" in str(caught.value)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("@ti.kernel\ndef run(n): pass", "must be type annotated"),
        ("@ti.kernel\ndef run(n: str): pass", r"Invalid type annotation \(argument 0\)"),
        ("@ti.kernel\ndef run(*n): pass", "variable positional parameters"),
        ("@ti.kernel\ndef run() -> tuple[int, ...]: pass", "Ellipsis is not supported"),
        ("@ti.kernel\ndef run(n: int = 1): pass", "kernels do not support default values for arguments"),
        ("@ti.func\ndef run(n, /): pass", 'only support "positional or keyword" parameters'),
        ("@ti.kernel\ndef run() -> ti.math.ivec2: return [1.5, 2]\nrun()", r"Return \(type=f32\) cannot be"),
        ("@ti.kernel\ndef run() -> (int, ti.math.ivec2): return 1, ti.math.vec2(0)\nrun()", "required type i32"),
        ("@ti.kernel\ndef run() -> ti.types.struct(a=int): return ti.Struct(a=1.5)\nrun()", "required type i32"),
        (
            "@ti.real_func\ndef f() -> ti.math.ivec2: return ti.math.vec2(0)\n@ti.kernel\ndef run(): f()\nrun()",
            "required type i32",
        ),
        ("@ti.func\ndef run(**n): pass", "variable keyword parameters"),
        ("@ti.real_func\ndef run(n): pass", "parameter `n` must be type annotated"),
        ("@ti.kernel\ndef run() -> int: pass\nrun()", "does not have a return statement"),
        ("@ti.kernel\ndef run() -> int: return 1, 2\nrun()", "cannot be converted into required type"),
        ("@ti.kernel\ndef run() -> ti.math.vec3: return [1, 2]\nrun()", r"shape mismatch, expecting=\(3,\)"),
        ("scaled(1, 2)", "cannot be called from Python-scope"),
        ("exec('@ti.kernel\\ndef run(): pass\\nrun()')", "define it in a file"),
    ],
)
def test_a_fault_in_the_signature(define, source, text):
    with pytest.raises(ti.TaichiCompilationError, match=text):
        define(source + "\n")


def test_the_message_shows_each_call_with_a_caret(define, tmp_path):
    with pytest.raises(ti.TaichiTypeError) as caught:
        define("@ti.kernel\ndef run():\n    größe = 1 + scaled(ti.math.vec2(0), [1, 2, 3])\nrun()\n")
    path = tmp_path / "model.py"
    assert str(caught.value).splitlines()[1:7] == [
        f'File "{path}", line 22, in run:',
        "    größe = 1 + scaled(ti.math.vec2(0), [1, 2, 3])",
        "                ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
        f'File "{path}", line 6, in scaled:',
        "    return v * by",
        "           ^^^^^^",
    ]


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("y = (1 +\n\n\tNone)", ["    y = (1 +", "         ^^^", "", "", "        None)", "        ^^^^"]),
        ("while 1:\n  pass\nelse:\n  pass", ["    while 1:", "    ^^^^^^^^"]),
        (
            f"scaled({'1' * 60}, 1, {'2' * 20})",
            [f"    scaled({'1' * 60}, 1,", "    " + "^" * 76, "2" * 20 + ")", "^" * 17],
        ),
    ],
)
def test_carets_follow_a_statement_over_its_lines(define, body, shown):
    with pytest.raises(ti.TaichiCompilationError) as caught:
        define("@ti.kernel\ndef run():\n" + textwrap.indent(body, "    ") + "\nrun()\n")
    assert str(caught.value).splitlines()[2:-1] == shown


@pytest.mark.parametrize("full", [False, True])
def test_the_compiler_s_frames_are_shown_only_on_request(define, full):
    ti.init(ti.cpu, print_full_traceback=full)
    with pytest.raises(ti.TaichiNameError) as caught:
        define("@ti.kernel\ndef run():\n    y = missing\nrun()\n")
    assert any(str(entry.path).endswith("statements.py") for entry in caught.traceback) == full


def test_python_calls_and_long_unrolling_warn_once_for_each_place(define):
    body = "for k in ti.static(range(33)):\n  y = math.cos(k) + ti.static(math.sin(k)) + ti.cos(1.0) + len([k])"
    with pytest.warns(SyntaxWarning) as caught:
        define("@ti.kernel\ndef run():\n" + textwrap.indent(body, "    ") + "\nrun()\n")
    (call, unrolling) = caught
    assert 'non-taichi function "math.cos"' in str(call.message) and call.lineno == 23
    assert "unrolling more than 32 iterations" in str(unrolling.message) and unrolling.lineno == 22


def test_a_wrong_argument_is_named_by_its_position_and_its_name(cpu):
    @ti.data_oriented
    class Model:
        @ti.kernel
        def step(self, dt: float, count: int):
            pass

    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"Argument \(1,\) \(type=<class 'float'>\) .* i32.* count "):
        Model().step(1, 1.5)


def test_the_neighbours_of_these_faults_compile(cpu):
    whole, halves, counts = ti.Vector([3, 4]), ti.Vector([1.5, 2.5]), ti.field(int, 2)

    @ti.func
    def bump(a: ti.types.ndarray(ndim=2), by=1):
        for i in a:
            a[i] += by

    @ti.kernel
    def run(n: int, a: ti.types.ndarray()) -> (ti.math.vec4, int):
        alias = ti.static(counts)
        for _ in ti.static(range(2)):
            for i in alias:
                alias[i] += 1
        for _ in range(3):
            bump(a)
        return [ti.f32(whole[0]), ti.f32(whole.y), ti.f32(n), ti.i32(halves.sum())], ti.floor(7) + 0.5

    totals = np.zeros(2, np.int32)
    vector, number = run(5, totals)
    assert (vector.to_list(), number) == ([3, 4, 5, 4], 7)
    assert (counts.to_numpy().tolist(), totals.tolist()) == ([2, 2], [3, 3])


def test_a_field_of_an_unfinished_builder_is_a_run_time_error(cpu):
    builder, x = ti.FieldsBuilder(), ti.field(int)
    builder.dense(ti.i, 2).place(x)

    @ti.kernel
    def run():
        x[0] = 1

    with pytest.raises(ti.TaichiRuntimeError, match="not finalized"):
        run()


def test_python_asserts_the_number_of_a_matrix_s_indices():
    with pytest.raises(AssertionError, match="Expected 2 indices, got 1"):
        ti.Matrix([[1, 2], [3, 4]])[0]
