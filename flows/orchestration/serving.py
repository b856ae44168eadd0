"""Running deployments from this process, until it is told to stop."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import Sequence
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Cancelling
from ti_flows.job import Job
from ti_flows.messages import counted
from ti_flows.orchestration import deployments, internals, server
from ti_flows.stepping.stop import POLL_SECONDS, StopRequest, on_signals, shielded

CHECKPOINT_SECONDS = 60
"""How long a cancelled run may take to end by itself."""
STARTED = (StateType.PENDING, StateType.RUNNING)
log = logging.getLogger("ti_flows")


class _Runner(internals.HookedRunner):
    async def cancel(self, flow_run_id: UUID) -> None:
        """A run that has begun notices Cancel itself. Prefect would replace its message, which names the checkpoint."""
        before = [kind for kind in await _history(flow_run_id) if kind != StateType.CANCELLING]
        if before[:1] != [StateType.PENDING]:
            await self._wait_for_end(flow_run_id)
        is_retried = any(kind in STARTED for kind in (await _history(flow_run_id))[:1])
        if flow_run_id in self.runs and not is_retried:
            await self.terminate(flow_run_id)
            await self._wait_for_end(flow_run_id)
        ended: State[None] = Cancelled(message="Its process had not begun the run, or has died.")
        await _change_state(flow_run_id, [StateType.CANCELLING], ended)

    async def _wait_for_end(self, flow_run_id: UUID) -> None:
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        while flow_run_id in self.runs and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)

    async def serve(self, stop: StopRequest) -> None:
        # Runs inherit this, so that Ctrl-C in the terminal is a Cancel to them, and not an exception as they start.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
        serving = asyncio.create_task(self.start())
        while not (serving.done() or (self.started and stop.is_set())):
            await asyncio.sleep(POLL_SECONDS)
        if not serving.done():
            self.take_no_more_runs()
            while runs := self.runs:
                log.info("Cancelling %s, after a checkpoint.", counted(len(runs), "run"))
                await asyncio.gather(*map(self._end, runs))
            await self.astop()
        await serving

    async def _end(self, flow_run_id: UUID) -> None:
        await _change_state(flow_run_id, STARTED, Cancelling())
        await self.cancel(flow_run_id)


async def _history(flow_run_id: UUID) -> list[StateType]:
    """Newest first. Nothing while the server is away."""
    with contextlib.suppress(httpx.HTTPError, ObjectNotFound):
        async with get_client() as client:
            states = await client.read_flow_run_states(flow_run_id)
        return [state.type for state in sorted(states, key=lambda state: state.timestamp, reverse=True)]
    return []


async def _change_state(flow_run_id: UUID, old: Sequence[StateType], new: State[None]) -> None:
    with contextlib.suppress(httpx.HTTPError, ObjectNotFound):
        async with get_client() as client:
            if (await client.read_flow_run(flow_run_id)).state_type in old:
                await client.set_flow_run_state(flow_run_id, new, force=True)


def serve(jobs: Sequence[tuple[Job, deployments.Form]], port: int) -> None:
    with server.connected(ui_port=port), get_client(sync_client=True) as client:
        poll = None if "PREFECT_RUNNER_POLL_FREQUENCY" in os.environ else 2
        runner, stop = _Runner(name="ti-flows", query_seconds=poll, pause_on_shutdown=False), StopRequest()
        served = [deployments.register(client, job, form, None) for job, form in jobs]
        for deployment_id, (job, _) in zip(served, jobs, strict=True):
            runner.watch(deployment_id, job.name)
        try:
            with on_signals([signal.SIGHUP], stop.ask):
                print(
                    f"Serving at {get_current_settings().ui_url}. Ctrl-C stops it and pauses the schedules.", flush=True
                )
                shielded(lambda: asyncio.run(runner.serve(stop)), stop)
        except BaseException as error:
            if isinstance(error, Exception):  # Anything else is how serving is meant to end.
                raise
        finally:
            for deployment_id in served:
                deployments.pause_until_served(client, deployment_id)
