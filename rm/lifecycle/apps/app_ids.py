"""Application ids that have been issued and not yet submitted."""

from rm.lifecycle.context import Context
from rm.model.stored import APPLICATIONS, StoredApplication
from yarn_common.base.ids import ApplicationId
from yarn_common.errors import AccessDenied, RemoteError

LIFETIME = 24 * 3600.0  # Hadoop's clients copy their files elsewhere between taking an id and using it.
LIFETIME_AFTER_SHIPPING = 3600.0  # Shorter, since the files take room.
MAX_KEPT = 10_000  # For each user, so that no one can push out another's.


class AppIds:
    """Issues application ids, and keeps each for its user until it is submitted or expires.

    An id can be submitted once, so a late repeat cannot run a forgotten application a second time. It is stored under
    the key that its application will have, so the store holds one or the other.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._issued = 0
        self._users: dict[ApplicationId, str] = {}
        self._by_user: dict[str, dict[ApplicationId, None]] = {}

    def __contains__(self, app_id: ApplicationId) -> bool:
        return app_id in self._users

    def issue(self, user: str) -> ApplicationId:
        self._context.check_store()
        self._issued += 1
        app_id = ApplicationId(self._context.cluster_timestamp, self._issued)
        self.store(app_id, user)
        if len(self._by_user[user]) > MAX_KEPT:
            self.expire(next(iter(self._by_user[user])))
        return app_id

    def store(self, app_id: ApplicationId, user: str, lifetime: float = LIFETIME) -> None:
        """Stores an id as this user's for `lifetime` seconds, and tracks it."""
        record = StoredApplication(user=user, time=self._context.environment.wall_time() + lifetime)
        self._context.journal.put(APPLICATIONS, str(app_id), record)
        self.track(app_id, user, lifetime)

    def track(self, app_id: ApplicationId, user: str, lifetime: float) -> None:
        """Keeps an id in memory as this user's, until it expires after `lifetime` seconds."""
        self._users[app_id] = user
        self._by_user.setdefault(user, {})[app_id] = None
        self._context.after(lifetime, self.expire, app_id)

    def check(self, app_id: ApplicationId, user: str) -> None:
        """Raises unless an id was issued to this user and can still be submitted."""
        if app_id not in self._users:
            raise RemoteError(
                f"This RM did not issue {app_id}, or that was long ago. Ask it for a new id and start again."
            )
        check_owner(app_id, self._users[app_id], user)

    def file_shipped(self, app_id: ApplicationId, user: str) -> None:
        """Restarts an id's lifetime, at the shorter length, because its user has shipped a file for it."""
        self.check(app_id, user)
        self.store(app_id, user, LIFETIME_AFTER_SHIPPING)

    def remove(self, app_id: ApplicationId) -> None:
        user = self._users.pop(app_id)
        del self._by_user[user][app_id]
        if not self._by_user[user]:
            del self._by_user[user]
        self._context.cancel(self.expire, app_id)

    def expire(self, app_id: ApplicationId) -> None:
        """Takes an id back, and lets go of the files that were shipped for it."""
        self.remove(app_id)
        self._context.journal.delete(APPLICATIONS, str(app_id))
        self._context.environment.application_ended(app_id)


def check_owner(app_id: ApplicationId, owner: str, user: str) -> None:
    if user != owner:
        raise AccessDenied(f"{app_id} belongs to another user. Ask the RM for a new id.")
