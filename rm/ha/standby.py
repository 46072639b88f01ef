"""An RM while it does not lead."""

import contextlib

from twisted.internet import defer

from rm.files.blob_store import FileStore
from rm.files.file_service import StoreThread
from rm.ha.election import Election
from rm.history.file import HistoryFile
from rm.history.replication import serve_copies
from rm.ports import IdlePorts
from rm.store.folder import StateFolder
from yarn_common.config.settings.model import Config
from yarn_common.rpc.leader import Standby
from yarn_common.security.tokens import Caller
from yarn_common.twisted_types import Reactor
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours


class StandbyRm:
    """Listens on the RM's ports, sends callers on to the leader, and keeps copies of the leader's files and record."""

    def __init__(self, reactor: Reactor, config: Config, election: Election) -> None:
        self._reactor = reactor
        self._config = config
        self._election = election
        self._undo = contextlib.AsyncExitStack()

    async def start(self) -> None:
        reactor, settings, undo = self._reactor, self._config.resourcemanager, self._undo
        folder = undo.enter_context(contextlib.closing(StateFolder(settings.state_dir)))
        self._in_store = StoreThread(reactor, FileStore(folder.path, settings.file_store_size))
        undo.callback(self._in_store.stop)
        history = HistoryFile(reactor, folder.path, lambda: settings)
        undo.push_async_callback(history.stop)
        await history.start()
        server = IdlePorts(reactor, self._config, self._refusal)
        undo.push_async_callback(server.close)
        server.serve(methods.PUT_COPY, self._put_copy)
        server.serve(methods.GET_COPY, self._get_copy)
        serve_copies(server, history)
        server.open("This RM is a standby.", leader=self._election.other_leader)

    async def stop(self) -> None:
        await self._undo.aclose()

    def _refusal(self) -> Standby:
        leader = self._election.other_leader()
        return Standby(
            f"RM {self._config.ha.id} stands by, and {f'{leader} leads' if leader else 'knows of no leader'}."
        )

    def _put_copy(self, _: Caller, request: ours.PutFileRequest) -> defer.Deferred[ours.PutFileResponse]:
        return self._in_store(
            lambda store: ours.PutFileResponse(
                offset=store.put_named(request.sha256, None, request.size, request.offset, request.data)
            )
        )

    def _get_copy(self, _: Caller, request: ours.GetFileRequest) -> defer.Deferred[ours.Chunk]:
        def read(store: FileStore) -> ours.Chunk:
            data, end = store.get_named(request.sha256, request.offset)
            return ours.Chunk(data=data, end=end)

        return self._in_store(read)
