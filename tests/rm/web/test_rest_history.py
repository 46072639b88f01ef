"""The record over REST: the history, an application's tasks, and Hadoop's routes for one that the RM has forgotten."""

import pytest
import requests

from am_client import Job, Task
from tests.cluster.support import eventually
from treadle.local import LocalCluster
from yarn_common.security.access import bearer_text, client_access

CONFIG = {"resourcemanager": {"max-completed-applications": 1}, "acls": {"enable": True, "admin": "boss"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("treadle")
    with LocalCluster(folder, 1, CONFIG, node_memory="16GiB", node_vcores=8) as cluster:
        yield cluster
        assert "Traceback" not in cluster.log("rm")


@pytest.fixture(scope="module")
def get(cluster):
    def get(path, user="ann", status=200, verb="GET", **options):
        with pytest.MonkeyPatch.context() as patch, requests.Session() as session:
            patch.setenv("HADOOP_USER_NAME", user)
            session.trust_env = False
            headers = {"Authorization": f"Bearer {bearer_text(client_access(cluster.config, ()))}"}
            url = f"{cluster.env['TREADLE_WEB']}/ws/v1/cluster/{path}"
            response = session.request(verb, url, headers=headers, timeout=60, **options)
        assert response.status_code == status, (path, response.text)
        return response.json()

    return get


@pytest.fixture(scope="module")
def app(cluster, get):
    """A sweep of five, of which one failed, and which only the record has. Two later jobs have succeeded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HADOOP_USER_NAME", "ann")
        client = cluster.client()
        task = Task(command="[ $TREADLE_TASK_INDEX != 3 ] || exit 7", count=5)
        client.wait(app := client.submit_job(Job(name="sweep", tasks={"task": task})))
        for later in [client.submit_job(Job(name=name, tasks={"t": Task(command="true")})) for name in ("b", "c&d")]:
            client.wait(later)
    eventually(lambda: str(app) not in [each["id"] for each in get("apps")["apps"]["app"]])
    return str(app)


def pages(get, path, key):
    found = [get(path)]
    while found[-1].get("has-more", found[-1]["cursor"]):
        found.append(get(path, params={"cursor": found[-1]["cursor"]}))
    return [page[key] for page in found]


def test_tasks_tries_and_the_summary_come_in_pages(get, app):
    listed = pages(get, f"apps/{app}/tasks?limit=2&failures-first=true", "tasks")
    assert [[task["task"][-1] for task in page] for page in listed] == [["3", "0"], ["1", "2"], ["4"]]
    failed = get(f"apps/{app}/tasks?state=failed")
    assert (failed["tasks"], failed["cursor"], failed["gaps"]) == (listed[0][:1], None, [])
    (run,) = failed["tasks"][0]["tries"]
    assert (run["node"], run["exit-code"], run["cause"]) == ("n1", 7, "failed")
    assert run["start-time"] <= run["finish-time"] and run["cpu-seconds"] >= 0 and run["peak-memory"] >= 0
    tries = [each["task"] for page in pages(get, f"apps/{app}/tries?limit=4", "tries") for each in page]
    assert sorted(tries) == ["am", *(f"task.{index}" for index in range(5))]
    counts = get(f"apps/{app}/summary")["counts"]
    assert {state: count for state, count in counts.items() if count} == {"succeeded": 4, "failed": 1}


def test_the_history_is_searched(get, app):
    def names(query):
        return [row["report"]["name"] for page in pages(get, f"history?{query}", "rows") for row in page]

    assert names("limit=1") == names("oldest-first=true")[::-1] == ["c&d", "b", "sweep"]
    assert names("words=WEE,ann") == names("final-status=failed") == ["sweep"]
    assert names("name=c%26d&user=ann&state=finished") == ["c&d"]
    assert names("user=bob") == names("queue=absent") == names("since=99999999999") == []


def test_hadoops_routes_answer_for_an_application_that_only_the_record_has(get, app):
    report = get(f"apps/{app}")["app"]
    assert (report["name"], report["finalStatus"]) == ("sweep", "FAILED")
    for verb, options in [("GET", {}), ("PUT", {"json": {"state": "KILLED"}})]:
        assert get(f"apps/{app}/state", verb=verb, **options) == {"state": report["state"]}
    assert get(f"apps/{app}/queue") == {"queue": report["queue"]}
    assert get(f"apps/{app}/priority") == {"priority": 0}
    assert get(f"apps/{app}/timeouts")["timeouts"]["timeout"] == [get(f"apps/{app}/timeouts/LIFETIME")["timeout"]]
    (attempt,) = get(f"apps/{app}/appattempts")["appAttempts"]["appAttempt"]
    containers = f"apps/{app}/appattempts/{attempt['appAttemptId']}/containers"
    failed = get(f"apps/{app}/tasks?task=task.3")["tasks"][0]["tries"][0]["container"]
    assert (get(containers), get(f"{containers}/{failed}")["containerExitStatus"]) == ({}, 7)
    get(f"apps/{app}/priority", status=400, verb="PUT", json={"priority": 1})


def test_strangers_and_bad_input_are_refused(get, app):
    assert get("history?name=sweep", "eve")["rows"][0]["report"]["diagnostics"] == "N/A"
    for route in ("tasks", "tries", "summary", "appattempts"):
        get(f"apps/{app}/{route}", "eve", 403)
        get(f"apps/application_1_0001/{route}", status=404)
    for path, complaint in [
        ("history?users=ann", "Did you mean 'user'"),
        ("history?limit=501", "at most 500"),
        ("history?cursor=x", "not from this list"),
        ("history?oldest-first=yes", "true or false"),
        (f"apps/{app}/tasks?state=faild", "Did you mean 'failed'"),
        (f"apps/{app}/tasks?before-try={2**62}", "must be from 0"),
        (f"apps/{app}/tries?cursor=%00", "not from this list"),
    ]:
        assert complaint in get(path, status=400)["RemoteException"]["message"]
