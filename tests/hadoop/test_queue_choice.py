"""A real Hadoop RM and Treadle's router give each submission the same queue, priority and lifetime."""

import itertools
import json
import random

import pytest

from rm.routing.router import Router
from rm.runtime import host_users
from rm.scheduler.api import Scheduler
from rm.scheduler.state.messages import AppSpec
from tests.hadoop.jvm import run
from tests.hadoop.managers import _hadoop_overrides
from tests.yarn_common.config.files import P, xml
from yarn_common.config.load import QUEUES_NAME, load
from yarn_common.config.writers.export import write_hadoop_folder
from yarn_common.errors import RemoteError

GROUPS = {"hadoop.user.group.static.mapping.overrides": "ann=ml,ops;bob=web,x.y,ml;c.d=x.y;ops=ops;nobody=;"}
USERS = ["ann", "bob", "c.d", "ops", "nobody"]
NAMED = [
    "default",
    "root.default",
    "ml",
    "same",
    "teams",
    "root.teams.ops",
    "root.flex.n",
    "root.flex.p.q",
    "root.fixed.n",
    "no",
]
V2 = "auto-queue-creation-v2."
TREE = {
    "root.queues": "default,teams,flex,fixed",
    **{f"root.{name}.capacity": 25 for name in ("default", "teams", "flex", "fixed")},
    "root.teams.queues": "ml,ops,same,x_dot_y",
    **{f"root.teams.{name}.capacity": 25 for name in ("ml", "ops", "same", "x_dot_y")},
    "root.flex.queues": "same",
    "root.flex.same.capacity": "1w",
    f"root.flex.{V2}enabled": "true",
    "root.fixed.auto-create-child-queue.enabled": "true",
    "root.fixed.leaf-queue-template.capacity": 50,
}
SITES = {
    "legacy": {
        P + "queue-mappings": "u:c.d:fixed.%user, g:web:teams.%secondary_group, u:ann:flex.%primary_group.%user,"
        "g:ops:%user, u:%user:%primary_group",
        "yarn.scheduler.queue-placement-rules.app-name": "nightly:ml",
    },
    "limits": {
        "root.fixed.leaf-queue-template.capacity": 30,
        P + "queue-mappings": "u:%user:root.fixed.%user",
        "root.fixed.auto-create-child-queue.fail-on-exceeding-parent-capacity": "true",
        f"root.flex.{V2}max-queues": 2,
        f"root.flex.{V2}maximum-queue-depth": 1,
    },
    "acls": {
        "yarn.acl.enable": "true",
        "yarn.cluster.max-application-priority": 6,
        "root.acl_submit_applications": " ",
        "root.acl_administer_queue": "ops",
        "root.default.acl_submit_applications": "*",
        "root.default.acl_application_max_priority": "[user=ann,bob max_priority=2 default_priority=1]"
        "[user=ops group=web max_priority=7 default_priority=4]",
        "root.teams.acl_submit_applications": "c.d, web",
        "root.teams.ml.acl_administer_queue": " ml",
        "root.teams.ml.default-application-priority": 3,
        "root.fixed.leaf-queue-template.acl_submit_applications": "bob",
        f"root.flex.{V2}leaf-template.acl_submit_applications": "ann",
    },
    "lifetimes": {
        "root.default-application-lifetime": 4000,
        "root.teams.maximum-application-lifetime": 3000,
        "root.teams.ml.default-application-lifetime": 2000,
        "root.teams.ops.maximum-application-lifetime": 0,
        "root.fixed.leaf-queue-template.maximum-application-lifetime": 1500,
        f"root.flex.{V2}template.maximum-application-lifetime": 2500,
        f"root.*.{V2}template.maximum-application-lifetime": 2600,
        f"root.flex.*.{V2}leaf-template.default-application-lifetime": 1200,
    },
}


def random_rules(seed):
    draw = random.Random(seed).choice
    matches = {"user": ["*", "*", *USERS], "group": ["ml", "ops", "x.y"], "application": ["nightly", "%application"]}
    policies = ["user", "primaryGroup", "secondaryGroup", "primaryGroupUser", "secondaryGroupUser", "applicationName"]
    policies += ["specified", "specified", "defaultQueue", "custom", "setDefaultQueue", "reject"]
    rules = [
        {
            "type": (kind := draw(list(matches))),
            "matches": draw(matches[kind]),
            "policy": draw(policies),
            "parentQueue": draw([None, "root.teams", "flex", "root.fixed"]),
            "customPlacement": draw(["teams.ml", "root.flex.%application.%user", "flex.made", "%default"]),
            "value": draw(["root.teams.ops", "%primary_group", "same"]),
            "create": draw([True, True, False]),
            "fallbackResult": draw(["skip", "skip", "skip", "reject", "placeDefault"]),
        }
        for _ in range(8)
    ]
    return {
        P + "mapping-rule-format": "json",
        P + "mapping-rule-json": json.dumps({"rules": rules}),
        P + "queue-mappings-override.enable": draw(["true", "true", "false"]),
    }


SITES |= {f"json-{seed}": random_rules(seed) for seed in range(6)}


def submissions(site):
    extras = {"acls": [(None, None), (2, None), (9, None)], "lifetimes": [(None, None), (None, 1000), (None, 9000)]}
    names = ["nightly", "other"] if site.startswith(("json", "legacy")) else ["other"]
    # Hadoop makes this queue before it refuses the application, which uses up capacity.
    named = [queue for queue in NAMED if (site, queue) != ("limits", "root.fixed.n")]
    combinations = itertools.product(USERS, named, names, extras.get(site, [(None, None)]))
    every = [(user, queue, name, *extra) for user, queue, name, extra in combinations]
    return [each for each in every if each[1] == "default" or random.Random(f"{site}{each}").random() < 0.4]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each site as written, and some as Treadle writes them again."""
    top = tmp_path_factory.mktemp("queue-choice")
    (top / "core-site.xml").write_text(xml(GROUPS))
    for site, properties in SITES.items():
        (folder := top / site).mkdir()
        (folder / "yarn-site.xml").write_text(xml(_hadoop_overrides(folder) | GROUPS))
        (folder / QUEUES_NAME).write_text(xml(TREE | properties))
        if not site.startswith("json"):
            again = top / f"{site}-rewritten"
            write_hadoop_folder(load(folder), again, _hadoop_overrides(again) | GROUPS)
    return top


NAMES = [*SITES, *(f"{site}-rewritten" for site in SITES if not site.startswith("json"))]


@pytest.fixture(scope="module")
def hadoops(jvm, folders):
    asked = {name: submissions(name.removesuffix("-rewritten")) for name in NAMES}
    lines = []
    for name, each in asked.items():
        lines += [str(folders / name), *("\t".join(map(str, submission)) for submission in each)]
    printed = run(jvm.command("QueueChooser", conf_dir=folders), "\n".join(lines).encode(), timeout=400)
    answers = iter(printed.decode().splitlines())
    return {name: {submission: next(answers) for submission in each} for name, each in asked.items()}


@pytest.mark.parametrize("name", NAMES)
def test_same_choices(hadoops, folders, name):
    config = load(folders / name.removesuffix("-rewritten"))
    scheduler = Scheduler(config)
    router, ours = Router(config, scheduler, host_users, lambda: 0), {}
    for submission in hadoops[name]:
        user, queue, title, priority, lifetime = submission
        try:
            placed = router.place(user, queue, title, 0, priority, lifetime)
            app = scheduler.add_application(
                AppSpec(name=title, user=user, queue=placed.queue, priority=placed.priority), 0
            )
            ours[submission] = f"{placed.queue} {app.priority} {int(placed.lifetime or 0)}"
        except RemoteError:
            ours[submission] = "refused"
    gaps = [f"{each}: {ours[each]}, not {theirs}" for each, theirs in hadoops[name].items() if ours[each] != theirs]
    assert not gaps, "\n".join(gaps)


def test_the_cases_reach_many_queues(hadoops):
    assert len({answer.split()[0] for answers in hadoops.values() for answer in answers.values()}) > 10
