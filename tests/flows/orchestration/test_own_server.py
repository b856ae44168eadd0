"""With no server configured: `run` on the embedded one, then `serve` with the UI on the same database."""

import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from playwright.sync_api import expect, sync_playwright

from tests.flows.helpers import PATIENCE, Server, eventually, heat_after, is_healthy

pytestmark = pytest.mark.xdist_group("own server")
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    return {"PREFECT_HOME": str(tmp_path_factory.mktemp("home")), "PREFECT_API_URL": None}


def test_run_starts_the_embedded_server_and_leaves_none_behind(folder, own_home):
    process = folder.start("ti_flows", "run", "heat.yaml", "name=embedded", env=own_home)
    assert process.wait() == 0
    assert "Flow run 'embedded' - Finished in state Completed" in process.text
    assert not is_healthy(re.search(r"server on (\S+),", process.text)[1] + "/api")
    np.testing.assert_allclose(ti_flows.open("runs/heat").u[-1], heat_after(4, 16), atol=1e-4)


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed")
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
