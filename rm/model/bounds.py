"""Bounds on what the RM keeps for others, stores, and repeats to everyone who asks for a report."""

from yarn_common.base.ids import Address
from yarn_common.errors import InvalidInput

MAX_NAME = 255
MAX_TEXT = 4096
MAX_ROWS = 100_000  # In one call, and waiting for one attempt. An ask has one, and one for each host and rack.
MAX_RULES = 16_384  # Of one ask, as JSON. Each of its containers' tokens carries them.
MAX_BLACKLISTED = 100_000
MAX_HELD = 1_000_000  # Containers that an attempt may name to an RM that did not grant them.


def check_count(what: str, count: int, most: int) -> None:
    if count > most:
        raise InvalidInput(f"There are {count} {what}; the most is {most}.")


def check_length(what: str, text: str, most: int = MAX_TEXT) -> str:
    """Returns the text, or raises if it has more than `most` characters."""
    if len(text) > most:
        raise InvalidInput(f"{what} has {len(text)} characters; the most is {most}.")
    return text


def check_name(what: str, name: str) -> None:
    """Raises unless a name is short, printable and not blank."""
    if not check_length(what, name, MAX_NAME).isprintable() or not name.strip():
        raise InvalidInput(f"{what} is {name!r}. Use one line of printable characters.")


def check_address(address: Address) -> None:
    """Raises unless a node's address can be dialled, and read back from the text in a container token."""
    check_name("The node's host", address.host)
    if Address.parse(str(address)) != address or not address.port:
        raise InvalidInput(f"The node cannot be dialled at {str(address)!r}.")


def clipped(text: str, most: int) -> str:
    """Shortens diagnostics, which must not be refused. The result keeps both ends, and can be sent as UTF-8."""
    if len(text) > most:
        text = f"{text[: most // 2]}\n...\n{text[-most // 2 :]}"
    return text.encode(errors="replace").decode()
