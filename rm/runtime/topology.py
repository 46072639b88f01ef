"""The rack of a node whose NM names none."""

import contextlib
import logging
import os
import selectors
import signal
import socket
import subprocess
import time
from pathlib import Path

from yarn_common.base.units import format_duration
from yarn_common.config.settings.resourcemanager import TopologyConfig
from yarn_common.documents.text_file import read_text
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.asks import rack_name
from yarn_common.model.records import DEFAULT_RACK

log = logging.getLogger(__name__)

SCRIPT_TIMEOUT = 5.0
_MAX_OUTPUT = 255


class RackResolver:
    def __init__(self, config: TopologyConfig, timeout: float = SCRIPT_TIMEOUT) -> None:
        self._racks = {node: rack_name(rack) for node, rack in config.racks.items()}
        self._table = _read_table(_path(config.table_file)) if config.table_file else {}
        self._script = _check_script(_path(config.script_file)) if config.script_file else None
        self._timeout = timeout
        self._answers: dict[str, str] = {}  # The script's, by host. A node must not change racks on a hiccup.

    def known(self, name: str, host: str) -> str | None:
        """The rack, or None if it takes `look_up` to find it."""
        for source in (self._racks, self._table):
            if rack := source.get(name) or source.get(host):
                return rack
        return self._answers.get(host) if self._table or self._script else DEFAULT_RACK

    def look_up(self, host: str) -> str:
        """Blocks. Tables and scripts written for Hadoop go by IP address, so the host is resolved."""
        try:
            address = socket.gethostbyname(host)
        except (OSError, UnicodeError):
            address = host
        if address in self._table or not self._script:
            return self._table.get(address, DEFAULT_RACK)
        try:
            rack = self._answers[host] = _ask_script(self._script, address, self._timeout)
        except (OSError, TreadleError) as error:
            log.warning("%s goes in %s, as %s failed: %s", host, DEFAULT_RACK, self._script, error)
            return DEFAULT_RACK
        return rack


def _path(written: str) -> Path:
    return Path(os.path.expanduser(written)).absolute()


def _read_table(path: Path) -> dict[str, str]:
    try:
        text = read_text(path)
    except InvalidInput as error:
        raise InvalidInput(f"{error} It is named by topology.table-file.") from None
    table: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        if len(words) != 2:
            raise InvalidInput(f"{path}:{number}: Write a host and its rack, such as `node1 /rack1`.")
        host, rack = words[0], rack_name(words[1])
        if table.setdefault(host, rack) != rack:
            raise InvalidInput(f"{path}:{number}: {host} is already in {table[host]}. Keep one of the lines.")
    return table


def _check_script(path: Path) -> Path:
    if not path.is_file():
        raise InvalidInput(f"There is no file {path}. Correct topology.script-file.")
    if not os.access(path, os.X_OK):
        raise InvalidInput(f"{path}, the topology.script-file, may not be run. Use chmod +x on it.")
    return path


def _ask_script(script: Path, address: str, timeout: float) -> str:
    deadline, output = time.monotonic() + timeout, b""
    too_slow = TreadleError(f"it took more than {format_duration(timeout)}")
    with (
        subprocess.Popen(
            [script, address], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
        ) as process,
        selectors.DefaultSelector() as selector,
    ):
        assert process.stdout
        selector.register(process.stdout, selectors.EVENT_READ)
        try:
            while True:
                if not selector.select(deadline - time.monotonic()):
                    raise too_slow
                if not (data := os.read(process.stdout.fileno(), 4096)):
                    break
                if len(output := output + data) > _MAX_OUTPUT:
                    raise TreadleError(f"it printed more than {_MAX_OUTPUT} bytes")
            process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise too_slow from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise TreadleError(f"it exited with {process.returncode}")
    words = output.decode("utf-8-sig", errors="replace").split()
    if len(words) != 1 or not words[0].isprintable():
        raise TreadleError(f"it printed {output!r}, which is not one rack")
    return rack_name(words[0])
