"""Runs the kernels of `graph_loops` with NumPy: each statement for all iterations at once, as they have no races.

A value is a Python integer, or an array with a last axis for the iterations and, for a vector, a first one for its
components.
"""

import ast
import operator

import numpy as np

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class InexactError(Exception):
    """A sum of floats grew so large that its order could matter."""


class Lanes:
    """Some iterations of a loop, or the one thread of serial code. `shared` holds the kernel's own variables."""

    def __init__(self, arrays, shared, private, count, parent=None):
        self.arrays, self.shared, self.private, self.count = arrays, shared, private, count
        self.parent = parent  # the lanes that these are among, and which of them

    def assign(self, name, value):
        self.private[name] = np.broadcast_to(value, self.count).astype(np.int32)
        if self.parent and name in self.parent[0].private:
            outer, mask = self.parent
            merged = outer.private[name].copy()
            merged[mask] = value
            outer.assign(name, merged)

    def where(self, mask):
        mask = np.broadcast_to(mask, self.count)
        private = {name: value[mask] for name, value in self.private.items()}
        return Lanes(self.arrays, self.shared, private, int(mask.sum()), (self, mask))

    def place(self, node):
        """The numbers of an array, flat, and the positions among them."""
        if isinstance(node, ast.Name):
            return self.shared[node.id], np.zeros(self.count, int)
        element = node.value if isinstance(node.value, ast.Subscript) else node
        data = self.arrays[element.value.id]
        items = element.slice.elts if isinstance(element.slice, ast.Tuple) else [element.slice]
        indices = [index for index in map(self.value, items) if index is not None]
        if element is not node:
            indices.append(self.value(node.slice))
        elif len(indices) < data.ndim:
            indices.append(np.arange(data.shape[-1])[:, None])
        positions = np.ravel_multi_index(indices, data.shape) if indices else 0
        return data.reshape(-1), positions + np.zeros(self.count, int)

    def value(self, node):
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                return self.private[name] if name in self.private else self.shared[name].copy()
            case ast.Tuple(items) | ast.List(items):
                return [self.value(item) for item in items]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](self.value(operand))
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(axis)):
                return self.arrays[name].shape[axis]
            case ast.Subscript():
                data, positions = self.place(node)
                return data[positions]
            case ast.Call(ast.Attribute(attr="cast"), [operand, ast.Attribute(attr=dtype)]):
                return np.asarray(self.value(operand)).astype(f"{dtype[0]}{int(dtype[1:]) // 8}")
            case ast.Call(ast.Attribute(attr="Vector"), [items]):
                return np.stack([np.broadcast_to(item, self.count) for item in self.value(items)])
            case ast.Call(ast.Attribute(attr="min" | "max" as op), [a, b]):
                return UFUNCS[op](self.value(a), self.value(b))
        raise NotImplementedError(ast.unparse(node))

    def update(self, op, target, operand):
        data, positions = self.place(target)
        positions, numbers = (side.ravel() for side in np.broadcast_arrays(positions, self.value(operand)))
        rounds = data.dtype == np.float32 and op in ("add", "sub")
        if rounds and (np.bincount(positions, abs(numbers), data.size) + abs(data)).max() >= 1 << 24:
            raise InexactError
        UFUNCS[op].at(data, positions, numbers)

    def run(self, block):
        for statement in block if self.count else ():
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self.assign(name, self.value(value))
                case ast.Assign([target], value):
                    data, positions = self.place(target)
                    data[positions] = self.value(value)
                case ast.Expr(ast.Call(ast.Attribute(attr=name), [target, operand])):
                    self.update(name.removeprefix("atomic_"), target, operand)
                case ast.If(test, body, otherwise):
                    mask = self.value(test)
                    self.where(mask).run(body)
                    self.where(~mask).run(otherwise)
                case ast.For(ast.Name(name), ast.Call(args=[*begin, end]), body):
                    turns = self.value(end)
                    for turn in range(*map(self.value, begin), np.max(turns)):
                        lanes = self.where(turn < turns)
                        lanes.assign(name, turn)
                        lanes.run(body)
                case _:
                    raise NotImplementedError(ast.unparse(statement))

    def run_parallel(self, loop):
        names = [name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)]
        if isinstance(loop.iter, ast.Name):
            bounds = [(0, size) for size in self.arrays[loop.iter.id].shape[: len(names)]]
        else:
            bounds = [self.value(arg) for arg in loop.iter.args]
            bounds = bounds if names[1:] else [bounds]
        axes = [np.arange(*(np.asarray(bound).item() for bound in pair), dtype=np.int32) for pair in bounds]
        indices = [grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")]
        Lanes(self.arrays, self.shared, dict(zip(names, indices, strict=True)), indices[0].size).run(loop.body)


def run_kernel(definition, values):
    given = {param.arg: value for param, value in zip(definition.args.args, values, strict=True)}
    shared = {name: np.array([given.pop(name)], np.int32) for name in "nk"}
    serial = Lanes(given, shared, {}, 1)
    for statement in definition.body:
        match statement:
            case ast.For():
                serial.run_parallel(statement)
            case ast.Assign([ast.Name(name)], value):
                shared[name] = serial.value(value).copy()
            case ast.Expr(ast.Call(ast.Attribute(attr="loop_config"))):
                pass
            case _:
                serial.run([statement])


def run_case(case):
    """What each stretch of memory holds after all runs."""
    kernels = {definition.name: definition for definition in ast.parse(case.source()).body}
    memories = case.memories()
    views = case.views(memories)
    for scalars in case.runs:
        for name, swapped in case.walk(case.nodes, scalars, lambda: views["flag"][0]):
            run_kernel(kernels[name], [(views | scalars)[argument] for argument in case.names(swapped)])
    return memories
