"""The threads that make an AM's allocate calls, and the lock under which they and the AM share its ask table."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from am_client.am.ask_table import AskTable
from am_client.am.session import Session
from am_client.events import ApplicationEnded
from yarn_common.errors import AttemptNotFound, InvalidAsk, InvalidToken, NotRegistered, TreadleError

HEARTBEAT_INTERVAL = 1.0
POLL_INTERVAL = 0.1  # Hadoop's RM cannot say when there is news, so it is asked often while asks wait.


class AllocateLoop:
    """Calls allocate as soon as the AM or the RM has news, and otherwise as a heartbeat.

    Hold `lock` to read `table`, and change it only within `changing`, which wakes whoever waits for the change.
    """

    def __init__(self, session: Session, table: AskTable, progress: Callable[[], float]) -> None:
        self.table = table
        self.lock = threading.RLock()
        self.end_cause: Exception | None = None  # Why the loop has ended, for the AM's own thread to raise.
        self._session = session
        self._progress = progress
        self._for_user = threading.Condition(self.lock)
        self._for_heartbeat = threading.Condition(self.lock)
        self._wakers: list[Callable[[], None]] = []
        self._rm_has_news = False
        self._calls_begun = self._calls_ended = 0

    def start(self, patience: float) -> None:
        """Registers the AM, takes over the containers of earlier attempts, and starts the threads."""
        self.table.inherit(self._session.register(patience))
        threading.Thread(target=self._heartbeat, name="am-heartbeat", daemon=True).start()
        if self._session.capabilities.has_long_poll:
            threading.Thread(target=self._listen, name="am-news", daemon=True).start()

    def end(self, cause: Exception) -> bool:
        """Ends the loop, and returns whether `cause` is the first reason to."""
        with self.changing():
            self.end_cause = self.end_cause or cause
            return self.end_cause is cause

    def sync(self) -> None:
        """Waits until a whole allocate call has been made, so that the RM has heard all that came before."""
        with self._for_heartbeat:
            self._rm_has_news = True
            self._for_heartbeat.notify_all()
            begun = self._calls_begun
            self._for_heartbeat.wait_for(lambda: self._calls_ended > begun or self.end_cause)

    @contextlib.contextmanager
    def changing(self) -> Iterator[AskTable]:
        """Yields the table under the lock, and then wakes the heartbeat or the AM if the change concerns them."""
        with self.lock:
            yield self.table
            if self.table.has_news or self._rm_has_news or self.end_cause:
                self._for_heartbeat.notify_all()
            if self.has_event_or_is_idle():
                self._for_user.notify_all()
                for wake in self._wakers:
                    wake()

    # Waiting for events

    def has_event(self) -> bool:
        """Whether the AM has an event to take, or the loop's end to hear of."""
        return self.table.has_events or self.end_cause is not None

    def has_event_or_is_idle(self) -> bool:
        return self.has_event() or self.table.is_idle

    def wait_for(self, condition: Callable[[], bool], timeout: float | None = None) -> None:
        """Waits until `condition`, which is one of the two above, holds. The caller must hold `lock`."""
        self._for_user.wait_for(condition, timeout)

    @contextlib.contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        """Has `wake` called, by whichever thread makes `has_event_or_is_idle` true, while the block runs."""
        with self.lock:
            self._wakers.append(wake)
        try:
            yield
        finally:
            with self.lock:
                self._wakers.remove(wake)

    # The threads

    def _heartbeat(self) -> None:
        try:
            while not self.end_cause:
                self._allocate()
                with self._for_heartbeat:
                    self._calls_ended = self._calls_begun
                    self._for_heartbeat.notify_all()
                    is_polling = not self._session.capabilities.has_long_poll and self.table.is_waiting
                    self._for_heartbeat.wait_for(
                        lambda: self.table.has_news or self._rm_has_news or self.end_cause,
                        POLL_INTERVAL if is_polling else HEARTBEAT_INTERVAL,
                    )
        except (AttemptNotFound, InvalidToken) as error:
            self.end(ApplicationEnded(str(error)))
        except Exception as error:  # The user's thread raises it, where it can be seen.
            self.end(error)

    def _allocate(self) -> None:
        with self._for_heartbeat:
            self._rm_has_news = False
            self._calls_begun += 1
            call = self.table.call()
        try:
            reply = self._session.allocate(call, self._progress())
        except InvalidAsk as error:
            with self.changing():
                self.table.refused(error)
        except NotRegistered:
            inherited = [] if self.end_cause else self._session.register()
            with self.changing():
                self.table.forgotten()
                self.table.inherit(inherited)
        else:
            with self.changing():
                self.table.answered(reply)

    def _listen(self) -> None:
        """Long-polls the RM, and has allocate called whenever the RM has news."""
        while not self.end_cause:
            try:
                self._session.await_news()
            except TreadleError:
                # Allocate meets the same fault, and deals with it.
                with self._for_heartbeat:
                    self._for_heartbeat.wait_for(lambda: self.end_cause, HEARTBEAT_INTERVAL)
            self.sync()  # Until that is done, the RM would announce the same news again.
