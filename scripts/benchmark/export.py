"""Time and peak memory of `ti-flows export`, each in a new process: python -m scripts.benchmark.export"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KERNELS = """
import ti_runtime as ti

@ti.kernel
def stir(u: ti.types.ndarray()):
    for index in ti.grouped(u):
        u[index] = ti.random()
"""
CASES = [([8, 8], 2, ".nc .pvd"), ([2048, 2048], 4, ".nc .pvd"), ([2048, 2048], 64, ".nc .pvd"), ([4], 100_000, ".nc")]


def measured(folder: str, *words: str) -> str:
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "ti_flows", *words], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"ti-flows {' '.join(words)} failed.")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    for shape, count, suffixes in CASES:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "stir.py").write_text(KERNELS)
            keys = f"arrays: {{u: {{dtype: f32, shape: {shape}}}}}\nsteps: {count - 1}\nsave: {{every: 1}}"
            Path(folder, "stir.yaml").write_text(f"kernels: stir.py\nstep: stir(u)\n{keys}")
            measured(folder, "run", "stir.yaml", "--local")
            for suffix in suffixes.split():
                result = measured(folder, "export", "runs/stir", "-o", f"stir{suffix}")
                print(f"{count:,} snapshots of f32{shape} to {suffix}: {result}")


if __name__ == "__main__":
    main()
