"""The form and the reports in Chromium, in each UI that the server has."""

from dataclasses import replace

import pytest
import ti_flows
from playwright.sync_api import expect
from ti_flows.orchestration.report import run_report

pytestmark = pytest.mark.xdist_group("prefect")
MARKUP = "<img src=x> [a](http://127.0.0.1/) **b** `c` www.example.org"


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
            box = boxes.nth(["n", "alpha", "wind", "steps", "seed"].index(field))
            box.press("Control+a")
            box.press("Delete")
            # The older UI drops keys from a list that comes faster than people type.
            page.keyboard.insert_text(text) if "[" in text else box.press_sequentially(text, delay=80)
        page.get_by_role("button", name="Submit").click()

    for blank in ("alpha", "steps"):
        submit(**{blank: ""})
        expect(page.get_by_text(f"'{blank}' is a required property").first).to_be_visible()
    submit(n="1e2", alpha="1e-4", wind="[1e-3, 2]", steps="1e1")
    page.wait_for_url(lambda url: not url.endswith("/run"))
    [run] = server.runs(name)
    assert run["parameters"]["params"].items() >= {"n": 100, "alpha": 1e-4, "wind": [1e-3, 2]}.items()
    assert run["parameters"]["steps"] == 10
    server.call("DELETE", f"/deployments/{deployment}")


def test_a_report_shows_its_figure_fits_the_page_and_keeps_text_as_text(folder, server, page):
    long_name = "a_long_name" * 5 + "X" * 9
    folder.edit("heat.yaml", "alpha: 0.2", f"alpha: 0.2\n  {long_name}: [{'0.123456789, ' * 9}]")
    job = ti_flows.load("heat.yaml", {"output": "deep/" * 40, "arrays.u.units": MARKUP})
    result = replace(ti_flows.run(job, local=True), warnings=(f"{MARKUP} {'/folder' * 40}",))
    artifact = server.call("POST", "/artifacts/", type="markdown", data=run_report(ti_flows.check(job), result))

    page.goto(f"{page.ui}/artifacts/artifact/{artifact['id']}")
    report = page.get_by_role("heading", name="heat: completed").locator("xpath=ancestor::*[.//table][1]")
    expect(report).to_contain_text("<img src=x> [a](http://127.0.0.1/) **b** c www.example.org")
    expect(report.locator("a")).to_have_count(0)
    assert report.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
    parts = report.locator("table, p, img")
    assert max(parts.evaluate_all("parts => parts.map(part => part.scrollWidth)")) <= report.bounding_box()["width"] + 1
    assert report.bounding_box()["width"] < 800
