"""Warns of the properties that nothing read, where an operator would expect them to matter."""

import difflib
import functools
import re
from collections.abc import Iterable, Iterator

from yarn_common.config.readers.properties import Properties, Property
from yarn_common.config.readers.xml_file import FAIR_SCHEDULER_ADVICE
from yarn_common.config.resolution.raw import RawConfig, RawQueue
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.queues import QueueConfig
from yarn_common.config.settings.schema import CAPACITY_PREFIX, FieldForm, fields_of, global_fields

_NOT_HONOURED = "Treadle does not honour this setting."
# Suggestions cost far more than loading does, so a file full of unknown names gets only so many.
_MAX_SUGGESTIONS = 200

# What follows from ignoring a scheduler setting, by a pattern in its name.
_CONSEQUENCES = {
    r"acl_\w+_reservations|\.reservable": "It has no reservation system.",
    r"workflow-priority": "An application has the priority that it asks for, or its queue's default.",
    r"schedule-asynchronously|multi-node": "It places work when a node has room, without waiting for a heartbeat.",
    r"preemption|scheduler\.monitor": "Preemption is decided when an ask is refused, not in rounds.",
    r"recovery\.enabled|store\.class": "It always keeps its state: in state-dir, or for a standby pair in ZooKeeper.",
    r"vmem-check": "Only resident memory counts.",
    r"container-executor": "To run containers as their submitter, set nodemanager.isolation.run-as.",
    r"log-aggregation": "To keep logs after their node has gone, set nodemanager.shared-logs.",
}
# Switches outside the scheduler's names that an operator relies on, with the value at which they do nothing.
_SWITCHES = {
    "hadoop.security.authentication": "simple",
    "hadoop.security.authorization": "false",
    "yarn.resourcemanager.ha.automatic-failover.enabled": "true",
    "yarn.resourcemanager.recovery.enabled": "true",
    "yarn.resourcemanager.work-preserving-recovery.enabled": "true",
    "yarn.resourcemanager.store.class": "",
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.container-executor.class": "org.apache.hadoop.yarn.server.nodemanager.defaultcontainerexecutor",
    "yarn.log-aggregation-enable": "false",
    "yarn.resourcemanager.reservation-system.enable": "false",
    "yarn.resourcemanager.placement-constraints.handler": "disabled",
}
_NAMED = [field for field in fields_of(Config).values() if field.form is FieldForm.NAMED]
_WATCHED_PREFIXES = ("yarn.scheduler.", "yarn.resource-types.", "yarn.resourcemanager.monitor.", "treadle.")
# A queue's settings that are Hadoop's and not declared ones. They must not be taken for a child's name.
_OTHER_QUEUE_KEYS = (
    "queues",
    "allow-zero-capacity-sum",
    "maximum-allocation-mb",
    "maximum-allocation-vcores",
    "accessible-node-labels",
    "user-settings",
    "ordering-policy",
    "auto-create-child-queue",
    "auto-queue-creation-v2",
    "leaf-queue-template",
    "intra-queue-preemption",
    "multi-node-sorting",
)


def warn_of_unread(raw: RawConfig, properties: Properties) -> None:
    """Adds a warning for each property that has no effect here, if it is a typo or would matter in Hadoop."""
    found = properties.take("yarn.resourcemanager.scheduler.class")
    if found and "FairScheduler" in found.text:
        raw.warn(found.origin, f"This site uses the Fair Scheduler. {FAIR_SCHEDULER_ADVICE}")
    elif found and "CapacityScheduler" not in found.text:
        raw.warn(found.origin, f"{_NOT_HONOURED} It follows the Capacity Scheduler.")
    if (found := properties.take("hadoop.security.group.mapping")) and not re.search("Unix|Null", found.text):
        raw.warn(found.origin, f"{_NOT_HONOURED} Groups are those on the RM's host, or the static ones.")
    found = properties.take("yarn.scheduler.queue-placement-rules")
    if found and {rule.strip() for rule in found.text.split(",")} - {"user-group", "app-name", ""}:
        raw.warn(found.origin, f"{_NOT_HONOURED} It follows the mapping rules, but runs no Java class.")
    for unused in properties.unused():
        if problem := _problem(raw, unused, suggest=len(raw.warnings) < _MAX_SUGGESTIONS):
            raw.warn(unused.origin, problem)


def _problem(raw: RawConfig, unused: Property, *, suggest: bool) -> str | None:
    """The warning for an unread property, or None if it concerns another part of Hadoop."""
    name = unused.name
    if name in _SWITCHES and unused.text.strip().lower() == _SWITCHES[name]:
        return None
    if name.startswith(CAPACITY_PREFIX + "root."):
        path, queue, rest = _split(raw.root, name.removeprefix(CAPACITY_PREFIX + "root."))
        child, dot, _ = rest.partition(".")
        if re.search(r"(^|\.)((leaf-|parent-|leaf-queue-)?template\.|max-queues$)", rest) and not queue.templates:
            return "This is ignored: no queue that it applies to has this way of making queues enabled."
        if dot and child not in _OTHER_QUEUE_KEYS:
            advice = _nearest(child, queue.children, 0.7) if suggest else ""
            if queue.templates:
                return f"This is ignored: a queue made under {path} takes its settings from the template alone."
            return f"This is ignored: there is no queue {path}.{child}." + (
                advice or f" List it in {CAPACITY_PREFIX}{path}.queues, or remove this."
            )
        typo = _nearest(rest, [*_names(QueueConfig), *_OTHER_QUEUE_KEYS], 0.87) if suggest else ""
    elif name.startswith(CAPACITY_PREFIX) and name.removeprefix(CAPACITY_PREFIX).split(".")[0] in raw.root.children:
        return f"This is ignored: a queue's path starts with root, as in {CAPACITY_PREFIX}root."
    elif named := next((each for each in _NAMED if name.startswith(each.hadoop_name_for("*").partition("*")[0])), None):
        typo = _nearest(name.rpartition(".")[2], _names(named.type), 0.6) if suggest else ""
    else:
        typo = _near_miss(name) if suggest and not name.startswith("dfs.") else ""
    for pattern, consequence in _CONSEQUENCES.items():
        if re.search(pattern, name) and (name.startswith(_WATCHED_PREFIXES) or name in _SWITCHES):
            return f"{_NOT_HONOURED} {consequence}"
    if typo:
        return f"This is not a known setting, so it is ignored.{typo}"
    if name.startswith(_WATCHED_PREFIXES) or name in _SWITCHES or not raw.from_xml:
        return _NOT_HONOURED
    return None


def _split(queue: RawQueue, rest: str) -> tuple[str, RawQueue, str]:
    """The path and the record of the deepest queue that a property is under, and the rest of its name."""
    path = "root"
    while (parts := rest.partition("."))[1] and parts[0] in queue.children:
        path, queue, rest = f"{path}.{parts[0]}", queue.children[parts[0]], parts[2]
    return path, queue, rest


def _names(cls: type) -> Iterator[str]:
    for field in fields_of(cls).values():
        if field.form is FieldForm.SECTION:
            yield from _names(field.type)
        elif not field.around_key:
            yield field.setting.hadoop_name


@functools.cache
def _site_names() -> list[str]:
    under_prefix = ["root.queues", *(field.setting.hadoop_name for field in global_fields())]
    return [*_names(Config), *(CAPACITY_PREFIX + name for name in under_prefix)]


def _near_miss(name: str) -> str:
    """Suggests a known property. Hadoop has hundreds of similar names, so only a letter or two may differ."""
    plain = name.lower().replace("_", "-")
    return _nearest(plain, _site_names(), max(0.9, 1 - 1.6 / max(1, len(name))))


def _nearest(name: str, known: Iterable[str], cutoff: float) -> str:
    matches = difflib.get_close_matches(name[:200], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""
