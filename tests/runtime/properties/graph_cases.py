"""A random graph: its arrays, its kernels and its nodes."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

from tests.runtime.properties.graph_loops import MOST_SHIFT, TABLE, Array, KernelWriter, indented

# Numbers of points on each side of the sizes where a back end changes its mapping: several parts on the CPU, and on
# CUDA two or four points a thread, with a reduction (2^15, 2^16) and without (2^19, 2^20).
POINTS = [12, 300, 1500, 5000, 12_000, 36_000, 72_000, 200, 2500, 40_000, 560_000, 9000, 80_000, 1_150_000, 700]
WIDTHS = [3, 7, 16, 33, 40, 64, 70, 97, 127, 128, 131, 256, 515, 1024, 1029]


@dataclass(frozen=True)
class Case:
    """A node is (kernel, whether `a` and `b` change places), or (kind of loop, count, nodes)."""

    arrays: list
    bodies: dict  # the lines of each kernel
    nodes: list
    runs: list  # the scalars of each
    draws: bool
    seed: int

    def source(self, fields=()):
        """`fields` names the arrays that are passed as templates."""
        kinds = {array.name: f"ti.types.ndarray({array.element}, ndim={len(array.shape)})" for array in self.arrays}
        kinds |= dict.fromkeys(fields, "ti.template()") | dict.fromkeys("nk", "ti.i32")
        params = ", ".join(f"{name}: {kind}" for name, kind in kinds.items())
        kernels = [["@ti.kernel", f"def {name}({params}):", *indented(body)] for name, body in self.bodies.items()]
        return "".join(f"{line}\n" for lines in kernels for line in lines)

    def separate(self):
        """The arrays that overlap no other, unless it is the very same."""
        overlapping = {array.memory for array in self.arrays if array.offset}
        return [array for array in self.arrays if array.memory not in overlapping]

    def memories(self):
        """The first content of each stretch of memory."""
        rng, found = np.random.default_rng(self.seed), {}
        for array in sorted(self.arrays, key=lambda array: -array.offset):
            if array.memory not in found:
                shape = [array.shape[0] + array.offset, *array.shape[1:]] if array.shape else []
                shape += [array.components] * bool(array.components)
                kind = {"i": "int", "u": "uint", "f": "float"}[array.dtype[0]] + array.dtype[1:]
                low, high = (0, 4) if array.name == "flag" else (-50, 50)
                found[array.memory] = np.asarray(rng.integers(low, high, shape)).astype(kind)
        return found

    def views(self, memories):
        """Each argument as a view of its memory."""
        rows = {a.name: slice(a.offset, a.offset + a.shape[0]) if a.shape else ... for a in self.arrays}
        return {array.name: memories[array.memory][rows[array.name]] for array in self.arrays}

    def names(self, swapped):
        """The arguments of a dispatch. Every kernel takes all of them."""
        names = [array.name for array in self.arrays]
        return [*(names[1::-1] if swapped else names[:2]), *names[2:], "n", "k"]

    def walk(self, nodes, scalars, read_flag):
        """The dispatches that a run makes, each yielded when its turn has come."""
        for node in nodes:
            if len(node) == 2:
                yield node
                continue
            kind, count, body = node
            for _ in range(scalars.get(count, count)):
                if kind == "while" and not read_flag():
                    break
                yield from self.walk(body, scalars, read_flag)


def _shape(rng, points, long_rows):
    points = int(points * rng.uniform(1, 1.1))
    shape = [rng.choice([66, 70, 97, 128])] * long_rows
    for _ in range(rng.choice([0, 0, 1] if long_rows else [0, 0, 1, 1, 2])):
        fitting = [width for width in WIDTHS if width * math.prod(shape) * 2 <= points]
        shape.insert(0, rng.choice(fitting or [1]))
    return (-(-points // math.prod(shape)), *shape)


def _arrays(rng, shape, dtypes):
    def new(name):
        extents = shape if rng.random() < 0.6 else tuple(size + rng.randrange(3) for size in shape)
        components = rng.choice([0, 0, 0, 0, 0, 2, 3, 4, 6 if math.prod(shape) < 100_000 else 2])
        return Array(name, name, rng.choice(dtypes), extents, components)

    first = new("a")
    arrays = [first, replace(first, name="b", memory="b"), new("c"), new("d")]
    sharing = rng.choice(["none", "none", "same", "overlap", "overlap"])
    if sharing != "none":
        arrays.append(replace(arrays[2], name="e", offset=rng.randint(1, 3) * (sharing == "overlap")))
    return arrays


def _nodes(rng, kernels, most_turns, depth):
    nodes = []
    for _ in range(rng.randint(2, 4) if depth == 2 else rng.choice([1, 1, 2, 3])):
        if not depth or rng.random() < (0.6 if depth == 2 else 0.85):
            nodes.append((rng.choice(kernels), rng.random() < 0.25))
            continue
        kind, body = rng.choice(["repeat", "repeat", "append", "while"]), _nodes(rng, kernels, most_turns, depth - 1)
        count = rng.randint(2, most_turns) if kind == "append" or rng.random() < 0.5 else "count"
        nodes.append((kind, count, [*body, ("count_down", False)] if kind == "while" else body))
    return nodes


def generate(seed, attempt=0):
    rng = random.Random(f"{seed} {attempt}")
    long_rows, draws = seed % 4 == 1, seed % 4 == 3
    shape = _shape(rng, POINTS[seed % len(POINTS)], long_rows)
    # Whether a sum of f32 stays exact is only known where the model can follow the run.
    dtypes = ["i32", "i32", "i32", "i64", "u32", "u64", "u8", "i16", "f64", *["f64" if draws else "f32"] * 3]
    grids = _arrays(rng, shape, dtypes)
    table = Array("s", "s", rng.choice(dtypes), (TABLE,))
    total = Array("z", "z", rng.choice(dtypes), (), rng.choice([0, 0, 2, 3]))
    flag = Array("flag", "flag", rng.choice(["i32", "i32", "u8", "i64"]), (1,))
    arrays = [*grids, table, total, flag]
    writer = KernelWriter(rng, grids, table, total, shape, draws, not long_rows and rng.random() < 0.5)
    bodies = {f"kernel{number}": writer.body() for number in range(rng.randint(2, 4))}
    most_turns = 2 if math.prod(shape) > 100_000 else 4
    nodes = _nodes(rng, list(bodies), most_turns, 2)
    bodies["count_down"] = [f"flag[0] = ti.cast((flag[0] + 3) % 4, ti.{flag.dtype})"]
    runs = [
        {"n": rng.choice([0, shape[0] // 2 + 1, max(shape)]), "k": rng.randint(0, MOST_SHIFT), "count": count}
        for count in (most_turns, rng.randrange(most_turns))
    ]
    return Case(arrays, bodies, nodes, runs, draws, seed)
