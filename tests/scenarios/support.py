"""A simulation for tests that need loops or plugins. It runs the scheduler's self-check after each step."""

from treadle.sim.scenario import AskStep, Finish, NodeEntry, Submit
from treadle.sim.simulation import Simulation
from yarn_common.base.resources import Resources
from yarn_common.config.load import from_data
from yarn_common.model.explain import explain


def cores(count):
    return Resources(1024 * count, count)


class World:
    def __init__(self, early, config=None, plugins=None):
        self.sim = Simulation(from_data(config or {}), early, plugins)

    def _settle(self):
        self.sim.settle()
        self.sim.scheduler.check()

    def add_node(self, name, size=8, **fields):
        self.sim.add_node(NodeEntry(name=name, resources=cores(size), **fields))
        self._settle()

    def add_nodes(self, count, size):
        for number in range(count):
            self.add_node(f"n{number + 1}", size)

    def submit(self, app, **fields):
        self.sim.submit(Submit(app=app, **fields))
        self._settle()

    def ask(self, app, size=1, **fields):
        self.sim.ask(AskStep(app=app, resources=cores(size), **fields))
        self._settle()

    def finish(self, *apps):
        for app in apps:
            self.sim.finish(Finish(app=app))
        self._settle()

    def heartbeat(self, *names):
        for name in names or list(self.sim.nodes):
            self.sim.heartbeat(name)
        self._settle()

    def wait(self, seconds):
        self.sim.wait(seconds)
        self._settle()

    def events(self, kind, app=None):
        return [event for event in self.sim.events if event.kind == kind and app in (None, event.app)]

    def start_of(self, app, ask="main"):
        return next((event.time for event in self.events("granted", app) if event.ask == ask), None)

    def why(self, app):
        return "\n".join(explain(pending) for name, pending in self.sim.pending() if name == app)
