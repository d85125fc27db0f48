"""Reads the legacy `.pdmodel` format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.errors import ModelError, UnsupportedError
from oarlock.formats import control, legacy_attributes, proto, tensor_arrays
from oarlock.formats.program import Instruction, Program, TensorSpec, Variable, refuse
from oarlock.ir.dtypes import as_dtype
from oarlock.ops.spelling import LEGACY, Legacy

DENSE_TENSOR, TENSOR_ARRAY = 7, 13
COMPLEX_SCALAR = 4

# The field that holds an attribute, in the order of the format's attribute kinds.
_FIELDS = (
    *("int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block"),
    *("long", "blocks", "longs", "doubles", "var", "vars", "double", "scalar", "scalars"),
)


def read(source: str, data: bytes) -> Program:
    blocks = proto.parse("Program", data).blocks
    if not blocks:
        raise ModelError("it holds no program")
    variables = {var.name: var for var in blocks[0].vars}

    def spec(name: str) -> TensorSpec:
        tensor = variables[name].type.dense.tensor
        return TensorSpec.of(name, tensor.dims, as_dtype(tensor.dtype))

    program = Program(source)
    program.parameters = [
        spec(name) for name, var in variables.items() if var.persistable and var.type.kind == DENSE_TENSOR
    ]
    columns: dict[str, dict[int, str]] = {"feed": {}, "fetch": {}}
    unsupported = []
    arrays = {var.name for block in blocks for var in block.vars if var.type.kind == TENSOR_ARRAY}
    unread = set(range(len(blocks)))

    def read_block(index: int, depth: int) -> list[Instruction]:
        control.need_shallow(depth)
        if index not in unread:
            raise ModelError(f"block {index} is missing or is used twice")
        unread.remove(index)
        made = [
            instruction("create_array", {}, {"Out": [var.name]}, {}, on_host=True)
            for var in blocks[index].vars
            if var.type.kind == TENSOR_ARRAY
        ]
        for op in blocks[index].ops:
            try:
                made += read_op(op, depth)
            except UnsupportedError as error:
                unsupported.append(str(error))
        return made

    def read_op(op: Any, depth: int) -> list[Instruction]:
        inputs, outputs = (
            {slot.name: list(slot.variables) for slot in slots} for slots in (op.inputs, op.outputs)
        )
        attrs = {attr.name: _attribute(attr) for attr in op.attrs if not attr.name.startswith("op_")}
        body = read_block(attrs["sub_block"], depth + 1) if "sub_block" in attrs else []
        if op.type in columns:
            columns[op.type][attrs["col"]] = (outputs["Out"] if op.type == "feed" else inputs["X"])[0]
            return []
        if op.type == "while":
            return control.loop(inputs["Condition"][0], body)
        if op.type in ("conditional_block", "conditional_block_infer") and attrs.get("is_scalar_condition"):
            return control.branch(inputs["Cond"][0], body, [])
        if op.type == "select_input" and len(inputs["X"]) == 2:
            first, second = (control.copies([name], outputs["Out"]) for name in inputs["X"])
            return control.branch(inputs["Mask"][0], second, first)
        if op.type == "write_to_array":
            inputs["Array"] = outputs["Out"]
        on_host = op.type == "assert" or any(not arrays.isdisjoint(names) for names in inputs.values())
        # Paddle's predictor puts every operator of a legacy program in test mode.
        return [instruction(op.type, inputs, outputs, {**attrs, "is_test": True}, on_host)]

    program.instructions = read_block(0, 0)
    refuse(source, unsupported)
    program.inputs = [spec(name) for _, name in sorted(columns["feed"].items())]
    program.outputs = [(name, name) for _, name in sorted(columns["fetch"].items())]
    program.declared = {
        name: spec(name)
        for name in columns["fetch"].values()
        if name in variables and variables[name].type.kind == DENSE_TENSOR
    }
    return program


def _attribute(attr: Any) -> Any:
    kind = _FIELDS[attr.kind]
    stored = getattr(attr, kind)
    convert = {"var": Variable, "scalar": _scalar}.get(kind.removesuffix("s"), lambda item: item)
    return list(map(convert, stored)) if kind.endswith("s") else convert(stored)


def _scalar(scalar: Any) -> Any:
    if scalar.kind == COMPLEX_SCALAR:
        return complex(scalar.complex.real, scalar.complex.imag)
    return getattr(scalar, {1: "bool", 2: "long", 3: "double"}[scalar.kind])


def instruction(
    name: str,
    inputs: Mapping[str, Sequence[str]],
    outputs: Mapping[str, Sequence[str]],
    attrs: Mapping[str, Any],
    on_host: bool = False,
) -> Instruction:
    """An operator given by its legacy name, the variables in its slots, and its attributes.

    An omitted attribute takes Paddle's default. An input that the operator does not implement is refused, and so
    is such an attribute if its value could change the result.
    """
    table = tensor_arrays.LEGACY if on_host else LEGACY
    if name not in table:
        raise UnsupportedError(f"{name} of a tensor array" if on_host else name)
    entry, spelling = table[name]
    attrs = legacy_attributes.fill_defaults(name, attrs)
    known = {source.lstrip("*") for sources in spelling.sources.values() for source in sources}
    refused = [slot for slot, variables in inputs.items() if variables and slot not in known]
    implemented = known | (entry.signature.parameters.keys() - spelling.sources.keys())
    refused += legacy_attributes.find_unsupported(name, attrs, implemented)
    if refused:
        raise UnsupportedError(f"{name} with {' and '.join(sorted(refused))}")

    arguments = {}
    for parameter in entry.signature.parameters:
        offers: list[Any] = []
        for source in spelling.sources.get(parameter, [parameter]):
            if variables := [Variable(variable) for variable in inputs.get(source.lstrip("*"), ())]:
                offers.append(variables if source.startswith("*") else variables[0])
            elif source in attrs:
                offers.append(attrs[source])
        if offers:
            filled = (offer for offer in offers if not isinstance(offer, list | str) or offer)
            arguments[parameter] = next(filled, offers[-1])
    results = [
        list(outputs.get(slot[1:], ())) if slot.startswith("*") else next(iter(outputs.get(slot, ())), None)
        for slot in spelling.returns
    ]
    return Instruction(name, entry, arguments, results, on_host=on_host, attributes=attrs)


def spelled_out(
    spelling: Legacy, arguments: Mapping[str, Any], is_tensor: Callable[[Any], bool]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The other way round: an operator's arguments as input slots and attributes."""
    inputs, attrs = {}, {}
    for parameter, argument in arguments.items():
        sources, many = spelling.sources.get(parameter, [parameter]), isinstance(argument, list)
        if is_tensor(argument[0] if many and argument else argument):
            inputs[next(source.lstrip("*") for source in sources if source.startswith("*") == many)] = (
                argument
            )
        else:
            attrs[sources[-1]] = argument
    return inputs, attrs
