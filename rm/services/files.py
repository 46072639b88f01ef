"""Shipping files: clients and AMs put them, and NMs get them."""

from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

from rm.manager import Manager
from rm.store.files import FileStore
from yarn_common.errors import AccessDenied, InvalidToken
from yarn_common.ids import ApplicationId
from yarn_common.rpc.server import Server
from yarn_common.tokens import Caller, verify_container_token
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

T = TypeVar("T")


class FileService:
    """The store has one thread, so a file is always pinned before its application's end releases it."""

    def __init__(self, reactor: Any, manager: Manager, store: FileStore) -> None:
        self._reactor = reactor
        self._context = manager.context
        self._applications = manager.applications
        self._store = store
        self._thread = ThreadPool(0, 1, "file-store")
        self._thread.start()

    def serve_on(self, server: Server) -> None:
        server.serve(methods.PUT_FILE, self.put)
        server.serve(methods.GET_FILE, self.get)

    def stop(self) -> None:
        self._thread.stop()

    def release(self, app_id: ApplicationId) -> None:
        self._thread.callInThread(self._store.release, app_id)

    def put(self, caller: Caller, request: ours.PutFileRequest) -> Deferred[ours.PutFileResponse]:
        app_id = convert.read_application_id(request.application_id)
        if caller.attempt and caller.attempt.application != app_id:
            raise AccessDenied(f"The AM of {caller.attempt.application} may not ship files for {app_id}.")
        self._applications.file_shipped(app_id, caller.user)
        return self._off_reactor(
            lambda: ours.PutFileResponse(
                offset=self._store.put(caller.user, app_id, request.sha256, request.size, request.offset, request.data)
            )
        )

    def get(self, caller: Caller, request: ours.GetFileRequest) -> Deferred[ours.Chunk]:
        token = convert.read_token(request.container_token)
        claim = verify_container_token(token, [self._context.keys.container])
        application = self._applications.by_id.get(claim.id.application)
        # A download may outlast the time within which the container had to be launched.
        is_live = application and claim.id in application.containers
        if not is_live and claim.expires < self._context.shell.wall_time():
            raise InvalidToken(f"The token of {claim.id} has expired.")

        def read() -> ours.Chunk:
            data, end = self._store.get(claim.user, request.sha256, request.offset)
            return ours.Chunk(data=data, end=end)

        return self._off_reactor(read)

    def _off_reactor(self, work: Callable[[], T]) -> Deferred[T]:
        return deferToThreadPool(self._reactor, self._thread, work)
