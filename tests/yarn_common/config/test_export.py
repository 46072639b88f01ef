import contextlib
from collections.abc import Mapping
from fractions import Fraction
from xml.etree import ElementTree

import attrs
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.yarn_common.config.files import P, assert_survives_writing
from yarn_common.base.ids import Address
from yarn_common.base.units import Seconds
from yarn_common.config.load import from_data
from yarn_common.config.readers.from_hadoop import _PropertyReader
from yarn_common.config.readers.from_yaml import _read_record
from yarn_common.config.readers.properties import Properties
from yarn_common.config.resolution import resolve
from yarn_common.config.resolution.defaults import DefaultResolver
from yarn_common.config.resolution.raw import AtKeys, RawConfig, RawRecord
from yarn_common.config.settings.declare import setting
from yarn_common.config.settings.model import Config, Defaults
from yarn_common.config.settings.queues import QueueConfig
from yarn_common.config.settings.schema import FieldForm, fields_of
from yarn_common.config.values.types import value_type_of
from yarn_common.config.writers import minimize
from yarn_common.config.writers.export import _data, _properties, to_data, write_hadoop_folder
from yarn_common.documents.codec import InvalidDocument
from yarn_common.errors import InvalidInput

WORDS = st.sampled_from(["a", "no", "1.10", "010", "é<&>", "/x/y", "a b"])
AMOUNTS = st.dictionaries(st.sampled_from(["memory", "vcores", "gpu", "x.io/y"]), st.integers(1, 4))
BY_TYPE = {
    "text": WORDS,
    "true or false": st.booleans(),
    "whole number": st.integers(1, 4) | st.just(2048),
    "number": st.sampled_from([1, 0.25, "1/3", "10%"]),
    "size": st.sampled_from([1024, "1.5GiB", 4097]),
    "duration": st.sampled_from(["2s", "1h1s", 2.0005, "90m"]),
    "host:port": st.sampled_from(["h:1", "[::1]:2"]),
    "resources": AMOUNTS,
    "list": st.lists(WORDS, min_size=1, max_size=2),
    "map": st.dictionaries(WORDS, st.sampled_from([1, 0.5]), max_size=2),
    "ACL": st.sampled_from(["*", " ", "u,v g", ["u"], {"groups": ["g"]}]),
    "share": st.sampled_from(["10%", "100/3%", "2w", {"memory": 5}]),
}
RULES = [{"user": "u", "queue": "%user", "create": False}, {"group": "g", "reject": True}, {"set-default": "${x}"}]
BY_NAME = {
    "queue_mappings": st.lists(st.sampled_from(RULES), max_size=2),
    "static_groups": st.just({"u": ["g", "h"], "v": []}),
    "acl_application_max_priority": st.just([{"groups": ["g"], "max-priority": 2, "default-priority": 0}]),
}
SECTIONS = {field.key: field.type for field in fields_of(Config).values() if field.form is FieldForm.SECTION}


@st.composite
def one_setting(draw, cls):
    field = draw(st.sampled_from(list(fields_of(cls).values())))
    if field.form is FieldForm.SECTION:
        return {field.key: draw(one_setting(field.type))}
    if field.form is FieldForm.NAMED:
        return {field.key: {draw(st.sampled_from(["p", "q.r"])): draw(one_setting(field.type))}}
    if isinstance(field.type, type) and hasattr(field.type, "__members__"):
        return {field.key: draw(st.sampled_from([str(member) for member in field.type]))}
    written = BY_NAME.get(field.name, BY_TYPE.get(value_type_of(field.type).name, st.none()))
    return {field.key: draw(written | st.none() if field.optional else written)}


@st.composite
def configs(draw):
    """Grows a valid file by random settings, taken from the declarations."""
    queues = {name: {} for name in ("a", "no", "x", "y")}
    queues["a"]["queues"] = {"x": queues["x"], "y": queues["y"]}
    data = {"defaults": draw(st.sampled_from(["treadle", "hadoop"])), "root": {}, **{key: {} for key in SECTIONS}}
    data["queues"] = {"a": queues["a"], "no": queues["no"]}
    places = [(data[key], cls) for key, cls in SECTIONS.items()]
    templates = [{}, {}, {}]
    if draw(st.booleans()):
        queues["a"]["parent-template"] = templates[0]
        templates[0]["leaf-template"], queues["x"]["leaf-template"] = templates[1:]
        places += [(body, QueueConfig) for body in templates]
    places += [(body, QueueConfig) for body in (data["root"], *queues.values())]
    for _ in range(draw(st.integers(0, 20))):
        body, cls = draw(st.sampled_from(places))
        before = dict(body)
        body.update(draw(one_setting(cls)))
        try:
            from_data(data)
        except InvalidDocument:
            body.clear()
            body.update(before)
    return from_data(data)


@settings(derandomize=True, deadline=None, max_examples=60, phases=[Phase.generate])
@given(configs())
def test_any_model_survives_writing(tmp_path_factory, config):
    assert from_data(to_data(config)) == config
    try:
        assert_survives_writing(config, tmp_path_factory.mktemp("written"))
    except InvalidInput as error:
        if "for the parents made under root.a alone" not in str(error):
            raise


KEYS = [field.key for cls in (Config, QueueConfig, *SECTIONS.values()) for field in fields_of(cls).values()]
NAMES = [P + "root.a." + field.setting.hadoop_name for field in fields_of(QueueConfig).values()]
NAMES += [field.setting.hadoop_name for cls in SECTIONS.values() for field in fields_of(cls).values()]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | BY_TYPE["share"],
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=20, phases=[Phase.generate])
@given(JUNK)
def test_junk_in_any_setting_loads_or_is_located(junk):
    documents = [{"queues": {"a": {field.key: junk}}} for field in fields_of(QueueConfig).values()]
    documents += [{key: {field.key: junk}} for key, cls in SECTIONS.items() for field in fields_of(cls).values()]
    documents += [{"queues": {"a": None}, "properties": {name: junk}} for name in NAMES]
    for data in documents:
        with contextlib.suppress(InvalidDocument):
            config = from_data(data)
            assert from_data(to_data(config)) == config


def test_yaml_is_terse():
    data = {"version": 1, "scheduler": {"user-limit-factor": 2}, "queues": {"a": {}, "b": {"state": "stopped"}}}
    assert to_data(from_data(data)) == data
    assert to_data(Config()) == {"version": 1}


def test_an_evolved_model_keeps_what_no_longer_follows(tmp_path):
    config = from_data({"defaults": "hadoop", "queues": {"a": {}}})
    rm = attrs.evolve(config.resourcemanager, hostname="h", address=Address("g", 1))
    for defaults in Defaults:
        assert_survives_writing(attrs.evolve(config, resourcemanager=rm, defaults=defaults), tmp_path)


def test_treadles_defaults_are_made_explicit_for_hadoop(tmp_path):
    write_hadoop_folder(Config(), tmp_path, extra={"x": "y"})
    written = {
        each.findtext("name"): each.findtext("value")
        for file in tmp_path.iterdir()
        for each in ElementTree.parse(file).iter("property")
    }
    expected = {
        "x": "y",
        "yarn.resourcemanager.scheduler.address": "127.0.0.1:8032",
        "yarn.nm.liveness-monitor.expiry-interval-ms": "30000",
        "yarn.scheduler.maximum-allocation-mb": "2147483647",
        "yarn.scheduler.minimum-allocation-vcores": None,
        P + "per-node-heartbeat.maximum-offswitch-assignments": "2147483647",
        P + "user-limit-factor": "-1",
        P + "root.default.capacity": "1w",
    }
    assert {name: written.get(name) for name in expected} == expected


@pytest.mark.parametrize("node", [{"log-dirs": ["/a,b"]}, {"rack": "${x}"}, {"labels": {"a": "b,c"}}])
def test_text_that_xml_would_change_is_refused(tmp_path, node):
    with pytest.raises(InvalidInput, match="cannot hold"):
        write_hadoop_folder(from_data({"nodemanager": node}), tmp_path)
    assert not list(tmp_path.iterdir())


@attrs.frozen(kw_only=True)
class Tier:
    share: Fraction = setting(Fraction(1), "share", "")
    grace: Seconds = setting(Seconds(0), "grace", "")


@attrs.frozen(kw_only=True)
class Tiers:
    tiers: Mapping[str, Tier] = setting({}, "treadle.tiers.<tier>.", "")


def test_a_map_of_records_needs_only_its_declaration():
    raw, resolver = RawRecord(Tiers), DefaultResolver(Defaults.TREADLE)
    _read_record(raw, {"tiers": {"lo": {"grace": "10s"}, "hi": None}}, AtKeys(), None)
    model = resolve._record(raw, resolver)
    assert model == Tiers(tiers={"lo": Tier(grace=10), "hi": Tier()})

    written, properties, again = RawRecord(Tiers), Properties(), RawRecord(Tiers)
    minimize._record(written, model, [resolver])
    assert _data(written) == {"tiers": {"lo": {"grace": "10s"}, "hi": {"share": 1}}}
    for name, text in _properties(written, ""):
        properties.add(name, text, AtKeys(), None)
    _PropertyReader(RawConfig(), properties).record(again, "", fields_of(Tiers).values())
    assert resolve._record(again, resolver) == model
