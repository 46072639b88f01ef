"""Hosts as network namespaces on one bridge. No packet can leave them."""

import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Iterable, Sequence

CLIENT = "client"  # The host that has the bridge, and on which this process runs.
_NOBODY = "02:00:00:00:ff:ff"
_CLONE_NEWNET = 0x40000000


class Network:
    def __init__(self, hosts: Sequence[str]) -> None:
        self.hosts = [CLIENT, *hosts]
        self._prefix = f"treadle-chaos-{os.getpid()}-"

    def __enter__(self) -> "Network":
        """Moves the calling thread, and those that it then starts, to the client's host."""
        self._home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        try:
            self._build()
            with open(self._path(CLIENT), "rb") as namespace:
                _enter(namespace.fileno())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        _enter(self._home)
        os.close(self._home)
        for host in self.hosts:
            if os.path.exists(self._path(host)):
                for pid in self.pids(host) if host != CLIENT else ():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                _ip(None, [f"netns delete {self._prefix}{host}"])

    def ip(self, host: str) -> str:
        return f"10.213.0.{self.hosts.index(host) + 1}"

    def on(self, host: str) -> list[str]:
        """What to put before a command. Unlike `ip netns exec`, this leaves the cgroups in sight."""
        return ["nsenter", f"--net={self._path(host)}"]

    def pids(self, host: str) -> list[int]:
        listed = subprocess.run(["ip", "netns", "pids", self._prefix + host], capture_output=True, check=True).stdout
        return [int(pid) for pid in listed.split()]

    def cut(self, host: str, others: Iterable[str]) -> None:
        """Packets between them vanish, as when a switch fails: neither side gets an error."""
        self._point(host, list(others), is_cut=True)

    def mend(self, host: str, others: Iterable[str]) -> None:
        self._point(host, list(others), is_cut=False)

    def _build(self) -> None:
        _ip(None, [f"netns add {self._prefix}{host}" for host in self.hosts])
        hub = [f"link add eth0 address {self._mac(CLIENT)} type bridge"]
        for host in self.hosts[1:]:
            peer = f"peer name eth0 address {self._mac(host)} netns {self._prefix}{host}"
            hub += [f"link add to-{host} type veth {peer}", f"link set to-{host} master eth0 up"]
        _ip(self._prefix + CLIENT, hub)
        for host in self.hosts:
            _ip(self._prefix + host, [f"address add {self.ip(host)}/24 dev eth0", "link set eth0 up", "link set lo up"])

    def _point(self, host: str, others: list[str], *, is_cut: bool) -> None:
        def entry(of: str) -> str:
            return f"neighbour replace {self.ip(of)} lladdr {_NOBODY if is_cut else self._mac(of)} dev eth0"

        _ip(self._prefix + host, map(entry, others))
        for other in others:
            _ip(self._prefix + other, [entry(host)])

    def _mac(self, host: str) -> str:
        return f"02:00:00:00:00:{self.hosts.index(host) + 1:02x}"

    def _path(self, host: str) -> str:
        return f"/run/netns/{self._prefix}{host}"


def _ip(namespace: str | None, commands: Iterable[str]) -> None:
    where = ["-netns", namespace] if namespace else []
    subprocess.run(["ip", *where, "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "Cannot enter the network namespace")
