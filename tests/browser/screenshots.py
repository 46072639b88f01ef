"""`python -m tests.browser.screenshots FOLDER` pictures each page of a small cluster: empty, busy, narrow and dark."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.browser.support import NARROW, WIDE, Browser, link_to, submit
from tests.cluster.support import eventually
from treadle.local import LocalCluster

CONFIG = {
    "acls": {"admin": "operator"},
    "queues": {
        "prod": {"capacity": "50%", "queues": {"etl": {"capacity": "60%"}, "serving": {"capacity": "40%"}}},
        "research": {"capacity": "35%", "maximum-capacity": "60%"},
        "dev": {"capacity": "15%", "maximum-capacity": "25%"},
    },
    "priority-classes": {"batch": {"priority": 1, "when-preempted": "requeue"}, "urgent": {"priority": 5}},
}
NODES = [{"rack": f"/rack-{'ab'[index // 3]}", "resources": {"gpu": 4 * (index > 3)}} for index in range(6)]
SHARD = """
    for part in $(seq 1 $((6 + TREADLE_TASK_INDEX * 7 % 23))); do
        echo "$(date +%T) shard $TREADLE_TASK_INDEX: wrote part $part"; sleep 2
    done
"""


def picture(browser, folder, prefix, places, size=WIDE):
    for name, place in places.items():
        browser.resize(*size)
        browser.go(place)
        time.sleep(1)
        eventually(lambda: "Loading…" not in browser.texts("main")[0])
        browser.resize(size[0], max(400, browser.run("return Math.ceil(document.body.getBoundingClientRect().height)")))
        browser.driver.save_screenshot(str(folder / f"{prefix}{name}.png"))


def fill(cluster):
    """Plays a few minutes' work. Returns an application that has had a bit of everything."""

    def start(name, user, queue, count, gib, vcores, command="sleep 900", pause=15, class_="batch", **more):
        resources = {"memory": f"{gib}GiB", "vcores": vcores, **more}
        app = submit(cluster, name, command, user, queue, class_, count=count, resources=resources)
        time.sleep(pause)
        return app

    start("recommendations-api", "serving", "serving", 4, 16, 4)
    start("unit-tests", "ci", "dev", 10, 4, 4, "sleep 10", pause=35)
    start("train-ranker", "ranking", "research", 4, 32, 6, gpu=2)
    start("schema-check", "etl", "etl", 1, 1, 1, "echo 'No such table: clicks' >&2; exit 3")
    start("backfill", "etl", "etl", 14, 8, 4, "sleep 20", pause=60)
    start("learning-rate-sweep", "vision", "research", 12, 8, 4, pause=30)
    app = start("nightly-sessions", "etl", "etl", 30, 8, 4, SHARD, pause=45)
    start("fraud-report", "risk", "etl", 3, 8, 4, class_="urgent", pause=8)
    return app


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    places = {"overview": "", "applications": "apps", "nodes": "nodes", "preemptions": "preemptions"}
    with (
        tempfile.TemporaryDirectory() as profile,
        contextlib.closing(Browser(profile)) as browser,
        LocalCluster(nodes=0, config=CONFIG, node_memory="64GiB", node_vcores=16) as cluster,
    ):
        browser.driver.get(cluster.env["TREADLE_WEB"])
        picture(browser, folder, "", {"sign-in": ""})
        browser.driver.get(link_to(cluster, "operator"))
        picture(browser, folder, "empty-", places)
        for node in NODES:
            cluster.add_node(**node)
        app = fill(cluster)
        with cluster.client() as client:
            eventually(client.preemptions)
            client.change_node("n3", draining=True)
        places |= {"application": f"apps/{app}", "nodes": "nodes?node=n5"}
        picture(browser, folder, "", places)
        picture(browser, folder, "", {"failed-application": f"apps/{app._replace(number=4)}"})
        picture(browser, folder, "narrow-", places, NARROW)
        dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
        browser.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
        picture(browser, folder, "dark-", places)
        assert not (complaints := browser.complaints()), complaints


if __name__ == "__main__":
    main(Path(sys.argv[1]))
