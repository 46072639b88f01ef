"""The NM's settings."""

from collections.abc import Mapping
from types import MappingProxyType

import attrs

from yarn_common.config.declare import NO_AMOUNTS, Amounts, setting
from yarn_common.ids import Address
from yarn_common.units import MiB, Seconds

_NM = "yarn.nodemanager."


@attrs.frozen(kw_only=True)
class NodeManagerConfig:
    name: str | None = setting(None, "treadle.nodemanager.name", "The node's name. By default, its host.")
    address: Address = setting(
        Address("127.0.0.1", 0), _NM + "address", "Where AMs reach this NM. Port 0 takes a free one."
    )
    bind_host: str | None = setting(None, _NM + "bind-host", "Listens here, not on the address's host.")
    rack: str | None = setting(None, "treadle.nodemanager.rack", "The node's rack.")
    labels: Mapping[str, str] = setting(
        MappingProxyType({}), "treadle.nodemanager.labels", "The node's labels, such as `zone: a`."
    )
    taints: tuple[str, ...] = setting(
        (), "treadle.nodemanager.taints", "Keep off the asks that do not tolerate them: `dedicated=ml:NoSchedule`."
    )
    partition: str = setting(
        "",
        _NM + "node-labels.provider.configured-node-partition",
        "The node's partition (Hadoop's node label). By default, none.",
    )
    memory_mb: MiB | None = setting(
        None,
        _NM + "resource.memory-mb",
        "Memory for containers. By default, all that the machine has.",
        above=0,
    )
    cpu_vcores: int | None = setting(
        None,
        _NM + "resource.cpu-vcores",
        "Vcores for containers. By default, the machine's processors.",
        above=0,
    )
    resources: Amounts = setting(
        NO_AMOUNTS, _NM + "resource-type.<name>", "Named resources that the node offers, such as `gpu: 4`."
    )
    local_dirs: tuple[str, ...] = setting(
        ("~/.local/state/treadle/nm/work",),
        _NM + "local-dirs",
        "For working folders and cached files.",
        path=True,
    )
    log_dirs: tuple[str, ...] = setting(
        ("~/.local/state/treadle/nm/logs",), _NM + "log-dirs", "For containers' logs.", path=True
    )
    cache_size: MiB = setting(
        MiB(10 * 1024),
        _NM + "localizer.cache.target-size-mb",
        "Cached files that no container is using are deleted to keep the cache below this.",
    )
    log_retention: Seconds = setting(
        Seconds(7 * 24 * 3600),
        _NM + "log.retain-seconds",
        "How long an application's logs are kept after it ends.",
        hadoop=10800.0,
        above=0,
    )
    env_whitelist: tuple[str, ...] = setting(
        ("JAVA_HOME", "HADOOP_HOME", "HADOOP_CONF_DIR", "PATH", "LANG", "TZ"),
        _NM + "env-whitelist",
        "The NM's own variables that containers inherit.",
    )
    sleep_delay_before_sigkill: Seconds = setting(
        Seconds(2),
        _NM + "sleep-delay-before-sigkill.ms",
        "The time between TERM and KILL when a container is stopped.",
        hadoop=0.25,
        in_ms=True,
    )
