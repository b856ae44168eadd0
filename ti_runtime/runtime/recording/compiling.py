"""Compiles a recorded graph on a thread of its own, while the calls go on one by one."""

import threading
from contextlib import suppress

from ti_runtime.backends.protocol import Compiler
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.finishing import finish
from ti_runtime.runtime.recording.graphs import RecordedGraph


class Compilation:
    def __init__(self, graph: RecordedGraph, compiler: Compiler, in_background: bool) -> None:
        self.graph, self._compiler = graph, compiler
        self.is_wanted = True
        self._outcome: tuple[abi.Build, tuple[ir.FieldSlot, ...]] | Exception | None = None
        # It is no daemon, as a process that exits while NVRTC is at work may crash.
        self._thread = threading.Thread(target=self._work, args=(True,), name="ti-runtime-compiler", daemon=False)
        if in_background:
            with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
                self._thread.start()
        else:
            self._work(may_give_up=False)

    def _work(self, may_give_up: bool) -> None:
        try:
            assembly = self.graph.assemble()
            if not may_give_up or (self.is_wanted and threading.main_thread().is_alive()):
                self._outcome = finish(assembly, self._compiler), assembly.roots
        except Exception as error:
            self._outcome = error

    @property
    def is_done(self) -> bool:
        return self._outcome is not None

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def load(self) -> None:
        """When it is done. Raises whatever went wrong."""
        assert self._outcome is not None
        if isinstance(self._outcome, Exception):
            raise self._outcome
        self.graph.adopt(*self._outcome)
