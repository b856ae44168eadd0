"""The Prefect server that the user's settings name, or else one of our own on loopback."""

import atexit
import contextlib
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, get_current_settings, temporary_settings
from ti_flows import locks
from ti_flows.messages import without_credentials
from ti_flows.orchestration.internals import run_client
from ti_flows.stepping import RunFailed

TAG = "ti-flows"
AUTOMATION = "ti-flows: crash runs whose heartbeats stop"
SILENT = "Its heartbeats stopped. A retry resumes it."
SILENCE = timedelta(seconds=90)
BEATS_MISSED = 3
SHORTEST_HEARTBEAT_SECONDS = 10 / BEATS_MISSED
"""Prefect allows an automation no shorter silence than 10 s."""
LOOPBACK = ("127.0.0.1", "localhost")
STARTUP_SECONDS = 300
log = logging.getLogger("ti_flows")
_own: list[str] = []


class Unreachable(RunFailed):
    """The Prefect server does not answer."""


def answers() -> bool:
    """A quick test. The client's own calls keep trying for a minute."""
    url = run_client().api_url
    if getproxies().keys() & {url.scheme, "all"} and url.host not in LOOPBACK:
        return True  # Only the proxy would know.
    try:
        socket.create_connection((url.host, url.port or {"http": 80}.get(url.scheme, 443)), timeout=3).close()
    except OSError:
        return False
    return True


def comes_back() -> bool:
    """Wait for the server as long as the client would for one call, which is a minute by default."""
    deadline = time.monotonic() + 2 ** (get_current_settings().client.max_retries + 1)
    while not answers():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


@contextlib.contextmanager
def connected(ui_port: int | None = None) -> Iterator[None]:
    """If no server is configured, start Prefect's embedded one, or with `ui_port` a whole one with its UI."""
    configured = get_current_settings().api.url
    if not configured or httpx.URL(configured).host in LOOPBACK:
        _bypass_proxy()
    if not configured and not _own:
        _own.append(_start(ui_port))
    url = configured or _own[0]
    changes: dict[Any, Any] = {PREFECT_API_URL: url}
    if not configured and ui_port is None:
        changes[PREFECT_UI_URL] = ""  # Or the logs would link to a UI that is not there.
    with temporary_settings(changes):
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise Unreachable(
                    without_credentials(f"The Prefect server at {url} does not answer ({error}). ")
                    + "Start it, or unset PREFECT_API_URL to use a server of ti-flows' own. `run --local` needs none."
                )
            with refusals("this client"):
                client.hello()  # The test of health needs no password.
            if configured or ui_port is not None:
                _crash_silent_runs(client)
        yield


def _bypass_proxy() -> None:
    """A proxy's loopback is not ours. Prefect's clients, here and in the processes that we start, read this."""
    proxies = getproxies()
    exempt = [host for host in proxies.pop("no", "").split(",") if host]
    if proxies and exempt != ["*"]:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*exempt, *LOOPBACK]))


@contextlib.contextmanager
def refusals(what: str) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        response = error.response
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            cause = "Set PREFECT_API_AUTH_STRING to its user:password, or PREFECT_API_KEY for Prefect Cloud."
        else:
            cause = response.text[:500]
        refusal = f"The Prefect server at {get_current_settings().api.url} refused {what}"
        raise RunFailed(
            without_credentials(f"{refusal} ({response.status_code} {response.reason_phrase}). {cause}")
        ) from None
    except httpx.TransportError as error:
        raise Unreachable(f"The Prefect server stopped answering ({type(error).__name__}).") from None


@contextlib.contextmanager
def _turn_to_start(home: Path) -> Iterator[None]:
    """Two servers that make the database at once both fail."""
    way_out = "Set PREFECT_HOME to a folder on a local disk, name a server in PREFECT_API_URL, or use `run --local`."
    with contextlib.ExitStack() as stack:
        try:
            home.mkdir(parents=True, exist_ok=True)
            locks.lock(stack.enter_context((home / "ti-flows.lock").open("w")).fileno(), wait=True)
        except locks.Unsupported:
            raise Unreachable(
                f"The file system of {home} has no locks, which Prefect's database needs. {way_out}"
            ) from None
        except OSError as error:
            raise Unreachable(f"Prefect's database cannot be kept in {home}: {error.strerror}. {way_out}") from None
        yield


def _start(ui_port: int | None) -> str:
    """Prefect's own launcher keeps the server in our process group, where Ctrl-C ends it before the run can."""
    settings = get_current_settings()
    try:
        listener = socket.create_server(("127.0.0.1", ui_port or 0))
    except OSError as error:
        raise Unreachable(
            f"Cannot start a Prefect server on port {ui_port}: {os.strerror(error.errno or 0)}. Choose another --port, "
            f"or if a Prefect server is there, set PREFECT_API_URL=http://127.0.0.1:{ui_port}/api."
        ) from None
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    env = {
        # By default each change of a task's state is a transaction, and a sweep's requests wait behind those.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
        **os.environ,
        **settings.to_environment_variables(exclude_unset=True),
        "PREFECT_API_URL": url,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_ENABLED": str(ui_port is not None),
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("server_process.py")), str(listener.fileno())]
    with listener, _turn_to_start(settings.home):
        log.info("Starting a Prefect server on %s, with its data in %s.", url.removesuffix("/api"), settings.home)
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True
        )
        atexit.register(_stop, process)
        listener.close()  # Or a server that dies would be waited for.
        try:
            httpx.get(f"{url}/health", timeout=STARTUP_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError as error:
            raise Unreachable(f"The Prefect server did not start ({error}). Its own messages are above.") from None
    return url


def _stop(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.communicate(timeout=10)
    except subprocess.TimeoutExpired:
        process.kill()


def _crash_silent_runs(client: SyncPrefectClient) -> None:
    """Without this, a run whose machine is lost stays Running for ever."""
    trigger = EventTrigger(
        posture=Posture.Proactive,
        match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
        match_related=ResourceSpecification({"prefect.resource.id": f"prefect.tag.{TAG}"}),
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        for_each={"prefect.resource.id"},
        threshold=1,
        within=SILENCE,
    )
    action = ChangeFlowRunState(name=None, state=StateType.CRASHED, message=SILENT, force=False)
    try:
        if not client.read_automations_by_name(AUTOMATION):
            client.create_automation(AutomationCore(name=AUTOMATION, trigger=trigger, actions=[action]))
    except httpx.HTTPStatusError as error:
        log.warning(
            "A killed run will stay Running: the server refused an automation (%s).", error.response.status_code
        )


def heartbeat_seconds(client: SyncPrefectClient) -> float:
    """A site may have changed how long a silence the automation allows."""
    silences = [SILENCE]
    with contextlib.suppress(Exception):
        triggers = [automation.trigger for automation in client.read_automations_by_name(AUTOMATION)]
        silences += [trigger.within for trigger in triggers if isinstance(trigger, EventTrigger)]
    return max(min(silences).total_seconds() / BEATS_MISSED, SHORTEST_HEARTBEAT_SECONDS)
