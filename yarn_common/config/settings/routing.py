"""The settings that choose a queue for an application, and say who may do what."""

from types import MappingProxyType

import attrs

from yarn_common.base.units import Seconds
from yarn_common.config.settings.acls import EVERYONE, Acl, Memberships
from yarn_common.config.settings.declare import setting
from yarn_common.config.settings.mapping_rules import MappingRule

_SCHEDULER = "yarn.scheduler.capacity."


@attrs.frozen(kw_only=True)
class RoutingConfig:
    queue_mappings: tuple[MappingRule, ...] = setting(
        (),
        _SCHEDULER + "mapping-rule-json",
        "The rules that choose a queue, in order. Hadoop's `queue-mappings` and rule files are read too.",
    )
    queue_mappings_override: bool = setting(
        False, _SCHEDULER + "queue-mappings-override.enable", "Whether the rules apply even if a queue is named."
    )
    queue_expiration_time: Seconds = setting(
        Seconds(300),
        _SCHEDULER + "auto-queue-creation-v2.queue-expiration-time",
        "An idle queue that was made on demand is removed this long after its last submission.",
    )


@attrs.frozen(kw_only=True)
class AclConfig:
    enable: bool = setting(
        False,
        "yarn.acl.enable",
        "Whether the ACLs of queues and applications are enforced even with no authentication.",
    )
    admin: Acl = setting(
        EVERYONE,
        "yarn.admin.acl",
        "Who may administer the cluster and all applications, besides the RM's own user. "
        "With authentication, `*` names no one.",
    )
    static_groups: Memberships = setting(
        Memberships(MappingProxyType({})),
        "hadoop.user.group.static.mapping.overrides",
        "Users with their groups, the primary one first. Other users have their groups on the RM's host.",
    )
    groups_file: str | None = setting(
        None,
        "treadle.acls.groups-file",
        "A file with lines like `ops: ann, bob`, to use in place of the host's groups. A reload reads it again.",
        path=True,
    )
    group_cache_time: Seconds = setting(
        Seconds(300), "hadoop.security.groups.cache.secs", "How long the host's answer for a user is remembered."
    )
