import re
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_runs_at_a_tiny_size():
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "tools.benchmarks", "--tiny"]
    printed = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    for figure in (
        r"Ask to grant on an idle cluster: median [\d.]+ ms",
        r"Filling the cluster: [\d,]+ grants a second",
        r"gangs of 512 +[\d.]+ µs",
        r"High ask to its process running: median [\d.]+ ms",
        r"Choosing victims for a whole node, with 100 low asks waiting: median [\d.]+ ms",
    ):
        assert re.search(figure, printed), printed
