"""What a setting is when no file gives it. Loading fills these values in, and writing leaves them out."""

from collections.abc import Mapping
from typing import Any

import attrs

from yarn_common.base.ids import Address
from yarn_common.config.settings.model import AT_ROOT, Defaults
from yarn_common.config.settings.queues import WHOLE, PartitionShare, QueueConfig
from yarn_common.config.settings.resourcemanager import ResourceManagerConfig
from yarn_common.config.settings.schema import Field, fields_of


def may_use(labels: tuple[str, ...], partition: str) -> bool:
    """Whether a queue whose `accessible-node-labels` are `labels` may use the partition."""
    return not partition or "*" in labels or partition in labels


@attrs.frozen
class DefaultResolver:
    """Gives the value of an unset setting: a default, a value for every queue, or the parent queue's own."""

    defaults: Defaults
    every_queue: Mapping[str, Any] = attrs.Factory(dict)
    parent: QueueConfig | None = None
    any_partition: PartitionShare | None = None

    def value(self, cls: type, field: Field, own: Mapping[str, Any]) -> Any:
        """The value that a field of the record `cls` has when no file sets it.

        `own` has the values of the record's other fields, at least of those declared before this one.
        """
        default = field.default_under(self.defaults)
        if cls is ResourceManagerConfig and isinstance(default, Address):
            if field.name != "address" and default == fields_of(cls)["address"].default:
                return own["address"]
            return Address(own["hostname"], default.port)
        if cls is PartitionShare:
            if self.any_partition is None:
                return default if self.parent else field.default
            usual = getattr(self.any_partition, field.name)
            # Hadoop keeps a queue out of a partition until it has some setting there.
            return WHOLE if field.name == "maximum_capacity" and default and usual == default else usual
        if cls is not QueueConfig:
            return default
        if self.parent is None and field.name in AT_ROOT:
            return AT_ROOT[field.name]
        if self.parent is None or not field.setting.inherited:
            return self.every_queue.get(field.name, default)
        inherited = getattr(self.parent, field.name)
        if field.name == "default_node_label_expression":
            return inherited if may_use(own["accessible_node_labels"], inherited) else default
        if field.name == "default_application_lifetime":
            maximum = own["maximum_application_lifetime"]  # To Hadoop, no maximum is less than any default.
            return min(inherited, maximum) if maximum or self.defaults is Defaults.HADOOP else inherited
        return inherited
