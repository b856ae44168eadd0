import os
import re
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from scripts.s3_server import BUCKET, aws_environment, s3_server

# Before Prefect is imported, so that no test can reach the developer's own server or database.
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
HOME = Path(tempfile.mkdtemp(prefix="ti-flows-tests-"))
os.environ |= {
    "PREFECT_HOME": str(HOME),
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
}


from tests.flows.helpers import CHROMIUM, PATIENCE, Folder, Server, free_port, needs_chromium, prefect_server  # noqa: E402


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with the heat job and the counter job in it."""
    monkeypatch.chdir(tmp_path)
    made = Folder(tmp_path)
    yield made
    made.end_processes()


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """A new s3:// URL, with the environment set to reach it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws_environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def disk(tmp_path):
    return str(tmp_path / "out")


@pytest.fixture(params=["disk", "s3"])
def output(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect"), free_port()) as url:
        yield Server(url)
        if "prefect" in sys.modules:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            APILogWorker.drain_all(timeout=10)
            EventsWorker.drain_all(timeout=10)


@pytest.fixture
def server(shared_server, monkeypatch):
    """A real Prefect server, configured for this process and for those that it starts."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", shared_server.url)
    with temporary_settings({PREFECT_API_URL: shared_server.url}):
        yield shared_server


@pytest.fixture
def deploy(folder, server):
    """Deploys the counter job to a pool of the same name."""
    from ti_flows.cli import main

    names = set()

    def call(name, *overrides):
        names.add(name)
        assert main(["deploy", "counter.yaml", f"name={name}", *overrides, "--pool", name]) == 0
        return server.deployment(name)

    yield call
    for name in names:
        server.call("DELETE", f"/deployments/{server.deployment(name)['id']}")


@pytest.fixture(params=[pytest.param(ui, marks=needs_chromium) for ui in ("v2", "v1")])
def page(request, server):
    """Its `ui` is the address of the UI. It must be closed before Prefect runs a flow in this thread."""
    from playwright.sync_api import expect, sync_playwright

    root = server.url.removesuffix("/api")
    expect.set_options(timeout=PATIENCE * 1000)
    playwright = sync_playwright().start()
    page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1300, "height": 1500})
    page.set_default_timeout(PATIENCE * 1000)
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
    page.context.add_cookies([{"name": "prefect_ui_version", "value": request.param, "url": root}])
    page.add_locator_handler(page.get_by_role("button", name="Skip"), lambda button: button.click())
    page.ui = f"{root}/v2" if request.param == "v2" else root
    yield page
    playwright.stop()


@pytest.fixture(scope="session")
def steps_per_second(tmp_path_factory):
    """Of the counter job, so that tests can ask for a run that lasts long enough to interrupt."""
    import ti_flows

    path = Folder(tmp_path_factory.mktemp("pace")).path
    steps = 1000
    while True:
        result = ti_flows.run(path / "counter.yaml", {"steps": steps, "output": path / str(steps)}, local=True)
        if result.seconds > 0.3:
            return int(result.steps_per_second)
        steps *= 4
