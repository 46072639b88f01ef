"""Reads a log from Hadoop's NM, which serves logs only over HTTP, and only their last so many bytes."""

import contextlib
import http.client
from collections.abc import Iterator
from urllib.parse import quote, urlencode

from yarn_common.base.ids import Address, ContainerId
from yarn_common.errors import RemoteError, Unreachable
from yarn_common.security.user import current_user
from yarn_common.wire.methods import MAX_CHUNK

_SLACK = 64 * 1024  # What the log may grow by between two requests.
_HEADER_LINES = 10
_MAX_LINE = 4096


def size(node: Address, container: ContainerId, name: str, timeout: float) -> int:
    """Returns the size of a container's log. A log that is not there yet is empty."""
    with _last_bytes(node, container, name, 1, timeout) as (length, _):
        return length


def read(node: Address, container: ContainerId, name: str, offset: int, timeout: float) -> bytes:
    """Returns the next piece of a container's log from `offset` on."""
    window = slack = _SLACK
    while True:
        with _last_bytes(node, container, name, window, timeout) as (length, answer):
            if length <= offset:
                return b""
            if (overlap := offset - max(0, length - window)) >= 0:
                answer.read(overlap)
                return answer.read(min(length - offset, MAX_CHUNK))
        window, slack = length - offset + slack, 2 * slack


@contextlib.contextmanager
def _last_bytes(
    node: Address, container: ContainerId, name: str, count: int, timeout: float
) -> Iterator[tuple[int, http.client.HTTPResponse]]:
    """Asks for the last `count` bytes of a log, and yields the log's whole length and the answer to read them from."""
    path = f"/ws/v1/node/containers/{container}/logs/{quote(name, safe='')}"
    try:
        with contextlib.closing(http.client.HTTPConnection(*node, timeout=timeout)) as connection:
            connection.request("GET", f"{path}?{urlencode({'size': -count, 'user.name': current_user()})}")
            answer = connection.getresponse()
            if answer.status not in (http.HTTPStatus.OK, http.HTTPStatus.NOT_FOUND):
                raise RemoteError(
                    f"The NM's web port, {node}, answers {answer.status} {answer.reason}. "
                    f"Try `yarn logs -containerId {container}`."
                )
            yield _read_header(answer) if answer.status == http.HTTPStatus.OK else 0, answer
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
