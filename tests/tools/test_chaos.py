"""A short chaos run, and that its checks can fail."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.cluster.support import ROOT
from tools.chaos_run import verdict
from tools.chaos_run.__main__ import why_not
from tools.chaos_run.load import Note
from yarn_common.model.records import AppState, FinalStatus


@pytest.mark.timeout(600)
@pytest.mark.parametrize("cluster", ["single", "pair"])
def test_a_short_run(cluster):
    if reason := why_not():
        pytest.skip(reason)
    command = [sys.executable, "-m", "tools.chaos_run", "--only", cluster, "--jobs", "12", "--faults", "8", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)[cluster]
    assert result["jobs"] == 12 and sum(result["faults"].values()) >= 8 and result["recovery"]["kill"]


def ran(job, task, container, node="n1", at=100):
    return [Note("began", job, task, container, node, at), Note("ended", job, task, container, node, at + 1)]


def test_each_way_to_lose_a_job_is_found():
    reports = [
        SimpleNamespace(id=name, state=AppState.FINISHED, final_status=status, diagnostics="")
        for name, status in [
            ("whole", FinalStatus.SUCCEEDED),
            ("half", FinalStatus.SUCCEEDED),
            ("failed", FinalStatus.FAILED),
        ]
    ]
    notes = ran(0, 0, "a") + ran(0, 1, "b") + ran(1, 0, "c") + ran(1, 1, "d")[:1]
    found = list(verdict.lost_jobs(dict(enumerate(["whole", "half", "failed", "forgotten"])), reports, notes))
    assert [next(word for word in ("half", "failed", "forgotten") if word in each) for each in found] == [
        "half",
        "failed",
        "forgotten",
    ]


def test_an_id_or_a_container_that_comes_twice_is_found():
    notes = ran(0, 0, "c1") + ran(0, 1, "c1") + ran(1, 0, "c2")
    assert list(verdict.repeats({0: "a", 1: "a"}, notes)) == ["a was issued 2 times.", "c1 was started 2 times."]


@pytest.mark.parametrize(("losses", "count"), [({}, 1), ({"n2": [150]}, 1), ({"n1": [10, 300]}, 1), ({"n1": [150]}, 0)])
def test_only_the_loss_of_its_node_excuses_a_second_run(losses, count):
    again = verdict.reruns(ran(0, 0, "c1") + ran(0, 0, "c2", "n2", 200) + ran(0, 1, "c3"))
    assert len(list(verdict.needless(again, losses))) == count
