"""The parts of reading logs that need no cluster."""

from hypothesis import given
from hypothesis import strategies as st

from am_client.results.log_chunks import MAX_NAMED, MissingLogs, TryLogs
from am_client.results.log_reader import _start_of_last_lines
from yarn_common.base.ids import ContainerId


@given(st.lists(st.sampled_from([b"\n", b"x", b"y" * 40_000, b"z" * 2**20])).map(b"".join), st.integers(0, 6))
def test_a_tail_begins_where_its_lines_do(log, count):
    def pieces(offset):
        return (log[at : at + 50_000] for at in range(offset, len(log), 50_000))

    lines = log.splitlines(keepends=True)
    assert _start_of_last_lines(pieces, len(log), count) == sum(map(len, lines[: max(0, len(lines) - count)]))


def test_missing_logs_beyond_those_that_are_named_are_counted():
    missing, container = MissingLogs(), ContainerId.parse("container_1_0001_01_000001")
    for number in range(MAX_NAMED + 7):
        missing.add_try(TryLogs(container, f"t.{number}", "n1"), "It is gone.")
    *named, rest = missing.lines()
    assert named[-1] == f"Output of t.{MAX_NAMED - 1}, try 1, on n1 is missing: It is gone."
    assert (len(named), rest) == (MAX_NAMED, "And 7 more are missing on n1.")
