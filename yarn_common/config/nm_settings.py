"""The NM's settings."""

from collections.abc import Mapping
from types import MappingProxyType

import attrs

from yarn_common.config.declare import NO_AMOUNTS, Amounts, setting
from yarn_common.ids import Address
from yarn_common.units import MiB, Seconds

_NM = "yarn.nodemanager."
_HEALTH = _NM + "health-checker."


@attrs.frozen(kw_only=True)
class HealthScript:
    path: str | None = setting(None, "path", "The program to run.", path=True)
    opts: tuple[str, ...] = setting((), "opts", "Its arguments.")
    interval: Seconds | None = setting(None, "interval-ms", "In place of the checker's.", in_ms=True, above=0)
    timeout: Seconds | None = setting(None, "timeout-ms", "In place of the checker's.", in_ms=True, above=0)


@attrs.frozen(kw_only=True)
class HealthCheckerConfig:
    scripts: Mapping[str, HealthScript] = setting(
        MappingProxyType({}),
        _HEALTH + "<script>.",
        "Programs, by name. While one prints a line that starts with ERROR, the node gets no new containers.",
    )
    enabled: tuple[str, ...] = setting(
        (), _HEALTH + "scripts", "The names of the scripts to run. Empty: all of them.", hadoop=("script",)
    )
    interval: Seconds = setting(Seconds(600), _HEALTH + "interval-ms", "The time between runs.", in_ms=True, above=0)
    timeout: Seconds = setting(
        Seconds(1200), _HEALTH + "timeout-ms", "A longer run makes the node unhealthy.", in_ms=True, above=0
    )
    run_before_startup: bool = setting(
        False, _HEALTH + "run-before-startup", "Whether the node registers only after the first run of each."
    )


@attrs.frozen(kw_only=True)
class HdfsConfig:
    http_address: Address = setting(
        Address("0.0.0.0", 9870),
        "dfs.namenode.http-address",
        "Where the name node serves WebHDFS. With 0.0.0.0, on the host that an `hdfs:` URL names.",
    )
    name_nodes: Mapping[str, str] = setting(
        MappingProxyType({}),
        "dfs.namenode.http-address.<name>",
        "The same for name services: `prod: nn:9870`, or with a standby `prod.nn1` and `prod.nn2`.",
    )

    def __attrs_post_init__(self) -> None:
        for address in self.name_nodes.values():
            Address.parse(address)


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
        "The time between TERM and KILL when a container is stopped, unless it is preempted with a grace.",
        hadoop=0.25,
        in_ms=True,
    )
    health_checker: HealthCheckerConfig = attrs.Factory(HealthCheckerConfig)
    hdfs: HdfsConfig = attrs.Factory(HdfsConfig)
