"""What a command finds when it starts: its variables, its limits and its work folder."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress

from nm.containers.services import NodeServices
from nm.host.accounts import LocalAccount
from nm.isolation import gpus
from nm.isolation.cgroup import Limits
from nm.launch import script
from nm.localization.bounded_writer import inside
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import NO_LIMITS_VARIABLE, LaunchContext, LocalFile
from yarn_common.security.credentials import TOKEN_FILE_VARIABLE, Credentials
from yarn_common.security.secret import write_private
from yarn_common.security.tokens import ContainerTokenFields

# The work folder is built on the reactor.
MAX_FILES, MAX_NAME = 10_000, 1024
_TOKENS, _TMP = "container_tokens", "tmp"
_NO_CREDENTIALS = Credentials().serialize()


def files_wanted(launch: LaunchContext) -> dict[str, LocalFile]:
    """By their paths in the work folder, each with a slash before it."""
    wanted, folders = {}, set[str]()
    for name, file in launch.files.items():
        if len(name) > MAX_NAME:
            raise InvalidInput(f"A file's name has {len(name)} characters; the most is {MAX_NAME}.")
        wanted[path := inside("", name)] = file
        if path[1:].partition("/")[0] in ("", script.NAME, _TOKENS):
            raise InvalidInput(f"A file cannot be named {path[1:]!r}. Choose another name.")
        while (path := os.path.dirname(path)) != "/":
            folders.add(path)
        if len(wanted) + len(folders) > MAX_FILES:
            raise InvalidInput(f"A launch may name at most {MAX_FILES:,} files and folders. Pack them as an archive.")
    if both := folders & wanted.keys():
        raise InvalidInput(f"A file would lie inside another, {min(both)[1:]!r}. Choose another name.")
    return wanted


def limits(node: NodeServices, claim: ContainerTokenFields, launch: LaunchContext, own_gpus: Collection[str]) -> Limits:
    settings, vcores = node.settings.isolation, max(1, claim.resources.vcores)
    is_lifted = settings.personal and NO_LIMITS_VARIABLE in launch.environment
    return Limits(
        memory_mib=max(1, claim.resources.memory_mib) if settings.enforce_memory and not is_lifted else None,
        processes=None if is_lifted else settings.processes_per_vcore * vcores,
        vcores=vcores,
        processors=vcores * node.processors_per_vcore if settings.cap_cpu else None,
        denied=node.gpus.all_but(own_gpus) if own_gpus or not settings.personal else (),
    )


def variables(
    node: NodeServices,
    claim: ContainerTokenFields,
    account: LocalAccount | None,
    log_folder: str,
    own_gpus: Collection[str],
) -> tuple[dict[str, str], dict[str, str]]:
    """Those that the application may replace, and those that it may not."""
    work = node.folders.work(claim.id)
    inherited = {**node.inherited, **dict.fromkeys(("USER", "LOGNAME", "HADOOP_USER_NAME"), claim.user)}
    if account:
        inherited["HOME"] = account.home
    fixed = {
        "CONTAINER_ID": str(claim.id),
        "NM_HOST": node.address.host,
        "NM_PORT": str(node.address.port),
        "NM_HTTP_PORT": "0",
        "LOCAL_DIRS": ",".join(node.folders.of_application(claim.id.application)),
        "LOG_DIRS": log_folder,
        "PWD": work,
        TOKEN_FILE_VARIABLE: f"{work}/{_TOKENS}",
        "TREADLE_NODE": node.name,
        "TREADLE_PYTHON": node.python,
    }
    if own_gpus or not node.settings.isolation.personal:
        fixed[gpus.VARIABLE] = ",".join(own_gpus)
    return inherited, fixed


def build(
    node: NodeServices,
    claim: ContainerTokenFields,
    account: LocalAccount | None,
    files: Mapping[str, str],
    text: str,
    credentials: bytes,
) -> None:
    """`files` leads from each path in the work folder to the cached file."""
    for folder in node.folders.of_application(claim.id.application):
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700)
            if account:
                account.give(folder)
    work = node.folders.work(claim.id)
    # The user's other containers could swap things for links beneath root's hands, so it is built out of their reach.
    draft = node.folders.aside(work) if account else work
    os.mkdir(draft, 0o700)
    try:
        for path, cached in files.items():
            _link(cached, draft + path)
        with suppress(FileExistsError):
            os.mkdir(f"{draft}/{_TMP}")
        write_private(f"{draft}/{_TOKENS}", node.task_access.credentials(credentials, claim) or _NO_CREDENTIALS)
        write_private(f"{draft}/{script.NAME}", text.encode())
        if account:
            for path in [f"{draft}/{_TOKENS}", f"{draft}/{script.NAME}", *(folder for folder, _, _ in os.walk(draft))]:
                account.give(path)
            os.rename(draft, work)
    except BaseException:
        node.folders.discard(draft)
        raise


def _link(cached: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        # Python looks for a script's modules beside the target of a symbolic link, not beside the link.
        os.link(cached, path)
    except OSError:  # It is a folder, or on another disk.
        os.symlink(cached, path)
