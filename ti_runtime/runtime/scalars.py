"""The scalar arguments of a launch, as one string of bytes: in the order of the parameters, and with no gaps.

Bytes can be kept, joined and compared cheaply, and unlike numbers they tell 0.0 from -0.0.
"""

import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any

from ti_runtime.base.dtypes import DataType
from ti_runtime.ir import nodes as ir


def codec_of(dtypes: Iterable[DataType]) -> struct.Struct:
    return struct.Struct("=" + "".join(dtype.code for dtype in dtypes))


class Packing:
    def __init__(self, params: Sequence[ir.Param]) -> None:
        dtypes = {k: param.dtype for k, param in enumerate(params) if isinstance(param, ir.Value)}
        ends = itertools.pairwise(itertools.accumulate((dtype.size for dtype in dtypes.values()), initial=0))
        self.places = {k: slice(*pair) for k, pair in zip(dtypes, ends, strict=True)}
        """By the position of each scalar parameter."""
        codec = codec_of(dtypes.values())
        self._pack, self.size = codec.pack, codec.size

    def pack(self, values: Sequence[Any]) -> bytes:
        """`values` has one for each parameter."""
        return self._pack(*[values[k] for k in self.places])
