"""Random sparse trees against sets and dicts: in parallel loops, in straight code, and through a checkpoint's bytes."""

import random
import textwrap

import numpy as np
import pytest

from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.tree_model import Model, random_tree
from ti_runtime.compiler.cuda import map_threads
from ti_runtime.compiler.trees import layout
from ti_runtime.runtime.trees import snapshots

ROUNDS, POINTS = 6, 40


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    """Short lists then have several levels of pointers, as long ones have."""
    for name, value in {"_FAN_OUT": 3, "_FIRST_FAN_OUT": 2, "_SMALL_TABLE": 4, "_SPARE_BYTES": 1 << 16}.items():
        monkeypatch.setattr(layout, name, value)
    monkeypatch.setattr(map_threads, "_WALKING_BLOCKS", 3)  # The emulator pays for each idle thread.


def spelled(row, node, offset=None):
    return "[" + ", ".join(f"at[{row}, {k}] + {offset[k] if offset else 0}" for k in range(len(node.sizes))) + "]"


def holder(node):
    return node.parent if node.kind == "dynamic" else node


class Program:
    """Each step is some lines of one kernel, and the same for the model. `at` has indices, and `out` takes results."""

    def __init__(self, rng):
        self.rng, self.model, self.lines, self.actions = rng, Model(), [], []
        self.sparse, self.nodes, self.fields = random_tree(rng)
        self.rows, self.outputs = [], 0
        for step in rng.choices([self.scatter, self.remove, self.straight, self.own_cells], k=3):
            step()
        self.scatter()
        self.straight()
        self.loop(rng.choice(self.sparse))

    def new_rows(self, node, count):
        self.rows += [node] * count
        return range(len(self.rows) - count, len(self.rows))

    def output(self):
        self.outputs += 1
        return self.outputs - 1

    def add(self, line, action):
        self.lines.append(line)
        self.actions.append(action)

    def scatter(self):
        x = self.rng.choice(self.fields)
        rows = self.new_rows(x.node, POINTS)

        def action(at, out):
            for row in rows:
                self.model.set(x, at[row], self.model.get(x, at[row]) + row)

        self.add(f"for r in {rows}:\n    {x.name}[{spelled('r', x.node, x.offset)}] += r", action)

    def remove(self):
        node = self.rng.choice([node for node in self.sparse if node.kind != "dense"])
        rows = self.new_rows(holder(node), 5)
        line = f"for r in {rows}:\n    ti.deactivate({node.name}, {spelled('r', holder(node))})"
        self.add(line, lambda at, out: [self.model.deactivate(node, at[row]) for row in rows])

    def own_cells(self):
        x = self.rng.choice(self.fields)

        def action(at, out):
            for cell in self.model.visited(x.node):
                self.model.set(x, cell, self.model.get(x, cell) + cell[0] + x.offset[0])

        self.add(f"for I in ti.grouped({x.name}):\n    {x.name}[I] += I[0]", action)

    def loop(self, node):
        count, total = self.output(), self.output()
        weights = [7**k for k in range(len(node.sizes))]

        def action(at, out):
            cells = self.model.visited(node)
            out[count], out[total] = len(cells), sum(int(np.dot(cell, weights)) for cell in cells)

        line = (
            f"for I in ti.grouped({node.name}):\n    out[{count}] += 1\n    out[{total}] += I.dot(ti.Vector({weights}))"
        )
        way = self.rng.choice(["{}", "{}", "ti.loop_config(serialize=True)\n{}", "if at[0, 0] > -9:\n{}"])
        self.add(way.format(textwrap.indent(line, "    " * way.startswith("if"))), action)

    def straight(self):
        """A few cells are used again and again, so that a look-up which is kept too long shows."""
        rows = {node: self.new_rows(node, 2) for node in dict.fromkeys([*self.sparse, *map(holder, self.sparse)])}
        for _ in range(10):
            self.statement(rows)
            if self.rng.random() < 0.25:
                line, action, row = self.lines.pop(), self.actions.pop(), self.rng.choice(rows[self.sparse[-1]])
                self.add(
                    f"if at[{row}, 0] % 2:\n    {line}",
                    lambda at, out, row=row, action=action: at[row][0] % 2 and action(at, out),
                )

    def statement(self, rows):
        rng, model = self.rng, self.model
        x, node, k = rng.choice(self.fields), rng.choice(self.sparse), self.output()
        row, own, held = (rng.choice(rows[each]) for each in (x.node, node, holder(node)))
        element, value = f"{x.name}[{spelled(row, x.node, x.offset)}]", rng.randrange(-3000, 3000)

        def result(find):
            return lambda at, out: out.__setitem__(k, find(at))

        choices = [
            (f"{element} = {value}", lambda at, out: model.set(x, at[row], value)),
            (f"out[{k}] = {element}", result(lambda at: model.get(x, at[row]))),
            (f"out[{k}] = {element}", result(lambda at: model.get(x, at[row]))),
            (f"ti.activate({node.name}, {spelled(own, node)})", lambda at, out: model.activate(node, at[own])),
        ]
        if node.kind != "dense":
            line = f"ti.deactivate({node.name}, {spelled(held, holder(node))})"
            choices.append((line, lambda at, out: model.deactivate(node, at[held])))
        if node.kind == "dynamic":
            line = f"out[{k}] = ti.length({node.name}, {spelled(held, node.parent)})"
            choices.append((line, result(lambda at: model.length(node, at[held]))))
            if all(each.bits == 32 for each in self.fields if each.node is node):
                choices += [self.append(node, held, k)] * 2
        elif node.kind != "dense":
            line = f"out[{k}] = ti.is_active({node.name}, {spelled(own, node)})"
            choices.append((line, result(lambda at: model.is_active(node, at[own]))))
        self.add(*rng.choice(choices))

    def append(self, node, row, k):
        placed, ((axis, most),) = [each for each in self.fields if each.node is node], node.extents.items()
        where, values = f"{node.name}, {spelled(row, node.parent)}", [self.rng.randrange(99) for _ in placed]

        def action(at, out):
            out[k] = length = self.model.length(node, at[row]) if node.parent.has(at[row]) else most
            given = dict(zip(node.parent.sizes, at[row], strict=True)) | {axis: length}
            self.model.activate(node, cell := tuple(given[each] for each in node.sizes))
            for each, value in zip(placed, values, strict=True):
                self.model.set(each, cell, value)

        return f"out[{k}] = ti.append({where}, {values}) if ti.length({where}) < {most} else {most}", action

    def source(self):
        head = "@ti.kernel\ndef run(at: ti.types.ndarray(), out: ti.types.ndarray()):"
        body = textwrap.indent("\n".join(self.lines), "    ")
        return "\n".join([*(each.source() for each in (*self.nodes, *self.fields)), head, body, ""])

    def indices(self):
        """Many lie over one point, and a few are out of range."""
        point = [self.rng.random() for _ in range(4)]

        def index(axis, extent):
            luck = self.rng.random()
            if luck < 0.02:
                return self.rng.choice([-1, extent])
            return int(extent * (point[axis] if luck < 0.6 else self.rng.random()))

        return [tuple(index(*pair) for pair in node.sizes.items()) for node in self.rows]


@pytest.mark.parametrize("seed", seeds([0, 2, 6]))
def test_a_random_tree_holds_what_a_dict_does(arch, seed, tmp_path):
    program = Program(random.Random(seed))
    names = load(program.source(), tmp_path / "tree.py")
    for _ in range(ROUNDS):
        at, expected, found = program.indices(), [0] * program.outputs, np.zeros(program.outputs, np.int32)
        for action in program.actions:
            action(at, expected)
        names["run"](np.array([(*index, 0, 0, 0, 0)[:4] for index in at], np.int32), found)
        assert found.tolist() == expected, program.source()
        for x in program.fields:
            values = np.zeros(tuple(x.node.sizes.values()), np.int32)
            for cell in program.model.visited(x.node):
                values[cell] = program.model.get(x, cell)
            np.testing.assert_array_equal(names[x.name].to_numpy(), values, program.source())
        if program.rng.random() < 0.5:
            tree = names["x0"]._view.tree
            saved = snapshots.pack(tree)
            snapshots.unpack(tree, snapshots.EMPTY)
            assert not snapshots.pack(tree).any()
            snapshots.unpack(tree, saved)
            np.testing.assert_array_equal(snapshots.pack(tree), saved)
