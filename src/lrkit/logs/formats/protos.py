"""Parsers for the few fields of a protobuf message that are read. The others are skipped."""

from collections.abc import Callable, Mapping
from typing import Any

# For each message, its fields as a .proto file declares them, such as "repeated string key = 1".
Schema = Mapping[str, list[str]]


def parser(schema: Schema) -> Callable[[bytes], Any]:
    """Parses the first message of the schema. Bytes that are no such message give None."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    # Under proto3 a string that is not UTF-8 fails to parse, and does not come out as bytes.
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto3")
    for name, fields in schema.items():
        described = file.message_type.add(name=name)
        for declaration in fields:
            *repeated, kind, field_name, _, number = declaration.split()
            field = described.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    first = pool.FindMessageTypeByName(next(iter(schema)))
    from_bytes = message_factory.GetMessageClass(first).FromString

    def parse(data: bytes) -> Any:
        try:
            return from_bytes(data)
        except (message.DecodeError, UnicodeDecodeError):
            return None

    return parse
