"""Decodes the scalars of one event. Only the fields that they need are declared, and protobuf skips the others."""

import struct
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
_MESSAGES = {
    "Event": {1: "double wall_time", 2: "int64 step", 5: "Summary summary"},
    "Summary": {1: "repeated Value value"},
    "Value": {1: "bytes tag", 2: "float simple_value", 8: "Tensor tensor", 9: "Metadata metadata"},
    "Metadata": {1: "Plugin plugin_data"},
    "Plugin": {1: "bytes plugin_name"},
    "Tensor": {
        1: "int32 dtype",
        2: "Shape tensor_shape",
        4: "bytes tensor_content",
        5: "repeated float float_val",
        6: "repeated double double_val",
        7: "repeated int32 int_val",
        10: "repeated int64 int64_val",
        13: "repeated int32 half_val",
    },
    "Shape": {2: "repeated bytes dim"},
}
_HALF, _BFLOAT16 = 19, 14
_TYPES = {1: ("<f", "float_val"), 2: ("<d", "double_val"), 3: ("<i", "int_val"), 9: ("<q", "int64_val")}
_TYPES |= dict.fromkeys((_HALF, _BFLOAT16), ("<H", "half_val"))
"""By TensorFlow's DataType: the format of `tensor_content`, and the field that may hold the value instead."""


class Scalars(NamedTuple):
    time: float
    step: int
    values: dict[str, float]


@cache
def _event_class() -> Any:
    """In a pool of its own, so that it never clashes with TensorBoard's."""
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", package="events", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field_name = declaration.split()
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".events.{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("events.Event"))


def decode(data: bytes) -> Scalars | None:
    """None if it is no event."""
    try:
        event = _event_class().FromString(data)
    except DecodeError:
        return None
    found = ((value.tag.decode(errors="replace"), _number(value)) for value in event.summary.value)
    return Scalars(event.wall_time, event.step, {tag: number for tag, number in found if number is not None})


def _number(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return _shortest(value.simple_value)
    tensor = value.tensor
    if value.metadata.plugin_data.plugin_name not in (b"", b"scalars"):
        return None
    if tensor.dtype not in _TYPES or tensor.tensor_shape.dim:
        return None
    layout, field = _TYPES[tensor.dtype]
    packed = len(tensor.tensor_content) == struct.calcsize(layout)
    if len(numbers := struct.unpack(layout, tensor.tensor_content) if packed else getattr(tensor, field)) != 1:
        return None
    if tensor.dtype in (_HALF, _BFLOAT16):
        bits = struct.pack("<H", numbers[0] & 0xFFFF)
        return float((struct.unpack("<e", bits) if tensor.dtype == _HALF else struct.unpack("<f", b"\0\0" + bits))[0])
    return _shortest(numbers[0]) if layout == "<f" else float(numbers[0])


def _shortest(single: float) -> float:
    """0.1, and not the 0.10000000149 that it became in 32 bits."""
    if abs(single) < 1e38:
        for digits in (6, 7, 8):
            if struct.pack("<f", rounded := float(f"{single:.{digits}g}")) == struct.pack("<f", single):
                return rounded
    return single
