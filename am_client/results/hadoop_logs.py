"""Reads a log from Hadoop's NM, which serves logs only over HTTP, and only their last so many bytes."""

import contextlib
import http.client
from urllib.parse import quote, urlencode

from yarn_common.base.ids import Address, ContainerId
from yarn_common.errors import RemoteError, Unreachable
from yarn_common.security.user import current_user
from yarn_common.wire.methods import MAX_CHUNK

_SLACK = 64 * 1024  # What the log may grow by between two requests.
_HEADER_LINES = 10
_MAX_LINE = 4096


def read(node: Address, container: ContainerId, name: str, offset: int, timeout: float) -> bytes:
    """Returns the next piece of a container's log from `offset` on. A log that is not there yet is empty."""
    path = f"/ws/v1/node/containers/{container}/logs/{quote(name, safe='')}"
    window = slack = _SLACK
    try:
        while True:
            with contextlib.closing(http.client.HTTPConnection(*node, timeout=timeout)) as connection:
                connection.request("GET", f"{path}?{urlencode({'size': -window, 'user.name': current_user()})}")
                answer = connection.getresponse()
                if answer.status == http.HTTPStatus.NOT_FOUND:
                    return b""
                if answer.status != http.HTTPStatus.OK:
                    raise RemoteError(
                        f"The NM's web port, {node}, answers {answer.status} {answer.reason}. "
                        f"Try `yarn logs -containerId {container}`."
                    )
                length = _read_header(answer)
                if length <= offset:
                    return b""
                if (overlap := offset - max(0, length - window)) >= 0:
                    answer.read(overlap)
                    return answer.read(min(length - offset, MAX_CHUNK))
            window, slack = length - offset + slack, 2 * slack
    except (OSError, http.client.HTTPException) as error:
        raise Unreachable(f"The NM's web port, {node}, does not answer: {error}") from None


def _read_header(answer: http.client.HTTPResponse) -> int:
    """Reads the lines before a log's content, and returns the log's whole length. An empty log has no header."""
    length = 0
    for _line in range(_HEADER_LINES):
        key, _, value = answer.readline(_MAX_LINE).strip().partition(b":")
        if key == b"LogLength" and value.isdigit():
            length = int(value)
        elif key == b"LogContents":
            return length
    return 0
