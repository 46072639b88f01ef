"""The tasks of one stage that have not started, and which of them a granted container runs."""

from collections.abc import Mapping, Sequence

from rm.scheduler.state.entities import Node
from rm.scheduler.state.locality import Level
from treadle.sim.workload import Stage
from yarn_common.model.asks import AskKey, Row


class Tasks:
    """The tasks of one stage. Those with input are matched as MapReduce's AM does: by host, by rack, then to any."""

    def __init__(self, stage: Stage, number: int, nodes: Mapping[str, Node]) -> None:
        self.stage, self.key = stage, AskKey(stage.ask.priority, number)
        self.waiting = dict.fromkeys(reversed(range(len(stage.run_times))))  # The next is the last.
        self.unfinished = len(self.waiting)
        self.is_asked = False
        self._nodes = nodes
        self._places: list[Sequence[str]] = []
        self._at: dict[str, dict[int, None]] = {}
        self.hosts = 0  # How many nodes hold the input of a waiting task.
        self._changed: dict[str, None] = {}

    def rows(self) -> list[Row]:
        """All the rows of the ask for the waiting tasks."""
        if self.stage.replicas and not self._places:
            for hosts in self.stage.replicas():
                self._places.append([*hosts, *dict.fromkeys(self._nodes[host].spec.rack for host in hosts)])
            for task in self.waiting:
                self._index(task)
        self._changed = dict.fromkeys(self._at)
        return [*self.changed_rows(), *self.stage.ask.rows(self.key.request_id, len(self.waiting))]

    def changed_rows(self) -> list[Row]:
        """The rows of the hosts and racks whose counts have changed since the last call."""
        changed, self._changed, size = self._changed, {}, self.stage.ask.resources
        return [Row(self.key, place, len(self._at.get(place, ())), size) for place in changed]

    def take(self, node: Node) -> tuple[int, Level | None]:
        """Chooses the waiting task to run on a node. Returns its number, and its locality if it has input."""
        if not self._places:
            return self.waiting.popitem()[0], None
        choices = (self._at.get(node.spec.name), self._at.get(node.spec.rack), self.waiting)
        level, tasks = next((level, tasks) for level, tasks in zip(Level, choices, strict=True) if tasks)
        task = next(reversed(tasks))
        del self.waiting[task]
        for place in (*self._places[task], node.spec.name, node.spec.rack):
            self._changed[place] = None
        for place in self._places[task]:
            del self._at[place][task]
            if not self._at[place]:
                del self._at[place]
                self.hosts -= place in self._nodes
        return task, level

    def put_back(self, task: int) -> None:
        """Makes a task that was stopped wait again."""
        self.waiting[task] = None
        if self._places:
            self._index(task)

    def _index(self, task: int) -> None:
        """Lists a waiting task under each host and rack that has its input."""
        for place in self._places[task]:
            self.hosts += place in self._nodes and place not in self._at
            self._at.setdefault(place, {})[task] = self._changed[place] = None
