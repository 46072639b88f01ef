"""Asks Linux whose process is at the other end of a connection within this host."""

import ipaddress
import os
import socket
import struct

_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ESTABLISHED = 4, 20, 1, 1
_HEADER = struct.Struct("=IHHII")
_ANSWER = struct.Struct("=xB2x48x12xII")  # inet_diag_msg: the state, the owner and the inode.


def is_own_user(connection: socket.socket) -> bool:
    """Whether the peer is a process of this process's user, over loopback. False wherever that cannot be known."""
    try:
        theirs, ours = connection.getpeername(), connection.getsockname()
        source, target = (ipaddress.ip_address(end[0]) for end in (theirs, ours))
        if not source.is_loopback:
            return False
        ends = struct.pack("!HH16s16s", theirs[1], ours[1], source.packed, target.packed)
        query = struct.pack("=BB2xI", connection.family, socket.IPPROTO_TCP, 1 << _ESTABLISHED)
        query += ends + struct.pack("=Iq", 0, -1)  # On any interface, with any cookie.
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(query), _BY_FAMILY, _REQUEST, 0, 0) + query)
            answer, (sender, _) = kernel.recvfrom(4096, socket.MSG_DONTWAIT)
        if sender or _HEADER.unpack_from(answer)[1] != _BY_FAMILY:
            return False
        state, owner, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    except (OSError, AttributeError, ValueError, struct.error):
        return False
    # A socket that its process has closed is reported as root's.
    return bool(state == _ESTABLISHED and inode and owner == os.geteuid())
