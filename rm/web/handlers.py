"""What every route shares: its caller, its parameters, its body, and how it fails."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from twisted.internet.defer import maybeDeferred

from rm.rpc.client_lookups import ContainerNotFound
from rm.runtime.durable import when_durable
from rm.store.journal import Journal
from yarn_common.errors import (
    AccessDenied,
    ApplicationNotFound,
    AttemptNotFound,
    InvalidInput,
    NotAuthenticated,
    TreadleError,
    did_you_mean,
)
from yarn_common.http.responses import WEBAPP, as_exception, as_json
from yarn_common.security.tokens import Caller

Route = tuple[str, str, Callable[..., Any]]  # Its method, its path and its handler.


class NotFound(TreadleError):
    """The path names nothing."""


class NotJson(TreadleError):
    """The body is of another type."""


_FAILURES: list[tuple[tuple[type[TreadleError], ...], int, str]] = [
    (
        (NotFound, ApplicationNotFound, AttemptNotFound, ContainerNotFound),
        404,
        WEBAPP + "NotFoundException",
    ),
    ((NotAuthenticated,), 401, "org.apache.hadoop.security.authorize.AuthorizationException"),
    ((AccessDenied,), 403, WEBAPP + "ForbiddenException"),
    ((NotJson,), 415, "javax.ws.rs.NotSupportedException"),
    ((TreadleError,), 400, WEBAPP + "BadRequestException"),
]


async def answer(request: Any, work: Callable[[], Any], journal: Journal, after_change: Callable[[], None]) -> bytes:
    """`work` gives a document, the text of one, or the body itself. A change is durable before it is answered."""
    is_change = request.method not in (b"GET", b"HEAD")
    try:
        found = work()
        if inspect.isawaitable(found):
            found = await found
        if is_change:
            after_change()
            await maybeDeferred(when_durable, journal, None)
    except TreadleError as error:
        return fail(request, error)
    finally:
        if is_change:
            after_change()
    return found if isinstance(found, bytes) else as_json(request, found)


def fail(request: Any, error: TreadleError) -> bytes:
    status, name = next((status, name) for kinds, status, name in _FAILURES if isinstance(error, kinds))
    return as_exception(request, status, name, error)


def parameter(request: Any, name: str) -> str:
    return next(iter(_values(request, name)), "")


def words(request: Any, *names: str) -> list[str]:
    """A list may be given with commas, by repeating the parameter, or both."""
    found = (word.strip() for name in names for value in _values(request, name) for word in value.split(","))
    return list(dict.fromkeys(filter(None, found)))


def choices(request: Any, known: Collection[str], *names: str) -> list[str]:
    found = list(dict.fromkeys(word.upper() for word in words(request, *names)))
    for word in found:
        if word not in known:
            raise InvalidInput(f"{names[0]}: {word[:80]!r} is not known." + did_you_mean(word[:80], map(str, known)))
    return found


def number(request: Any, name: str, least: int = 0) -> int | None:
    if not (text := parameter(request, name)):
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 19 and least <= int(text) < 2**63):
        raise InvalidInput(f"{name}: Expected a whole number from {least} up, not {text[:80]!r}.")
    return int(text)


def _values(request: Any, name: str) -> list[str]:
    try:
        return [value.decode() for value in request.args.get(name.encode(), ())]
    except UnicodeDecodeError:
        raise InvalidInput(f"{name}: This is not UTF-8.") from None


def caller(request: Any) -> Caller:
    """Raises NotAuthenticated if the cluster needs a token and the request has no good one."""
    found: Caller | TreadleError = request.identity
    if isinstance(found, TreadleError):
        raise found
    return found


def who(request: Any) -> str:
    return caller(request).user


def json_body(request: Any) -> bytes:
    if (request.getHeader("Content-Type") or "").partition(";")[0].strip().lower() != "application/json":
        raise NotJson("Send the body as JSON, with the header Content-Type: application/json.")
    body: bytes = request.content.read()
    return body
