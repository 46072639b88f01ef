"""`token`: the cluster secret, and users' tokens."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from am_client.transport.discovery import find_rm
from am_client.transport.rm_client import RmClient, as_document
from treadle.cli.shared.parsing import Args, Parser, UsageError, checked
from treadle.cli.shared.terminal import Column, note, print_json, print_table
from yarn_common.base.units import parse_duration
from yarn_common.errors import InvalidInput
from yarn_common.model.admin import IssuedToken, NewToken, Revocation, TokenRequest
from yarn_common.model.explain import counted
from yarn_common.security.access import USUAL_TOKEN_FILE, bearer_text, service_of
from yarn_common.security.credentials import Credentials, token_from_text
from yarn_common.security.secret import write_new_secret, write_private
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire.utf8 import printable

DEFAULT_LIFETIME = "30d"
# What each action takes besides --conf and --json.
_FLAGS = {"secret": (), "issue": ("expires", "note", "output"), "list": ("user",), "revoke": ("user",), "print": ()}


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


_COLUMNS = [
    Column("ID", lambda token: token.id),
    Column("USER", lambda token: token.user),
    Column("EXPIRES", lambda token: _date(token.expires)),
    Column("ISSUED", lambda token: _date(token.issued)),
    Column("BY", lambda token: token.issued_by),
    Column("NOTE", lambda token: token.note or None),
]


def add_token(parser: Parser) -> None:
    parser.description = (
        "secret FILE   makes a cluster secret, for security.secret-file\n"
        "issue USER    writes a token file for a user; needs the secret, or an administrator's token\n"
        "list          lists the tokens that are in force: all, or for other users their own\n"
        "revoke ID...  ends tokens at once; running applications go on\n"
        "print         prints your own token, for the header `Authorization: Bearer`"
    )
    add = parser.add_argument
    add("action", choices=list(_FLAGS))
    add("names", nargs="*", metavar="FILE|USER|ID", help="as the action says")
    add("--expires", type=checked(parse_duration), metavar="TIME", help=f"for issue (default: {DEFAULT_LIFETIME})")
    add("--note", metavar="TEXT", help="for issue: what the token is for")
    add("--output", type=Path, metavar="FILE", help="for issue: a new file (default: USER.token)")
    add("--user", help="for list and revoke: all of this user's")
    parser.add_conf()
    parser.add_json("for issue, list and revoke: print JSON")
    parser.calls(
        token,
        """
        treadle token secret /etc/treadle/secret
        treadle token issue ann --expires 90d --output ann.token
        treadle token revoke --user ann
        curl -H "Authorization: Bearer $(treadle token print)" $TREADLE_WEB/ws/v1/cluster/apps
        """,
    )


def token(args: Args) -> None:
    _check_usage(args)
    if args.action == "secret":
        with _creating(path := Path(args.names[0])):
            write_new_secret(path)
        note(f"Made {path}. Name it in security.secret-file, and copy it to each daemon's host.")
        return
    with contextlib.closing(find_rm(args.conf)) as rm:
        if args.action == "print":
            if not (text := bearer_text(rm.access)):
                raise InvalidInput(
                    f"You have no token for this cluster. If it needs one, keep it in {USUAL_TOKEN_FILE}."
                )
            print(text)
        elif args.action == "issue":
            _issue(rm, args)
        elif args.action == "list":
            found = rm.document(methods.LIST_TOKENS, ours.Empty(), list[IssuedToken])
            _show([each for each in found if args.user in (None, each.user)], args)
        else:
            request = as_document(Revocation(ids=tuple(args.names), user=args.user))
            if not (revoked := rm.document(methods.REVOKE_TOKENS, request, list[IssuedToken])):
                raise InvalidInput(f"{args.user!r} has no tokens. `treadle token list` shows who has.")
            _show(revoked, args)
            note(f"Revoked {counted(len(revoked), 'token')}.")


def _check_usage(args: Args) -> None:
    for flag in ("expires", "note", "output", "user"):
        if vars(args)[flag] is not None and flag not in _FLAGS[args.action]:
            raise UsageError(f"--{flag} is not for `token {args.action}`.")
    if (what := {"secret": "FILE", "issue": "USER"}.get(args.action)) and len(args.names) != 1:
        raise UsageError(f"`token {args.action}` takes one {what}.")
    if args.action in ("list", "print") and args.names:
        raise UsageError(f"{args.names[0]!r} was not expected.")
    if args.action in ("secret", "print") and args.json:
        raise UsageError(f"--json is not for `token {args.action}`.")
    if args.action == "revoke" and not (args.names or args.user):
        raise UsageError("Give the tokens' ids, or --user.")


def _issue(rm: RmClient, args: Args) -> None:
    user = printable(args.names[0])
    lifetime = parse_duration(DEFAULT_LIFETIME) if args.expires is None else args.expires
    path = args.output or Path(f"{user.replace('/', '_')}.token")
    request = TokenRequest(user=user, lifetime=lifetime, note=printable(args.note or ""))
    new = rm.document(methods.ISSUE_TOKEN, as_document(request), NewToken)
    issued = attrs.evolve(token_from_text(new.text), service=service_of(rm.address.candidates))
    try:
        with _creating(path):
            write_private(path, Credentials({issued.service: issued}).serialize())
    except InvalidInput:
        rm.call(methods.REVOKE_TOKENS, as_document(Revocation(ids=(new.about.id,))))
        raise
    if args.json:
        print_json(new.about)
    else:
        print(new.about.id)
    note(
        f"Wrote {path}, which is good until {_date(new.about.expires)}. "
        f"{user} keeps it as {USUAL_TOKEN_FILE}, or names it in HADOOP_TOKEN_FILE_LOCATION."
    )


def _show(tokens: list[IssuedToken], args: Args) -> None:
    if args.json:
        print_json(tokens)
    else:
        print_table(_COLUMNS, tokens)


@contextlib.contextmanager
def _creating(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and is left as it is. Remove it, or name another file.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None
