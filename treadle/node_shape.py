"""What `treadle nm`'s flags, or a local cluster, say of one node."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from yarn_common.base.labels import check_labels, parse_taint
from yarn_common.base.resources import MEMORY, VCORES, parse_amounts
from yarn_common.base.units import MiB
from yarn_common.config.settings.declare import Amounts
from yarn_common.config.settings.nodemanager import NodeManagerConfig
from yarn_common.documents import codec, converters
from yarn_common.errors import InvalidInput

RM = "rm"  # The name under which a local cluster keeps its RM beside its nodes.


def _taints(given: object) -> tuple[str, ...]:
    return converters.texts(given, parse_taint)


@attrs.frozen(kw_only=True)
class LocalNode:
    """What sets one node apart. `settings` takes any key of `nodemanager:` in treadle.yaml."""

    name: str | None = attrs.field(default=None)
    rack: str | None = None
    labels: Mapping[str, str] = attrs.field(factory=dict, validator=lambda _, __, given: check_labels(given))
    taints: tuple[str, ...] = attrs.field(default=(), converter=_taints)
    partition: str | None = None
    resources: Mapping[str, Any] = attrs.field(factory=dict, validator=lambda _, __, given: parse_amounts(given))
    settings: Mapping[str, Any] = attrs.field(factory=dict)

    @name.validator
    def _check_name(self, _: Any, name: str | None) -> None:
        if name is not None and (name == RM or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name)):
            raise InvalidInput(f"A node cannot be called {name!r}. Use letters, digits and _ . -, and not `rm`.")

    def applied_to(self, base: NodeManagerConfig) -> NodeManagerConfig:
        """Returns an NM's settings with this node's own laid over them."""
        given = codec.structure(self.settings, NodeManagerConfig)
        fields = [f.name for f in attrs.fields(NodeManagerConfig) if codec.key_of(f.name) in self.settings]
        base = attrs.evolve(base, **{name: getattr(given, name) for name in fields})
        named = parse_amounts(self.resources)
        memory, vcores = named.pop(MEMORY, None), named.pop(VCORES, None)
        return attrs.evolve(
            base,
            name=self.name or base.name,
            rack=self.rack or base.rack,
            labels={**base.labels, **self.labels},
            taints=tuple(dict.fromkeys((*base.taints, *self.taints))),
            partition=base.partition if self.partition is None else self.partition,
            memory_mb=base.memory_mb if memory is None else MiB(memory),
            cpu_vcores=base.cpu_vcores if vcores is None else vcores,
            resources=Amounts({**base.resources, **named}),
        )
