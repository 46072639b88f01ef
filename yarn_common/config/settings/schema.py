"""The declarations, in the form that the loaders and the writers walk."""

import enum
import functools
import types
import typing
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import attrs

from yarn_common.config.settings.declare import Setting
from yarn_common.config.settings.model import Defaults
from yarn_common.config.settings.queues import QueueConfig
from yarn_common.documents.codec import key_of

CAPACITY_PREFIX = "yarn.scheduler.capacity."
ANY_PARTITION = "*"

_UNDECLARED = Setting(hadoop_name="", hadoop_default=None, help="")
_PARTITIONS = Setting(
    hadoop_name="accessible-node-labels.<partition>.",
    hadoop_default=None,
    help="Its settings in each partition. The entry `*` holds the defaults for all of them.",
)


class FieldForm(enum.Enum):
    VALUE = enum.auto()
    SECTION = enum.auto()  # A record of further settings.
    NAMED = enum.auto()  # A map from names that the user chooses to such records.


@attrs.frozen(eq=False)
class Field:
    name: str
    shape: FieldForm
    type: Any  # Less any `| None`. For a section or a map of records, the record's class.
    optional: bool
    default: Any
    setting: Setting

    @property
    def key(self) -> str:
        return key_of(self.name)

    def default_under(self, defaults: Defaults) -> Any:
        return self.setting.hadoop_default if defaults is Defaults.HADOOP else self.default

    def hadoop_name_for(self, key: str) -> str:
        before, after = self.around_key or ("", "")
        return before + key + after

    @property
    def around_key(self) -> tuple[str, str] | None:
        """For a map that Hadoop's files give one property to a key: the name's parts around the key."""
        before, bracket, rest = self.setting.hadoop_name.partition("<")
        return (before, rest.partition(">")[2]) if bracket else None


@functools.cache
def fields_of(cls: type) -> Mapping[str, Field]:
    """By name, what a file may say of a record. The queue tree is not among these."""
    hints = typing.get_type_hints(cls)
    fields = {}
    for attribute in attrs.fields(cls):
        name, hint = attribute.name, hints[attribute.name]
        setting = attribute.metadata.get(Setting) or (_PARTITIONS if name == "partitions" else None)
        options = get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
        kind = functools.reduce(lambda a, b: a | b, (each for each in options if each is not type(None)))
        if setting is None:
            if not attrs.has(kind) or kind is QueueConfig:
                continue
            shape = FieldForm.SECTION
        elif get_origin(kind) is Mapping and attrs.has(get_args(kind)[1]):
            shape, kind = FieldForm.NAMED, get_args(kind)[1]
        else:
            shape = FieldForm.VALUE
        optional = type(None) in options
        fields[name] = Field(name, shape, kind, optional, attribute.default, setting or _UNDECLARED)
    return fields


def global_fields() -> list[Field]:
    """The queue settings that can be given once for every queue."""
    return [field for field in fields_of(QueueConfig).values() if field.setting.has_global]
