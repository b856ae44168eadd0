"""Quantized fields against their definitions, worked out in NumPy."""

import numpy as np
import pytest

import ti_runtime as ti

quant = ti.types.quant
COUNT = 512


def packed(*kinds, bits=32, shape=(), **options):
    fields, pack = [ti.field(kind) for kind in kinds], ti.BitpackedFields(max_num_bits=bits)
    pack.place(*fields, **options)
    ti.root.dense(ti.axes(*range(len(shape))), shape).place(pack)
    return fields


def half_away(x):
    return np.sign(x) * np.floor(np.abs(x) + 0.5)


def wrapped(digits, bits, signed):
    low = -(1 << bits - 1) * signed
    return (digits - low) % (1 << bits) + low


def as_float(x, exp, digits):
    x, top = x.astype(float), 2.0 ** (1 << exp - 1)
    step = 2.0 ** (np.floor(np.log2(np.abs(x))) - digits)
    rounded = half_away(x / step) * step
    largest = top * (2 - 2.0**-digits)
    return np.where(np.abs(rounded) < 4 / top, 0, np.clip(rounded, -largest, largest))


def test_each_type_rounds_as_it_is_defined_and_leaves_its_neighbours_alone(arch):
    kinds = quant.int(5), quant.int(7, False), quant.fixed(9, max_value=4), quant.fixed(6, False, scale=0.25)
    fields = packed(*kinds, quant.float(4, 6), quant.float(8, 19, False), bits=64, shape=(COUNT,))
    given = (np.random.default_rng(0).normal(size=COUNT) * 4.0 ** (np.arange(COUNT) % 11 - 5)).astype(np.float32)

    @ti.kernel
    def store(given: ti.types.ndarray()):
        for k in range(6 * COUNT):  # Several threads write to each word.
            for n in ti.static(range(6)):
                if k // COUNT == n:
                    fields[n][k % COUNT] = ti.cast(ti.cast(given[k % COUNT], int if n < 2 else float), fields[n].dtype)

    store(given)
    expected = [
        wrapped(np.trunc(given), 5, True),
        wrapped(np.trunc(given), 7, False),
        wrapped(half_away(given * 64.0), 9, True) / 64,
        wrapped(half_away(given * 4.0), 6, False) / 4,
        as_float(given, 4, 5),
        as_float(np.abs(given), 8, 19),
    ]
    for field, values in zip(fields, expected, strict=True):
        np.testing.assert_array_equal(field.to_numpy(), values)
    assert fields[0]._view.tree.size < 8 * COUNT + 5000 and fields[0].parent(2)._cell_size_bytes == 8


def test_contended_atomics_on_one_word_lose_nothing(arch):
    up, down, most, halves = packed(
        quant.int(14, False), quant.int(14), quant.int(13), quant.fixed(16, scale=0.5), bits=64
    )

    @ti.kernel
    def count():
        for k in range(4000):
            up[None] += ti.u32(1)
            down[None] -= 2
            ti.atomic_max(most[None], k)
            halves[None] += 0.6

    count()
    assert (up[None], down[None], most[None], halves[None]) == (4000, -8000, 3999, 2000)


def test_a_vector_that_shares_an_exponent_is_rounded_as_a_whole(arch):
    v, pack = ti.Vector.field(3, quant.float(5, 9)), ti.BitpackedFields(32)
    pack.place(v, shared_exponent=True)
    ti.root.pointer(ti.i, 2).dense(ti.i, 2).place(pack)

    @ti.kernel
    def change(k: int):
        v[1] = [2.0**-10, -3 * 2.0**-12, 0]
        v[2][k] += 100

    v[0], v[1], v[2] = [1.3, -0.1, 0.002], [5000, 5000, 5000], [1.3, -7, 0]
    change(2)
    assert v.to_numpy().tolist() == [[166 / 128, -13 / 128, 0], [2**-10, -3 * 2**-12, 0], [1.5, -7, 100], [0, 0, 0]]
    v[3] = [1e9, 1e-9, -1e9]
    assert v[3].to_list() == [255 * 2**9, 0, -255 * 2**9]


def test_a_game_of_life_in_bits(arch):
    n, bit = 64, quant.int(1, False)
    old, new = ti.field(bit), ti.field(bit)
    blocks = ti.root.pointer(ti.ij, 2)
    for field in (old, new):
        blocks.dense(ti.ij, (n // 2, 1)).quant_array(ti.j, 32, max_num_bits=32).place(field)
    start = np.random.default_rng(1).integers(0, 2, (n, n), np.uint32)

    @ti.kernel
    def live(start: ti.types.ndarray()):
        for i, j in start:
            old[i, j] = start[i, j]
        ti.loop_config(bit_vectorize=True)
        for i, j in old:
            near = sum([old[i + a, j + b] for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2)))])
            new[i, j] = near == 3 or (near == 4 and old[i, j] == 1)

    live(start)
    near = sum(np.pad(start, 1)[a : a + n, b : b + n] for a in range(3) for b in range(3))
    np.testing.assert_array_equal(new.to_numpy(), (near == 3) | ((near == 4) & (start == 1)))
    assert old._view.tree.arrangement.values[0, 0].length == n * n // 4 // 32


def test_structs_and_matrices_may_mix_types_and_words(cpu):
    cell = ti.types.struct(age=quant.int(4, False), at=ti.types.vector(2, quant.fixed(6, scale=0.5)))
    cells, pair = cell.field(), ti.Vector.field(2, [quant.int(3), quant.int(6)])
    (pack := ti.BitpackedFields(16)).place(cells)
    ti.root.dynamic(ti.i, 8).place(pack)
    for k in range(2):
        (pack := ti.BitpackedFields(8)).place(pair.get_scalar_field(k))
        ti.root.place(pack)

    @ti.kernel
    def run(k: int):
        cells.append(cell(17, [1.2, -3]))
        pair[None][k] = 13

    run(0), run(1)
    assert (cells[1].age, cells[1].at.to_list(), pair[None].to_list()) == (1, [1, -3], [-3, 13])


@pytest.mark.parametrize(
    ("declare", "error", "text"),
    [
        (lambda: packed(quant.int(20), quant.float(5, 8)), RuntimeError, "33 bits used out of 32"),
        (lambda: packed(ti.i32), RuntimeError, "Only a QuantType"),
        (lambda: packed(quant.int(4), bits=12), RuntimeError, "12 bits"),
        (lambda: packed(quant.float(4, 5), shared_exponent=True), ti.TaichiSyntaxError, "At least 2"),
        (lambda: packed(quant.float(4, 5), quant.float(5, 5), shared_exponent=True), RuntimeError, "same exponent"),
        (lambda: packed(quant.float(4, 5), quant.int(5), shared_exponent=True), RuntimeError, "Only quantized floats"),
        (lambda: ti.field(quant.int(4), 4), RuntimeError, "takes no shape"),
        (lambda: ti.ndarray(quant.int(4), 4), RuntimeError, "only a field"),
        (lambda: ti.root.place(ti.field(quant.int(4))), RuntimeError, "must be in BitpackedFields"),
        (lambda: ti.root.quant_array(ti.i, 4, 32).place(ti.field(quant.float(4, 4))), RuntimeError, "int/fixed"),
        (lambda: ti.root.quant_array(ti.i, 32, 32).place(ti.field(quant.int(3))), RuntimeError, "do not fit"),
        (lambda: ti.root.quant_array(ti.i, 4, 32).dense(ti.i, 2), RuntimeError, "Only quantized fields"),
        (lambda: quant.int(0), TypeError, "bits must be an integer from 1 to 64"),
        (lambda: quant.fixed(8, scale=0), TypeError, "scale must be a positive number"),
        (lambda: quant.float(9, 5), TypeError, "exp must be"),
        (lambda: quant.float(5, 5, compute=ti.f64), TypeError, "compute must be f32"),
    ],
)
def test_bad_declarations_are_refused(cpu, declare, error, text):
    with pytest.raises(error, match=text):
        declare()
