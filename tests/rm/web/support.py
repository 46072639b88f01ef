"""An RM in a process of its own, with scripted nodes and AMs, seen over HTTP and RPC."""

import contextlib
import socket
import sys

import attrs
import requests
import yaml
from yarn_api_client import ResourceManager

from tests.hadoop.driver import Driver
from tests.hadoop.jvm import HERE
from tests.hadoop.managers import ANY_PORT, Child, Manager
from treadle.sim.scenario import NodeEntry, Step
from yarn_common.base.ids import Address
from yarn_common.documents import codec
from yarn_common.rpc.blocking_channel import Channel

QUEUES = {"a": {"capacity": "25%"}, "p": {"capacity": "75%", "queues": {"b": {"capacity": "100%"}}}}
NODES = {"127.0.0.2": codec.structure({"name": "n1", "resources": {"memory": 8192, "vcores": 8}}, NodeEntry)}


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return Address(*probe.getsockname())


@attrs.define
class Site:
    manager: Manager
    url: str
    driver: Driver

    @property
    def api(self):
        return ResourceManager([self.url])

    def http(self, verb, path, **options):
        """A path that does not start with a slash is beneath /ws/v1/cluster."""
        path = path if path.startswith("/") else f"/ws/v1/cluster/{path}"
        options["headers"] = {"Accept": "application/json", **options.get("headers", {})}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(verb, self.url + path, timeout=60, **options)

    def get(self, path):
        response = self.http("GET", path)
        assert response.status_code == 200, response.text
        return response.json()

    def call(self, method, user="ann", **fields):
        with Channel(self.manager.for_clients, user) as channel:
            return channel.call(method, method.request(**fields))

    def take(self, **step):
        return self.driver.take(codec.structure(step, Step))

    def run(self, name="x", queue="a", user="ann", count=1):
        """Starts an unmanaged application that asks for containers of 1 GiB. Returns its id."""
        self.take(submit={"app": name, "queue": queue, "user": user})
        self.take(ask={"app": name, "count": count})
        for _ in range(count):
            self.take(heartbeat=["n1"])
        return self.get(f"apps?name={name}")["apps"]["app"][0]["id"]

    def body(self, user="dr.who", **fields):
        """A submission. No node heartbeats after it, so its AM is never launched."""
        return {
            "application-id": self.http("POST", f"apps/new-application?user.name={user}").json()["application-id"],
            "queue": "b",
            "resource": {"memory": 1024, "vCores": 1},
            "am-container-spec": {"commands": {"command": "true"}},
            **fields,
        }


@contextlib.contextmanager
def joined(manager, web_address, nodes):
    with contextlib.closing(Driver(manager, nodes)) as driver:
        for node in nodes.values():
            driver.add_node(node)
        yield Site(manager, f"http://{web_address}", driver)


@contextlib.contextmanager
def treadle_site(folder, nodes=NODES, resourcemanager=None, scheduler=None, **settings):
    folder.mkdir()
    web = free_address()
    own = {
        **{f"{port}address": ANY_PORT for port in ["", "scheduler-", "resource-tracker-", "admin-"]},
        "webapp-address": str(web),
        "state-dir": str(folder / "state"),
        "heartbeat-interval": "10m",
        "node-expiry": "1h",
        **(resourcemanager or {}),
    }
    whole = {"version": 1, "queues": QUEUES, "scheduler": {"early-updates": False, **(scheduler or {})}}
    (folder / "treadle.yaml").write_text(yaml.safe_dump({**whole, "resourcemanager": own, **settings}))
    command = [sys.executable, "-m", "tests.hadoop.treadle_host", str(folder / "treadle.yaml")]
    with contextlib.closing(Child(command, folder / "rm.log", HERE.parents[1])) as child:
        address = Address.parse(child.read())
        with joined(Manager(address, address, address, settle=lambda: None), web, nodes) as site:
            yield site
    assert "Traceback" not in (log := (folder / "rm.log").read_text()), log
