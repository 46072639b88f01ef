"""Takes the journal's changes to the store on one thread. What piles up during a write goes into the next."""

import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from twisted.internet import defer

from rm.store.interface import Batch, Store, StoreError, StoreFailing, StoreFenced
from rm.store.journal import Journal

log = logging.getLogger(__name__)

RETRY_INTERVAL = 1.0
FAREWELL_TIME = 5.0  # For the last changes to be written.


class StoreWriter:
    def __init__(
        self,
        reactor: Any,
        store: Store,
        journal: Journal,
        settle: Callable[[], None],
        on_fenced: Callable[[StoreFenced], object] = lambda error: None,
    ) -> None:
        """`settle` is called after those who waited have been told. The writer closes the store when it stops."""
        self._reactor = reactor
        self._store = store
        self._journal = journal
        self._settle = settle
        self._on_fenced = on_fenced
        self._work: queue.SimpleQueue[list[Batch] | None] = queue.SimpleQueue()
        self._retry: Any = None
        self._is_over = False
        self._flushed: defer.Deferred[None] | None = None
        self._closed: defer.Deferred[None] = defer.Deferred()
        threading.Thread(target=self._write, name="store", daemon=True).start()

    def kick(self) -> None:
        """Call it after anything that may have changed the journal. It costs nothing if nothing has."""
        if self._journal.is_durable or self._retry or self._is_over:
            return
        if batches := self._journal.take():
            self._work.put(batches)

    async def flush(self) -> None:
        """Returns when all changes so far are durable, or raises StoreError."""
        done = self._flushed = defer.Deferred()
        self._journal.when_durable(lambda: done.callback(None), done.errback)
        self.kick()
        await done

    async def stop(self) -> None:
        if self._retry:
            self._retry.cancel()
            self._retry = None
        try:
            if not self._is_over:
                await defer.ensureDeferred(self.flush()).addTimeout(FAREWELL_TIME, self._reactor)
        except (StoreError, defer.TimeoutError) as error:
            log.warning("The last changes, which no one was promised, are not stored. %s", error)
        self._is_over = True
        self._work.put(None)
        await self._closed.addTimeout(FAREWELL_TIME, self._reactor, lambda *_: None)

    def _write(self) -> None:
        while batches := self._work.get():
            error: StoreError | None = None
            try:
                for batch in batches:
                    self._store.write(batch)
            except StoreError as failure:
                error = failure
            except Exception as failure:
                log.exception("Writing to the store failed")
                error = StoreFailing(f"The store failed with {failure!r}.")
            self._reactor.callFromThread(self._done, error)
        try:
            self._store.close()
        finally:
            self._reactor.callFromThread(self._closed.callback, None)

    def _done(self, error: StoreError | None) -> None:
        if self._is_over:
            return
        if isinstance(error, StoreFenced):
            # The write may have taken effect, so those who wait must not hear that it failed. They ask the next RM.
            self._is_over = True
            self._on_fenced(error)
            if self._flushed and not self._flushed.called:
                self._flushed.errback(error)
            return
        if error:
            if not self._journal.trouble:
                log.error("New applications are refused until the store works again. %s", error)
            self._retry = self._reactor.callLater(RETRY_INTERVAL, self._try_again)
            self._journal.failed(error)
        else:
            if self._journal.trouble:
                log.info("The store works again")
            self._journal.written()
        self._settle()
        self.kick()

    def _try_again(self) -> None:
        self._retry = None
        self.kick()
