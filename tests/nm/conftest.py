import http.server
import threading

import pytest
import pytest_twisted

from tests.nm.scripted import ScriptedRM
from tests.nm.support import Cluster


@pytest_twisted.async_yield_fixture()
async def bench(tmp_path):
    """A cluster in which nothing is started yet."""
    cluster = Cluster(tmp_path)
    yield cluster
    await cluster.close()


@pytest_twisted.async_fixture()
async def am(bench):
    return await bench.start()


@pytest_twisted.async_yield_fixture()
async def rm(bench):
    scripted = ScriptedRM(bench)
    bench.closing.insert(0, scripted.server.stop)
    yield scripted


@pytest.fixture
def web(monkeypatch):
    """Serves 600 kB at any path but /missing and /cut, once `open` is set."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.requestline.split()[1])  # `path` has its first slashes joined.
            server.open.wait(60)
            self.send_response(404 if self.path.startswith("/missing") else 200)
            self.send_header("Content-Length", "600000")
            self.end_headers()
            self.wfile.write(b"x" * (10 if self.path == "/cut" else 600_000))

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "*")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    server.asked, server.open, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
    server.open.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.open.set()
    server.shutdown()
    server.server_close()
