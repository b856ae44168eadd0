"""`ti.BitpackedFields`: quantized fields that share one word in each cell."""

from collections.abc import Iterator, Sequence
from typing import Any

from ti_runtime.arrays.storage import Storage
from ti_runtime.base.errors import TaichiRuntimeError, TaichiSyntaxError

Slot = tuple[Storage, int]


def slots_of(fields: Sequence[Any]) -> Iterator[Slot]:
    for field in fields:
        if isinstance(field, list | tuple):
            yield from slots_of(field)
        elif hasattr(type(field), "_slots"):
            yield from field._slots()
        else:
            raise ValueError(f"{field!r} cannot be placed: it is not a field")


def word_bits(max_num_bits: Any) -> int:
    if max_num_bits not in (8, 16, 32, 64):
        raise TaichiRuntimeError(f"No primitive int type has {max_num_bits!r} bits: a word has 8, 16, 32 or 64")
    return int(max_num_bits)


class BitpackedFields:
    """Place quantized fields in it, and then place it in an SNode."""

    def __init__(self, max_num_bits: int) -> None:
        self._bits, self._used = word_bits(max_num_bits), 0
        self._shifts: dict[Slot, tuple[int, int]] = {}  # of the digits and of the exponent

    def place(self, *args: Any, shared_exponent: bool = False) -> None:
        """With `shared_exponent`, these floats have one exponent between them: that of the largest."""
        slots = list(slots_of(args))
        if shared_exponent and len(slots) < 2:
            raise TaichiSyntaxError("At least 2 fields need to be placed when shared_exponent=True")
        used, shifts, exponent = self._used, dict(self._shifts), None
        for slot in slots:
            storage, component = slot
            if (quant := storage.quants[component]) is None:
                raise TaichiRuntimeError(f"Only a QuantType can be a member of BitpackedFields, which {storage} is not")
            if slot in shifts:
                raise TaichiRuntimeError(f"This variable has been placed already: {storage}")
            if shared_exponent and not quant.exponent_bits:
                raise TaichiRuntimeError(f"Only quantized floats can share an exponent, and {storage} is {quant}")
            if exponent and exponent[1] != quant.exponent_bits:
                raise TaichiRuntimeError("Floats with shared exponents must have exactly the same exponent type")
            shifts[slot] = used, (exponent[0] if exponent else used + quant.bits) if quant.exponent_bits else 0
            used += quant.bits + (0 if exponent else quant.exponent_bits)
            exponent = (shifts[slot][1], quant.exponent_bits) if shared_exponent else None
        if used > self._bits:
            raise TaichiRuntimeError(f"BitpackedFields overflows: {used} bits used out of {self._bits}.")
        self._used, self._shifts = used, shifts
