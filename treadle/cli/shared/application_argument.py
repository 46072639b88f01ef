"""The argument APP: an application's id, its last number, or its name."""

from typing import TYPE_CHECKING

from treadle.cli.shared.parsing import Parser
from treadle.cli.shared.terminal import note
from yarn_common.base.ids import ApplicationId

if TYPE_CHECKING:
    from am_client import Client


def add_application(parser: Parser, nargs: str | None = None, remark: str = "") -> None:
    """Declares APP, and the flag that says on which cluster it is."""
    parser.add_argument(
        "app", nargs=nargs, metavar="APP", help=f"an id, its last number, or the name of one of yours{remark}"
    )
    parser.add_conf()


def to_read(client: "Client", text: str) -> ApplicationId:
    """Returns the application that APP means to a command that changes nothing. Of several, that is the newest."""
    return client.find(text, on_note=note)


def to_change(client: "Client", text: str) -> ApplicationId:
    """Returns the application that APP means, and raises if it could mean several."""
    return client.find(text, only=True)
