"""With no server configured: `run` on the embedded one, then `serve` with the UI on the same database."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from playwright.sync_api import expect, sync_playwright

from tests.flows.helpers import (
    CHROMIUM,
    PATIENCE,
    Server,
    eventually,
    free_port,
    heat_after,
    is_healthy,
    needs_chromium,
)

pytestmark = pytest.mark.xdist_group("own server")
NO_LOCKS = """
import errno, fcntl, os, runpy

def flock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

fcntl.flock = flock
runpy.run_module("ti_flows", run_name="__main__")
"""


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    return {"PREFECT_HOME": str(tmp_path_factory.mktemp("home")), "PREFECT_API_URL": None}


def test_a_home_on_a_file_system_without_locks_is_explained(folder, own_home):
    folder.write("no_locks.py", NO_LOCKS)
    process = folder.start("no_locks", "run", "heat.yaml", env=own_home)
    assert process.wait() == 1
    assert re.search("error: The file system of .* has no locks.*PREFECT_HOME", process.text)
    assert "Traceback" not in process.text


def test_run_reaches_the_embedded_server_despite_a_proxy_and_leaves_none_behind(folder, own_home):
    dead = f"http://127.0.0.1:{free_port()}"
    proxied = {"http_proxy": dead, "https_proxy": dead, "no_proxy": None, "NO_PROXY": None}
    process = folder.start("ti_flows", "run", "heat.yaml", "name=embedded", env=own_home | proxied)
    assert process.wait() == 0
    assert "Flow run 'embedded' - Finished in state Completed" in process.text
    assert not is_healthy(re.search(r"server on (\S+),", process.text)[1] + "/api")
    np.testing.assert_allclose(ti_flows.open("runs/heat").u[-1], heat_after(4, 16), atol=1e-4)


@needs_chromium
def test_a_run_is_started_from_the_form_and_its_report_is_found(folder, own_home):
    serving = folder.start("ti_flows", "serve", "heat.yaml", "--port", 0, env=own_home)
    serving.wait_for("Serving at")
    root, path = re.search(r"heat: (http://127.0.0.1:\d+)(\S+)", serving.text).groups()
    server = Server(f"{root}/api")
    expect.set_options(timeout=PATIENCE * 1000)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.goto(f"{root}/v2{path}/run")

        def submitted():  # The form ignores the button while it is validating.
            if not server.runs("heat") and (button := page.get_by_role("button", name="Submit")).is_visible():
                button.click()
                page.wait_for_timeout(3000)
            return server.runs("heat")

        run = eventually(submitted, "the form to make a run")[0]
        server.wait_for_state(run, "COMPLETED")
        page.goto(f"{root}/v2/runs/flow-run/{run['id']}")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_role("link", name="heat-report").click()

        expect(page.get_by_role("tabpanel")).to_contain_text("alpha=0.2")

    [output] = Path("runs/heat").glob(f"*-{run['id'][-8:]}")
    np.testing.assert_allclose(ti_flows.open(output).u[-1], heat_after(4, 16), atol=1e-4)
    serving.popen.send_signal(signal.SIGTERM)
    assert serving.wait() == 0
    assert not is_healthy(server.url)


def test_the_server_takes_many_submits_at_once_and_deploy_needs_its_password(folder, own_home):
    password = {"PREFECT_SERVER_API_AUTH_STRING": "lab:secret", "PREFECT_API_AUTH_STRING": "lab:secret"}
    serving = folder.start("ti_flows", "serve", "heat.yaml", "name=guarded", "--port", 0, env=own_home | password)
    serving.wait_for("Serving at")
    server = Server(re.search(r"Serving at (\S+)\. ", serving.text)[1] + "/api")
    server.http.auth = ("lab", "secret")
    refused = folder.start("ti_flows", "deploy", "counter.yaml", "--pool", "any", env={"PREFECT_API_URL": server.url})

    path = f"/deployments/{server.deployment('guarded')['id']}/create_flow_run"
    later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}}
    with ThreadPoolExecutor(10) as pool:
        codes = set(pool.map(lambda _: server.http.post(path, json=later).status_code, range(40)))
    assert (codes, len(server.runs("guarded"))) == ({201}, 40)

    assert refused.wait() == 1
    assert re.search("error: .*401.*PREFECT_API_AUTH_STRING", refused.text)
    assert "Traceback" not in refused.text
    serving.press_ctrl_c()
    assert serving.wait() == 0
