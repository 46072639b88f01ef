import pytest
from hypothesis import given
from hypothesis import strategies as st

from yarn_common.base.units import format_duration, format_memory, parse_duration, parse_memory
from yarn_common.errors import InvalidInput


@pytest.mark.parametrize(
    ("value", "mib"),
    [(512, 512), ("2GiB", 2048), (" 2 gb ", 2048), ("1.5G", 1536), ("1k", 1), (".5Ti", 2**19), ("0", 0)],
)
def test_memory(value, mib):
    assert parse_memory(value) == mib


@pytest.mark.parametrize(
    ("value", "seconds"),
    [(5, 5), (1e-7, 1e-7), ("500ms", 0.5), ("1h30m", 5400), ("2 min", 120), ("1d 1s", 86401), ("1.5", 1.5)],
)
def test_durations(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize("parse", [parse_memory, parse_duration])
@pytest.mark.parametrize("value", ["", "-1", -1.0, "1x", "g", True, None, float("nan"), 1e999, "9" * 99])
def test_nonsense_is_refused_with_an_example(parse, value):
    with pytest.raises(InvalidInput, match="Write it like"):
        parse(value)


@given(st.integers(0, 2**40) | st.integers(0, 2**32).map(lambda n: n * 256))
def test_formatted_memory_parses_back_exactly(mib):
    assert parse_memory(format_memory(mib)) == mib


@given(st.floats(0, 1e9))
def test_a_formatted_duration_parses_back_closely(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.001)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (0.9999, "1s"), (59.99, "1m"), (90, "1m30s")]
)
def test_durations_are_rounded_for_reading(seconds, text):
    assert format_duration(seconds) == text
