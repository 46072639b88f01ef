"""Each route to an application asks the same of its caller."""

import pytest
import pytest_twisted

from tests.rm.rpc.test_admin import beat, fill, start
from yarn_common.documents import codec
from yarn_common.errors import AccessDenied
from yarn_common.model.asks import Ask
from yarn_common.model.history import PreemptionList, PreemptionQuery
from yarn_common.wire import convert, methods

CLOSED = {"acls": {"enable": True, "admin": "ops"}, "root": {"acl-administer-queue": " "}}


@pytest_twisted.ensureDeferred
async def test_preemptions_are_shown_to_those_who_may_view_one_side(site):
    await start(site, **CLOSED, **{"priority-classes": {"low": {}, "high": {"priority": 1}}})
    ann = site.call
    low, _, containers = await fill(site, application_tags=["class:low"])
    await beat(site, 0, containers)
    bob = site.call = site.connect("bob")
    high = await site.master(await site.submit(application_tags=["class:high"]))
    await high(methods.ALLOCATE, ask=map(convert.row_message, Ask().rows(1)))

    async def count(call, application=None):
        answer = await call(methods.PREEMPTIONS, json=codec.to_json(PreemptionQuery(application)))
        return len(codec.from_json(answer.json, PreemptionList).preemptions)

    eve, low = site.connect("eve"), convert.read_application_id(low)
    assert [await count(call) for call in (ann, bob, site.connect("ops"), eve)] == [1, 1, 1, 0]
    assert await count(ann, low) == 1
    with pytest.raises(AccessDenied):
        await count(eve, low)


def test_a_move_does_not_get_round_a_queues_priority_acl(make_world):
    strict = {"acl-application-max-priority": [{"users": ["ann"], "max-priority": 1}]}
    world = make_world(
        {**CLOSED, "queues": {"open": {}, "strict": strict}, "scheduler": {"max-application-priority": 5}}
    )
    with pytest.raises(AccessDenied, match="up to 1"):
        world.submit(queue="strict", priority=5)
    application, actions = world.submit(queue="open", priority=5), world.manager.user_actions
    with pytest.raises(AccessDenied, match="up to 1"):
        actions.move(application, "ann", "strict")
    assert application.queue == "root.open"
    actions.set_priority(application, "ann", 1)
    actions.move(application, "ann", "strict")
    assert application.queue == "root.strict"
