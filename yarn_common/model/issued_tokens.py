"""What `treadle token` and the RM say to each other."""

import attrs

from yarn_common.base.units import Seconds


@attrs.frozen(kw_only=True)
class TokenRequest:
    user: str
    lifetime: Seconds
    note: str = ""


@attrs.frozen(kw_only=True)
class IssuedToken:
    """All that the RM keeps of a token that it issued. It is not enough to make the token from."""

    id: str
    user: str
    issued_by: str
    issued: float
    expires: float
    note: str = ""


@attrs.frozen(kw_only=True)
class NewToken:
    """A token that was just issued, with the text that its holder presents."""

    about: IssuedToken
    text: str = attrs.field(repr=False)


@attrs.frozen(kw_only=True)
class Revocation:
    """A request to revoke some tokens."""

    ids: tuple[str, ...] = ()
    user: str | None = None  # All of this user's.
