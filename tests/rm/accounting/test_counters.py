import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rm.accounting import counters
from rm.web import metrics
from tests.rm.accounting.support import pass_time, scrape
from tests.rm.world import Master
from yarn_common.model.records import ContainerStatus, Used

ROOT = Path(__file__).parents[3]
LATENCY = "treadle_ask_latency_seconds"
CLASSES = {"lo": {"priority": 1, "when-preempted": "requeue"}, "hi": {"priority": 5, "when-preempted": "never"}}
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed.")


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_phases_of_known_asks_add_up_to_their_whole_wait(make_world, monkeypatch):
    queues = {"a": {"capacity": "50%", "maximum-capacity": "50%"}, "b": {"capacity": "50%"}}
    world = make_world({"queues": queues, "priority-classes": CLASSES, "scheduler": {"early-updates": False}})
    node = world.add_node(gib=4)
    first = world.master(world.submit(queue="a", class_="hi"))
    first.ask(2)
    node.beat()
    running = first.allocate().granted
    for container in running:
        world.run(container)

    master, asked = world.master(world.submit(queue="a", class_="lo")), world.time
    master.ask(2)
    node.beat()
    world.wait(7)  # Its queue is at its maximum.
    for container in running:  # The node's room is free at once, and nothing is granted until its next heartbeat.
        world.applications.containers.take_status(node.tracked, ContainerStatus(container.id, True, 0))
        del node.running[container.id]
    world.settle()
    world.time += 2

    decide = world.manager.scheduler.update_node

    def decide_slowly(*arguments, **options):
        outcome = decide(*arguments, **options)
        world.time += 0.25
        return outcome

    with monkeypatch.context() as patch:
        patch.setattr(world.manager.scheduler, "update_node", decide_slowly)
        node.beat()
    granted, launches = master.allocate().granted, []
    for container in granted:
        world.time += 1.5
        world.run(container)
        launches.append(world.time)

    seen, own = scrape(world), {"queue": "root.a", "class_": "lo"}
    phases = seen.by("phase", f"{LATENCY}_sum", **own)
    assert phases == pytest.approx({"parked": 2 * 7, "turn": 2 * 2, "deciding": 2 * 0.25, "launch": 1.5 + 3})
    assert sum(phases.values()) == pytest.approx(sum(launch - asked for launch in launches))
    assert seen("treadle_ask_wait_seconds_sum", **own) == pytest.approx(2 * 9.25)
    assert seen.by("reason", "treadle_ask_parked_seconds_total", **own) == pytest.approx({"queue-max": 14})
    assert set(seen.by("phase", f"{LATENCY}_count", **own).values()) == {2}
    assert [seen(f"{LATENCY}_bucket", phase="parked", le=le, **own) for le in ("2.5", "10.0")] == [0, 2]
    assert {tuple(sorted(sample.labels)) for sample in seen.all(f"{LATENCY}_sum")} == {("class", "phase", "queue")}


def test_a_container_that_ends_before_it_is_seen_is_not_launching_while_it_runs(world):
    node = world.add_node()
    (container,) = world.master().ask()
    world.time += 1
    used = Used(seconds=0.75, cpu_seconds=0, memory_mib_seconds=0, peak_memory_mib=0)
    node.exits[container.id] = ContainerStatus(container.id, True, 3, used=used)
    node.beat()
    seen = scrape(world)
    assert seen(f"{LATENCY}_sum", phase="launch") == 0.25
    assert {k: n for k, n in seen.by("outcome", "treadle_containers_ended_total").items() if n} == {"failed": 1}


def test_locality_is_counted_for_asks_that_name_a_place(make_world):
    world = make_world({"scheduler": {"node-locality-delay": 0}})
    world.add_node("n1", 2), world.add_node("n2", 4)
    master = world.master()
    master.ask(2, nodes=["n1"], strict=True)
    master.ask(1, nodes=["n1"])
    master.ask(1)
    world.wait(5)
    assert scrape(world).by("level", "treadle_locality_grants_total") == {"node": 2, "rack": 1, "anywhere": 0}


def test_a_preemption_costs_what_its_victim_had_run(make_world):
    world = make_world({"priority-classes": CLASSES})
    world.add_node(gib=2)
    world.master(world.submit(class_="lo")).start(2)
    world.wait(30)
    world.master(world.submit(class_="hi")).ask()
    world.nodes["n1"].beat(), world.nodes["n1"].beat()
    seen = scrape(world)
    assert seen("treadle_preemptions_total", rule="class", action="requeue") == 1
    lost = seen.by("resource", "treadle_preemption_lost_seconds_total", class_="lo")
    assert lost == {"vcores": 30, "memory": 30 * 2**30}
    assert seen("treadle_preemption_lost_seconds_total", class_="hi") == 0


def test_queues_show_who_has_what_and_how_long_others_have_waited(make_world):
    queues = {"p": {"capacity": "75%", "queues": {"x": {"capacity": "100%"}}}, "b": {"capacity": "25%"}}
    world = make_world({"queues": queues})
    world.add_node(gib=4)
    world.master(world.submit(queue="x")).ask(7)
    world.wait(12)
    seen = scrape(world)
    for queue in ("root", "root.p", "root.p.x"):
        assert seen.by("resource", "treadle_queue_used", queue=queue) == {"memory": 4 * 2**30, "vcores": 4}
        assert seen("treadle_queue_pending", queue=queue, resource="vcores") == 3
        assert seen("treadle_queue_oldest_ask_seconds", queue=queue) == 12
        assert seen.by("state", "treadle_queue_applications", queue=queue) == {"active": 1, "waiting": 0}
    assert seen("treadle_queue_guarantee", queue="root.b", resource="vcores") == 1
    assert seen("treadle_queue_oldest_ask_seconds", queue="root.b") == 0
    assert seen("treadle_nodes", state="running") == seen("treadle_applications_submitted_total") == 1


@pytest.mark.parametrize("seed", range(12))
def test_the_running_counts_agree_with_the_schedulers_books(make_world, seed):
    classes = {**CLASSES, "nap": {"priority": 0, "when-preempted": "suspend"}}
    world = make_world({"queues": {"a": {"capacity": "50%"}, "b": {"capacity": "50%"}}, "priority-classes": classes})
    chance, masters = random.Random(seed), []
    nodes = [world.add_node(name, 12, vcores=4) for name in ("n1", "n2")]
    for _ in range(120):
        masters = [master for master in masters if not master.attempt.is_over]
        step, node = chance.randrange(9), chance.choice(nodes)
        if step == 0 or not masters:
            fields = {"queue": chance.choice("ab"), "user": chance.choice("uv"), "class_": chance.choice(list(classes))}
            application = world.submit(managed=chance.random() < 0.3, **fields)
            if not application.submission.am:
                masters.append(Master(world, application.attempt))
        elif step <= 3:
            for container in chance.choice(masters).ask(chance.randrange(4)):
                world.run(container)
        elif step == 4 and node.running:
            node.exit(chance.choice(list(node.running)))
        elif step == 5:
            application = chance.choice(masters).application
            world.manager.user_actions.move(application, application.submission.user, chance.choice("ab"))
        elif step == 6:
            world.kill(chance.choice(list(world.applications.by_id.values())))
        elif step == 7 and chance.random() < 0.3:
            world.manager.nodes.unregister(node.address)
            node.running.clear()
        else:
            pass_time(world, 3)
        world.settle()
        loads = world.manager.context.observer.queue_points()
        for queue in world.manager.scheduler.queue_reports():
            memory, vcores, _, _, waiting_memory, waiting_vcores = loads.get(queue.path, [0] * 6)
            assert (waiting_memory, waiting_vcores) == (queue.pending.memory_mib, queue.pending.vcores)
            assert memory == queue.used.memory_mib
            # The scheduler lets go of a suspended container's vcores only once its node has confirmed.
            live = world.applications.containers.by_allocation.values()
            own = [each for each in live if queue.path in ("root", each.attempt.application.queue)]
            unconfirmed = sum(bool(each.suspension) and each.allocation.state.name != "SUSPENDED" for each in own)
            assert vcores + unconfirmed == queue.used.vcores
    seen = scrape(world)
    phases = seen.by("phase", f"{LATENCY}_sum")
    assert phases["turn"] + phases["parked"] + phases["deciding"] == pytest.approx(seen("treadle_ask_wait_seconds_sum"))


def test_label_sets_are_bounded_and_nothing_is_lost(make_world, monkeypatch):
    monkeypatch.setattr(counters, "MAX_PAIRS", 3)
    monkeypatch.setattr(metrics, "MAX_QUEUES", 4)
    world = make_world({"queues": {f"q{number}": {"capacity": "1w"} for number in range(8)}})
    world.add_node(gib=8)
    for number in range(8):
        world.master(world.submit(queue=f"q{number}", user=f"u{number}")).start()
    seen = scrape(world)
    counts = seen.by("queue", "treadle_ask_wait_seconds_count")
    assert counts == {"root.q0": 1, "root.q1": 1, "root.q2": 1, "(other)": 5}
    used = seen.by("queue", "treadle_queue_used", resource="vcores")
    assert (len(used), used["root"]) == (4, 8)


@pytest.fixture
def busy_page(make_world):
    world = make_world({"priority-classes": CLASSES})
    node = world.add_node(gib=1)
    master = world.master()
    (container,) = master.start()
    master.ask()
    world.wait(2)
    node.exit(container.id)
    return metrics.text(world.manager)


@needs_promtool
def test_promtool_accepts_the_metrics(busy_page):
    promtool("check", "metrics", input=busy_page)
    promtool("check", "metrics", input=metrics.text(None))


@needs_promtool
def test_the_alert_rules_fire_when_they_should():
    promtool("check", "rules", ROOT / "conf/alerts.yaml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_the_alerts_and_the_manual_name_the_metrics_that_exist(busy_page):
    served = set(re.findall(r"# TYPE (\w+)", busy_page))

    def named_in(path):
        names = re.findall(r"\b(?:treadle|process)_\w+", (ROOT / path).read_text())
        of_daemons = "treadle_node_", "treadle_history_"  # Tests of real daemons check these.
        return {re.sub("_(bucket|sum|count)$", "", name) for name in names if not name.startswith(of_daemons)}

    assert named_in("conf/alerts.yaml") <= served == named_in("docs/operators/monitoring.md")
