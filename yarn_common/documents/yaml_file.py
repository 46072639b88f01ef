"""The one YAML reader, for configuration, job files and scenarios.

It builds plain data from the parser's events, so no tag can construct anything, and what a user wrote stays
as written. Keys are always text. Of the unquoted values only `true`, `false`, `null`, nothing at all and
decimal numbers are not text, and `str` of a number gives the text in the file. So `no`, `010`, `1:30`, `~`
and dates are text, and `1.10` does not turn into `1.1`.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

import attrs

from yarn_common.documents import codec
from yarn_common.documents.codec import InvalidDocument, KeyPath
from yarn_common.documents.text_file import MAX_BYTES, read_text
from yarn_common.errors import InvalidInput

T = TypeVar("T")

VERSION = 1
MAX_DEPTH = 100
MAX_VALUES = 2_000_000  # With every alias expanded.
# Lines take most of the memory. Past this many values they are kept only for two levels, such as a job's tasks.
MAX_LOCATED = 100_000

_WORDS = {"true": True, "false": False, "null": None, "": None}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,29}")
_DECIMAL = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "map", "seq"))}
_NO_CHILDREN: Mapping[str | int, "_Node"] = MappingProxyType({})
_COMMON_MISTAKES = {
    r"^ *\t": "has a tab. Indent with spaces, not tabs.",
    r"(^ *|:|-)\xa0": "has a no-break space, as text from a web page may. Type a plain one.",
    r"^```": "is a Markdown fence. Remove it.",
}


class _VerbatimFloat(float):
    """A number such as 1.10 that keeps its text, since it may turn out to be meant as text."""

    text: str

    def __repr__(self) -> str:
        return self.text


@attrs.frozen
class _Node:
    """A value with its line, and with its size and depth once aliases are expanded."""

    data: Any
    line: int
    children: Mapping[str | int, "_Node"] = _NO_CHILDREN
    size: int = 1
    depth: int = 0


@attrs.frozen
class YamlFile:
    """A YAML document's plain data, and the line on which each value stands."""

    path: Path
    _top: _Node

    @property
    def data(self) -> Any:
        return self._top.data

    def line_of(self, keys: KeyPath) -> int:
        """The line of the value at `keys`, or of the nearest thing around it that is in the file."""
        node = self._top
        for key in keys:
            if key not in node.children:
                break
            node = node.children[key]
        return node.line

    def locate(self, error: InvalidDocument) -> InvalidInput:
        """The same error, with the file's name and the value's line in front."""
        return InvalidInput(f"{self.path}:{self.line_of(error.path)}: {error}")


def read_yaml(path: Path | str) -> YamlFile:
    return parse_yaml(read_text(Path(path)), path)


def parse_yaml(text: str, name: Path | str) -> YamlFile:
    """Parses a YAML document from text. Errors give `name` in place of a file's."""
    if len(text) > MAX_BYTES:
        raise InvalidInput(f"{name} is larger than {MAX_BYTES // 1024**2} MiB, the most that is read.")
    return YamlFile(Path(name), _Builder(Path(name), text).document())


def load_yaml(path: Path | str, cls: type[T]) -> T:
    """Reads a file that starts with `version: 1` into a record."""
    file = read_yaml(path)
    try:
        return codec.structure(without_version(file.data), cls)
    except InvalidDocument as error:
        raise file.locate(error) from None


def without_version(data: object, *, required: bool = True) -> dict[str, Any]:
    """Checks a document's `version`, and returns the rest of it."""
    if not isinstance(data, Mapping):
        found = "This is empty" if data is None else "This does not hold keys with values"
        raise InvalidDocument((), f"{found}. Start it with the line `version: {VERSION}`.")
    if required and "version" not in data:
        raise InvalidDocument((), f"There is no version. Add the line `version: {VERSION}` at the top.")
    version = str(data.get("version", VERSION)).strip()
    if version not in (f"{VERSION}", f"{VERSION}.0"):
        if re.fullmatch(r"[0-9.]+", version) and re.match(r"[1-9]", version):
            problem = f"Version {version} needs a newer Treadle. This one reads version {VERSION}."
        else:
            problem = f"This is not a version. Write `version: {VERSION}`."
        raise InvalidDocument(("version",), problem)
    return {key: value for key, value in data.items() if key != "version"}


def _plain_value(text: str) -> object:
    """What an unquoted scalar stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if _WHOLE.fullmatch(text):
        return int(text)
    if not _DECIMAL.fullmatch(text):
        return text
    if repr(float(text)) == text:
        return float(text)
    number = _VerbatimFloat(text)
    number.text = text
    return number


class _Builder:
    """Builds a document's nodes from the parser's events, within the limits on depth and size."""

    def __init__(self, path: Path, text: str) -> None:
        import yaml  # Only a command that reads a file should pay for this import.

        self._yaml: Any = yaml
        self._path = path
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, _Node] = {}
        self._values = 0

    def document(self) -> _Node:
        top = _Node(None, 1)
        try:
            for event in self._events:
                if isinstance(event, self._yaml.DocumentStartEvent):
                    node = self._node(next(self._events), 0)
                    if node.data is not None and top.data is not None:
                        raise self._error(node.line, "A second document starts here. Keep one to a file.")
                    top = top if node.data is None else node
        except self._yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except self._yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, max(0, self._text.find(chr(max(0, error.character))))) + 1
            raise self._error(line, "There is a control character. Save the file as UTF-8 text.") from None
        return top

    def _error(self, line: int, problem: str) -> InvalidInput:
        return InvalidInput(f"{self._path}:{line}: {problem}")

    def _syntax_error(self, error: Any) -> InvalidInput:
        line = error.problem_mark.line + 1
        problem = f"This is not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            problem += f", {error.context} from line {error.context_mark.line + 1}"
        # A syntax error often shows only some lines after its cause, so the nearest suspect above it is named.
        for number, text in reversed(list(enumerate(self._text.splitlines()[:line], 1))[-5:]):
            for pattern, advice in _COMMON_MISTAKES.items():
                if re.search(pattern, text):
                    return self._error(line, f"{problem}. Line {number} {advice}")
        return self._error(line, f"{problem}. Check the indentation, and quote text that has : # or *.")

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, self._yaml.AliasEvent):
            if event.anchor not in self._anchors:
                problem = f"No &{event.anchor} comes before *{event.anchor}. If this is text, quote it."
                raise self._error(line, problem)
            node = self._anchors[event.anchor]
            self._count(line, node.size, depth + node.depth)
            return attrs.evolve(node, line=line)
        if event.tag not in _PLAIN_TAGS:
            raise self._error(line, f"The tag {event.tag} is not allowed. If this is text, quote it.")
        before = self._values
        self._count(line, 1, depth)
        if isinstance(event, self._yaml.ScalarEvent):
            plain = not event.style and event.tag is None
            node = _Node(_plain_value(event.value) if plain else event.value, line)
        else:
            is_list = isinstance(event, self._yaml.SequenceStartEvent)
            children = self._items(depth + 1) if is_list else self._entries(depth + 1)
            values = {key: child.data for key, child in children.items()}
            height = 1 + max((child.depth for child in children.values()), default=0)
            node = _Node(list(values.values()) if is_list else values, line, children, self._values - before, height)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, line: int, values: int, depth: int) -> None:
        self._values += values
        if depth > MAX_DEPTH:
            raise self._error(line, f"This is nested more than {MAX_DEPTH} levels deep.")
        if self._values > MAX_VALUES:
            raise self._error(line, f"With its aliases expanded, the file has over {MAX_VALUES:,} values.")

    def _items(self, depth: int) -> dict[str | int, _Node]:
        items: dict[str | int, _Node] = {}
        while not isinstance(event := next(self._events), self._yaml.SequenceEndEvent):
            items[len(items)] = self._node(event, depth)
        return items

    def _entries(self, depth: int) -> dict[str | int, _Node]:
        entries: dict[str | int, _Node] = {}
        merged: dict[str | int, _Node] = {}
        while not isinstance(key := next(self._events), self._yaml.MappingEndEvent):
            line = key.start_mark.line + 1
            if not isinstance(key, self._yaml.ScalarEvent):
                raise self._error(line, "A key must be plain text. Quote text that starts with { [ or *.")
            value = self._node(next(self._events), depth)
            if key.value == "<<" and not key.style:
                for source in value.children.values() if isinstance(value.data, list) else [value]:
                    if not isinstance(source.data, dict):
                        raise self._error(line, "Only keys with values can be merged with <<.")
                    merged |= {name: node for name, node in source.children.items() if name not in merged}
            elif key.value in entries:
                first = entries[key.value].line
                raise self._error(line, f"The key {key.value!r} is on line {first} too. Remove one of them.")
            else:
                children = value.children if depth < 2 or self._values <= MAX_LOCATED else _NO_CHILDREN
                entries[sys.intern(key.value)] = _Node(value.data, line, children, value.size, value.depth)
        return merged | entries
