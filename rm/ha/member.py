"""One RM of a pair: it stands by, leads for a term when it is elected, and stands by again."""

import logging
import socket
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs
from twisted.internet import defer

from rm.daemon import ResourceManager
from rm.ha.election import Election, Term, Withdrawn
from rm.ha.standby import StandingBy
from rm.ha.zookeeper_store import ZooKeeperStore
from rm.lifecycle.reloading import what_can_change
from rm.runtime.host_files import read_hosts
from rm.store.interface import StoreFenced
from yarn_common.base.ids import Address
from yarn_common.config.load import load
from yarn_common.config.settings.ha import PORTS, HaConfig
from yarn_common.config.settings.model import Config
from yarn_common.errors import InvalidInput
from yarn_common.process.threads import in_own_thread

log = logging.getLogger(__name__)
T = TypeVar("T")


@attrs.frozen
class _Leadership:
    term: Term
    store: ZooKeeperStore
    loaded: Mapping[str, bytes]
    peers: list[Address]

    @property
    def is_held(self) -> bool:
        return self.term.is_held

    def end(self, why: str) -> None:
        self.term.end(why)


class HaMember:
    def __init__(self, reactor: Any, config: Config, reread: Callable[[], Config] | None = None) -> None:
        self._reactor = reactor
        self.id = config.ha.id or _own_id(config.ha)
        self._config = self._as_mine(config)
        self._reread = reread or (lambda: load(config.source) if config.source else config)
        if config.security.secret_file and not config.ha.zk_auth:
            raise InvalidInput(
                "The cluster's keys would be in ZooKeeper for anyone to read. Set ha.zk-auth (hadoop.zk.auth)."
            )
        self._election = Election(config.ha, self.id)
        self.role: StandingBy | ResourceManager | None = None
        self._turns: defer.Deferred[None] | None = None
        self._is_leading = self._is_stopping = False
        # Fires with the error if it cannot go on.
        self.failed: defer.Deferred[Exception] = defer.Deferred()

    async def start(self) -> None:
        """Returns once it stands by, whether or not ZooKeeper can be reached."""
        read_hosts(self._config.resourcemanager)  # A fault must not wait to be found until this RM is needed.
        await self._become(StandingBy(self._reactor, self._config, self._election))
        log.info("RM %s stands by on %s", self.id, self._config.resourcemanager.address)
        self._election.connect()
        self._turns = defer.ensureDeferred(self._take_turns())

    async def stop(self) -> None:
        turns, self._turns, self._is_stopping = self._turns, None, True
        if self._is_leading:
            await self._become(None)  # While it may still write its last changes.
        self._election.withdraw()
        if turns:
            await turns
        await self._become(None)
        await self._in_thread(self._election.close)

    async def _take_turns(self) -> None:
        try:
            while not self._is_stopping:
                await self._lead(await self._in_thread(self._election.campaign))
                if not (self._is_stopping or isinstance(self.role, StandingBy)):
                    await self._become(StandingBy(self._reactor, self._config, self._election))
        except Withdrawn:
            pass
        except Exception as error:
            self._election.withdraw()
            self._reactor.callLater(0, self.failed.callback, error)

    async def _lead(self, term: Term) -> None:
        log.info("RM %s is elected, for term %d", self.id, term.number)
        kept = self._in_thread(term.keep)
        ha, store = self._config.ha, ZooKeeperStore(term)
        peers = [ha.of(rm, "resource_tracker_address") for rm in ha.rm_ids if rm != self.id]
        try:
            leadership = _Leadership(term, store, await self._in_thread(store.load), peers)
            self._catch_up()
            await self._become(ResourceManager(self._reactor, self._config, self._current, leadership))
            self._is_leading = True
        except StoreFenced as error:
            term.end(str(error))
        await kept
        self._is_leading = False
        log.warning("RM %s stops leading, because %s", self.id, str(term.why_ended).rstrip("."))

    def _catch_up(self) -> None:
        """The other RM may have been reloaded since this one started, and have work in queues that are new."""
        try:
            self._config = what_can_change(self._config, self._current())[0]
        except InvalidInput as error:
            log.error("RM %s leads with the configuration that it had. %s", self.id, error)

    async def _become(self, role: StandingBy | ResourceManager | None) -> None:
        """Each role has the ports and the state folder to itself."""
        before, self.role = self.role, role
        if before:
            await before.stop()
        if role:
            await role.start()

    def _current(self) -> Config:
        return self._as_mine(self._reread(), self._config.ha)

    def _as_mine(self, config: Config, ha: HaConfig | None = None) -> Config:
        addresses: dict[str, Any] = {port: (ha or config.ha).of(self.id, port) for port in PORTS}
        mine = attrs.evolve(config.resourcemanager, hostname=addresses["address"].host, **addresses)
        is_listed = self.id in config.ha.rm_ids
        return attrs.evolve(config, resourcemanager=mine, ha=attrs.evolve(config.ha, id=self.id if is_listed else None))

    def _in_thread(self, work: Callable[[], T]) -> defer.Deferred[T]:
        """Not in the reactor's pool: a lease must not wait its turn."""
        return in_own_thread(self._reactor, work)


def _own_id(ha: HaConfig) -> str:
    local = [rm for rm in ha.rm_ids if _is_local(ha.of(rm, "address").host)]
    if len(local) != 1:
        found = f"{' and '.join(local)} are all" if local else f"None of {', '.join(ha.rm_ids)} is"
        raise InvalidInput(f"{found} on this host. Say which RM this is, with --id or ha.id.")
    return local[0]


def _is_local(host: str) -> bool:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(address)
    except (OSError, UnicodeError):
        return False
    return True
