import attrs

from yarn_common.documents import codec
from yarn_common.model.asks import Ask
from yarn_common.model.records import SubmitOptions


def test_a_gang_arrives_in_one_answer(world):
    master = world.master()
    master.ask(4, gang=True)
    for name, members in ("n1", 0), ("n2", 0), ("n3", 0), ("n4", 4):
        world.add_node(name, gib=1)
        assert len(master.allocate().granted) == members


def test_a_gang_that_loses_a_member_before_the_am_hears_of_it_is_granted_again_whole(world):
    master = world.master()
    master.allocate(rows=master.rows(2, gang="train") + master.rows(1, gang="train"))
    nodes = [world.add_node(f"n{number}", gib=1) for number in range(3)]
    assert len(master.attempt.granted) == 3
    world.manager.nodes.unregister(nodes[0].address)
    world.settle()
    answer = master.allocate()
    assert not answer.granted and not answer.exits
    world.add_node("n3", gib=1)
    assert len(master.allocate().granted) == 3


def test_two_jobs_that_declare_their_gangs_take_turns_on_a_node_that_fits_one(world):
    node = world.add_node(gib=3)
    worker = Ask(resources={"memory": 2048, "vcores": 2}, gang=True)
    options = codec.from_json(codec.to_json(SubmitOptions(gang=(worker,))), SubmitOptions)
    submissions = [attrs.evolve(world.submission(managed=True), options=options) for _ in range(2)]
    for submission in submissions:
        world.applications.submit(submission)
    for turn, submission in enumerate(submissions, 1):
        world.wait(3)
        assert len(world.launches) == turn
        master = world.master(world.applications.get(submission.id))
        assert len(master.allocate(rows=worker.rows(1)).granted) == 1
        master.finish()
        node.exit(master.attempt.master.id)
