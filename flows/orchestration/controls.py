"""A flow run's line to the server while its body runs: heartbeats out, and Cancel and Suspend in.

It has threads of its own and swallows the server's failures, so an outage delays no step and fails no run.
"""

import contextlib
import contextvars
import threading
from typing import Any, Self

from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Running, Suspended
from ti_flows.orchestration import internals, server
from ti_flows.stepping.stop import StopRequest

CANCEL, SUSPEND = "Cancel", "Suspend"
POLL_SECONDS = 2.0


class Controls:
    def __init__(self, stop: StopRequest) -> None:
        run = internals.current_flow_run()
        assert run and run.state
        self.stop, self.client = stop, internals.run_client()
        self.run_id, self.running_id = run.id, run.state.id
        self.is_deployed, self.is_deleted = run.deployment_id is not None, False
        self.done, self.beating = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        for work in (self._listen, self._beat):
            threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """Heartbeats queue behind other events, so a short run's can reach the server after its final state has.

        This event goes through the same queue, and shows the automation that a heartbeat was not the run's last word.
        """
        with self.beating:
            self.done.set()
            self._emit("heartbeats-ended")

    def allowed(self, wanted: State[Any]) -> State[Any]:
        """The state to end in, given what people have done to the run. Raises if it is to be left as it is."""
        now = self._read()
        if self.is_deleted:
            raise internals.leave_as_it_is(wanted)
        if now is None:
            return wanted
        if now.is_cancelling() or now.is_cancelled():
            return Cancelled(message=wanted.message)  # The server would take no other.
        if not self._is_taken_away(now):
            return wanted
        if now.is_paused():
            # The UI insists on a timeout, five minutes by default, after which the server would fail the run.
            now = Suspended(message=wanted.message)
            self.client.set_flow_run_state(self.run_id, now, force=True)
        raise internals.leave_as_it_is(now)

    def _is_taken_away(self, now: State[Any]) -> bool:
        """It is suspended, or someone has ended it, or has resumed it, which makes it another process's."""
        return now.id != self.running_id and not now.is_crashed()

    def _read(self) -> State[Any] | None:
        try:
            return self.client.read_flow_run(self.run_id).state if server.answers() else None
        except Exception as error:
            self.is_deleted = isinstance(error, ObjectNotFound)
            return None

    def _listen(self) -> None:
        """Prefect signals only the runs that its workers started, no subflow, and none that is suspended."""
        while not self.done.wait(POLL_SECONDS):
            if (now := self._read()) is None:
                continue
            if now.is_cancelling() or now.is_cancelled():
                self.stop.ask(CANCEL)
            elif self._is_taken_away(now):
                self.stop.ask(f"the change of its state to {now.name}" if now.is_final() else SUSPEND)
            elif now.is_crashed() and now.message == server.SILENT:
                self._revive()

    def _revive(self) -> None:
        """It was the network or the server that went away, and not this run."""
        running: State[Any] = Running(message="Its heartbeats have resumed.")
        with self.beating, contextlib.suppress(Exception):
            if not self.done.is_set() and (accepted := self.client.set_flow_run_state(self.run_id, running).state):
                self.running_id = accepted.id

    def _beat(self) -> None:
        """The engine's own heartbeats follow the settings of whoever started it, which is every 180 s by default."""
        if self.done.wait(server.SHORTEST_HEARTBEAT_SECONDS):
            return
        seconds = server.heartbeat_seconds(self.client)
        while True:
            with self.beating:
                if self.done.is_set():
                    return
                self._emit("heartbeat")
            self.done.wait(seconds)

    def _emit(self, event: str) -> None:
        emit_event(
            f"prefect.flow-run.{event}",
            {"prefect.resource.id": f"prefect.flow-run.{self.run_id}"},
            related=[{"prefect.resource.id": f"prefect.tag.{server.TAG}", "prefect.resource.role": "tag"}],
        )
