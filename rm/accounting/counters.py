"""The counters and histograms that the RM keeps between scrapes."""

from rm.scheduler.state.locality import Level
from rm.scheduler.state.messages import Grant
from yarn_common.model.refusals import Reason
from yarn_common.telemetry.metrics import SHORT, ExitCounts, Histogram, labels

WAITS = (0.001, 0.01, 0.1, 0.5, 1, 2.5, 10, 30, 60, 300, 1800, 7200, 43200)
# Queues may be made on demand, one to a user. Pairs of a queue and a class beyond these share one set of series.
MAX_PAIRS = 200
OTHER = "(other)"


class ClassCounters:
    """The waiting times, locality and lost work of the containers of one class in one queue."""

    def __init__(self, queue: str, class_name: str) -> None:
        self.labels = labels(queue=queue, class_=class_name)
        self.turn, self.parked, self.deciding, self.launch = self.phases = tuple(Histogram(WAITS) for _ in range(4))
        self.whole = Histogram(WAITS)
        self.parked_by: dict[Reason, float] = {}
        self.levels = [0] * len(Level)
        self.lost_vcore_seconds = self.lost_mib_seconds = 0.0

    def granted(self, decision: Grant, deciding: float) -> None:
        """Counts one grant, whose round of scheduling had been running for `deciding` seconds."""
        turn, parked = decision.waited, 0.0
        if decision.reading:
            wait = decision.wait
            turn = wait.turn
            for reason, seconds in wait.parked.items():
                self.parked_by[reason] = self.parked_by.get(reason, 0.0) + seconds
                parked += seconds
        self.turn.observe(turn)
        self.parked.observe(parked)
        self.deciding.observe(deciding)
        self.whole.observe(decision.waited + deciding)
        if decision.level is not None:
            self.levels[decision.level] += 1


class Counters:
    """All that the RM has counted since it started."""

    def __init__(self) -> None:
        self.by_class: dict[tuple[str, str], ClassCounters] = {}
        self.heartbeats = Histogram(SHORT)
        self.submitted = 0
        self.exits = ExitCounts()

    def of_class(self, queue: str, class_name: str) -> ClassCounters:
        """Returns the counters of a class in a queue, or the shared ones if there are too many such pairs."""
        if counters := self.by_class.get((queue, class_name)):
            return counters
        key = (queue, class_name) if len(self.by_class) < MAX_PAIRS else (OTHER, OTHER)
        return self.by_class.get(key) or self.by_class.setdefault(key, ClassCounters(*key))
