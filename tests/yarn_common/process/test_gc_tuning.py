import gc
import sys
import weakref

import pytest

from yarn_common.process.gc_tuning import GcTuner


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def tuner():
    gc.disable()
    yield GcTuner()
    gc.enable()


def test_a_young_cycle_goes_at_once(tuner):
    gone = weakref.ref(Cycle())
    tuner.collect(0.5)
    assert gone() is None


def test_an_old_cycle_goes_only_when_the_heap_has_grown(tuner):
    cycle = Cycle()
    gone = weakref.ref(cycle)
    tuner.collect(0.5)
    del cycle
    for _ in range(20):
        tuner.collect(0.5)
    assert gone()
    gone().growth = [object() for _ in range(sys.getallocatedblocks())]
    for _ in range(10):
        tuner.collect(0.5)
    assert gone() is None
