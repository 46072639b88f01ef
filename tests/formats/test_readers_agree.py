"""A value means the same in a job file, in treadle.yaml, in a REST request and in a recorded load."""

import json
import random

import pytest

from rm.accounting.load_format import FORMAT, VERSION, read_load
from rm.web.submission import Fields
from yarn_common.config.load import from_data
from yarn_common.config.settings.queues import Ordering
from yarn_common.documents import codec
from yarn_common.errors import InvalidInput

SEED = 7
REFUSED = "refused"
MISTAKES = [True, False, "", "four", "1,000", "1_000", "0x10", "1 2", "٣", "--1", [], [1], {}, {"a": 1}]


def outcomes(readers, value):
    """What each reader makes of the value. An error must name the key that it was under."""
    found = {}
    for key, read in readers.items():
        try:
            found[key] = read(value)
        except InvalidInput as error:
            assert f"{key}: " in str(error)
            found[key] = REFUSED
    return found


def assert_all_give(readers, value, expected):
    found = outcomes(readers, value)
    assert found == dict.fromkeys(readers, expected), value
    assert all(isinstance(expected, type(each)) for each in found.values()), value


def in_document(cls):
    return lambda value: codec.structure({"document": value}, dict[str, cls])["document"]


def in_request(read):
    return lambda value: read(Fields.parse(json.dumps({"request": value}).encode()), "request")


@pytest.fixture
def recorded(tmp_path):
    """Reads a load of one application, which is submitted at time 0 with `keys` and finishes at `end`."""

    def read(end=1, **keys):
        submit = {"event": "submit", "time": 0, "app": "a", "queue": "q", "user": "u", **keys}
        lines = [{"format": FORMAT, "version": VERSION}, submit, {"event": "finish", "time": end, "app": submit["app"]}]
        (path := tmp_path / "load").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return read_load(path).applications[0]

    return read


def queue(key, value):
    return from_data({"queues": {"a": {key: value}}}).root.children[0]


def test_whole_numbers(recorded):
    readers = {
        "document": in_document(int),
        "request": in_request(Fields.number),
        "default-application-priority": lambda v: queue("default-application-priority", v).default_application_priority,
        "priority": lambda value: recorded(priority=value).priority,
    }
    rng = random.Random(SEED)
    for _ in range(40):
        n = rng.randrange(-(2**31), 2**31) >> rng.randrange(32)
        for value in (n, float(n), f"{n}", f" {n}\n", f"{n:+}", f"{n}.", f"{n}.00"):
            assert_all_give(readers, value, n)
        for value in (n + 0.5, f"{n}.5", f"{n}k", rng.choice(MISTAKES), float("nan"), float("inf")):
            assert_all_give(readers, value, REFUSED)


def test_numbers(recorded):
    def setting(value):
        return from_data({"nodemanager": {"disks": {"max-used-percent": value}}}).nodemanager.disks.max_used_percent

    readers = {"document": in_document(float), "max-used-percent": setting, "time": lambda v: recorded(v).duration}
    rng = random.Random(SEED)
    for _ in range(40):
        x = round(rng.uniform(0, 100), rng.randrange(4))
        for value in (x, f"{x}", f" {x:+} ", f"{x:e}", f"{x:.5f}"):
            assert_all_give(readers, value, x)
        assert_all_give(readers, int(x), float(int(x)))
        for value in (f"{x}.0", f"{x}".replace(".", ","), "nan", rng.choice(MISTAKES)):
            assert_all_give(readers, value, REFUSED)


def test_text(recorded):
    readers = {
        "document": in_document(str),
        "request": in_request(Fields.text),
        "name": lambda value: from_data({"nodemanager": {"name": value}}).nodemanager.name,
        "app": lambda value: recorded(app=value).id,
    }
    rng = random.Random(SEED)
    for _ in range(40):
        text, number = "".join(rng.choices(' a0.é中"\\', k=rng.randrange(6))), rng.randrange(1000)
        for value, expected in ((text, text), (number, f"{number}"), (number / 8, f"{number / 8}"), (True, "true")):
            assert_all_give(readers, value, expected)
        assert_all_give(readers, rng.choice([[], [text], {}]), REFUSED)


def test_flags_and_choices():
    flags = {
        "document": in_document(bool),
        "request": in_request(Fields.flag),
        "backfill": lambda value: queue("backfill", value).backfill,
    }
    choices = {
        "document": in_document(Ordering),
        "request": in_request(lambda fields, key: fields.choice(key, list(Ordering))),
        "ordering-policy": lambda value: queue("ordering-policy", value).ordering_policy,
    }
    rng = random.Random(SEED)

    def typed(word):
        return "".join(rng.choice([letter.lower(), letter.upper()]) for letter in word) + rng.choice(["", " "])

    for _ in range(40):
        flag, choice = rng.choice([True, False]), rng.choice(list(Ordering))
        assert_all_give(flags, rng.choice([flag, typed(str(flag))]), flag)
        assert_all_give(choices, typed(choice), choice)
        for readers in (flags, choices):
            assert_all_give(readers, rng.choice([0, 1, 1.0, "", "tru", "fai", [], {}]), REFUSED)


def test_only_hadoops_formats_take_leading_zeros():
    def as_property(value):
        return from_data({"properties": {"yarn.resourcemanager.am.max-attempts": value}}).resourcemanager.max_attempts

    assert (in_request(Fields.number)("-010"), as_property("010"), as_property("0x10")) == (-10, 10, 16)
    assert_all_give({"document": in_document(int), "priority": lambda value: queue("priority", value)}, "010", REFUSED)
