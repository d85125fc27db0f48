"""Finds the names that each line of a function uses."""

from __future__ import annotations

import dis
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

REFLECTION_FUNCTIONS = frozenset(("getattr", "hasattr", "setattr", "delattr", "vars", "dir"))
_REFLECTION_ATTRIBUTES = frozenset((
    "__dict__", "__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__getstate__", "__reduce_ex__",
    "format", "format_map", "getattr_static", "getmembers",
))  # fmt: skip
_GLOBAL_OPERATIONS = re.compile(r"(LOAD|STORE|DELETE)_GLOBAL|LOAD_NAME|LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_OPERATIONS = re.compile(r"\w+_(ATTR|DEREF|CLASSDEREF)|LOAD_METHOD|IMPORT_FROM")
_SINGLE_LOAD = r"LOAD_(FAST|FAST_BORROW|FAST_CHECK|DEREF|GLOBAL|CONST|SMALL_INT|COMMON_CONSTANT) "
_LITERAL_NAME_CALL = re.compile(
    rf"LOAD_GLOBAL {_SINGLE_LOAD}(LOAD_ATTR )*(?P<name>LOAD_CONST )({_SINGLE_LOAD})?(PRE)?CALL "
)
"""A call such as `getattr(self.config, "scale", None)`."""


class LineUsage(NamedTuple):
    global_names: frozenset[str]
    attribute_names: frozenset[str]
    """It includes the names of closure variables."""
    imported_modules: frozenset[str]
    computes_names: bool
    """The line may use an attribute whose name is not a literal."""
    compares_identity: bool
    uses_whole_objects: bool
    """The line may test an object for equality, or convert it to text."""

    @property
    def compares_types(self) -> bool:
        """Whether it may be a test such as `type(x) is paddle.Tensor`, which a traced variable fails."""
        names = self.global_names | self.attribute_names
        return "type" in self.global_names and "Tensor" in names and "isinstance" not in names


class CodeUsage(NamedTuple):
    lines: dict[int, LineUsage]
    with_handler_offsets: frozenset[int]
    """The instructions that call `__exit__` for an exception."""


def _find_literal_name(instructions: Sequence[dis.Instruction]) -> str | None:
    """The attribute name of the `getattr`-like call that `instructions` start with, if it is a literal."""
    text = "".join(f"{instruction.opname} " for instruction in instructions)
    match = _LITERAL_NAME_CALL.match(text)
    name = instructions[text.count(" ", 0, match.start("name"))].argval if match else None
    return name if isinstance(name, str) else None


def _analyze_line(instructions: Sequence[dis.Instruction]) -> LineUsage:
    global_names, attribute_names, modules = set[str](), set[str](), set[str]()
    computes_names = compares_identity = False
    for index, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        if _GLOBAL_OPERATIONS.fullmatch(operation):
            global_names.add(name)
            if name in REFLECTION_FUNCTIONS:
                literal = _find_literal_name(instructions[index:])
                attribute_names.update([literal] if literal else [])
                computes_names |= literal is None
        elif _ATTRIBUTE_OPERATIONS.fullmatch(operation):
            attribute_names.add(name)
        elif operation == "IMPORT_NAME":
            modules.add(name)
        computes_names |= operation == "MATCH_CLASS"
        compares_identity |= operation == "IS_OP" and "CONST" not in instructions[index - 1].opname
    uses_whole_objects = not global_names.isdisjoint(("format", "repr", "str")) or any(
        each.opname.startswith(("CONTAINS_OP", "FORMAT_")) or each.argval in ("==", "!=")
        for each in instructions
    )
    computes_names |= not attribute_names.isdisjoint(_REFLECTION_ATTRIBUTES)
    return LineUsage(
        frozenset(global_names),
        frozenset(attribute_names),
        frozenset(modules),
        computes_names,
        compares_identity,
        uses_whole_objects,
    )


@lru_cache(maxsize=1024)
def analyze_code(code: CodeType) -> CodeUsage:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    instructions_by_line = defaultdict(list)
    for instruction in instructions:
        if instruction.positions and instruction.positions.lineno is not None:
            instructions_by_line[instruction.positions.lineno].append(instruction)
    offsets = (
        offset
        for previous, current in pairwise(instructions)
        if current.opname == "WITH_EXCEPT_START"
        for offset in (previous.offset, current.offset)
    )
    return CodeUsage(
        {line: _analyze_line(each) for line, each in instructions_by_line.items()}, frozenset(offsets)
    )
