"""A Spark job for test_spark_failover.py. Each round takes one more executor, and keeps all busy until told."""

import json
import os
import sys
import time
from pathlib import Path

from pyspark import SparkContext

FOLDER, ROUNDS = Path(sys.argv[1]), int(sys.argv[2])


def await_file(name):
    while not (FOLDER / name).exists():
        time.sleep(0.05)


def work(turn):
    container = os.environ["CONTAINER_ID"]
    with (FOLDER / f"running-{turn}").open("a") as running:
        running.write(container + "\n")
    await_file(f"go-{turn}")
    return container


if __name__ == "__main__":
    with SparkContext() as context:
        seen = []
        for turn in range(ROUNDS):
            seen.append(context.parallelize([turn] * (turn + 1), turn + 1).map(work).collect())
        (FOLDER / "seen").write_text(json.dumps({"application": context.applicationId, "rounds": seen}))
