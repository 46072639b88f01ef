"""The record over the wire."""

import pytest_twisted

from tests.rm.history.support import Job, Node, search
from yarn_common.model.history import TaskVerdict
from yarn_common.model.tasks import TaskState

test = pytest_twisted.ensureDeferred


async def started(site, **settings):
    await site.start(**settings)
    return await Job.start(site, await Node(site).register())


@test
async def test_a_job_is_followed_from_waiting_to_its_end(site):
    job = await started(site)
    assert (await job.summary()).is_waiting
    assert [row.is_waiting for row in (await search(site.call)).rows] == [True]
    first = await job.run("task.0")
    await job.run("task.1", 3)
    await job.launch("task.1")
    page = await job.tasks()
    assert [(each.task, each.state, [one.exit_code for one in each.tries]) for each in page.tasks] == [
        ("task.0", "succeeded", [0]),
        ("task.1", "running", [3, None]),
        ("task.2", "waiting", []),
    ]
    assert page.sets_with_outputs == ("task",)
    assert [each.task for each in (await job.tasks(task=str(first))).tasks] == ["task.0"]
    tries = await job.tries()
    assert [(each.task, each.number) for each in tries.tries] == [("task.0", 1), ("task.1", 1), ("task.1", 2)]
    assert not (await job.tries(cursor=tries.cursor)).tries
    await job.record(verdicts=(TaskVerdict(task="task.2", after_try=0, state=TaskState.CANCELLED),))
    summary = await job.summary()
    assert {state: n for state, n in summary.counts.items() if n} == {"succeeded": 1, "running": 1, "cancelled": 1}
    assert not (summary.is_waiting or summary.gaps or summary.predates_record)
    assert summary.sets[0].command == "true"
