"""What the UI shows of a run besides its state: a progress card, and a report.

It has a thread of its own and swallows the server's failures, so an outage delays no step and fails no run.
"""

import contextvars
import logging
import re
import threading
from dataclasses import replace
from typing import Self
from uuid import UUID

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from ti_flows import stages
from ti_flows.orchestration.internals import current_ids, run_client
from ti_flows.orchestration.server import answers, comes_back
from ti_flows.progress import position
from ti_flows.stepping import Progress

POLL_SECONDS = 2.0
log = logging.getLogger("ti_flows")


class Watch:
    def __init__(self, options: stages.Options, title: str, unit: str) -> None:
        self.title, self.unit, self.show = title, unit, options.progress
        self.options = replace(options, progress=self._note)
        """What to run with."""
        self.client = run_client()
        self.task_run_id, self.flow_run_id = current_ids()
        self.progress: Progress | None = None
        self.artifact: UUID | None = None
        self.done, self.idle = threading.Event(), threading.Lock()
        self.is_offline = False
        self.is_finished = False
        """For the caller to set: a flag may end a run short of its other ends."""

    def __enter__(self) -> Self:
        threading.Thread(target=contextvars.copy_context().run, args=(self._follow,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        if self.progress and answers() and self.idle.acquire(timeout=POLL_SECONDS):
            self.idle.release()
            self._send_progress()

    def publish(self, name: str, markdown: str, *, patient: bool = True) -> None:
        """A run's last word. If `patient`, it waits a while for a server that is away."""
        key = "-".join([*re.findall("[a-z0-9]+", self.title.lower()), name])
        try:
            if comes_back() if patient else answers():
                self._create("markdown", key, markdown, None)
            else:
                self._lost(ConnectionError())
        except Exception as error:
            self._lost(error)

    def _note(self, progress: Progress) -> None:
        self.progress = progress
        if self.show:
            self.show(progress)

    def _follow(self) -> None:
        while not self.done.wait(POLL_SECONDS):
            with self.idle:
                self._send_progress()

    def _send_progress(self) -> None:
        if (progress := self.progress) is None:
            return
        # A run that only a flag ends has no measure of how far it has got.
        percent, text = 100 * (1.0 if self.is_finished else progress.fraction or 0.0), position(progress, self.unit)
        if self.done.is_set() and progress.fraction != 1:
            text = f"{'finished' if self.is_finished else 'ended'} at {text}"
        else:
            text += f", {progress.steps_per_second:,.1f} {progress.unit or self.unit}s/s"
        try:
            if self.artifact:
                self.client.update_artifact(self.artifact, ArtifactUpdate(data=percent, description=text))
            else:
                self.artifact = self._create("progress", None, percent, text)
            self.is_offline = False
        except Exception as error:
            self._lost(error)

    def _create(self, kind: str, key: str | None, data: str | float, description: str | None) -> UUID:
        artifact = ArtifactCreate(
            type=kind,
            key=key,
            data=data,
            description=description,
            flow_run_id=self.flow_run_id,
            task_run_id=self.task_run_id,
        )
        return self.client.create_artifact(artifact).id

    def _lost(self, error: Exception) -> None:
        if not self.is_offline:
            log.warning("The Prefect server did not take an update (%s). The run goes on.", type(error).__name__)
        self.is_offline = True
