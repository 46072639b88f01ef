"""Finds text that is not UTF-8, which proto2 lets through and then hands back as bytes.

proto3 refuses it, so each message has a proto3 twin with only its text fields, and is parsed as that too.
That costs a fraction of walking the message in Python.
"""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

_Field = descriptor_pb2.FieldDescriptorProto


def printable(text: str) -> str:
    """Escapes the bytes in `text` that are not UTF-8, which a protobuf string cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


@functools.cache
def strict_twin(original: Any) -> type[Message] | None:
    """Returns the proto3 twin of a message class, or None if the message can hold no text."""
    file = descriptor_pb2.FileDescriptorProto(name="twin.proto", syntax="proto3")
    names: dict[str, str] = {}

    def add(descriptor: Any) -> str:
        if descriptor.full_name not in names:
            names[descriptor.full_name] = f"M{len(names)}"
            twin = file.message_type.add(name=names[descriptor.full_name])
            for field in descriptor.fields:
                if field.type in (_Field.TYPE_STRING, _Field.TYPE_MESSAGE):
                    twin.field.add(
                        name=f"f{field.number}",
                        number=field.number,
                        label=_Field.LABEL_OPTIONAL,
                        type=field.type,
                        type_name=f".{add(field.message_type)}" if field.message_type else None,
                    )
        return names[descriptor.full_name]

    root, pool = add(original.DESCRIPTOR), descriptor_pool.DescriptorPool()
    if not any(field.type == _Field.TYPE_STRING for twin in file.message_type for field in twin.field):
        return None
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))
