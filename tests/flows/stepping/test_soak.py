import subprocess
import sys
from pathlib import Path


def test_the_soak_passes_with_a_few_kills():
    command = [sys.executable, "-m", "scripts.soak", "--disk", "2", "--s3", "0", "--job", "stir"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "disk: 2 kills" in result.stdout
