"""Reads Hadoop's properties into a draft, on top of whatever it already holds."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType

from yarn_common.config import spellings, values
from yarn_common.config.draft import ConfigDraft, Draft, QueueDraft
from yarn_common.config.figures import parse_hadoop_amounts, parse_java_int
from yarn_common.config.ignored import report_ignored
from yarn_common.config.model import Config
from yarn_common.config.properties import Properties, Property
from yarn_common.config.queue_settings import QueueConfig
from yarn_common.config.schema import CAPACITY_PREFIX, Field, Shape, fields_of, global_fields
from yarn_common.errors import InvalidInput
from yarn_common.resources import MEMORY, VCORES
from yarn_common.yaml_file import MAX_DEPTH

MAXIMUM_ALLOCATION_PARTS = {MEMORY: "maximum-allocation-mb", VCORES: "maximum-allocation-vcores"}
_TYPES = "yarn.resource-types"


def read_properties(draft: ConfigDraft, properties: Properties) -> None:
    reader = _Reader(draft, properties)
    reader.record(draft, "", fields_of(Config).values())
    reader.record(draft.every_queue, CAPACITY_PREFIX, global_fields())
    reader.queue(draft.root, "root")
    reader.resource_types()
    reader.node_hostname()
    draft.mixed_modes = reader.says(CAPACITY_PREFIX + "legacy-queue-mode.enabled", "false")
    report_ignored(draft, properties)
    draft.warnings += properties.warnings


@contextlib.contextmanager
def _blaming(found: Property) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise found.origin.fault(str(error)) from None


def _add_entries(draft: Draft, name: str, found: Property, entries: Mapping[str, object]) -> None:
    draft.set(name, MappingProxyType({**draft.values.get(name, {}), **entries}), found.origin)


class _Reader:
    def __init__(self, config: ConfigDraft, properties: Properties) -> None:
        self._config = config
        self._properties = properties

    def says(self, name: str, word: str) -> bool:
        found = self._properties.take(name)
        return found is not None and found.text.strip().lower() == word

    def record(self, draft: Draft, prefix: str, fields: Iterable[Field]) -> None:
        for field in fields:
            if field.shape is Shape.SECTION:
                self.record(draft.section(field.name, field.type), prefix, fields_of(field.type).values())
            elif field.shape is Shape.NAMED:
                self._named(draft, prefix, field)
            elif field.around_key:
                for key, found in self._matching(prefix + field.around_key[0], field.around_key[1]):
                    with _blaming(found):
                        _add_entries(draft, field.name, found, values.entry_from_text(field, key, found.text))
            elif single := self._properties.take(prefix + field.setting.hadoop_name):
                self._value(draft, field, single)

    def _matching(self, before: str, after: str) -> Iterator[tuple[str, Property]]:
        for key in self._properties.keys_between(before, after):
            if found := self._properties.take(before + key + after):
                yield key, found

    def _value(self, draft: Draft, field: Field, found: Property) -> None:
        with _blaming(found):
            value = spellings.read(field, found, lambda problem: self._config.warn(found.origin, problem))
        if value is spellings.UNSET:
            return
        if not self._config.from_xml and field.name in draft.values:
            raise found.origin.fault(f"This is also set by the key `{field.key}`. Remove one of them.")
        draft.set(field.name, value, found.origin)

    def _named(self, draft: Draft, prefix: str, field: Field) -> None:
        before, after = field.around_key or ("", "")
        parts = fields_of(field.type).values()
        entries = {}
        for part in parts:
            for key, found in self._matching(prefix + before, after + part.setting.hadoop_name):
                entries[key] = draft.entry(field.name, key, field.type, found.origin)
        for key, entry in entries.items():
            self.record(entry, prefix + field.hadoop_name_for(key), parts)

    def queue(self, draft: QueueDraft, path: str) -> None:
        prefix = f"{CAPACITY_PREFIX}{path}."
        if listed := self._properties.take(prefix + "queues"):
            self._children(draft, path, listed)
        fields = dict(fields_of(QueueConfig))
        if draft.children:
            self._parent_ordering(prefix + fields.pop("ordering_policy").setting.hadoop_name)
        self.record(draft, prefix, fields.values())
        draft.allow_zero_sum = self.says(prefix + "allow-zero-capacity-sum", "true")
        has_vector = "maximum_allocation" in draft.values
        for resource, name in MAXIMUM_ALLOCATION_PARTS.items():
            if (found := self._properties.take(prefix + name)) and has_vector:
                self._config.warn(found.origin, "This is ignored, since `maximum-allocation` is set too.")
            elif found:
                with _blaming(found):
                    if parse_java_int(found.text) != -1:
                        amounts = parse_hadoop_amounts({resource: str(parse_java_int(found.text))})
                        _add_entries(draft, "maximum_allocation", found, amounts)
        for name, child in draft.children.items():
            self.queue(child, f"{path}.{name}")

    def _children(self, draft: QueueDraft, path: str, listed: Property) -> None:
        names = Counter(name.strip() for name in listed.text.split(",") if name.strip())
        if path.count(".") >= MAX_DEPTH // 3:
            raise listed.origin.fault(f"Queues are nested more than {MAX_DEPTH // 3} levels deep.")
        draft.origins["children"] = listed.origin
        for name, count in names.items():
            if count > 1:
                raise listed.origin.fault(f"{name!r} is listed {count} times. List it once.")
            draft.add_child(name, listed.origin)

    def _parent_ordering(self, name: str) -> None:
        found = self._properties.take(name)
        if found is None or (policy := found.text.strip()) == "utilization":
            return
        if policy != "priority-utilization" and "." not in policy:
            raise found.origin.fault(f"{policy!r} is not a policy for a parent queue. Move fifo or fair to its leaves.")
        self._config.warn(found.origin, "Treadle does not honour this. It orders queues by utilization.")

    def resource_types(self) -> None:
        """Treadle needs no resource declared, but the limits in resource-types.xml count."""
        self._properties.take(_TYPES)
        scheduler_field = fields_of(Config)["scheduler"]
        scheduler = self._config.section("scheduler", scheduler_field.type)
        for bound in ("minimum", "maximum"):
            for resource, found in self._matching(_TYPES + ".", f".{bound}-allocation"):
                with _blaming(found):
                    [(name, amount)] = parse_hadoop_amounts({resource: found.text}).items()
                    if name in (MEMORY, VCORES):
                        field = fields_of(scheduler.cls)[f"{bound}_allocation_{'mb' if name == MEMORY else name}"]
                        scheduler.set(field.name, values.from_yaml(field, amount, None), found.origin)
                    elif bound == "maximum":
                        written = self._config.root.values.get("maximum_allocation", {})
                        _add_entries(self._config.root, "maximum_allocation", found, {name: amount, **written})
                    elif amount:
                        self._config.warn(found.origin, "Treadle does not round named resources up.")

    def node_hostname(self) -> None:
        """Hadoop's default for the NM's address is on this host."""
        node = self._config.section("nodemanager", fields_of(Config)["nodemanager"].type)
        if (found := self._properties.take("yarn.nodemanager.hostname")) and "address" not in node.values:
            self._value(node, fields_of(node.cls)["address"], found)
