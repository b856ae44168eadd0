"""NumPy's arrays, Python's buffers, and random generators."""

import array
import json
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from ti_flows.state.graph import Node, as_bytes
from ti_flows.state.leaves import dtype_from, dtype_text

BASE = ".<base>"
_CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (np.ndarray, np.ma.MaskedArray, np.matrix, np.recarray)}
_OF_MASKED = ("_mask", "_fill_value", "_hardmask", "_sharedmask")
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}
GLOBAL_STATE = vars(np.random.mtrand)["_rand"]
Parts = Mapping[str, Any]


def describe(thing: Any) -> Node | None:
    kind = type(thing)
    if kind is np.memmap:  # Those that can be written are the user's own output.
        return None if thing.flags.writeable else Node("fixed", ["memory map"])
    if _CLASSES.get(kind.__name__) is kind:
        return _array(thing)
    if kind is bytearray or kind is array.array:
        return Node("buffer", getattr(thing, "typecode", None), data=np.frombuffer(bytes(thing), np.uint8))
    if kind is random.Random:
        return Node("Random", note=_listed(thing.getstate()))
    if kind is np.random.RandomState and thing is not GLOBAL_STATE:
        state = _listed(thing.get_state(legacy=False))
        return Node("RandomState", state["bit_generator"], note=state)
    if kind is np.random.Generator:
        return Node("Generator", parts={".bit_generator": thing.bit_generator})
    if _BIT_GENERATORS.get(kind.__name__) is kind:
        seeds = _listed(getattr(thing.seed_seq, "state", None))  # They decide what `spawn` gives.
        return Node("BitGenerator", kind.__name__, note=[_listed(thing.state), seeds])
    return Node("SeedSequence", note=_listed(thing.state)) if kind is np.random.SeedSequence else None


def reseed(thing: Any, node: Node, seed: str) -> None:
    """Gives a generator a state that follows from its present one and the seed. Anything else is left alone."""
    if node.kind not in ("Random", "RandomState", "BitGenerator"):
        return
    entropy = xxhash.xxh3_128_intdigest(json.dumps([node.note, seed]).encode())
    if node.kind == "Random":
        thing.seed(entropy)
    elif node.kind == "RandomState":
        thing.set_state(_BIT_GENERATORS[node.about](entropy).state)
    else:
        fresh = _BIT_GENERATORS[node.about](entropy)
        _fill_bit_generator(thing, replace(node, note=[fresh.state, _listed(fresh.seed_seq.state)]), {})


def _listed(state: Any) -> Any:
    """As it comes back from JSON."""
    if isinstance(state, dict):
        return {key: _listed(value) for key, value in state.items()}
    if isinstance(state, tuple | list | range):
        return [each if type(each) is int else _listed(each) for each in state]
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state


def _order(values: Any) -> list[int]:
    """Its axes, from the slowest to the fastest in memory."""
    axes = list(range(values.ndim))
    return axes if values.flags.c_contiguous else sorted(axes, key=lambda axis: -abs(values.strides[axis]))


def _plain(values: Any) -> Any:
    return np.ndarray.view(values, np.ndarray)


def _owner(values: Any) -> Any:
    """The array of whose memory it is a view, or None."""
    owner, below = None, values.base
    while isinstance(below, np.ndarray) or type(below).__name__ == "DummyArray":  # `as_strided` makes the latter.
        owner, below = below if isinstance(below, np.ndarray) else owner, below.base
    if owner is None or _CLASSES.get(type(owner).__name__) is not type(owner) or not values.size:
        return None
    return owner if _plain(owner).transpose(_order(owner)).flags.c_contiguous else None


def _array(thing: Any) -> Node | None:
    values, cls = _plain(thing), type(thing).__name__
    if values.dtype == object and cls == "ndarray":
        items = {f"[{index}]": item for index, item in enumerate(values.flat)}
        return Node("object array", [list(values.shape), "object"], items)
    if values.dtype.hasobject:
        return None
    about = [list(values.shape), dtype_text(values.dtype), cls]
    parts = {f".{name}": getattr(thing, name) for name in _OF_MASKED} if cls == "MaskedArray" else {}
    if (owner := _owner(thing)) is not None:
        start = values.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
        return Node("view", [*about, start, list(values.strides)], parts | {BASE: owner}, note=values.flags.writeable)
    order = _order(values)
    data = as_bytes(values.transpose(order).copy())
    return Node("array", [*about, order], parts, note=values.flags.writeable, data=data)


def _make_array(node: Node, parts: Parts) -> Any:
    shape, dtype, cls, order = node.about
    strides, size = [0] * len(shape), dtype_from(dtype).itemsize
    for axis in reversed(order):
        strides[axis], size = size, size * shape[axis]
    if size != node.data.size or sorted(order) != list(range(len(shape))):
        raise ValueError("an array has the wrong size")
    return _finished(np.ndarray.__new__(_CLASSES[cls], shape, dtype_from(dtype), strides=strides if size else None))


def _make_view(node: Node, parts: Parts) -> Any:
    shape, dtype, cls, start, strides = node.about
    owner = _plain(parts[BASE])
    if owner.dtype.hasobject:
        raise TypeError("objects cannot be seen as bytes")
    memory = owner.transpose(_order(owner)).reshape(-1).view(np.uint8)
    return _finished(np.ndarray.__new__(_CLASSES[cls], shape, dtype_from(dtype), memory, start, strides))


def _finished(values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        vars(values)["_baseclass"] = np.ndarray
    return values


def _set_writeable(thing: Any, flag: bool) -> None:
    """For memory that is another library's, NumPy refuses even to set the flag to what it is."""
    if thing.flags.writeable != flag:
        thing.flags.writeable = flag


def _fill_array(thing: Any, node: Node, parts: Parts) -> None:
    if node.data is not None and node.data.size:
        ordered = _plain(thing).transpose(node.about[3])
        if not np.array_equal(as_bytes(np.ascontiguousarray(ordered)), node.data):
            _set_writeable(thing, True)
            _plain(thing).transpose(node.about[3])[...] = node.data.view(thing.dtype).reshape(ordered.shape)
    if node.kind == "array" or not node.note:
        _set_writeable(thing, node.note)
    if isinstance(thing, np.ma.MaskedArray):
        vars(thing).update({name: parts[f".{name}"] for name in _OF_MASKED})


def _fill_objects(thing: Any, node: Node, parts: Parts) -> None:
    for position, index in enumerate(np.ndindex(thing.shape)):
        thing[index] = parts.get(f"[{position}]")


def _make_objects(node: Node, parts: Parts) -> Any:
    if np.prod(node.about[0]) != len(node.parts):
        raise ValueError("an array has the wrong size")
    return np.empty(node.about[0], object)


def _fill_buffer(thing: Any, node: Node, parts: Parts) -> None:
    data = node.data.tobytes()
    thing[:] = array.array(node.about, data) if node.about else data


def _fill_bit_generator(thing: Any, node: Node, parts: Parts) -> None:
    thing.state, seeds = node.note
    if seeds and isinstance(thing.seed_seq, np.random.SeedSequence):
        _set_seeds(thing.seed_seq, seeds)


def _set_seeds(sequence: Any, state: dict[str, Any]) -> None:
    np.random.SeedSequence.__init__(sequence, **state)


KINDS: dict[str, tuple[Any, Any]] = {
    "array": (_make_array, _fill_array),
    "view": (_make_view, _fill_array),
    "object array": (_make_objects, _fill_objects),
    "buffer": (lambda node, _: array.array(node.about) if node.about else bytearray(), _fill_buffer),
    "Random": (
        lambda *_: random.Random(0),
        lambda thing, node, _: thing.setstate((node.note[0], tuple(node.note[1]), node.note[2])),
    ),
    "RandomState": (
        lambda node, _: np.random.RandomState(_BIT_GENERATORS[node.about](0)),
        lambda thing, node, _: thing.set_state(node.note),
    ),
    "Generator": (lambda _, parts: np.random.Generator(parts[".bit_generator"]), None),
    "BitGenerator": (lambda node, _: _BIT_GENERATORS[node.about](0), _fill_bit_generator),
    "SeedSequence": (lambda *_: np.random.SeedSequence(0), lambda thing, node, _: _set_seeds(thing, node.note)),
}
"""How each is made from its node and its parts, and how it is filled."""
