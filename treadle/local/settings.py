"""The configuration of each daemon of a local cluster."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from treadle.local.folder import RM
from yarn_common import documents, written
from yarn_common.config.declare import Amounts
from yarn_common.config.ha_settings import HaConfig
from yarn_common.config.load import from_data, load
from yarn_common.config.model import Config
from yarn_common.config.nm_settings import NodeManagerConfig, RunAs
from yarn_common.errors import InvalidInput
from yarn_common.ids import Address
from yarn_common.labels import check_labels, parse_taint
from yarn_common.resources import MEMORY, VCORES, parse_amounts
from yarn_common.units import MiB

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def _taints(given: object) -> tuple[str, ...]:
    return written.texts(given, parse_taint)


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
        given = documents.structure(self.settings, NodeManagerConfig)
        fields = [f.name for f in attrs.fields(NodeManagerConfig) if documents.key_of(f.name) in self.settings]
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


def read_config(source: ConfigSource) -> Config:
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return from_data(source)
    return load(None if source is None else Path(source))


def for_cluster(config: Config, home: Path, address: Address, web_address: Address, secret: str | None) -> Config:
    rm = attrs.evolve(
        config.resourcemanager,
        hostname=address.host,
        bind_host=None,
        address=address,
        scheduler_address=address,
        resource_tracker_address=address,
        admin_address=address,
        webapp_address=web_address,
        state_dir=str(home),
    )
    security = attrs.evolve(config.security, secret_file=secret, trust_everyone_on_the_network=False)
    return attrs.evolve(config, resourcemanager=rm, security=security, ha=HaConfig())


def last_edited(started_with: Config, sources: Iterable[Path]) -> Config:
    """What the source that changed last says now, with the running cluster's addresses and folders."""
    rm = started_with.resourcemanager
    edited, secret = load(max(sources, key=_change_time)), started_with.security.secret_file
    config = for_cluster(edited, Path(rm.state_dir), rm.address, rm.webapp_address, secret)
    return attrs.evolve(config, nodemanager=started_with.nodemanager)


def _change_time(source: Path) -> int:
    times = [0]
    for path in [source, *source.glob("*.xml"), *source.glob("*.yaml")]:
        with contextlib.suppress(OSError):
            times.append(path.stat().st_ctime_ns * path.is_file())
    return max(times)


def for_node(config: Config, node: LocalNode, home: Path, address: Address) -> Config:
    placed = attrs.evolve(
        config.nodemanager,
        address=address,
        bind_host=None,
        local_dirs=(str(home / "work"),),
        log_dirs=(str(home / "logs"),),
    )
    placed = node.applied_to(placed)
    if placed.isolation.run_as is RunAs.AUTO:  # Tasks run as whoever started the cluster, be it root.
        placed = attrs.evolve(placed, isolation=attrs.evolve(placed.isolation, run_as=RunAs.NM))
    return attrs.evolve(config, nodemanager=placed)
