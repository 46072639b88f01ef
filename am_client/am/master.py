"""The application master: asks and launches go out from background threads, and events come back."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Protocol, Self

from am_client.am.ask_table import AskTable
from am_client.am.session import Session
from am_client.events import ApplicationEnded, Event, Exited, ExitReason, Request
from am_client.results.log_tail import Tail
from am_client.staging.command import Command, launch_context
from am_client.staging.files import Shipper
from am_client.staging.sources import Source
from am_client.transport import hadoop_asks
from am_client.transport.nm_client import NODE_PATIENCE, Launcher, NodeLinks
from am_client.transport.rm_client import QUICK_TIMEOUT, RESTART_PATIENCE, RmClient
from yarn_common.base.ids import ContainerId
from yarn_common.errors import (
    AttemptNotFound,
    InvalidAsk,
    InvalidInput,
    InvalidToken,
    NotRegistered,
    TreadleError,
)
from yarn_common.model.asks import Ask
from yarn_common.model.records import Container, ContainerStatus, FinalStatus, Token
from yarn_common.model.reports import NodeReport, Why
from yarn_common.security import tokens
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

MAX_ADDRESS = 1000
HEARTBEAT_INTERVAL = 1.0
POLL_INTERVAL = 0.1  # Hadoop's RM cannot say when there is news, so it is asked often while asks wait.


class Witness(Protocol):
    """Keeps a record for the application's next attempt."""

    def recall(self, session: Session, is_first_attempt: bool) -> Sequence[Container]:
        """Returns the containers whose ends an earlier attempt had not heard of."""

    def saw(self, exits: Sequence[ContainerStatus]) -> None:
        """Until this returns, the RM keeps these exits for the next attempt too."""


class Master:
    """Made by `start_master` or `Client.master`. Any thread may call any method.

    Iterating over it yields events until nothing is pending and every container has exited.
    """

    def __init__(
        self, cluster: RmClient, token: Token, container: ContainerId | None = None, witness: Witness | None = None
    ) -> None:
        """Registers, and takes over the cluster's connections. `container` is the one that it runs in."""
        self.attempt, _ = tokens.read_master_identifier(token.identifier)
        self.application = self.attempt.application
        self.progress = 0.0
        self._cluster = cluster
        self._session = Session(cluster, token)
        self._links = NodeLinks(self._session.node_tokens, cluster.access)
        self._launcher = Launcher(self._links, self._start_failed, self._stop_failed, self._is_held)
        self._table = AskTable(container)
        self._witness = witness
        self._launched: set[ContainerId] = set()
        lock = threading.RLock()
        self._for_user = threading.Condition(lock)
        self._for_heartbeat = threading.Condition(lock)
        self._wakers: list[Callable[[], None]] = []
        self._rm_has_news = False
        self._calls_begun = self._calls_ended = 0
        self._end: Exception | None = None
        try:
            inherited = self._session.register(RESTART_PATIENCE if container else QUICK_TIMEOUT)
            recalled = witness.recall(self._session, self.attempt.number == 1) if witness else ()
            self._table.inherit([*inherited, *recalled])
        except BaseException:
            self.close()
            raise
        self.is_treadle = self._session.is_treadle
        self._shipper = Shipper(cluster, self.application, self.is_treadle)
        threading.Thread(target=self._heartbeat, name="am-heartbeat", daemon=True).start()
        if self.is_treadle:
            threading.Thread(target=self._listen, name="am-news", daemon=True).start()

    # Asking

    def request(self, ask: Ask) -> Request:
        """Returns at once. If the RM refuses the ask, `next_event` raises AskRefused."""
        return self.request_all([ask])[0]

    def request_all(self, asks: Iterable[Ask]) -> list[Request]:
        """Makes several requests that reach the RM together."""
        asks = list(asks)
        if not self.is_treadle:
            for ask in asks:
                hadoop_asks.check_ask(ask)
        with self._changing():
            return [self._table.add(ask) for ask in asks]

    def resize(self, request: Request, count: int) -> None:
        """Sets how many grants the request is to have in all, those already delivered included."""
        with self._changing():
            self._table.resize(request, count)

    def ask_again(self, request: Request) -> None:
        """Asks for one more container of the same kind, under the same anti-affinity."""
        with self._changing():
            self._table.resize(request, request.count + 1)

    def cancel(self, request: Request) -> None:
        """No more grants are delivered for it. Those that were stay."""
        self.resize(request, 0)

    def blacklist(self, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        """Keeps further grants off these nodes or racks, or allows them again."""
        with self._changing():
            self._table.blacklist(*([names] if isinstance(names, str) else names for names in (add, remove)))

    def nodes(self) -> list[NodeReport]:
        return self._cluster.nodes(RESTART_PATIENCE)

    def why(self) -> Why:
        """What stands in the way of each pending request, the latest ones included."""
        self._fetch_news()
        return self._cluster.why(self.application)

    def publish(self, address: str) -> None:
        """Makes it known to `Client.address`, in place of any earlier one, for as long as this attempt lasts."""
        if not address or address == "N/A" or len(address) > MAX_ADDRESS or not address.isprintable():
            raise InvalidInput(f"{address[:80]!r} is not an address: 1 to {MAX_ADDRESS} printable characters.")
        self._session.address = address
        self._fetch_news()

    # Containers

    def launch(
        self,
        container: Container,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        files: Iterable[Source] = (),
        archives: Iterable[Source] = (),
        venv: Source | None = None,
        outputs: Sequence[str] = (),
        chdir: Source | None = None,
        task: str | None = None,
    ) -> None:
        """Ships any local files and returns. A launch that fails is an `Exited` event, like any other end."""
        variables = {**(env or {}), **({"TREADLE_TASK": task} if task else {})}
        shipped, url = self._shipper.resolve(files, archives), self._shipper.venv(venv) if venv else None
        context = launch_context(command, variables, shipped, chdir, url, outputs)
        with self._for_user:
            if container.id in self._launched:
                raise InvalidInput(f"{container.id} has been launched. A container runs one command.")
            # If it is not held, it has ended meanwhile, and the event that says so is on its way.
            if self._table.holds(container.id) and not self._end:
                self._launched.add(container.id)
                self._launcher.start(container, context)

    def rendezvous(self, containers: Sequence[Container]) -> list[dict[str, str]]:
        """PyTorch's variables for each, ranked in this order. The first one's node is asked for a free port."""
        first = containers[0].node_address
        port = self._links.call(first, methods.FREE_PORT, ours.Empty(), patience=NODE_PATIENCE).port
        shared = {"WORLD_SIZE": str(len(containers)), "MASTER_ADDR": first.host, "MASTER_PORT": str(port)}
        sizes, ranked = Counter(container.node_name for container in containers), Counter[str]()
        variables = []
        for rank, container in enumerate(containers):
            node = container.node_name
            local = {"LOCAL_RANK": str(ranked[node]), "LOCAL_WORLD_SIZE": str(sizes[node])}
            variables.append({**shared, **local, "RANK": str(rank)})
            ranked[node] += 1
        return variables

    def stop(self, container: Container) -> None:
        """Has its node send TERM and then KILL. One that was never launched is released."""
        with self._for_user:
            if container.id in self._launched:
                self._launcher.stop(container)
            else:
                self.release(container)

    def release(self, container: Container) -> None:
        """Gives it back through the RM, which stops anything that runs in it."""
        with self._changing():
            self._table.release(container.id)

    def read_log(self, container: Container, name: str = "stdout", offset: int = 0) -> bytes:
        """What the log holds now, from `offset` on. After `Exited`, that is all of it."""
        self._launcher.await_start(container.id)
        tail = Tail.of(container, "", name, offset)
        parts = []
        while not tail.is_complete and (chunk := tail.read(self._links, patience=NODE_PATIENCE)):
            parts.append(chunk.data)
        return b"".join(parts)

    # Events

    def next_event(self, timeout: float | None = None) -> Event | None:
        """None if the time is up. Raises AskRefused for one request, and ApplicationEnded for good."""
        with self._for_user:
            self._for_user.wait_for(self._has_event, timeout)
            event = self._table.next_event()
            if event is None and self._end:
                raise self._end
            if isinstance(event, Exited):
                self._launched.discard(event.container.id)
            return event

    @property
    def is_idle(self) -> bool:
        """No request is pending, every container has exited, and every event has been taken."""
        with self._for_user:
            return self._table.is_idle

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        with self._for_user:
            self._for_user.wait_for(self._is_worth_a_look)
            if self._table.is_idle or not (event := self.next_event()):
                raise StopIteration
            return event

    # The end

    def finish(self, succeeded: bool = True, message: str = "", exit_code: int | None = None) -> None:
        """Ends the application, and with it any containers. `treadle wait` exits with `exit_code`."""
        status = FinalStatus.SUCCEEDED if succeeded else FinalStatus.FAILED
        self._finish(status, message, exit_code, RESTART_PATIENCE)

    def close(self) -> None:
        """Drops the connections without a word to the RM, as if the process had died."""
        self._ended(ApplicationEnded(f"The AM of {self.application} is closed."))
        self._session.close()
        self._links.close()
        self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            if error is None or (isinstance(error, SystemExit) and not error.code):
                self.finish()
            else:
                status = FinalStatus.FAILED if isinstance(error, Exception | SystemExit) else FinalStatus.KILLED
                with contextlib.suppress(TreadleError):
                    self._finish(status, f"The AM ended with {error!r}", None, 0)
        finally:
            self.close()

    def _finish(self, status: FinalStatus, message: str, exit_code: int | None, patience: float) -> None:
        if self._ended(ApplicationEnded(f"{self.application} has finished.")):
            try:
                self._session.finish(status, message, exit_code, patience)
            except (AttemptNotFound, InvalidToken) as error:
                raise ApplicationEnded(str(error)) from None

    def _ended(self, cause: Exception) -> bool:
        """Returns whether this is the first cause."""
        with self._changing():
            self._end = self._end or cause
            return self._end is cause

    # Behind the scenes

    def _has_event(self) -> bool:
        return self._table.has_events or self._end is not None

    def _is_worth_a_look(self) -> bool:
        return self._has_event() or self._table.is_idle

    @contextlib.contextmanager
    def _waking(self, wake: Callable[[], None]) -> Iterator[None]:
        """Meanwhile, whichever thread makes it worth a look calls `wake`."""
        with self._for_user:
            self._wakers.append(wake)
        try:
            yield
        finally:
            with self._for_user:
                self._wakers.remove(wake)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._for_user:
            yield
            if self._table.has_news or self._rm_has_news or self._end:
                self._for_heartbeat.notify_all()
            if self._is_worth_a_look():
                self._for_user.notify_all()
                for wake in self._wakers:
                    wake()

    def _is_held(self, container: ContainerId) -> bool:
        with self._for_user:
            return self._table.holds(container)

    def _start_failed(self, container: ContainerId, cause: str) -> None:
        with self._changing():
            self._table.launch_failed(container, cause)

    def _stop_failed(self, container: ContainerId) -> None:
        with self._changing():
            self._table.release(container, ExitReason.LOST)

    def _heartbeat(self) -> None:
        try:
            while not self._end:
                self._allocate()
                with self._for_heartbeat:
                    self._calls_ended = self._calls_begun
                    self._for_heartbeat.notify_all()
                    is_polling = not self.is_treadle and self._table.is_waiting
                    self._for_heartbeat.wait_for(
                        lambda: self._table.has_news or self._rm_has_news or self._end,
                        POLL_INTERVAL if is_polling else HEARTBEAT_INTERVAL,
                    )
        except (AttemptNotFound, InvalidToken) as error:
            self._ended(ApplicationEnded(str(error)))
        except Exception as error:  # The user's thread raises it, where it can be seen.
            self._ended(error)

    def _allocate(self) -> None:
        with self._for_heartbeat:
            self._rm_has_news = False
            self._calls_begun += 1
            call = self._table.call()
        try:
            reply = self._session.allocate(call, self.progress)
        except InvalidAsk as error:
            with self._changing():
                self._table.refused(error)
        except NotRegistered:
            inherited = [] if self._end else self._session.register()
            with self._changing():
                self._table.forgotten()
                self._table.inherit(inherited)
        else:
            if self._witness and reply.exits:
                self._witness.saw(reply.exits)
            with self._changing():
                self._table.answered(reply)

    def _listen(self) -> None:
        while not self._end:
            try:
                self._session.await_news()
            except TreadleError:
                # Allocate meets the same fault, and deals with it.
                with self._for_heartbeat:
                    self._for_heartbeat.wait_for(lambda: self._end, HEARTBEAT_INTERVAL)
            self._fetch_news()  # Until that is done, the RM would announce the same news again.

    def _fetch_news(self) -> None:
        """Returns once a whole allocate has been made."""
        with self._for_heartbeat:
            self._rm_has_news = True
            self._for_heartbeat.notify_all()
            begun = self._calls_begun
            self._for_heartbeat.wait_for(lambda: self._calls_ended > begun or self._end)
