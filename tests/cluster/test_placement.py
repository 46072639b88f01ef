"""Labels, taints, partitions, spread, gangs and holds, from flags."""

from collections import Counter

from tests.cluster.support import eventually, is_alive, pids_in, sleeper, until_exists

ROOMY = ["--node-vcores", 8, "--node-memory", "8GiB"]


def placed(shell, *flags):
    """How many tasks each node ran."""
    return Counter(shell.run("run", *flags, "--", "sh", "-c", "echo $TREADLE_NODE").stdout.split())


def test_runs_own_nodes_are_dealt_racks_labels_and_resources(shell):
    shape = ["--nodes", 4, *ROOMY, "--node-rack", "r1,r2", "--node-label", "zone=a,a,b,b", "--node-resource", "gpu=2,"]
    assert placed(shell, *shape, "--select", "zone=b,rack=/r2") == {"n4": 1}
    assert placed(shell, *shape, "--select", "zone=a", "--gpu", 1, "-n", 2) == {"n1": 2}


def test_selectors_preferences_and_spread(shell, use_cluster):
    use_cluster([{"labels": {"zone": "a"}}, {"labels": {"zone": "a"}}, {"labels": {"zone": "b", "gen": "4"}}])
    assert placed(shell, "-n", 2, "--select", "gen>3") == {"n3": 2}
    assert placed(shell, "-n", 2, "--prefer", "zone=b") == {"n3": 2}
    assert placed(shell, "-n", 6, "--gang", "--spread", "zone")["n3"] == 3
    flags = ["-n", 3, "--spread", "{scope: zone, min-domains: 3}", "--within", "500ms"]
    assert "spread" in shell.run("run", *flags, "--", "sleep", 300, status=1).stderr


def test_a_constraint_counts_another_jobs_tags(shell, use_cluster, tmp_path):
    use_cluster(2)
    shell.start("run", "--tag", "role=db", "--on", "n2", "--strict", "--", *sleeper(tmp_path))
    pids_in(tmp_path, 1)
    assert placed(shell, "-n", 3, "--constraint", "{tags: [role=db], min: 1, among: all}") == {"n2": 3}
    assert placed(shell, "-n", 3, "--constraint", "{tags: [role=db], max: 0, among: all}") == {"n1": 3}


def test_an_operator_changes_labels_taints_and_the_partition(shell, use_cluster):
    cluster = use_cluster([{"labels": {"spot": "yes"}}, {"taints": ["dedicated=ml:NoSchedule"]}])
    assert placed(shell, "-n", 4) == {"n1": 4}
    assert placed(shell, "--select", "!spot", "--tolerate", "dedicated=ml") == {"n2": 1}

    shell.run("node", "n1", "--label", "spot-", "--label", "zone=a", "--label", "ssd", "--taint", "old:NoSchedule")
    shell.run("node", "n2", "--taint", "dedicated-", "--partition", "gpu")
    cluster.stop_daemon("n1")
    cluster.start_daemon("n1")
    header, *rows = (line.split() for line in shell.run("nodes").stdout.splitlines())
    assert header[-3:] == ["PARTITION", "LABELS", "TAINTS"]
    assert [row[-3:] for row in rows] == [["-", "ssd,zone=a", "old:NoSchedule"], ["gpu", "-", "-"]]
    assert placed(shell, "--partition", "gpu") == {"n2": 1}
    for flags in ([], ["--drain"]):
        assert "n3" in shell.run("node", "n3", *flags, status=1).stderr


def test_a_no_execute_taint_moves_a_task_without_using_a_retry(shell, use_cluster, tmp_path):
    use_cluster(2)
    script = 'if [ $TREADLE_NODE = n1 ]; then exec "$@"; else echo moved; fi'
    run = shell.start("run", "--prefer", "node=n1", "--", "sh", "-c", script, "-", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 1)
    shell.run("node", "n1", "--taint", "repair:NoExecute")
    done = shell.finish(run)
    assert done.stdout == "moved\n"
    assert "repair" in done.stderr
    assert not any(map(is_alive, tasks))


def test_a_time_limit_fails_the_task_once(shell):
    done = shell.run("run", "--time-limit", "1s", "--", "sh", "-c", "echo began; sleep 300", status=None)
    assert done.returncode != 0
    assert done.stdout == "began\n"
    assert "time limit" in done.stderr


def test_a_gang_waits_whole_and_why_gives_its_hold_and_promise(shell, use_cluster, tmp_path):
    use_cluster([{"rack": "/r1"}, {"rack": "/r1"}], node_vcores=2)
    gate = tmp_path / "gate"
    shell.start("run", "--vcores", 2, "--time-limit", "1h", "--", *until_exists(gate))
    eventually(lambda: any(node["containers"] for node in shell.json("nodes")))
    flags = ["--name", "gang", "-n", 4, "--gang-same", "rack"]
    gang = shell.start("run", *flags, "--", "sh", "-c", "echo $RANK/$WORLD_SIZE")
    (app,) = eventually(lambda: [app["id"] for app in shell.json("apps") if app["name"] == "gang"])
    eventually(lambda: "held for it on" in shell.run("why", app).stdout)
    assert "starts within" in shell.run("why", app).stdout
    assert shell.json("status", app)["containers"] == 0
    gate.touch()
    assert sorted(shell.finish(gang).stdout.split()) == ["0/4", "1/4", "2/4", "3/4"]
