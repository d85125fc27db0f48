"""Writes the PIR `.json` format from a graph's values. `pir_operators.py` says how each operator is spelled."""

from __future__ import annotations

import itertools
import json
import math
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from oarlock.errors import OarlockError, UnsupportedError
from oarlock.formats import pir_operators, pir_wholes
from oarlock.formats.control import MAX_NESTING
from oarlock.formats.pir import SPECIAL_FLOATS, TYPES
from oarlock.formats.program import TensorSpec
from oarlock.ir.dims import Atom, Dim, Expr, Shape, unknown, unknown_integer
from oarlock.ir.dtypes import INEXACT, INTEGERS, Array, float32, float64, int64
from oarlock.ir.graph import TensorType, Value, constant
from oarlock.ir.guards import Guard, Premises
from oarlock.ops.arguments import NeedsInputs, Unsettled
from oarlock.ops.base import listed, sizes
from oarlock.ops.elementwise import cast, equal, floor_divide, maximum, minimum, not_equal
from oarlock.ops.movement import concat
from oarlock.ops.reshaping import reshape
from oarlock.ops.spelling import keeper

VERSION = 4
"""Of the format, as Paddle 3.3 writes it."""
_SHORT = {name: short for short, name in TYPES.items()}
_PLACES = {"any": [0, 0, ""], "host": [1, 0, ""]}


class _Written(NamedTuple):
    number: int
    type: Any
    stops: bool


class Writer:
    """A value is written when something first needs it. A block sees what the blocks around it hold."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self._head: list[Any] = []
        self._ops: list[Any] = []
        self._written: ChainMap[Value, _Written] = ChainMap()
        self._lengths: ChainMap[Dim, Value] = ChainMap()
        self._holders: ChainMap[Dim, tuple[Value, int]] = ChainMap()
        """For a symbolic size, a tensor that has it and the axis."""
        self._computed: dict[Dim, tuple[Value, int]] = {}
        """For a size that the data decides, the tensor and the element that it is."""
        self._owners: dict[Dim, tuple[Value, int]] = {}
        """For such a size, the result of a whole operator that has it, written or not, and the axis."""
        self._premises, self._numbers, self._blocks = (
            Premises(final=True),
            itertools.count(1),
            itertools.count(1),
        )

    def input(self, spec: TensorSpec) -> Value:
        declared = TensorType(tuple(unknown() if size is None else size for size in spec.shape), spec.dtype)
        shape = "intarray", _declared(declared)
        attrs = {"name": spec.name, "shape": shape, "dtype": spec.dtype, "place": ("place", "any")}
        value: Value = self.op("data", [], declared, stops=spec.dtype not in INEXACT, **attrs)
        return value

    def parameter(self, name: str, array: Array, trainable: bool = False) -> Value:
        """A name that is taken gets a suffix."""
        name = next(
            free for n in itertools.count() if (free := f"{name}_{n}" if n else name) not in self.weights
        )
        value = Value(array.shape, array.dtype, name=name)
        written = self._written.maps[-1][value] = _Written(
            next(self._numbers), _type(value.type), not trainable
        )
        flags = {"A": [0, 1, int(trainable), name], "OA": [1, int(not trainable), int(trainable)]}
        self._head.append(
            {"#": "p", "DA": [], "O": {"%": written.number, "TT": written.type}, "QA": [], **flags}
        )
        self.weights[name] = array
        return value

    def traced(self, call: Any, values: Sequence[Value], wholes: bool = True) -> list[Value]:
        """The results of a call. Each size that the data decides becomes a symbol."""
        known, token = self._premises, keeper.set(self._kept if wholes else None)
        try:
            while True:
                known.questions = 0
                try:
                    with known.collecting():
                        results = list(call(*values))
                    break
                except Unsettled as pause:
                    known.answers[pause.question] = [self._settled(x, pause.as_sizes) for x in pause.values]
        except NeedsInputs:
            raise UnsupportedError(
                f"{call.name} cannot be exported: one of its settings or sizes must be fixed, and is not"
            ) from None
        except OarlockError as error:
            raise type(error)(f"{call.name}: {error}") from None
        finally:
            known.answers = {}
            keeper.reset(token)
        self._check_assumptions(call.name)
        return results

    def _check_assumptions(self, name: str) -> None:
        """A run of the saved model fails where what an operator took for granted does not hold."""
        guards, self._premises.unchecked = dict.fromkeys(self._premises.unchecked), []
        for guard in guards:
            warnings.warn(
                f"{name}: what it does depends on a size that may vary. The saved model takes the usual case, and "
                "fails an assertion in any other. Fix that size in the input_spec, or name only fixed axes",
                stacklevel=2,
            )
            self.op("assert", [self._holds(guard), []], [], summarize=("i64", -1))

    def _holds(self, guard: Guard) -> Value:
        size = self._length(guard.size)
        holds: Value = {"==": equal(size, 0), "!=": not_equal(size, 0), ">=": size >= 0}[guard.relation]
        return holds

    def fitted(self, value: Value, seen: Shape) -> Value:
        """The traced code saw these sizes and may have used the numbers among them, so a run must find those."""
        if value.ndim != len(seen):
            return value
        pairs = zip(value.shape, seen, strict=True)
        return reshape.to(
            value, tuple(n if isinstance(n, int) and isinstance(own, Expr) else own for own, n in pairs)
        )

    def _kept(self, name: str, arguments: dict[str, Any], results: Any) -> Any:
        kept = pir_wholes.kept(self, name, arguments, results)
        for value in pir_wholes.tensors(kept) if kept is not results and name in pir_wholes.COUNTING else ():
            self._owners.update(
                (size, (value, axis))
                for axis, size in enumerate(value.shape)
                if self.depends_on_data(size)
                and all(size not in x.shape for x in pir_wholes.tensors(arguments))
            )
        return kept

    def _settled(self, value: Value, as_sizes: bool) -> Value:
        if value.dtype not in INTEGERS or not (as_sizes or value.ndim == 0):
            return value
        assert isinstance(value.size, int)
        symbols = [unknown_integer() for _ in range(value.size)]
        self._computed |= {symbol: (value, at) for at, symbol in enumerate(symbols)}
        return sizes(np.array(symbols, object).reshape(np.array(value.shape, int)), value.dtype)

    def write(self, *values: Value) -> None:
        stack: list[tuple[Value, Callable[[], Any] | None]] = [(value, None) for value in reversed(values)]
        with self._premises.collecting():
            while stack:
                value, spell = stack.pop()
                if value in self._written:
                    continue
                if spell is None:
                    operands, spell = pir_operators.spelling(self, value)
                    stack += [(value, spell), *((operand, None) for operand in reversed(operands))]
                    continue
                for result, stand_in in spell():
                    self.write(stand_in)
                    self._written[result] = self._written[stand_in]
                self._check_assumptions(value.node.op.name if value.node else "constant")

    def op(
        self, kind: str, operands: Sequence[Any], results: Any, /, stops: Any = False, **attrs: Any
    ) -> Any:
        """Appends an operator. `results` is a type or a list of them, and an operand may be a list or None."""
        return self._append(f"1.{kind}", operands, results, stops, attrs)

    def _append(
        self, kind: str, operands: Sequence[Any], results: Any, stops: bool, attrs: dict[str, Any]
    ) -> Any:
        given = [self._operand(operand) for operand in operands]
        stops = stops or (kind != "1.data" and all(operand.stops for operand in given))
        values = [self._new(result, next(self._numbers), stops) for result in listed(results)]
        self._ops.append(_operator(kind, given, [self._written[value] for value in values], attrs))
        return values if isinstance(results, list) else values[0]

    def several(self, position: int, types: Sequence[TensorType]) -> list[Value]:
        """Makes a result of the latest operator a list of tensors, and takes that apart."""
        result = self._ops[-1]["O"][position]
        result["TT"] = {"#": "0.t_vec", "D": list(map(_type, types))}
        values = [self._new(declared, next(self._numbers), False) for declared in types]
        whole = _Written(result["%"], result["TT"], False)
        self._ops.append(_operator("0.split", [whole], [self._written[value] for value in values], {}))
        return values

    def _new(self, declared: TensorType, number: int, stops: bool) -> Value:
        value = Value(*declared, name=f"%{number}")
        self._written[value] = _Written(number, _type(declared), stops or declared.dtype not in INEXACT)
        self._holders.update(
            (n, (value, axis)) for axis, n in enumerate(declared.shape) if isinstance(n, Expr)
        )
        return value

    def _operand(self, operand: Value | list[Value] | None) -> _Written:
        if operand is None:
            return _Written(0, None, True)
        self.write(*listed(operand))
        if not isinstance(operand, list):
            return self._written[operand]
        parts = [self._written[part] for part in operand]
        vector = {"#": "0.t_vec", "D": [part.type for part in parts]}
        combined = _Written(next(self._numbers), vector, all(part.stops for part in parts))
        self._ops.append(_operator("0.combine", parts, [combined], {}))
        return combined

    def stops(self, value: Value) -> bool:
        """No gradient passes it."""
        return self._operand(value).stops

    def vector(self, elements: Sequence[Dim]) -> Value:
        """Sizes as an int64 tensor."""
        if not all(isinstance(size, int) for size in elements):
            return concat([self._length(size) for size in elements])
        result: Value = self.op(
            "full_int_array",
            [],
            TensorType((len(elements),), int64),
            value=("i64", list(elements)),
            dtype=int64,
            place=("place", "host"),
        )
        return result

    def depends_on_data(self, size: Dim) -> bool:
        return isinstance(size, Expr) and any(
            str(symbol) in atom.symbols for atoms in size.terms for atom in atoms for symbol in self._computed
        )

    def _length(self, size: Dim) -> Value:
        if size not in self._lengths:
            self.write(length := self._measured(size))
            self._lengths[size] = length
        return self._lengths[size]

    def _measured(self, size: Dim) -> Value:
        if isinstance(size, int):
            return self.vector([size])
        if held := self._holders.get(size) or self._owners.get(size):
            holder, at = held
            whole = self.op("shape64", [holder], TensorType((holder.ndim,), int64))
            return pir_operators.narrow(whole, 0, at, 1)
        if size in self._computed:
            holder, at = self._computed[size]
            return pir_operators.narrow(reshape.to(cast(holder, int64), (holder.size,)), 0, at, 1)
        (atoms, factor), *others = size.terms.items()
        if not others and factor == 1 and len(atoms) == 1:
            return self._function(atoms[0])
        terms = []
        for atoms, factor in size.terms.items():
            factors = [self._length(Expr({(atom,): 1})) for atom in atoms]
            factors += [self._length(factor)] if factor != 1 or not atoms else []
            terms.append(math.prod(factors[1:], start=factors[0]))
        total: Value = sum(terms[1:], terms[0])
        return total

    def _function(self, atom: Atom) -> Value:
        if not atom.args:
            raise UnsupportedError("a size that only a branch or a loop knows is used outside it")
        a, b = atom.args
        if atom.kind == "scaled" and isinstance(b, int):
            return cast(cast(self._length(a), float64) * constant(np.int64(b).view(float64)), int64)
        if atom.kind == "div" and not isinstance(b, int):
            return floor_divide(self._length(a), maximum(self._length(b), 1))
        return {"div": floor_divide, "max": maximum, "min": minimum}[atom.kind](
            self._length(a), self._length(b)
        )

    @contextmanager
    def _block(self, regions: list[Any]) -> Iterator[list[Any]]:
        if len(self._written.maps) > MAX_NESTING:
            raise UnsupportedError(f"branches and loops may be nested at most {MAX_NESTING} deep")
        outer = self._ops, self._written, self._lengths, self._holders
        self._ops, arguments = [], list[Any]()
        self._written, self._lengths, self._holders = (
            outer[1].new_child(),
            outer[2].new_child(),
            outer[3].new_child(),
        )
        regions.append(_region(next(self._blocks), self._ops, arguments))
        yield arguments
        self._ops, self._written, self._lengths, self._holders = outer

    def _yield(self, values: Sequence[Value]) -> None:
        """Paddle hands a yielded tensor on without copying it, so each must be the block's own."""
        copies = [self.op("assign", [value], value.type) for value in values]
        self._append("2.yield", copies, [], False, {})

    def branch(
        self, condition: Value, blocks: Sequence[Callable[[], list[Value]]], types: Sequence[TensorType]
    ) -> list[Value]:
        self.write(condition)
        regions: list[Any] = []
        for block in blocks:
            with self._block(regions):
                self._yield(block())
        return self._control("if", [condition], regions, types)

    def loop(
        self, first: Sequence[Value], body: Callable[[list[Value]], list[Value]], types: Sequence[TensorType]
    ) -> list[Value]:
        """`first` and the body's results are the condition and then the variables."""
        # Paddle's loop writes to its operands.
        own = [self.op("assign", [value], value.type) for value in first]
        regions: list[Any] = []
        with self._block(regions) as arguments:
            variables = [self._new(_anew(declared), -next(self._numbers), False) for declared in types]
            arguments += [{"#": self._written[x].number, "TT": self._written[x].type} for x in variables]
            self._yield(body(variables))
        return self._control("while", own, regions, types)

    def _control(
        self, kind: str, operands: Sequence[Value], regions: list[Any], types: Sequence[TensorType]
    ) -> list[Value]:
        values = [self._new(_anew(declared), next(self._numbers), False) for declared in types]
        given, results = ([self._written[value] for value in part] for part in (operands, values))
        self._ops.append({**_operator(f"1.{kind}", given, results, {}), "regions": regions})
        return values

    def _copy_unfoldable(self, source: _Written) -> _Written:
        """Appends a copy that Paddle cannot constant-fold, because its destination comes from `assign_value`."""
        attrs = {"shape": [1], "dtype": float32, "place": ("place", "any"), "values": ("f64", [0.0])}
        destination = self._written[self.op("assign_value", [], TensorType((1,), float32), **attrs)]
        copy = source._replace(number=next(self._numbers))
        self._ops.append(_operator("1.assign_out_", [source, destination], [copy], {}))
        return copy

    def _protect_state(self) -> None:
        """Routes each read and write of a state variable through `_copy_unfoldable`.

        Paddle's predictor evaluates an operator at load time if its operands are all parameters or constants,
        even if the program overwrites one of them.
        """
        ops, self._ops = self._ops, []
        writes = [op for op in ops if op["#"] == "1.assign_out_"]
        by_number = {written.number: written for written in self._written.values()}
        state_numbers = [op["I"][1]["%"] for op in writes]
        copies = {number: self._copy_unfoldable(by_number[number]) for number in state_numbers}
        for op in ops:
            operands = list(_iter_operands([op]))
            if op["#"] == "1.assign_out_":
                source = by_number[operands[0]["%"]]
                operands[0]["%"] = self._copy_unfoldable(copies.get(source.number, source)).number
            else:
                for operand in operands:
                    operand["%"] = copies[operand["%"]].number if operand["%"] in copies else operand["%"]
            self._ops.append(op)

    def finished(self, outputs: Sequence[tuple[str, Value]], readable: bool = False) -> bytes:
        taken = {op["O"]["%"] for op in self._head} | {
            op["O"][0]["%"] for op in self._ops if op["#"] == "1.data"
        }
        kinds: set[Any] = set()
        for column, (name, value) in enumerate(outputs):
            # Paddle names a fetched tensor after its output, so it cannot be a weight, an input or another output.
            if (value.dtype, value.ndim) in kinds:
                value = pir_operators.distinct_copy(self, value, column)
            elif self._operand(value).number in taken or value.data is not None:
                value = self.op("assign", [value], value.type)
            kinds.add((value.dtype, value.ndim))
            self.op("fetch", [value], _anew(value.type), name=name, col=column)
            self._ops[-1]["OA"].append({"AT": _attribute([True]), "N": "persistable"})
        self._protect_state()
        document = {
            "base_code": {"magic": "pir", "trainable": True, "version": VERSION},
            "program": {"regions": [_region(0, self._head + self._ops, [])]},
        }
        return json.dumps(document, indent=2 if readable else None, separators=(",", ":")).encode()


def _iter_operands(ops: Sequence[Any]) -> Iterator[Any]:
    """Yields the operands of the operators, and of those in their blocks."""
    for op in ops:
        yield from op["I"]
        for region in op.get("regions", ()):
            yield from _iter_operands(region["blocks"][0]["ops"])


def _anew(declared: TensorType) -> TensorType:
    return TensorType(
        tuple(size if isinstance(size, int) else unknown() for size in declared.shape), declared.dtype
    )


def _declared(declared: TensorType) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in declared.shape]


def _type(declared: TensorType) -> Any:
    element = {"#": f"0.t_{_SHORT.get(declared.dtype.name, declared.dtype.name)}"}
    return {"#": "0.t_dtensor", "D": [element, _declared(declared), "NCHW", [], 0]}


def _region(number: int, ops: list[Any], arguments: list[Any]) -> Any:
    return {"#": f"region_{number}", "blocks": [{"#": f"block_{number}", "args": arguments, "ops": ops}]}


def _operator(
    kind: str, operands: Sequence[_Written], results: Sequence[_Written], attrs: dict[str, Any]
) -> Any:
    stops = [{"AT": _attribute([result.stops for result in results]), "N": "stop_gradient"}]
    return {
        "#": kind,
        "A": [{"AT": _attribute(attr), "N": name} for name, attr in attrs.items()],
        "I": [{"%": operand.number} for operand in operands],
        "O": [{"%": result.number, "TT": result.type} for result in results],
        "OA": stops if results else [],
    }


def _attribute(attr: Any, kind: str = "") -> Any:
    """Numbers are 32 bits wide, unless they come in a pair after another of PIR's kinds."""
    if isinstance(attr, tuple):
        kind, attr = attr
        if kind in ("intarray", "place"):
            return {"#": f"1.a_{kind}", "D": _PLACES[attr] if kind == "place" else attr}
    if isinstance(attr, list):
        return {"#": "0.a_array", "D": [_attribute(item, kind) for item in attr]}
    if isinstance(attr, np.dtype):
        return {"#": "1.a_dtype", "D": attr.name}
    tag = "0.a_" + (kind or {bool: "bool", int: "i32", float: "f32", str: "str"}[type(attr)])
    if isinstance(attr, float) and not math.isfinite(attr):
        return {"#": tag, "VD": next(name for name, x in SPECIAL_FLOATS.items() if str(x) == str(attr))}
    return {"#": tag, "D": attr}
