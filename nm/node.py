"""What the containers of a node have in common."""

from collections.abc import Mapping
from typing import Any

from nm.cache import Cache
from nm.folders import Folders
from nm.isolation.accounts import Accounts
from nm.isolation.cgroups import Cgroups
from nm.isolation.gpus import Gpus
from nm.log_copier import LogCopier
from nm.logs import Logs
from yarn_common import late
from yarn_common.access import Access, TaskAccess
from yarn_common.config.nm_settings import NodeManagerConfig
from yarn_common.ids import Address
from yarn_common.rpc.leader import Leader


@late.frozen(kw_only=True)
class Node:
    reactor: Any
    settings: NodeManagerConfig
    name: str
    address: Address
    rm: Leader
    folders: Folders
    cache: Cache
    logs: Logs
    copier: LogCopier | None
    cgroups: Cgroups
    gpus: Gpus
    accounts: Accounts | None  # None if containers run as the NM's user.
    access: Access  # The NM's own.
    task_access: TaskAccess
    processors_per_vcore: float
    inherited: Mapping[str, str]  # Variables that an application may replace.
    python: str
