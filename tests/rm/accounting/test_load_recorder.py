import json
import shutil

import pytest

from rm.accounting import load_recorder
from rm.accounting.load_format import MAX_LINE, files_in, is_load, read_load
from tests.cluster.support import eventually
from yarn_common.base.resources import Resources
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import Ask

CLASSES = {"lo": {"priority": 1, "when-preempted": "requeue"}, "hi": {"priority": 5}}


def reactor():
    from twisted.internet import reactor

    return reactor


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "load"


@pytest.fixture
def world(make_world, folder):
    world = make_world({"monitoring": {"load-dir": str(folder)}, "priority-classes": CLASSES})
    world.recorder = world.manager.context.observer.recorder
    world.recorder.start(reactor())
    yield world
    world.recorder.stop()


def flush(world):
    world.recorder.flush(world.wall_time(), [node.scheduled.spec for node in world.manager.nodes.by_name.values()])


def recorded(world, folder):
    flush(world)
    world.recorder.stop()
    return read_load(folder)


def test_what_ran_comes_back_as_arrivals_asks_and_run_times(world, folder):
    node = world.add_node(gib=3)
    first = world.master(world.submit(user='a "b"\n', class_="lo", priority=0))
    world.wait(2)
    fields = {"nodes": ["n1"], "strict": True, "tags": ["role=web"], "time_limit": "1h", "priority": 4}
    granted = first.ask(4, **fields)
    for container in granted:
        world.run(container)
    world.wait(5)
    second = world.submit(managed=True, user="bob")
    node.exit(granted[0].id)
    world.run(*first.allocate().granted)
    world.wait(3)
    first.finish()
    node.beat(), node.beat()
    managed = world.master(second)
    world.wait(1)
    managed.start()
    world.wait(4)
    world.kill(second)
    node.beat(), node.beat()

    load = recorded(world, folder)
    assert [(each.name, each.resources) for each in load.nodes] == [("n1", Resources(3072, 3))]
    one, two = load.applications
    assert (one.arrival, one.user, one.queue, one.class_, one.am) == (0, 'a "b"\n', "root.default", "lo", None)
    assert [(ask.after, ask.ask, ask.run_times) for ask in one.asks] == [
        (2, Ask(count=4, class_="lo", **fields), (5, 8, 8, 3))
    ]
    assert (two.arrival, two.am, two.duration) == (7, Resources(1024, 1), 5)
    assert [(ask.after, ask.run_times) for ask in two.asks] == [(1, (4,))]


def test_work_that_was_requeued_counts_once_from_its_first_ask(world, folder):
    node = world.add_node(gib=1)
    low = world.master(world.submit(class_="lo"))
    low.start()
    world.wait(3)
    high = world.master(world.submit(class_="hi"))
    high.ask()
    world.wait(4)
    low.ask()
    high.finish()
    world.wait(1)
    (again,) = low.allocate().granted
    world.run(again)
    world.wait(9)
    node.exit(again.id)
    assert [(ask.after, ask.run_times) for ask in recorded(world, folder).applications[0].asks] == [(0, (10,))]


def test_the_oldest_files_go_and_each_one_stands_by_itself(world, folder):
    world.recorder._writer._size = 16_000
    node = world.add_node()
    service, batch = world.master(), world.master(world.submit(user="bob"))
    service.start()
    for number in range(150):
        (container,) = batch.ask(tags=[f"n={number}"])
        world.run(container)
        world.wait(1)
        node.exit(container.id)
        if number % 10 == 0:
            flush(world)
    load, files = recorded(world, folder), files_in(folder)
    assert min(files) > 1 and sum(path.stat().st_size for path in files.values()) <= 16_000 + 200
    assert [ask.run_times for ask in load.applications[0].asks] == [(150,)]
    kept = load.applications[1].asks
    assert 10 < len(kept) < 150 and {ask.run_times for ask in kept} == {(1,)} and kept[-1].after == 149
    for path in files.values():
        alone = read_load(path)
        assert len(alone.nodes) == 1 and len(alone.applications[0].asks) == 1


def test_recording_goes_on_after_its_folder_has_been_unusable(make_world, folder, monkeypatch, caplog):
    monkeypatch.setattr(load_recorder, "RETRY_INTERVAL", 0)
    world = make_world({"monitoring": {"load-dir": str(folder)}})
    recorder = world.recorder = world.manager.context.observer.recorder
    recorder.start(reactor())
    recorder._writer._size = 8
    shutil.rmtree(folder)
    world.add_node()
    world.master().start()
    flush(world)
    eventually(lambda: recorder.is_failing and "The load is not being recorded" in caplog.text)
    caplog.clear()
    folder.mkdir()
    assert len(recorded(world, folder).applications[0].asks) == 1 and not recorder.is_failing


def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match=r"Not a directory\. Set another monitoring\.load-dir"):
        load_recorder.LoadRecorder(str(tmp_path / "file/load"), 2**20).start(reactor())


HEADER = {"format": "treadle-load", "version": 1}
SAMPLE = [
    HEADER,
    {"event": "node", "time": 1, "name": "né", "resources": {"memory": 1024, "vcores": 1}},
    {"event": "submit", "time": 10, "app": "a", "queue": "root.a", "user": "u"},
    {"event": "ask", "time": 12, "app": "a", "key": "1"},
    {"event": "grant", "time": 12, "app": "a", "container": "c", "key": "1", "asked": 11},
    {"event": "alive", "time": 20},
]


def text_of(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("ending", ["", "\n\n", '{"event":"fini'])
def test_a_file_reads_the_same_however_it_was_saved_or_cut_off(tmp_path, encoding, ending):
    (path := tmp_path / "x").write_bytes((text_of(SAMPLE).replace("\n", "\r\n") + ending).encode(encoding))
    load = read_load(path)
    assert is_load(path) and load.nodes[0].name == "né"
    assert [(ask.after, ask.run_times) for ask in load.applications[0].asks] == [(1, (8,))]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        (SAMPLE[1:], ":1: This is not a recorded load"),
        ([{**HEADER, "version": 2}], "It has version 2"),
        ([HEADER, 7], ":2: This is not a JSON object"),
        ([HEADER, SAMPLE[3]], "No earlier line submits 'a'"),
        ([HEADER, SAMPLE[2], SAMPLE[4]], "No earlier line has the ask '1'"),
        ([HEADER, {**SAMPLE[2], "time": float("nan")}], "time: Expected a number"),
        ([HEADER, {**SAMPLE[2], "usr": "u"}], "usr: This key is not known"),
        ([HEADER, {"event": "x", "time": 1}], "'x' is not an event"),
        ([HEADER, "x" * MAX_LINE], "too long"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, lines, message):
    (path := tmp_path / "x").write_text(text_of(lines), "utf-8")
    with pytest.raises(InvalidInput, match=message):
        read_load(path)
