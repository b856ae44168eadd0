"""What a graph computes, as a hash. Like `ir.meaning`, it is part of a scheme that stores record."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ti_runtime.graph.arg import Arg
from ti_runtime.graph.lowering import Lowering
from ti_runtime.graph.nodes import Dispatch, Node, first_uses
from ti_runtime.ir.meaning import Meaning, meaning_of
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.view import View

_PRIME = 2**521 - 1
_BASE = int.from_bytes(hashlib.sha512(b"ti-runtime").digest())


@dataclass(frozen=True)
class _Sequence:
    """A polynomial hash. Joining is associative, so it is blind to how the same calls are grouped or repeated."""

    value: int = 0
    shift: int = 1

    @staticmethod
    def of(*words: object) -> "_Sequence":
        return _Sequence(int.from_bytes(hashlib.sha512(json.dumps(words).encode()).digest()), _BASE)

    def then(self, later: "_Sequence") -> "_Sequence":
        return _Sequence((self.value * later.shift + later.value) % _PRIME, self.shift * later.shift % _PRIME)

    def times(self, count: int) -> "_Sequence":
        whole = _Sequence()
        for bit in f"{count:b}":
            whole = whole.then(whole).then(self if bit == "1" else _Sequence())
        return whole


class Fingerprint:
    def __init__(self, root: Node, lowering: Lowering, fast_math: bool) -> None:
        self._root, self._lowering = root, lowering
        instances = {node: node.instance(frozenset()) for node in first_uses(root) if isinstance(node, Dispatch)}
        self._views = Environment.merged([instance.environment for instance in instances.values()]).fields
        codes = {node: instance.code for node, instance in instances.items()}
        by_code = {code: meaning_of(code, fast_math) for code in set(codes.values())}
        self._meanings: dict[Dispatch, Meaning] = {n: found for n, code in codes.items() if (found := by_code[code])}

    @property
    def is_empty(self) -> bool:
        """Whether it changes no value."""
        return not self._meanings

    @property
    def fields(self) -> list[View]:
        """The views of the fields that have a part in the values, in order of first use."""
        inputs = (each for meaning in self._meanings.values() for each in meaning.inputs)
        return list(dict.fromkeys(self._views[each] for each in inputs if not isinstance(each, int)))

    @property
    def fast_math(self) -> set[bool]:
        """Each setting under which some kernel's floats were compiled."""
        return {meaning.fast_math for meaning in self._meanings.values() if meaning.fast_math is not None}

    def digest(self, name_of: Callable[[Any], str]) -> str:
        """`name_of` says what each `Arg`, and each field's view, stands for."""
        done: dict[int, _Sequence] = {}

        def sequence(node: Node) -> _Sequence:
            if id(node) not in done:
                done[id(node)] = spelled(node)
            return done[id(node)]

        def spelled(node: Node) -> _Sequence:
            if isinstance(node, tuple):
                return reduce(_Sequence.then, map(sequence, node), _Sequence())
            if isinstance(node, Dispatch):
                return self._call(node, name_of) if node in self._meanings else _Sequence()
            body = sequence(node.body)
            if body == _Sequence() or (node.flag is None and isinstance(node.count, int)):
                return body.times(node.count) if isinstance(node.count, int) else body
            count = name_of(node.count) if isinstance(node.count, Arg) else node.count
            return _Sequence.of("loop", count, node.flag and name_of(node.flag), body.value)

        return hashlib.sha256(str(sequence(self._root).value).encode()).hexdigest()

    def _call(self, node: Dispatch, name_of: Callable[[Any], str]) -> _Sequence:
        meaning, params = self._meanings[node], self._lowering.params
        passed = [(name_of(arg), part) for arg in node.symbolic_args for part in range(len(params[arg.name]))]
        inputs = [passed[each] if isinstance(each, int) else name_of(self._views[each]) for each in meaning.inputs]
        return _Sequence.of("call", meaning.digest, inputs)
