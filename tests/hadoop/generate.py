"""Random scenarios on which Treadle is meant to agree with Hadoop.

All containers of a scenario have one size, which divides every node, so Hadoop reserves nothing. Each
application has one ask. Shares are eighths, which Hadoop's 32-bit floats hold exactly. The comments
below say what else is left out, and test_differential.py shows what happens there.
"""

import itertools
import random
from collections.abc import Iterator

USERS = ["alice", "bob", "carol"]
RACKS = ["/r1", "/r2", "/r3"]


def generate(seed: int) -> dict:
    """What a scenario file holds."""
    return Generator(random.Random(seed)).scenario()


class Generator:
    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.gib = chance.choice([1, 1, 2])
        self.settings = self.scheduler()
        self.leaves: list[str] = []
        self.nodes: list[str] = []
        self.apps: dict[str, dict] = {}  # Each unfinished application's places.
        self.numbers = {kind: itertools.count(1) for kind in "qna"}

    def scenario(self) -> dict:
        config = {"defaults": "hadoop", "scheduler": self.settings, "queues": self.queues(depth=1, ceiling=4)}
        nodes = [self.node() for _ in range(self.chance.randint(2, 6))]
        steps = [step for _ in range(3) for step in self.new_app()]
        for _ in range(40):
            steps += self.event()
        return {"version": 1, "config": config, "nodes": nodes, "steps": steps}

    def name(self, kind: str) -> str:
        return f"{kind}{next(self.numbers[kind])}"

    def some_of(self, choices: dict[str, list]) -> dict:
        """Leaves about half of the settings at their defaults."""
        return {key: self.chance.choice(values) for key, values in choices.items() if self.chance.random() < 0.5}

    def scheduler(self) -> dict:
        return self.some_of(
            {
                "node-locality-delay": [-1, 0, 1, 2, 3],
                "rack-locality-additional-delay": [0, 1, 2],
                "rack-locality-full-reset": [True, False],
                "maximum-offswitch-assignments": [2, 3, 100, 100],
                "maximum-container-assignments": [1, 3, 5, -1],
                "resource-calculator": ["memory", "dominant"],
                "max-application-priority": [2],
            }
        )

    def queues(self, depth: int, ceiling: int) -> dict:
        """`ceiling` is the parent's maximum, in quarters of the cluster."""
        cuts = sorted(self.chance.sample(range(1, 8), self.chance.randint(0, 2)))
        by_weight = self.chance.random() < 0.25
        queues = {}
        for low, high in itertools.pairwise([0, *cuts, 8]):
            name, eighths = self.name("q"), high - low
            queue = queues[name] = {"capacity": f"{eighths}w" if by_weight else f"{eighths * 12.5}%"}
            # A maximum is a whole number of containers. Hadoop withholds a remainder from other queues.
            maximum = self.chance.choice([8, *(n for n in range(eighths, 9) if n * ceiling % 8 == 0)])
            queue["maximum-capacity"] = f"{maximum * 12.5}%"
            if depth < 3 and self.chance.random() < 0.3:
                queue["queues"] = self.queues(depth + 1, ceiling * maximum // 8)
            else:
                queue |= self.leaf_limits()
                self.leaves.append(name)
        return queues

    def leaf_limits(self) -> dict:
        limits = self.some_of(
            {
                "minimum-user-limit-percent": [25, 50, 75],
                "user-limit-factor": [0.5, 2, 4, -1, -1],
                "ordering-policy": ["fifo", "fair"],
            }
        )
        if limits.get("minimum-user-limit-percent", 100) <= 50:
            limits |= self.some_of({"user-weights": [{"alice": 2}, {"bob": 0.5}]})
        return limits | {"maximum-am-resource-percent": self.chance.choice([0.125, 0.25, 0.5, 1, 1])}

    def node(self) -> dict:
        self.nodes.append(self.name("n"))
        slots = self.chance.choice([4, 4, 8])
        # Memory is the dominant resource. Hadoop rounds a user's limit in each resource by itself.
        resources = {"memory": f"{slots * self.gib}GiB", "vcores": slots * 64}
        return {"name": self.nodes[-1], "rack": self.chance.choice(RACKS), "resources": resources}

    def places(self) -> dict:
        kind = self.chance.choice(["anywhere", "anywhere", "nodes", "nodes", "racks"])
        if kind == "anywhere":
            return {}
        named = self.chance.sample(self.nodes if kind == "nodes" else RACKS, self.chance.randint(1, 2))
        # Hadoop never serves a strict ask for a rack if it has to wait for it.
        may_be_strict = kind == "nodes" or self.settings.get("node-locality-delay", 40) <= 0
        return {kind: named} | ({"strict": True} if may_be_strict and self.chance.random() < 0.2 else {})

    def unnamed_nodes(self) -> list[str]:
        """Hadoop's client works out a node's rack itself, so it still knows that of a lost node."""
        named = {name for places in self.apps.values() for name in places.get("nodes", ())}
        return [name for name in self.nodes if name not in named]

    def new_app(self) -> Iterator[dict]:
        app = self.name("a")
        self.apps[app] = self.places()
        submit = {"app": app, "queue": self.chance.choice(self.leaves), "user": self.chance.choice(USERS)}
        yield {"submit": submit | self.some_of({"priority": [0, 1, 2]})}
        yield self.ask(app, least=1)

    def ask(self, app: str, least: int) -> dict:
        size = {"memory": f"{self.gib}GiB", "vcores": 1}
        count = self.chance.randint(least, 12)
        return {"ask": {"app": app, "count": count, "resources": size, **self.apps[app]}}

    def event(self) -> Iterator[dict]:
        roll = self.chance.random()
        app = self.chance.choice(list(self.apps)) if self.apps else None
        if roll < 0.12 or not app:
            yield from self.new_app()
        elif roll < 0.20:
            yield self.ask(app, least=0)
        elif roll < 0.30:
            yield {"finish": {"app": app, "ask": "main", "count": self.chance.randint(1, 4)}}
        elif roll < 0.35:
            del self.apps[app]
            yield {"finish": {"app": app}}
        elif roll < 0.37:
            yield {"add-node": self.node()}
        elif roll < 0.39 and len(self.nodes) > 2 and (spare := self.unnamed_nodes()):
            self.nodes.remove(lost := self.chance.choice(spare))
            yield {"lose-node": lost}
        else:
            # One to a step, so that a difference shows at the update that made it.
            yield from ({"heartbeat": [name]} for name in self.chance.choices(self.nodes, k=2))
