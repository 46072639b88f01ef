"""The keys that sign the tokens of AMs, nodes and containers.

All are derived from one stored seed and the number of a period of time. So they roll with no write to the store,
and a new leader has the same ones.
"""

import hmac
import logging
import secrets
from collections.abc import Callable
from typing import NamedTuple

import attrs
from google.protobuf.message import DecodeError

from rm.store.interface import StoreDamaged
from rm.store.journal import Journal, RecordKind
from yarn_common.config.settings.model import Config
from yarn_common.model.records import Token
from yarn_common.security.secret import ClusterSecret
from yarn_common.security.tokens import ContainerTokenFields, MasterKey, verify_container_token
from yarn_common.wire import yarn_pb2 as pb

log = logging.getLogger(__name__)

MAX_LEAD = 900.0  # Nodes are given a key this long before it signs, or half of its lifetime if that is less.
_IDS = 2**31
_SEED_SIZE = 32


@attrs.frozen
class StoredSeed:
    """In hex. With a cluster secret the seed is masked, so that a copy of the store does not give the keys away."""

    seed: str
    salt: str
    secret_id: int | None = None


SEED = RecordKind("keys", StoredSeed)


class NodeKeys(NamedTuple):
    container: MasterKey
    node: MasterKey


class KeyRing:
    """Derives the keys that are in force at any time, and verifies container tokens under any of them."""

    def __init__(
        self, config: Config, journal: Journal, wall_time: Callable[[], float], secret: ClusterSecret | None
    ) -> None:
        self.secret = secret
        self._seed = _load_seed(journal, self.secret)
        self._wall_time = wall_time
        self._lifetime = config.security.key_lifetime
        self._lead = min(MAX_LEAD, self._lifetime / 2)
        # A node takes a key with a known id for one that it has, so another seed must give other ids.
        self._first_id = int.from_bytes(hmac.digest(self._seed, b"ids", "sha256")[:4])
        self._recent: dict[int, NodeKeys] = {}
        # It never leaves the RM, and what it signs ends with the attempt.
        self.master = self._derive("master", self._first_id % _IDS)

    @property
    def container(self) -> MasterKey:
        return self.at(0).container

    @property
    def node(self) -> MasterKey:
        return self.at(0).node

    @property
    def announced(self) -> NodeKeys:
        """The newest that nodes should hold."""
        return self.at(self._lead)

    @property
    def previous(self) -> NodeKeys:
        return self.at(-self._lifetime)

    def at(self, from_now: float) -> NodeKeys:
        period = int((self._wall_time() + from_now) // self._lifetime)
        if not (keys := self._recent.get(period)):
            if len(self._recent) > 8:
                self._recent.clear()
            key_id = (self._first_id + period) % _IDS
            keys = self._recent[period] = NodeKeys(self._derive("container", key_id), self._derive("node", key_id))
        return keys

    def verify_container(self, token: Token) -> ContainerTokenFields:
        """Under a key of any age, since a container may run for longer than one is used."""
        try:
            key_id = pb.ContainerTokenIdentifier.FromString(token.identifier).master_key_id
        except (DecodeError, UnicodeDecodeError):
            key_id = -1
        return verify_container_token(token, [self._derive("container", key_id)])

    def _derive(self, purpose: str, key_id: int) -> MasterKey:
        return MasterKey(key_id, hmac.digest(self._seed, f"{purpose} {key_id}".encode(), "sha256"))


def _load_seed(journal: Journal, secret: ClusterSecret | None) -> bytes:
    keys: dict[int | None, MasterKey | None] = {key.id: key for key in secret.keys} if secret else {None: None}
    stored, seed = journal.load(SEED).get("seed"), secrets.token_bytes(_SEED_SIZE)
    if stored and stored.secret_id in keys:
        try:
            seed = _masked(bytes.fromhex(stored.seed), stored.salt, keys[stored.secret_id])
        except ValueError:
            raise StoreDamaged("The store's keys cannot be read, and nothing was changed. Restore a back-up.") from None
    elif stored:
        log.warning("The cluster secret is not the one that the store knows. Running AMs will lose their tokens.")
    first_id, first = next(iter(keys.items()))
    if not stored or stored.secret_id != first_id:
        salt = secrets.token_hex(16)
        journal.put(SEED, "seed", StoredSeed(_masked(seed, salt, first).hex(), salt, first_id))
    return seed


def _masked(seed: bytes, salt: str, key: MasterKey | None) -> bytes:
    """Doing it again undoes it."""
    mask = hmac.digest(key.secret, f"seed {salt}".encode(), "sha256") if key else bytes(_SEED_SIZE)
    return bytes(a ^ b for a, b in zip(seed, mask, strict=True))
