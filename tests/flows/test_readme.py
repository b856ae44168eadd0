import re

import numpy as np
import xarray
from ti_flows.cli import main

from tests.flows.helpers import ROOT

TEXT = (ROOT / "README.md").read_text()


def test_the_example_decays_as_it_should(folder):
    for title, code in re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', TEXT, re.MULTILINE | re.DOTALL):
        folder.write(title, code)
    assert main(["run", "decay.yaml", "--local"]) == 0
    amount = xarray.open_zarr("runs/decay/series.zarr").amount
    np.testing.assert_allclose(amount[:, 0], 0.99 ** np.arange(0, 501, 100), rtol=1e-4)


def test_it_links_every_page_and_nothing_that_is_missing():
    linked = {ROOT / target for target in re.findall(r"\]\((docs/[^)#]*)", TEXT)}
    assert [path for path in linked if not path.exists()] == []
    assert set((ROOT / "docs").glob("*.md")) <= linked
