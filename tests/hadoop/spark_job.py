"""A Spark job for test_spark.py. It writes what it saw, as JSON, to the file that its argument names."""

import json
import operator
import os
import sys
import time
from pathlib import Path

from pyspark import SparkContext


def words_of(part):
    return Path("texts", f"{part}.txt").read_text().split()


def executors_of(context):
    return context._jsc.sc().getExecutorIds().size()


if __name__ == "__main__":
    with SparkContext() as context:
        at_first = executors_of(context)
        words = context.parallelize(range(4), 4).flatMap(words_of)
        counts = words.map(lambda word: (word, 1)).reduceByKey(operator.add, 2).collectAsMap()
        containers = context.parallelize([0], 1).map(lambda _: os.environ["CONTAINER_ID"]).collect()
        deadline = time.monotonic() + 120
        while executors_of(context) and time.monotonic() < deadline:
            time.sleep(0.1)
        seen = {
            "application": context.applicationId,
            "driver": os.environ.get("CONTAINER_ID"),
            "executor": containers[0],
            "counts": counts,
            "executors": [at_first, executors_of(context)],
            "argument": sys.argv[2],
        }
    Path(sys.argv[1]).write_text(json.dumps(seen))
