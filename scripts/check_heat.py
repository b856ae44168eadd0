"""Run the heat job under Prefect and compare it with NumPy: python scripts/check_heat.py [key=value ...]

It needs the dependencies on the path, but neither the network nor an installed ti-runtime. Pass arch=cuda on a GPU.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = [str(ROOT), str(ROOT / "scripts/importable"), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(path), "PREFECT_HOME": folder}
        for words in (["run", str(ROOT / "configs/heat.yaml"), *sys.argv[1:]], ["status", "runs/heat"]):
            subprocess.run([sys.executable, "-m", "ti_flows", *words], cwd=folder, env=env, check=True)
        series = xarray.open_zarr(f"{folder}/runs/heat/series.zarr").u.load()
    i, j = np.indices(series.shape[1:]) / series.shape[1] - 0.5
    u = np.pad(100 * np.exp(-200 * (i**2 + j**2))[1:-1, 1:-1], 1)
    worst = 0.0
    for snapshot, steps in zip(series.values, np.diff(series.step, prepend=0), strict=True):
        for _ in range(2 * steps):
            u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
        worst = np.maximum(worst, np.abs(snapshot - u).max())
    print(f"{len(series)} snapshots differ from NumPy by at most {worst:.2g}")
    sys.exit(0 if worst < 1e-3 else 1)


if __name__ == "__main__":
    main()
