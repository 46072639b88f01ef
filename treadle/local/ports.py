"""Loopback addresses that stay a cluster's own, also while the daemon that serves one is down."""

import contextlib
import socket

from yarn_common.base.ids import Address

LOOPBACK = "127.0.0.1"


class LoopbackPorts:
    """Keeps a socket bound, but not listening, on each address that it gives out.

    Linux then picks that port for no one else, yet lets a daemon that names it listen there. Where the
    system does not allow that, the port is let go and is merely likely to stay free.
    """

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()
        self._given: set[tuple[str, int]] = set()

    def take(self, host: str = LOOPBACK, last: Address | None = None) -> Address:
        """Returns a free address on `host`, with the port of `last` if that is free, and holds it until `close`."""
        wanted = [last.port] if last and (host, last.port) not in self._given else []
        for port in [*wanted, 0]:
            with contextlib.suppress(OSError):
                holder = _bound(host, port)
                break
        else:  # macOS has only 127.0.0.1.
            holder = _bound(LOOPBACK, 0)
        address = Address(*holder.getsockname())
        self._given.add(address)
        try:
            with _bound(*address) as trial:
                trial.listen()
        except OSError:
            holder.close()
        else:
            self._held.enter_context(holder)
        return address

    def close(self) -> None:
        self._held.close()


def node_host(number: int) -> str:
    """Returns 127.0.0.2 for the first node, and so on, so that Hadoop's clients can tell nodes apart by host."""
    block, last = divmod(number, 254)
    return f"127.0.{block}.{last + 1}"


def _bound(host: str, port: int) -> socket.socket:
    sock = socket.socket()
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((host, port))
    except OSError:
        sock.close()
        raise
    return sock
