import logging

import pytest

from tests.rm.world import World


@pytest.fixture
def make_world(caplog):
    """The manager logs a fault in a timer and goes on, so a test fails on any logged error."""
    yield World
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture
def world(make_world):
    return make_world()
