"""The form and the reports in Chromium, in each UI that the server has."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.flows.helpers import PATIENCE

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [
    pytest.mark.xdist_group("prefect"),
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"),
]
MARKUP = "<img src=x> [a](http://127.0.0.1/) **b** `c` www.example.org"


@pytest.fixture(params=["v2", "v1"])
def page(request, server):
    """Its `ui` is the address of the UI. It must be closed before Prefect runs a flow in this thread."""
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


def test_the_form_takes_1e_4_and_refuses_a_blank(folder, server, page, request):
    name = f"typed-{request.node.callspec.id}"
    folder.edit("heat.yaml", "alpha: 0.2", "alpha: 0.2  # keep it under 0.25\n  wind: [0, 1.5]")
    assert folder.start("ti_flows", "deploy", "heat.yaml", f"name={name}", "--pool", name).wait() == 0
    deployment = server.deployment(name)["id"]

    def submit(**texts):
        page.goto(f"{page.ui}/deployments/deployment/{deployment}/run")
        expect(page.get_by_text("keep it under 0.25")).to_be_visible()
        boxes = page.locator(".cm-content:visible, textarea:visible")
        for field, text in texts.items():
            box = boxes.nth(["alpha", "wind", "steps", "seed"].index(field))
            box.press("Control+a")
            box.press("Delete")
            box.press_sequentially(text)
        page.get_by_role("button", name="Submit").click()

    for blank in ("alpha", "steps"):
        submit(**{blank: ""})
        expect(page.get_by_text(f"'{blank}' is a required property").first).to_be_visible()
    submit(alpha="1e-4", wind="[1e-3, 2]", steps="1e1")
    page.wait_for_url(lambda url: not url.endswith("/run"))
    [run] = server.runs(name)
    assert run["parameters"]["params"].items() >= {"n": 16, "alpha": 1e-4, "wind": [1e-3, 2]}.items()
    assert run["parameters"]["steps"] == 10
    server.call("DELETE", f"/deployments/{deployment}")
