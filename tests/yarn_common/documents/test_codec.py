import contextlib
from collections.abc import Mapping

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yarn_common.base.ids import Address
from yarn_common.base.resources import Resources
from yarn_common.base.units import Seconds
from yarn_common.documents import codec
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import Ask
from yarn_common.model.records import AppState


@attrs.frozen
class Part:
    size: Resources
    copies: int = 1


@attrs.frozen
class Whole:
    long_name: str = ""
    is_on: bool = False
    state: AppState = AppState.NEW
    wait: Seconds | None = None
    address: Address | None = None
    parts: tuple[Part, ...] = ()
    labels: Mapping[str, str] = attrs.field(factory=dict)


def test_a_record_goes_to_json_and_back():
    whole = Whole("é", True, AppState.FAILED, 1.5, Address("h", 1), (Part(Resources(1, 2)),), {"a": "b"})
    for terse in (False, True):
        assert codec.from_json(codec.to_json(whole, terse=terse), Whole) == whole
    assert codec.unstructure(Whole(long_name="x"), terse=True) == {"long-name": "x"}


def test_words_and_text_are_read_as_people_mean_them():
    whole = codec.structure({"is-on": "Yes", "long-name": 7, "labels": {"ssd": True}, "wait": "1m"}, Whole)
    assert whole == Whole("7", True, wait=60, labels={"ssd": "true"})
    assert not codec.structure({"is-on": "off"}, Whole).is_on


@pytest.mark.parametrize(
    ("data", "path", "complaint"),
    [
        ({"long_name": ""}, ("long_name",), "Did you mean 'long-name'"),
        ({"long-name": None}, ("long-name",), "Expected text, not nothing"),
        ({"is-on": 1}, ("is-on",), "true or false"),
        ({"state": "FAILD"}, ("state",), "Did you mean 'FAILED'"),
        ({"parts": "abc"}, ("parts",), "a list"),
        ({"parts": [{}]}, ("parts", 0, "size"), "required"),
        ({"parts": [{"size": {}, "copies": 1.5}]}, ("parts", 0, "copies"), "whole number"),
        ({"parts": [{"size": {}, "copies": True}]}, ("parts", 0, "copies"), "whole number"),
        ({"labels": {"a": []}}, ("labels", "a"), "Expected text"),
        ([], (), "keys with values"),
    ],
)
def test_an_error_is_located(data, path, complaint):
    with pytest.raises(codec.InvalidDocument, match=complaint) as caught:
        codec.structure(data, Whole)
    assert caught.value.path == path


@pytest.mark.parametrize("text", ["", "{", "[" * 100_000, "1" * 10_000], ids=range(4))
def test_bad_json_is_refused(text):
    with pytest.raises(InvalidInput):
        codec.from_json(text, Whole)


keys = st.sampled_from(["long-name", "is-on", "state", "wait", "address", "parts", "labels", "size", "memory"])
plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@given(plain_data)
def test_any_data_gives_a_record_or_a_clear_error(data):
    with contextlib.suppress(InvalidInput):
        assert isinstance(codec.structure(data, Whole), Whole)
    with contextlib.suppress(InvalidInput):
        assert isinstance(codec.structure(data, list[Whole]), list)


def test_a_whole_number_may_be_in_quotes_but_is_not_guessed_at():
    assert codec.structure("4", int) == 4
    for text in ("04", "4.5", "four", True):
        with pytest.raises(InvalidInput, match="a whole number"):
            codec.structure(text, int)


def test_only_an_answer_may_have_keys_of_a_later_release():
    text = '[{"count": 2, "novel": 1, "spread": [{"scope": "zone", "novel": 2}]}]'
    assert codec.from_answer(text, list[Ask]) == [Ask(count=2, spread=[{"scope": "zone"}])]
    with pytest.raises(InvalidInput, match="novel: This key is not known"):
        codec.from_json(text, list[Ask])
