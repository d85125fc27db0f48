"""Spells a built function as an OpenCL C kernel. No name or text from a model ever reaches it.

A vector becomes one scalar for each lane, which is how a GPU holds it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.codegen.builder import Builder, Instruction
from oarlock.codegen.values import ADDRESS, Type, Val
from oarlock.ir.dtypes import DType, bool_

PREAMBLE = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
"""

_WRAPPING = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "shl": "<<",
    "index_div": "/",
    "index_rem": "%",
    "below": "<",
}
"""Integers take these without a sign, since C leaves a signed overflow undefined."""
_PLAIN = {"div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shr": ">>"}
_PLAIN |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def _type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "bool" if dtype == bool_ else "u" * (dtype.kind == "u") + _INTEGERS[dtype.itemsize]


def _literal(number: float, dtype: DType) -> str:
    """As bits, so that every number is exact and infinity needs no name."""
    if dtype.kind != "f":
        return (
            f"(({_type(dtype)}){int(number) % 2**64:#x}UL)"
            if number < 0
            else f"(({_type(dtype)}){int(number)}UL)"
        )
    with np.errstate(over="ignore"):
        bits = dtype.type(number).view(f"u{dtype.itemsize}")
    return f"as_{_type(dtype)}({bits:#x}{'U' if dtype.itemsize == 4 else 'UL'})"


def _binary(op: str, dtype: DType, a: str, b: str) -> str:
    if op in ("min", "max"):
        return f"{a} {'<' if op == 'min' else '>'} {b} ? {a} : {b}"
    if dtype.kind == "f":
        return f"fmod({a}, {b})" if op == "rem" else f"{a} {(_WRAPPING | _PLAIN)[op]} {b}"
    if op in _PLAIN:
        return f"{a} {_PLAIN[op]} {b}"
    unsigned = "ulong" if dtype.itemsize == 8 else "uint"
    return f"({unsigned}){a} {_WRAPPING[op]} ({unsigned}){b}"


class _Printer:
    def __init__(self, function: Builder) -> None:
        self.lines: list[str] = []
        self.names = {value.id: [f"v{value.id}"] for value in function.parameters}
        self.spaces: dict[int, str] = {}
        """Of each address that is not in global memory."""

    def lanes(self, value: Val) -> list[str]:
        if value.constant is not None:
            return [_literal(value.constant, value.dtype)] * value.lanes
        return self.names[value.id]

    def pointer(self, address: Val, dtype: DType) -> str:
        return f"(({self.spaces.get(address.id, '__global')} {_type(dtype)}*){self.lanes(address)[0]})"

    def define(self, result: Val, expressions: Sequence[str]) -> None:
        type_ = _type(result.dtype)
        if result.dtype == ADDRESS:
            type_ = f"{self.spaces.get(result.id, '__global')} char*"
        self.names[result.id] = names = [f"v{result.id}_{lane}" for lane in range(len(expressions))]
        self.lines += [
            f"{type_} {name} = ({type_})({text});" for name, text in zip(names, expressions, strict=True)
        ]

    def block(self, instructions: Sequence[Instruction]) -> None:
        for op, result, args, detail in instructions:
            if hasattr(self, f"_{op}"):
                getattr(self, f"_{op}")(result, detail, *args)
                continue
            assert result is not None
            spread = [self.lanes(arg) * (result.lanes // arg.lanes) for arg in args]
            each = [
                self.scalar(op, result.dtype, args[0].dtype, detail, *xs) for xs in zip(*spread, strict=True)
            ]
            self.define(result, each)

    def scalar(self, op: str, dtype: DType, source: DType, detail: Any, *xs: str) -> str:
        if op in ("math", "fma"):
            return f"{detail or op}({', '.join(xs)})"
        if op == "select":
            return "{} ? {} : {}".format(*xs)
        if op == "bitcast":
            return f"as_{_type(dtype)}({xs[0]})"
        if op == "convert":
            return f"convert_{_type(dtype)}_sat({xs[0]})" if source.kind == "f" != dtype.kind else xs[0]
        return _binary(op, source, *xs)

    def _splat(self, result: Val, _: None, x: Val) -> None:
        self.names[result.id] = self.lanes(x) * result.lanes

    def _lane(self, result: Val, index: int, x: Val) -> None:
        self.names[result.id] = [self.lanes(x)[index]]

    def _vector(self, result: Val, _: None, *scalars: Val) -> None:
        zeros = [_literal(0, result.dtype)] * (result.lanes - len(scalars))
        self.names[result.id] = [self.lanes(scalar)[0] for scalar in scalars] + zeros

    def _shuffle(self, result: Val, picks: tuple[int, ...], a: Val, b: Val) -> None:
        self.names[result.id] = [(self.lanes(a) + self.lanes(b))[pick] for pick in picks]

    def _reserve(self, cell: Val, contents: tuple[Type, int]) -> None:
        (dtype, lanes), count = contents
        element = "__global char*" if dtype == ADDRESS else _type(dtype)
        self.lines.append(f"{element} v{cell.id}[{lanes * count}];")
        self.names[cell.id], self.spaces[cell.id] = [f"v{cell.id}"], "__private"

    def _get(self, result: Val, _: None, cell: Val) -> None:
        self.define(result, [f"v{cell.id}[{lane}]" for lane in range(result.lanes)])

    def _set(self, result: None, _: None, cell: Val, value: Val) -> None:
        self.lines += [f"v{cell.id}[{lane}] = {name};" for lane, name in enumerate(self.lanes(value))]

    def _offset(self, result: Val, element: DType, address: Val, step: Val) -> None:
        if address.id in self.spaces:
            self.spaces[result.id] = self.spaces[address.id]
        sized = np.dtype(f"i{element.itemsize}")
        self.define(result, [f"{self.pointer(address, sized)} + {self.lanes(step)[0]}"])

    def _load(self, result: Val, _: None, address: Val, mask: Val | None = None) -> None:
        reads = [f"{self.pointer(address, result.dtype)}[{lane}]" for lane in range(result.lanes)]
        if mask is not None:
            reads = [f"{wanted} ? {read} : 0" for wanted, read in zip(self.lanes(mask), reads, strict=True)]
        self.define(result, reads)

    def _store(self, result: None, _: None, address: Val, value: Val, mask: Val | None = None) -> None:
        for lane, name in enumerate(self.lanes(value)):
            condition = "" if mask is None else f"if ({self.lanes(mask)[lane]}) "
            self.lines.append(f"{condition}{self.pointer(address, value.dtype)}[{lane}] = {name};")

    def _prefetch(self, *_: object) -> None:
        """A hint for CPUs."""

    _settle = _prefetch

    def _work_item(self, result: Val, _: None) -> None:
        self.define(result, ["get_global_id(0)"])

    def _if(self, result: None, blocks: Sequence[Sequence[Instruction]], condition: Val) -> None:
        for opening, block in zip((f"if ({self.lanes(condition)[0]}) {{", "} else {"), blocks, strict=True):
            self.lines.append(opening)
            self.block(block)
        self.lines.append("}")

    def _while(self, result: None, blocks: Sequence[Sequence[Instruction]], condition: Val) -> None:
        self.lines.append("for (;;) {")
        self.block(blocks[0])
        self.lines.append(f"if (!{self.lanes(condition)[0]}) break;")
        self.block(blocks[1])
        self.lines.append("}")

    def _return(self, result: None, _: None) -> None:
        self.lines.append("return;")


def to_opencl(function: Builder) -> str:
    """It belongs after `PREAMBLE`."""
    printer = _Printer(function)
    printer.block(function.storage + function.body)
    parameters = ", ".join(
        f"{'__global char*' if value.dtype == ADDRESS else _type(value.dtype)} v{value.id}"
        for value in function.parameters
    )
    return "\n".join([f"__kernel void {function.name}({parameters}) {{", *printer.lines, "}"])
