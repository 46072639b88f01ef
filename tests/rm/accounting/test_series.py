import random

import pytest

from rm.accounting import series
from rm.accounting.series import COLUMNS, MAX_POINTS, Series

START = 1_700_000_123


def point(vcores=0, waiting=0):
    return [vcores * 1024, vcores, 0, waiting, waiting * 1024, waiting]


@pytest.fixture
def two_days():
    """Four vcores are used throughout. Seven containers wait for ten seconds, half an hour before the end."""
    kept, end = Series(START), START + 2 * 86400
    for second in sorted({*range(START, end + 1, 300), end - 1810, end - 1800}):
        kept.add(second, {"root": point(4, 7 * (second == end - 1810))})
    return kept, end


@pytest.mark.parametrize("span", [1900, 3600, 6 * 3600, 86400, 7 * 86400, 1e9])
def test_a_ten_second_wait_shows_at_every_scale(two_days, span):
    kept, end = two_days
    chart = kept.read("root", span)
    waiting = chart.columns["waiting"]
    assert len(waiting) <= MAX_POINTS and max(waiting) == 7
    at = chart.start + waiting.index(7) * chart.step
    assert at <= end - 1810 < at + chart.step
    assert set(chart.columns["vcores"]) == {4}
    assert chart.start + (len(waiting) - 1) * chart.step <= end < chart.start + len(waiting) * chart.step


def test_recent_seconds_are_exact_after_the_ring_has_gone_round():
    kept, chance, wanted, second = Series(START), random.Random(1), {}, START
    while second < START + 4000:
        kept.add(second, {"root": point(vcores)} if (vcores := chance.randrange(3)) else {})
        last, gap = second, chance.choice([1, 1, 1, 4])
        wanted |= dict.fromkeys(range(second, second + gap), vcores)
        second += gap
    chart = kept.read("root", 900)
    assert (chart.start, chart.step) == (last - 899, 1)
    assert chart.columns["vcores"] == [wanted[each] for each in range(last - 899, last + 1)]


def test_a_queue_that_was_never_used_is_flat():
    kept = Series(START)
    kept.add(START + 2, {})
    assert kept.read("root.a", 60).columns == {name: [0, 0, 0] for name in COLUMNS}


def test_a_busy_queue_takes_the_ring_of_the_one_idle_longest(monkeypatch):
    monkeypatch.setattr(series, "MAX_QUEUES", 3)
    kept = Series(START)
    for offset, names in enumerate(["a", "b", "c", "bcd"]):
        kept.add(START + offset, {"root": point(1), **{f"root.{name}": point(1) for name in names}})
    sums = {name: sum(kept.read(f"root.{name}", 60).columns["vcores"]) for name in "abcd"}
    assert sums == {"a": 0, "b": 2, "c": 2, "d": 0}
    assert kept.read("root", 60).columns["vcores"] == [1] * 4


@pytest.mark.parametrize("jump", [-86400, 10**9])
def test_a_clock_that_is_set_starts_the_chart_afresh(jump):
    kept = Series(START)
    kept.add(START, {"root": point(1)})
    kept.add(START + jump, {"root": point(2)})
    chart = kept.read("root", 60)
    assert (chart.start, chart.columns["vcores"]) == (START + jump, [2])
