"""Spells a built function as LLVM IR. No name or text from a model ever reaches it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache

import numpy as np

from oarlock.codegen.builder import Builder, Instruction
from oarlock.codegen.target import CACHE_LINE, Target
from oarlock.codegen.values import ADDRESS, Type, Val
from oarlock.ir.dtypes import DType, bool_, float32, int32

# The instruction for floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "index_div": ("", "udiv", "udiv"),
    "index_rem": ("", "urem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "below": ("", "icmp ult", "icmp ult"),
}
_IN_PTX = ("fmuladd", "sqrt", "floor", "ceil", "trunc", "rint", "fabs", "copysign")
"""The maths that a GPU has instructions for."""
_NO_INTRINSIC = ("erf",)


def _family(dtype: DType) -> int:
    return {"f": 0, "i": 1}.get(dtype.kind, 2)


@cache
def _type(type_: Type) -> str:
    dtype, lanes = type_
    if dtype.kind == "f":
        element = "float" if dtype == float32 else "double"
    else:
        element = "ptr" if dtype == ADDRESS else "i1" if dtype == bool_ else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _suffix(type_: Type) -> str:
    """How an intrinsic's name spells a type."""
    element = f"{'f' if type_.dtype.kind == 'f' else 'i'}{8 * type_.dtype.itemsize}"
    return element if type_.lanes == 1 else f"v{type_.lanes}{element}"


def _name(value: Val) -> str:
    if value.constant is None:
        return f"%v{value.id}"
    if value.dtype.kind == "f":
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", value.dtype.type(value.constant)).hex()
    else:
        text = str(int(value.constant))
    return text if value.lanes == 1 else f"splat ({_type(Type(value.dtype))} {text})"


def _typed(*values: Val) -> str:
    return ", ".join(f"{_type(value.type)} {_name(value)}" for value in values)


class _Printer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines: list[str] = []
        self.declared: dict[str, str] = {}
        self.count = 0

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def temporary(self, text: str) -> str:
        name = self.fresh("%t")
        self.lines.append(f"{name} = {text}")
        return name

    def block(self, instructions: Sequence[Instruction]) -> None:
        for op, result, args, detail in instructions:
            if op == "rem" and self.target.level == "ptx" and args[0].dtype.kind == "f":
                text = self._math(
                    args[0].type, "fmod", *args
                )  # PTX's own loses the bits of a large quotient.
            elif op in _BINARY:
                text = f"{_BINARY[op][_family(args[0].dtype)]} {_typed(args[0])}, {_name(args[1])}"
            else:
                text = getattr(self, f"_{op}")(None if result is None else result.type, detail, *args)
            self.lines.append(text if result is None else f"{_name(result)} = {text}")

    def function_call(self, name: str, returns: Type | None, *args: Val | str) -> str:
        spelled = [arg if isinstance(arg, str) else _typed(arg) for arg in args]
        types = [arg.split()[0] if isinstance(arg, str) else _type(arg.type) for arg in args]
        result = "void" if returns is None else _type(returns)
        self.declared[name] = f"declare {result} @{name}({', '.join(types)})"
        return f"call {result} @{name}({', '.join(spelled)})"

    def _extreme(self, name: str, type_: Type, a: Val, b: Val) -> str:
        if type_.dtype.kind != "f":
            return self.function_call(
                f"llvm.{'su'[_family(type_.dtype) - 1]}{name}.{_suffix(type_)}", type_, a, b
            )
        wins = self.temporary(f"fcmp {'olt' if name == 'min' else 'ogt'} {_typed(a)}, {_name(b)}")
        return f"select {_type(Type(bool_, type_.lanes))} {wins}, {_typed(a, b)}"

    def _min(self, type_: Type, _: None, a: Val, b: Val) -> str:
        return self._extreme("min", type_, a, b)

    def _max(self, type_: Type, _: None, a: Val, b: Val) -> str:
        return self._extreme("max", type_, a, b)

    def _fma(self, type_: Type, _: None, *args: Val) -> str:
        return self._math(type_, "fmuladd", *args)

    def _math(self, type_: Type, name: str, *args: Val) -> str:
        is_ptx = self.target.level == "ptx"
        if name in _IN_PTX if is_ptx else name not in _NO_INTRINSIC:
            return self.function_call(f"llvm.{name}.{_suffix(type_)}", type_, *args)
        function, element = "__nv_" * is_ptx + name + "f" * (type_.dtype == float32), Type(type_.dtype)
        if type_.lanes == 1:
            return self.function_call(function, type_, *args)
        vector = "poison"
        for lane in range(type_.lanes):
            scalars = [f"{_type(element)} {self.temporary(self._lane(element, lane, arg))}" for arg in args]
            result = f"{_type(element)} {self.temporary(self.function_call(function, element, *scalars))}"
            vector = self.temporary(f"insertelement {_type(type_)} {vector}, {result}, i32 {lane}")
        return f"bitcast {_type(type_)} {vector} to {_type(type_)}"

    def _work_item(self, type_: Type, _: None) -> str:
        def register(name: str) -> str:
            narrow = self.temporary(self.function_call(f"llvm.nvvm.read.ptx.sreg.{name}.x", Type(int32)))
            return self.temporary(f"zext i32 {narrow} to i64")

        first = self.temporary(f"mul i64 {register('ctaid')}, {register('ntid')}")
        return f"add i64 {first}, {register('tid')}"

    def _select(self, type_: Type, _: None, *args: Val) -> str:
        return f"select {_typed(*args)}"

    def _convert(self, type_: Type, _: None, x: Val) -> str:
        source, wanted = x.dtype, type_.dtype
        wider = wanted.itemsize > source.itemsize or source == bool_
        if ADDRESS in (source, wanted):
            op = "inttoptr" if wanted == ADDRESS else "ptrtoint"
        elif source.kind == "f" and wanted.kind != "f":
            return self.function_call(f"llvm.fptosi.sat.{_suffix(type_)}.{_suffix(x.type)}", type_, x)
        elif wanted.kind == "f":
            op = ("fpext" if wider else "fptrunc", "sitofp", "uitofp")[_family(source)]
        elif wider:
            op = "sext" if source.kind == "i" else "zext"
        else:
            op = "trunc" if wanted.itemsize < source.itemsize else "bitcast"
        return f"{op} {_typed(x)} to {_type(type_)}"

    def _bitcast(self, type_: Type, _: None, x: Val) -> str:
        return f"bitcast {_typed(x)} to {_type(type_)}"

    def _bits(self, type_: Type, _: None, mask: Val) -> str:
        return f"zext i{mask.lanes} {self.temporary(f'bitcast {_typed(mask)} to i{mask.lanes}')} to i64"

    def _splat(self, type_: Type, _: None, x: Val) -> str:
        vector = _type(type_)
        first = self.temporary(f"insertelement {vector} poison, {_typed(x)}, i32 0")
        return f"shufflevector {vector} {first}, {vector} poison, <{type_.lanes} x i32> zeroinitializer"

    def _lane(self, type_: Type, index: int, x: Val) -> str:
        return f"extractelement {_typed(x)}, i32 {index}"

    def _vector(self, type_: Type, _: None, *scalars: Val) -> str:
        vector = "zeroinitializer"
        for index, scalar in enumerate(scalars):
            vector = self.temporary(f"insertelement {_type(type_)} {vector}, {_typed(scalar)}, i32 {index}")
        return f"bitcast {_type(type_)} {vector} to {_type(type_)}"

    def _shuffle(self, type_: Type, picks: tuple[int, ...], a: Val, b: Val) -> str:
        return f"shufflevector {_typed(a, b)}, <{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"

    def _reserve(self, _: Type, contents: tuple[Type, int]) -> str:
        type_, count = contents
        return (
            f"alloca {_type(type_)}"
            if count == 1
            else f"alloca [{count} x {_type(type_)}], align {CACHE_LINE}"
        )

    def _get(self, type_: Type, _: None, cell: Val) -> str:
        return f"load {_type(type_)}, {_typed(cell)}"

    def _set(self, type_: None, _: None, cell: Val, value: Val) -> str:
        return f"store {_typed(value, cell)}"

    def _offset(self, _: Type, element: DType, address: Val, step: Val) -> str:
        return f"getelementptr i{8 * element.itemsize}, {_typed(address, step)}"

    def _load(self, type_: Type, _: None, address: Val, mask: Val | None = None) -> str:
        if mask is None:
            return f"load {_type(type_)}, {_typed(address)}, align {type_.dtype.itemsize}"
        zero = Val(mask.builder, type_, constant=0)
        return self.function_call(f"llvm.masked.load.{_suffix(type_)}.p0", type_, address, mask, zero)

    def _store(self, type_: None, _: None, address: Val, value: Val, mask: Val | None = None) -> str:
        if mask is None:
            return f"store {_typed(value, address)}, align {value.dtype.itemsize}"
        return self.function_call(f"llvm.masked.store.{_suffix(value.type)}.p0", None, value, address, mask)

    def _prefetch(self, type_: None, _: None, address: Val) -> str:
        return self.function_call("llvm.prefetch.p0", None, address, "i32 0", "i32 2", "i32 1")

    def _settle(self, type_: None, _: None, *vectors: Val) -> str:
        registers = "".join(f"{'v' if self.target.is_x86 else 'w'}," for _ in vectors)
        return f'call void asm sideeffect "", "{registers}~{{memory}}"({_typed(*vectors)})'

    def _call(self, type_: Type | None, name: str | None, *args: Val) -> str:
        if name:
            return self.function_call(name, type_, *args)
        return f"call {'void' if type_ is None else _type(type_)} {_name(args[0])}({_typed(*args[1:])})"

    def _atomic(self, _: Type | None, op: str, address: Val, *operands: Val) -> str:
        if op == "load":
            return f"load atomic i64, {_typed(address)} seq_cst, align 8"
        if op == "store":
            return f"store atomic {_typed(*operands, address)} release, align 8"
        if op == "cmpxchg":
            outcome = self.temporary(f"cmpxchg {_typed(address, *operands)} seq_cst seq_cst")
            return f"extractvalue {{i64, i1}} {outcome}, 0"
        return f"atomicrmw {op} {_typed(address, *operands)} seq_cst"

    def _if(self, type_: None, blocks: Sequence[Sequence[Instruction]], condition: Val) -> str:
        *labels, after = (self.fresh("b") for _ in range(3))
        self.lines.append(f"br {_typed(condition)}, label %{labels[0]}, label %{labels[1]}")
        for label, block in zip(labels, blocks, strict=True):
            self.lines.append(f"{label}:")
            self.block(block)
            self.lines.append(f"br label %{after}")
        return f"{after}:"

    def _while(self, type_: None, blocks: Sequence[Sequence[Instruction]], condition: Val) -> str:
        test, body, after = (self.fresh("b") for _ in range(3))
        self.lines += [f"br label %{test}", f"{test}:"]
        self.block(blocks[0])
        self.lines += [f"br {_typed(condition)}, label %{body}, label %{after}", f"{body}:"]
        self.block(blocks[1])
        self.lines.append(f"br label %{test}")
        return f"{after}:"

    def _data(self, _: Type, content: bytes) -> str:
        name, text = self.fresh("@data"), "".join(f"\\{byte:02x}" for byte in content)
        self.declared[name] = f'{name} = private constant [{len(content)} x i8] c"{text}", align 8'
        return f"bitcast ptr {name} to ptr"

    def _symbol(self, _: Type, name: str) -> str:
        self.declared.setdefault(name, f"declare void @{name}()")
        return f"ptrtoint ptr @{name} to i64"

    def _return(self, type_: None, _: None, *result: Val) -> str:
        return f"ret {_typed(*result) or 'void'}\n{self.fresh('b')}:"


def to_llvm(*functions: Builder) -> str:
    target = functions[0].target
    printer = _Printer(target)
    for function in functions:
        result = "void" if function.returns is None else _type(Type(function.returns))
        result = "ptx_kernel " * (target.level == "ptx") + result
        printer.lines.append(f"define {result} @{function.name}({_typed(*function.parameters)}) #0 {{")
        printer.block(function.storage + function.body)
        printer.lines.append("ret void\n}" if function.returns is None else "unreachable\n}")
    defined = {function.name for function in functions}
    bits = 8 * target.vector_bytes
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *printer.lines,
            *(text for name, text in printer.declared.items() if name not in defined),
            f'attributes #0 = {{ nounwind "no-builtins" "prefer-vector-width"="{bits}" '
            f'"min-legal-vector-width"="{bits}" }}',
        ]
    )
