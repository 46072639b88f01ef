"""What the files say, parsed but with no default filled in. YAML and XML both read into this."""

from typing import Any

import attrs

from yarn_common.config.settings.model import Config, Defaults
from yarn_common.config.settings.queues import QueueConfig
from yarn_common.documents.codec import InvalidDocument, KeyPath
from yarn_common.errors import InvalidInput


@attrs.frozen
class AtKeys:
    """A place in a YAML document. Whoever read the file turns it into a line."""

    keys: KeyPath = ()

    def __truediv__(self, key: str) -> "AtKeys":
        return AtKeys((*self.keys, key))

    def fault(self, problem: str) -> InvalidInput:
        return InvalidDocument(self.keys, problem)


@attrs.frozen
class AtLine:
    """A place in an XML file, and the property there."""

    file: str
    line: int | None = None
    name: str = ""

    def fault(self, problem: str) -> InvalidInput:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return InvalidInput(f"{place}: {self.name}: {problem}" if self.name else f"{place}: {problem}")


Origin = AtKeys | AtLine


@attrs.define
class Draft:
    """One record. Everything is by the name of its field."""

    cls: type
    origin: Origin = AtKeys()
    values: dict[str, Any] = attrs.Factory(dict)
    origins: dict[str, Origin] = attrs.Factory(dict)
    sections: dict[str, "Draft"] = attrs.Factory(dict)
    named: dict[str, dict[str, "Draft"]] = attrs.Factory(dict)

    def set(self, name: str, value: Any, origin: Origin) -> None:
        self.values[name] = value
        self.origins[name] = origin

    def origin_of(self, *names: str) -> Origin:
        """Where the first of these settings that is written is, or else where the record is."""
        return next((self.origins[name] for name in names if name in self.origins), self.origin)

    def section(self, name: str, cls: type) -> "Draft":
        return self.sections.setdefault(name, Draft(cls, self.origin))

    def entry(self, name: str, key: str, cls: type, origin: Origin) -> "Draft":
        return self.named.setdefault(name, {}).setdefault(key, Draft(cls, origin))


@attrs.define
class QueueDraft(Draft):
    cls: type = QueueConfig
    children: dict[str, "QueueDraft"] = attrs.Factory(dict)
    templates: dict[str, "QueueDraft"] = attrs.Factory(dict)
    allow_zero_sum: bool = False

    def add_template(self, name: str, origin: Origin) -> "QueueDraft":
        """Whatever may make a parent may make a leaf, and so may that parent."""
        template = self.templates.setdefault(name, QueueDraft(origin=origin))
        if name == "parent_template":
            self.add_template("leaf_template", origin)
            template.add_template("leaf_template", origin)
        return template

    def add_child(self, name: str, origin: Origin) -> "QueueDraft":
        if not name or not name.isprintable() or set(name) & set(" .,/$*"):
            raise origin.fault(f"{name!r} cannot name a queue. Use no space and none of . , / $ *")
        return self.children.setdefault(name, QueueDraft(origin=origin))


@attrs.define
class ConfigDraft(Draft):
    cls: type = Config
    root: QueueDraft = attrs.Factory(QueueDraft)
    every_queue: Draft = attrs.Factory(lambda: Draft(QueueConfig))
    from_xml: bool = False
    # Kept as the errors that they would be, so that they are located in the same way.
    warnings: list[InvalidInput] = attrs.Factory(list)

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.values.get("defaults", Defaults.HADOOP if self.from_xml else Defaults.TREADLE))

    @property
    def mixed_modes(self) -> bool:
        return not self.values.get("legacy_queue_mode", True)

    @property
    def strict(self) -> bool:
        """Whether these are Hadoop's own files, where a queue that gives no capacity has none."""
        return self.from_xml and self.defaults is Defaults.HADOOP

    def warn(self, origin: Origin, problem: str) -> None:
        self.warnings.append(origin.fault(problem))
