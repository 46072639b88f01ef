"""The clients that have shipped files for an application which they have yet to submit."""

from collections.abc import Callable

import attrs

from rm.files.blob_store import UPLOAD_TIMEOUT
from rm.lifecycle.apps.app_ids import AppIds
from yarn_common.base.ids import ApplicationId
from yarn_common.security.tokens import Caller

CHUNK_PATIENCE = 30.0  # For the next chunk of a file, and for a client to come back after a restart of the RM.


@attrs.define
class _Shipper:
    owner: str
    caller: Caller | None  # The very object, which stands for its connection.
    gone_at: float  # When it counts as gone, unless it is heard from before.


class Shippers:
    """Finds the clients that have gone, as after Ctrl-C. Their files are kept only until the room is needed."""

    def __init__(self, app_ids: AppIds, now: Callable[[], float]) -> None:
        self._app_ids = app_ids
        self._now = now
        self._by_application: dict[ApplicationId, _Shipper] = {}

    def expect(self, app_id: ApplicationId, owner: str) -> None:
        """Notes files that were shipped to an earlier RM."""
        if app_id in self._app_ids:
            self._by_application[app_id] = _Shipper(owner, None, self._now() + CHUNK_PATIENCE)

    def heard(self, app_id: ApplicationId, owner: str, caller: Caller, *, is_mid_file: bool) -> None:
        if app_id in self._app_ids:
            patience = CHUNK_PATIENCE if is_mid_file else UPLOAD_TIMEOUT
            self._by_application[app_id] = _Shipper(owner, caller, self._now() + patience)

    def left(self, caller: Caller) -> None:
        """Notes that a connection has closed."""
        for app_id, shipper in list(self._by_application.items()):
            if app_id not in self._app_ids:
                self.forget(app_id)
            elif shipper.caller is caller:
                shipper.gone_at = self._now()

    def forget(self, app_id: ApplicationId) -> None:
        self._by_application.pop(app_id, None)

    def give_one_up(self, owner: str | None, but: ApplicationId) -> bool:
        """Takes back the id of a client that has gone, of one owner's or anyone's. Returns whether there was one.

        That frees its files. Should the client come back after all, its submission is refused.
        """
        for app_id, shipper in self._by_application.items():
            is_gone = shipper.gone_at <= self._now() and app_id in self._app_ids
            if is_gone and app_id != but and owner in (None, shipper.owner):
                self._app_ids.expire(app_id)
                return True
        return False
