"""Localizes for a container that runs as its submitter. Root must not read on a user's behalf what they cannot."""

import os
import subprocess
import tempfile
from urllib.parse import unquote

from nm.host.accounts import LocalAccount
from nm.localization.bounded_writer import BoundedWriter
from nm.localization.fetch import Source, check_time, fetch
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import SHIPPED_SCHEME

# Many of fsspec's other schemes lead to the node's own files.
_REMOTE = ("http", "https", "hdfs", "webhdfs", "swebhdfs", "s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss")
_VARIABLES = {"PATH": "/usr/bin:/bin"}


def fetch_as(account: LocalAccount, source: Source, folder: str, writer: BoundedWriter) -> str:
    """Copies a file into a folder, reading the node's disks only as the account. Returns the copy. This blocks."""
    url = source.url
    if url.scheme == "file":
        return _from_disk(account, source, folder, writer)
    is_chained = "::" in unquote(url.netloc.partition("[")[0] + url.netloc.partition("]")[2] + url.path)
    if url.scheme not in (SHIPPED_SCHEME, *_REMOTE) or (is_chained and url.scheme in _REMOTE[2:]):
        raise InvalidInput(f"This node fetches only plain URLs of the schemes file, {', '.join(_REMOTE)}.")
    return fetch(source, folder, writer)


def _from_disk(account: LocalAccount, source: Source, folder: str, writer: BoundedWriter) -> str:
    """Copies a local file or folder by having tar read it as the account, and returns the copy."""
    from nm.localization import archives

    origin = os.path.normpath(f"/{unquote(source.url.path).lstrip('/')}")
    parent, name = os.path.split(origin)
    pack = ["tar", "--create", "--file=-", "--dereference", "--hard-dereference", f"--directory={parent}"]
    command = [*account.prefix, *pack, "--no-unquote", "--", f"./{name}"]
    with tempfile.TemporaryFile() as stderr:
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=quiet, stdout=subprocess.PIPE, stderr=stderr, env=_VARIABLES, cwd="/"
        ) as tar:
            assert tar.stdout
            try:
                archives.unpack_stream(tar.stdout, folder, writer)
                tar.stdout.read()
            except BaseException:
                tar.kill()
                if not os.fstat(stderr.fileno()).st_size:  # Or else tar has said what the cause is.
                    raise
        stderr.seek(0)
        if (why := stderr.readline(1000).decode(errors="replace").strip()) or tar.returncode:
            raise InvalidInput(f"It cannot be read as {account.name}: {why.removeprefix('tar: ')}")
    if not name or not os.path.lexists(copy := f"{folder}/{name}"):
        raise InvalidInput(f"{origin} is neither a file nor a folder that can be copied.")
    if source.file.timestamp_ms > 0:
        check_time(source, _modified_ms(account, origin))
    return copy


def _modified_ms(account: LocalAccount, path: str) -> int:
    """Returns a file's modification time as the account sees it. On NFS, root may be unable to look."""
    command = [*account.prefix, "stat", "--dereference", "--format=%.3Y", "--", path]
    found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=_VARIABLES, cwd="/", check=False)
    if found.returncode:
        raise InvalidInput(f"It cannot be read as {account.name}: {found.stderr.decode(errors='replace').strip()}")
    return int(found.stdout.replace(b".", b""))
