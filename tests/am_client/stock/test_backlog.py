from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from am_client.stock.backlog import Backlog


@given(st.lists(st.integers(-8, 8)))
def test_items_come_once_and_in_order_and_few_are_in_memory(bursts):
    backlog, expected, count = Backlog(batch=3), deque(), 0
    for burst in [*bursts, -8 * len(bursts)]:
        for _ in range(burst):
            expected.append(count := count + 1)
            backlog.put(count)
        for _ in range(-burst):
            assert backlog.get(0) == (expected.popleft() if expected else None)
        assert len(backlog._oldest) + len(backlog._newest) <= 6
    assert backlog._file is None
