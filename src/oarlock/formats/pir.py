"""Reads the PIR `.json` format."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any

from oarlock.errors import ModelError, UnsupportedError
from oarlock.formats import control, pir_primitives, tensor_arrays
from oarlock.formats.program import Instruction, Program, TensorSpec, Variable, refuse
from oarlock.formats.state import updates_running_statistics
from oarlock.ir.dtypes import as_dtype
from oarlock.ops.spelling import PIR, Entry, Pir

TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{"bf16": "bfloat16", "ui8": "uint8", "c64": "complex64", "c128": "complex128"},
}
SPECIAL_FLOATS = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_INERT = {
    "struct_name",
    "place",
    "stop_gradient",
    "persistable",
    "op_role",
    "chunk_id",
    "use_cudnn",
    "origin_id",
}
_NAME_ATTRIBUTES = {"0.set_parameter": "parameter_name", "0.shadow_output": "output_name"}
"""Operators that store their operand in a named variable, and the attribute that holds the name."""

# PIR passes a list of tensors as one value, and has operators that make one and take it apart.
_LISTS = {
    "0.combine": (Entry(lambda **parts: list(parts.values())), None),
    "0.split": (Entry(lambda x: tuple(x)), Pir("")),
    "0.slice": (Entry(lambda x, index: x[index]), Pir("")),
}


def read(source: str, data: bytes) -> Program:
    document = json.loads(data)
    if document["base_code"]["magic"] != "pir":
        raise ModelError("it is JSON, but not a PIR program")
    reader = _Reader(Program(source))
    reader.program.instructions, _ = reader.block(document["program"]["regions"][0], 0)
    refuse(source, reader.unsupported)
    reader.program.outputs = [output for _, output in sorted(reader.fetched.items())]
    return reader.program


class _Reader:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.variables: dict[int, str] = {}
        """The name of each value that is not called after its number."""
        self.fetched: dict[int, tuple[str, str]] = {}
        self.unsupported: list[str] = []

    def names(self, values: Any, key: str = "%") -> list[str]:
        return [self.variables.get(value[key], f"%{value[key]}") for value in values]

    def block(self, region: Any, depth: int) -> tuple[list[Instruction], list[str]]:
        """The instructions of a region's one block, and the variables that it yields."""
        control.need_shallow(depth)
        instructions: list[Instruction] = []
        yielded: list[str] = []
        for op in (op for block in region["blocks"] for op in block["ops"]):
            if op["#"] == "2.yield":
                yielded = self.names(op["I"])
                continue
            try:
                instructions += self.operation(op, depth)
            except UnsupportedError as error:
                self.unsupported.append(str(error))
        return instructions, yielded

    def operation(self, op: Any, depth: int) -> list[Instruction]:
        kind, program = op["#"], self.program
        if kind == "p" and "__non_persistable" in op["A"][3]:
            # A recurrent layer's dropout state, which the weights leave out and nothing here reads.
            return [Instruction("parameter", PIR["full"][0], {"shape": [0]}, self.names([op["O"]]))]
        if kind == "p":
            program.parameters.append(_spec(op["A"][3], op["O"]))
            program.frozen |= {op["A"][3]} if op.get("OA", [])[1:2] == [1] else set()
            self.variables[op["O"]["%"]] = op["A"][3]
            return []
        attrs, operands = _attributes(op.get("A", ())), self.names(op.get("I", ()))
        if kind in ("1.data", "1.feed"):
            stored = any(_attributes(op.get("OA", ())).get("persistable", ()))
            (program.parameters if stored else program.inputs).append(_spec(attrs["name"], op["O"][0]))
            self.variables[op["O"][0]["%"]] = attrs["name"]
            return []
        if kind == "1.fetch":
            self.fetched[attrs["col"]] = attrs["name"], operands[0]
            if op["O"][0]["TT"]["#"] == "0.t_dtensor":
                program.declared[attrs["name"]] = _spec(attrs["name"], op["O"][0])
            return []
        results = self.names(op.get("O", ()))
        if kind == "1.if":
            blocks = [self.block(region, depth + 1) for region in op["regions"]]
            then, otherwise = (body + control.copies(yielded, results) for body, yielded in blocks)
            return control.branch(operands[0], then, otherwise)
        if kind == "1.while":
            (region,) = op["regions"]
            arguments = self.names(region["blocks"][0]["args"], "#")
            carried = [f"condition {id(op)}", *arguments]
            self.variables |= {value["%"]: name for value, name in zip(op["O"], arguments, strict=False)}
            body, yielded = self.block(region, depth + 1)
            body += control.copies(yielded, carried)
            return control.copies(operands, carried) + control.loop(carried[0], body)
        for region in op.get("regions", ()):
            self.block(region, depth + 1)  # So that the list of unsupported operators is whole.
        if kind == "1.assign_out_":
            self.variables[op["O"][0]["%"]] = operands[1]
            return control.copies(operands[:1], operands[1:])
        if kind in _NAME_ATTRIBUTES:
            return control.copies(operands, [attrs[_NAME_ATTRIBUTES[kind]]])
        if kind.endswith("_") and "batch_norm" not in kind and operands:
            # The result takes the first operand's place.
            results[0] = self.variables[op["O"][0]["%"]] = operands[0]
        if kind == "1.full_":
            operands = []  # Its one operand is the destination.
        given = [None if name == "%0" else Variable(name) for name in operands]
        instruction = _instruction(kind, given, attrs, results)
        if kind.endswith("_") and updates_running_statistics(instruction):
            # The second and third results overwrite the running mean and variance.
            self.variables |= {op["O"][index]["%"]: operands[index] for index in (1, 2)}
            instruction = dataclasses.replace(instruction, results=self.names(op["O"]))
        return [instruction]


def _spec(name: str, value: Any) -> TensorSpec:
    element, sizes, *_ = value["TT"]["D"]
    short = element["#"].removeprefix("0.t_")
    return TensorSpec.of(name, sizes, as_dtype(TYPES.get(short, short)))


def _attributes(entries: Any) -> dict[str, Any]:
    return {entry["N"]: _attribute(entry["AT"]) for entry in entries}


def _attribute(attr: Any) -> Any:
    if "VD" in attr:
        return SPECIAL_FLOATS[attr["VD"]]
    if attr["#"] == "1.a_dtype":
        # These are C's names. In Python they mean the wider types.
        return {"float": "float32", "int": "int32"}.get(attr["D"], attr["D"])
    if attr["#"] == "1.a_scalar":
        return attr["D"][-1]
    return list(map(_attribute, attr["D"])) if attr["#"] == "0.a_array" else attr.get("D")


def _instruction(
    kind: str, operands: list[Variable | None], attrs: dict[str, Any], results: list[str]
) -> Instruction:
    dialect, _, name = kind.partition(".")
    tables = (PIR, tensor_arrays.PIR, pir_primitives.PIR) if dialect == "1" else ()
    keys = (name, name.removesuffix("_"))
    found = next((table[key] for table in tables for key in keys if key in table), _LISTS.get(kind))
    if found is None:
        raise UnsupportedError(name or dialect)
    entry, spelling = found
    if spelling is None:
        return Instruction(
            name, entry, {str(index): operand for index, operand in enumerate(operands)}, results
        )
    # Older programs give as an attribute what newer ones give as a last operand.
    if len(operands) > len(spelling.operands):
        raise UnsupportedError(f"{name} with {len(operands)} operands")
    arguments = {
        spelling.parameters.get(key, key): attr
        for key, attr in attrs.items()
        if key not in _INERT and key not in spelling.inert
    }
    if refused := arguments.keys() - entry.signature.parameters.keys():
        raise UnsupportedError(f"{name} with {' and '.join(sorted(refused))}")
    arguments.update(
        {key: operand for key, operand in zip(spelling.operands, operands, strict=False) if operand}
    )
    on_host = not tensor_arrays.PIR.keys().isdisjoint(keys)
    return Instruction(name, entry, arguments, results, on_host=on_host)
