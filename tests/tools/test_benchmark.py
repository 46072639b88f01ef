import subprocess
import sys
from pathlib import Path


def test_the_benchmark_runs_at_a_tiny_size(tmp_path):
    command = [sys.executable, "-m", "tools.benchmarks", "--tiny", "--system", "treadle", "--only", "core"]
    command += ["--results", tmp_path / "results.json"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True, text=True).stdout
    assert "Grants, filling the cluster" in printed
