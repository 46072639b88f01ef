"""What `treadle token` and the RM say to each other."""

import attrs

from yarn_common import late
from yarn_common.base.units import Seconds


@late.frozen(kw_only=True)
class TokenRequest:
    user: str
    lifetime: Seconds
    note: str = ""


@late.frozen(kw_only=True)
class IssuedToken:
    """All that the RM keeps of one. It is not enough to make the token from."""

    id: str
    user: str
    issued_by: str
    issued: float
    expires: float
    note: str = ""


@late.frozen(kw_only=True)
class NewToken:
    about: IssuedToken
    text: str = attrs.field(repr=False)


@late.frozen(kw_only=True)
class Revocation:
    ids: tuple[str, ...] = ()
    user: str | None = None  # All of this user's.
