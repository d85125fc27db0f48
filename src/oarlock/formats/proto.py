"""The protobuf messages of the legacy format, with the fields that Oarlock reads."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "name number type". A star marks a repeated field, and enums are read as integers.
_MESSAGES = {
    "Program": "blocks 1 *Block",
    "Block": "vars 3 *Var, ops 4 *Op",
    "Var": "name 1 string, type 2 VarType, persistable 3 bool",
    "VarType": "kind 1 int32, dense 3 Dense",
    "Dense": "tensor 1 Tensor",
    "Tensor": "dtype 1 int32, dims 2 *int64",
    "Op": "inputs 1 *Slot, outputs 2 *Slot, type 3 string, attrs 4 *Attr",
    "Slot": "name 1 string, variables 2 *string",
    "Attr": "name 1 string, kind 2 int32, int 3 int32, float 4 float, string 5 string, ints 6 *int32, "
    "floats 7 *float, strings 8 *string, bool 10 bool, bools 11 *bool, block 12 int32, long 13 int64, "
    "blocks 14 *int32, longs 15 *int64, doubles 16 *double, var 17 string, vars 18 *string, "
    "double 19 double, scalar 20 Scalar, scalars 21 *Scalar",
    "Scalar": "kind 1 int32, bool 2 bool, long 3 int64, double 4 double, complex 5 Complex",
    "Complex": "real 1 double, imag 2 double",
}


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="oarlock.proto", package="oarlock")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, spelled_type in map(str.split, fields.split(",")):
            kind = spelled_type.lstrip("*")
            field = message.field.add(name=name, number=int(number))
            field.label = field_type.LABEL_OPTIONAL if kind == spelled_type else field_type.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".oarlock.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def parse(message: str, data: bytes) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"oarlock.{message}")).FromString(
        data
    )
