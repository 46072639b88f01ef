"""`python -m tests.browser.pauses [NODES APPLICATIONS CONTAINERS]`: how long each page's calls hold a large RM up."""

import signal
import sys
import tempfile
import time

import requests

from tests.browser.support import large_cluster


def main(sizes):
    with tempfile.TemporaryDirectory() as folder, large_cluster(folder, *sizes) as (url, process):
        session = requests.Session()
        session.trust_env, session.headers["X-Treadle-UI"] = False, "1"

        def get(path):
            response = session.get(f"{url}/ui/api/{path}", timeout=60)
            response.raise_for_status()
            return response

        def longest_turns():
            process.send_signal(signal.SIGUSR1)
            return process.stdout.readline().strip()

        waiting, running = (get(f"apps?state={state}").json()["rows"][0]["id"] for state in ("waiting", "running"))
        paths = ["session", "overview", "series?span=3600", "nodes", "node?name=n1", "apps?q=job-1", "preemptions"]
        print(f"{'Call':50}{'Answer, ms':12}Longest turns of the reactor, ms")
        for path in [*paths, f"apps/{running}", f"apps/{waiting}/why"]:
            longest_turns()  # Forgets those so far.
            times = []
            for _ in range(3):
                began = time.monotonic()
                get(path)
                times.append(time.monotonic() - began)
                time.sleep(1)
            print(f"{path:50}{1000 * max(times):<12.0f}{longest_turns()}")


if __name__ == "__main__":
    main(sys.argv[1:] or [10_000, 2_000, 111])
