import io

import numpy as np
import ti_flows
from PIL import Image
from ti_flows.orchestration.pictures import pictures


def test_each_kind_of_array_gets_its_kind_of_picture(folder):
    starts = {
        "grid": np.add.outer(np.zeros(400), np.arange(200.0)),
        "volume": np.arange(12.0)[:, None, None] * np.ones((12, 12, 12)),
        "velocity": np.full((8, 8, 2), [3.0, 4.0]),
        "particles": np.array([[0.0, 0.0], [1.0, 1.0], [np.nan, 0.5], [0.5, 0.5], [0.2, 0.2]]),
        "energy": np.array(2.0),
    }
    np.savez("starts.npz", **starts)
    arrays = {f"arrays.{name}": {"from": "starts.npz"} for name in starts}
    save = {"every": 5, "arrays": [*starts, "x"], "check_finite": False}
    found = pictures(ti_flows.run("counter.yaml", arrays | {"save": save}, local=True).output)

    images = {picture.caption.split()[0]: np.array(Image.open(io.BytesIO(picture.png))) for picture in found}
    captions = {picture.caption for picture in found}
    assert "velocity at steps 0, 5, 10, between 5 and 5" in captions
    assert "energy from step 0 to 10, between 2 and 2" in captions
    assert (np.diff(images["grid"][0, :80].astype(int)) >= 0).all()
    assert (images["grid"][0, 0], images["volume"][0, 0], images["volume"][-1, 0]) == (0, 0, 254)
    blank = images["particles"][0, 0]
    assert images["particles"][-3, 2] != blank != images["particles"][3, 157]
    assert images["energy"].shape == images["x"].shape == (80, 496)
