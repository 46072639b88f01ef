"""Application ids that have been issued and not yet submitted."""

from rm.context import Context
from yarn_common.errors import AccessDenied, RemoteError
from yarn_common.ids import ApplicationId

LIFETIME = 24 * 3600.0  # Hadoop's clients copy their files elsewhere between taking an id and using it.
LIFETIME_AFTER_SHIPPING = 3600.0  # Shorter, since the files take room.
MOST_KEPT = 100_000


class Reservations:
    """An id can be submitted once, so a late repeat cannot run a forgotten application a second time."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._issued = 0
        self._users: dict[ApplicationId, str] = {}

    def issue(self, user: str) -> ApplicationId:
        self._issued += 1
        app_id = ApplicationId(self._context.cluster_timestamp, self._issued)
        self._users[app_id] = user
        self._context.after(LIFETIME, self._expire, app_id)
        if len(self._users) > MOST_KEPT:
            self._expire(next(iter(self._users)))
        return app_id

    def check(self, app_id: ApplicationId, user: str) -> None:
        if app_id not in self._users:
            raise RemoteError(
                f"This RM did not issue {app_id}, or that was long ago. Ask it for a new id and start again."
            )
        check_owner(app_id, self._users[app_id], user)

    def file_shipped(self, app_id: ApplicationId, user: str) -> None:
        self.check(app_id, user)
        self._context.after(LIFETIME_AFTER_SHIPPING, self._expire, app_id)

    def remove(self, app_id: ApplicationId) -> None:
        del self._users[app_id]
        self._context.cancel(self._expire, app_id)

    def _expire(self, app_id: ApplicationId) -> None:
        self.remove(app_id)
        self._context.shell.application_ended(app_id)


def check_owner(app_id: ApplicationId, owner: str, user: str) -> None:
    if user != owner:
        raise AccessDenied(f"{app_id} belongs to another user. Ask the RM for a new id.")
