"""The overview that the RM serves, as its callers see it."""

import attrs
import pytest
import pytest_twisted

from tests.rm.site import ADDRESSES, ANY_PORT
from yarn_common.config.load import from_data
from yarn_common.documents import codec
from yarn_common.model.overview import ApplicationOverview, Overview
from yarn_common.wire import methods
from yarn_common.wire import yarn_pb2 as pb


@pytest.mark.parametrize("seconds_a_character", [0, 1], ids=["in-place", "in-a-snapshot"])
@pytest_twisted.ensureDeferred
async def test_only_those_who_may_view_an_application_see_its_details(site, monkeypatch, seconds_a_character):
    monkeypatch.setattr("rm.rpc.overview_service._SECONDS_A_CHARACTER", seconds_a_character)
    nobody = {"users": []}
    config = from_data({"acls": {"enable": True, "admin": nobody}, "root": {"acl-administer-queue": nobody}})
    where = dict.fromkeys(ADDRESSES, ANY_PORT) | {"state_dir": str(site.folder / "state")}
    await site.start_with(attrs.evolve(config, resourcemanager=attrs.evolve(config.resourcemanager, **where)))
    master = await site.master(await site.submit())
    size = pb.Resource(memory=1024, virtual_cores=1)
    await master(methods.ALLOCATE, ask=[pb.ResourceRequest(resource_name="*", capability=size, num_containers=3)])
    anns = codec.from_json((await site.call(methods.OVERVIEW)).json, Overview)
    bobs = codec.from_json((await site.connect("bob")(methods.OVERVIEW)).json, Overview)
    [line] = anns.waiting
    assert line.wanted == 3
    public = ApplicationOverview(id=line.id, name=line.name, user="ann", queue=line.queue, submit_time=line.submit_time)
    assert bobs == attrs.evolve(anns, time=bobs.time, waiting=(public,))
