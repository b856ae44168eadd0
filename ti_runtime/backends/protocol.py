"""What the runtime needs of a back end."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.dialects import Dialect

HostArray = np.ndarray[Any, Any]
Timer = Callable[[abi.TaskAttributes, int, float], None]  # is told a task, how often it ran and the seconds in all


@dataclass(frozen=True, eq=False)
class Memory:
    """Memory that lives as long as `keeper`."""

    pointer: int
    size: int
    keeper: Any


def address_of(args: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(args))


class Compiler(Protocol):
    dialect: Dialect

    def compile(self, source: str, hastily: bool = False) -> bytes:
        """The binary for a source in this dialect. One that is compiled `hastily` is slow."""


class Executable(Protocol):
    def bind(self, args: bytearray, timer: Timer | None) -> Callable[[], None]:
        """A function that launches the build on what `args` holds at the time. Calls must not overlap."""

    def capped_loops(self) -> Mapping[int, int]:
        """By the `flag_offset` of each loop, how often it has used all its turns and left its flag set."""


class Transfer(Protocol):
    def result(self) -> HostArray:
        """Waits for the bytes. They stay valid until `release`."""

    def release(self) -> None: ...


class Marker(Protocol):
    def wait(self) -> None: ...


class Backend(Protocol):
    """Every operation takes effect after all earlier ones."""

    compiler: Compiler
    device_name: str
    is_host: bool  # whether the host can use its pointers

    def free_memory(self) -> int: ...

    def allocate(self, size: int) -> Memory:
        """Zeroed, and aligned to 64 bytes at least."""

    def upload(self, pointer: int, source: HostArray) -> None: ...

    def download(self, target: HostArray, pointer: int) -> None: ...

    def read(self, pointer: int, size: int) -> bytes:
        """As `download`, with the least latency."""

    def write(self, pointer: int, data: bytes) -> None: ...

    def start_download(self, pointer: int, size: int) -> Transfer: ...

    def load(self, build: abi.Build, name: str) -> Executable: ...

    def marker(self) -> Marker: ...

    def synchronize(self) -> None: ...
