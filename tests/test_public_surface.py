"""The names, signatures, flags and wire fields that users rely on are those in public_surface.txt.

Adding to it is a promise, and changing or removing a line breaks one. After a change that is meant, rewrite it with
`.venv/bin/python -m tests.test_public_surface`.
"""

import enum
import inspect
import re
from pathlib import Path

import attrs
import pytest
from google.protobuf import descriptor_pb2

import am_client
import treadle.local
import yarn_common.plugin
from treadle.cli.commands import COMMANDS, parser_of
from yarn_common.wire import admin_pb2, ipc_pb2, lookups_pb2, methods, treadle_pb2, yarn_pb2

PINNED = Path(__file__).with_name("public_surface.txt")
DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    am_client: "users/writing-an-am.md",
    treadle.local: "reference/command-line.md",
    yarn_common.plugin: "operators/plugins.md",
}
# Their methods are the interface. Of a record, only the fields are.
ACTORS = ("AsyncClient", "AsyncMaster", "Client", "LocalCluster", "Master", "Plugin")
# Users get these from a function, and do not make them.
NOT_CONSTRUCTED = ("AsyncMaster", "Master")
INTERNAL_FIELDS = {"Container": {"key", "token", "tags", "http_port"}, "Refusal": {"case"}}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])
    return re.sub(r"<function .*? at \w+>", "...", str(bare)) + " async" * inspect.iscoroutinefunction(function)


def members(cls):
    return sorted(name for name in vars(cls) if not name.startswith("_"))


def describe(name, thing):
    if inspect.isfunction(thing):
        yield name + signature(thing)
    elif not inspect.isclass(thing):
        yield f"{name} = {' | '.join(each.__name__ for each in thing.__args__)}"
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in thing)
    elif attrs.has(thing):
        fields = [each for each in attrs.fields(thing) if each.name not in INTERNAL_FIELDS.get(thing.__name__, ())]
        yield f"{name}: {', '.join(field.name + '=' * field.kw_only for field in fields)}"
    elif issubclass(thing, tuple):
        yield f"{name}: {', '.join(thing._fields)}"
    elif issubclass(thing, Exception):
        yield f"{name} is a TreadleError" if issubclass(thing.__base__, am_client.TreadleError) else name
    else:
        assert thing.__name__ in ACTORS
        yield name if thing.__name__ in NOT_CONSTRUCTED else name + signature(thing.__init__)
        for member in members(thing):
            value = getattr(thing, member)
            yield f"{name}.{member}" + (signature(value) if callable(value) else "")


def surface():
    for module in PAGES:
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for command in sorted(COMMANDS):
        flags = sorted(set(parser_of(command)._option_string_actions) - {"-h", "--help"})
        yield " ".join(["treadle", command, *flags])
    yield from sorted(wire())


def wire():
    """What is ours. Hadoop's part is held against its jars."""
    for method in vars(methods).values():
        if isinstance(method, methods.Method) and method.protocol == methods.TREADLE:
            yield f"wire {method.name}({method.request.__name__}) {method.response.__name__}"
    for module in (admin_pb2, ipc_pb2, lookups_pb2, treadle_pb2, yarn_pb2):
        for message in descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb).message_type:
            for field in message.field:
                if module is treadle_pb2 or field.number >= 1000:
                    kind = field.type_name.rpartition(".")[2] or field.Type.Name(field.type)[5:].lower()
                    many = "[]" * (field.label == field.LABEL_REPEATED)
                    yield f"wire {message.name}.{field.name} = {field.number}: {kind}{many}"


def test_the_surface_is_as_promised():
    assert list(surface()) == PINNED.read_text().splitlines()


@pytest.mark.parametrize("module", PAGES, ids=lambda module: module.__name__)
def test_the_manual_names_all_of_it(module):
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (DOCS / PAGES[module]).read_text("utf-8")))
    actions = [member for name in module.__all__ if name in ACTORS for member in members(getattr(module, name))]
    assert set(module.__all__ + actions) - set(re.findall(r"\w+", quoted)) == set()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
