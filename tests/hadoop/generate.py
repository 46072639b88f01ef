"""Random scenarios on which Treadle is meant to agree with Hadoop.

All containers of a scenario have one size, which divides every node, so Hadoop reserves nothing. Each
application has one ask. Shares are eighths, which Hadoop's 32-bit floats hold exactly. The comments
below say what else is left out, and scenarios/different/ shows what happens there.
"""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

USERS = ["alice", "bob", "carol"]
RACKS = ["/r1", "/r2", "/r3"]


def generate(seed: int) -> dict:
    """What a scenario file holds."""
    return Generator(random.Random(seed)).scenario()


class Leaf(NamedTuple):
    name: str
    guarantee: float  # As a part of the cluster.
    owner: str | None  # Its only user, if it is not shared.


class App(NamedTuple):
    leaf: Leaf
    user: str
    places: dict


class Generator:
    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.gib = chance.choice([1, 1, 2])
        self.settings = self.scheduler()
        self.leaves: list[Leaf] = []
        self.nodes: dict[str, int] = {}  # With their GiB.
        self.apps: dict[str, App] = {}  # The unfinished ones.
        self.numbers = {kind: itertools.count(1) for kind in "qna"}

    def scenario(self) -> dict:
        config = {"defaults": "hadoop", "scheduler": self.settings, "queues": self.queues()}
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

    def queues(self, depth: int = 1, guarantee: float = 1, ceiling: int = 4) -> dict:
        """`ceiling` is the parent's maximum in quarters of the cluster, and `guarantee` its part of it."""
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
                queue["queues"] = self.queues(depth + 1, guarantee * eighths / 8, ceiling * maximum // 8)
            else:
                owner = self.chance.choice(USERS) if self.chance.random() < 0.4 else None
                queue |= self.am_limits() if owner else self.user_limits()
                queue |= self.some_of({"ordering-policy": ["fair"]})
                self.leaves.append(Leaf(name, guarantee * eighths / 8, owner))
        return queues

    # Once an application waits for the AM limit in a leaf that users share or borrow in, what Hadoop does
    # depends on the order of earlier events. So a leaf tests either the AM limit or the user limit.

    def am_limits(self) -> dict:
        part = self.chance.choice([0.125, 0.25, 0.5])
        return {"maximum-am-resource-percent": part} | self.user_limit_factor([0.5, -1, -1])

    def user_limits(self) -> dict:
        limits = {"maximum-am-resource-percent": 1, "minimum-user-limit-percent": self.chance.choice([25, 50, 100])}
        limits |= self.user_limit_factor([0.5, 2, 4, -1, -1])
        if limits["minimum-user-limit-percent"] <= 50:
            limits |= self.some_of({"user-weights": [{"alice": 2}, {"bob": 0.5}]})
        return limits

    def user_limit_factor(self, factors: list[float]) -> dict:
        if self.settings.get("resource-calculator") == "dominant":
            factors.remove(0.5)  # To Hadoop, half of one vcore is none.
        return self.some_of({"user-limit-factor": factors})

    def possible_users(self, leaf: Leaf) -> list[str]:
        if leaf.owner:
            return [leaf.owner]
        present = [app.user for app in self.apps.values() if app.leaf is leaf]
        room_for_ams = math.ceil(leaf.guarantee * sum(self.nodes.values()))
        return [user for user in USERS if user not in present and len(present) < room_for_ams]

    def node(self) -> dict:
        name, slots = self.name("n"), self.chance.choice([4, 4, 8])
        self.nodes[name] = slots * self.gib
        # Memory is the dominant resource. Hadoop rounds a user's limit in each resource by itself.
        resources = {"memory": f"{self.nodes[name]}GiB", "vcores": slots * 64}
        return {"name": name, "rack": self.chance.choice(RACKS), "resources": resources}

    def places(self) -> dict:
        kind = self.chance.choice(["anywhere", "anywhere", "nodes", "nodes", "racks"])
        if kind == "anywhere":
            return {}
        named = self.chance.sample(list(self.nodes) if kind == "nodes" else RACKS, self.chance.randint(1, 2))
        # Hadoop never serves a strict ask for a rack if it has to wait for it.
        may_be_strict = kind == "nodes" or self.settings.get("node-locality-delay", 40) <= 0
        return {kind: named} | ({"strict": True} if may_be_strict and self.chance.random() < 0.2 else {})

    def unnamed_nodes(self) -> list[str]:
        """Hadoop's client works out a node's rack itself, so it still knows that of a lost node."""
        named = {name for app in self.apps.values() for name in app.places.get("nodes", ())}
        return [name for name in self.nodes if name not in named]

    def new_app(self) -> Iterator[dict]:
        choices = [(leaf, user) for leaf in self.leaves for user in self.possible_users(leaf)]
        if not choices:
            return
        app, (leaf, user) = self.name("a"), self.chance.choice(choices)
        self.apps[app] = App(leaf, user, self.places())
        submit = {"app": app, "queue": leaf.name, "user": user}
        yield {"submit": submit | self.some_of({"priority": [0, 1, 2]})}
        yield self.ask(app, least=1)

    def ask(self, app: str, least: int) -> dict:
        size = {"memory": f"{self.gib}GiB", "vcores": 1}
        count = self.chance.randint(least, 12)
        return {"ask": {"app": app, "count": count, "resources": size, **self.apps[app].places}}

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
            del self.nodes[lost := self.chance.choice(spare)]
            yield {"lose-node": lost}
        else:
            # One to a step, so that a difference shows at the update that made it.
            yield from ({"heartbeat": [name]} for name in self.chance.choices(list(self.nodes), k=2))
