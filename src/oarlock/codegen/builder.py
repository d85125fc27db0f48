"""Records a function as typed instructions in structured blocks, for a printer to spell out.

Python's own loops and conditions run while the function is built, so they unroll and specialise.
`loop`, `repeat` and `when` put loops and branches into the function.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from oarlock.codegen import halves
from oarlock.codegen.target import Target
from oarlock.codegen.values import ADDRESS, Index, Operand, Ptr, Type, Val, Var
from oarlock.ir.dims import Atom, Expr
from oarlock.ir.dtypes import (
    HALVES,
    Array,
    DType,
    bool_,
    float64,
    int16,
    int32,
    int64,
    uint8,
    working,
)

INDEX = Type(int64)
COMPARISONS = ("lt", "le", "eq", "ne", "below")

_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "index_div": lambda a, b: a // max(b, 1),
    "index_rem": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "below": lambda a, b: 0 <= a < b,
}
_IDENTITIES = {("add", 0), ("sub", 0), ("mul", 1), ("index_div", 1)}


class Instruction(NamedTuple):
    op: str
    result: Val | None
    args: tuple[Val, ...]
    detail: Any


class Builder:
    def __init__(
        self, name: str, parameters: Sequence[DType], target: Target, returns: DType | None = None
    ) -> None:
        self.name, self.target, self.returns = name, target, returns
        self._count = 0
        self.parameters = [self._fresh(Type(dtype)) for dtype in parameters]
        self.storage: list[Instruction] = []
        self.body: list[Instruction] = []
        self._block = self.body
        self.symbols: dict[str, Val] = {}
        """What each symbol of a symbolic size stands for."""
        self._atoms: list[dict[Atom, Val]] = [{}]

    def _fresh(self, type_: Type) -> Val:
        self._count += 1
        return Val(self, type_, self._count)

    def emit(self, op: str, type_: Type | None, *args: Val, detail: Any = None) -> Val:
        result = self._fresh(type_ or INDEX)
        self._block.append(Instruction(op, None if type_ is None else result, args, detail))
        return result

    # Values

    def value(self, operand: Operand, type_: Type) -> Val:
        """The operand as a value of that type; a scalar is repeated across the lanes."""
        if isinstance(operand, Expr):
            operand = self._polynomial(operand)
        if not isinstance(operand, Val):
            return Val(self, type_, constant=operand)
        assert operand.dtype == type_.dtype or type_.dtype in HALVES, f"{operand.type} is not {type_}"
        return self.splat(operand, type_.lanes)

    def index(self, size: Index) -> Val:
        return self.value(size, INDEX)

    def zeros(self, dtype: DType, lanes: int) -> Val:
        return self.value(0, Type(working(dtype), lanes))

    def splat(self, scalar: Val, lanes: int) -> Val:
        if scalar.lanes == lanes:
            return scalar
        if scalar.constant is not None:
            return Val(self, Type(scalar.dtype, lanes), constant=scalar.constant)
        return self.emit("splat", Type(scalar.dtype, lanes), scalar)

    def var(self, initial: Operand, type_: Type = INDEX) -> Var:
        return Var(initial if isinstance(initial, Val) else self.value(initial, type_))

    def _polynomial(self, size: Expr) -> Val:
        total = self.index(0)
        for atoms, factor in size.terms.items():
            term = self.index(factor)
            for atom in atoms:
                term = self.size_product(term, self._atom(atom))
            total = total + term
        return total

    def size_product(self, a: Val, b: Val) -> Val:
        return a * b

    def _atom(self, atom: Atom) -> Val:
        if atom.kind == "symbol":
            return self.symbols[atom.key]
        for known in self._atoms:
            if atom in known:
                return known[atom]
        a, b = map(self.index, atom.args)
        if atom.kind == "scaled":
            result = self.convert(self.convert(a, float64) * self.bitcast(b, float64), int64)
        elif atom.kind == "div":
            b = self.max(b, 1)
            result = a // b if atom.never_negative else self.select(a < 0, a - b + 1, a) / b
        else:
            result = self.binary(atom.kind, a, b)
        self._atoms[-1][atom] = result
        return result

    # Arithmetic

    def _alike(self, *operands: Operand) -> list[Val]:
        type_ = max((x.type for x in operands if isinstance(x, Val)), key=lambda t: t.lanes, default=INDEX)
        return [self.value(x, type_) for x in operands]

    def binary(self, op: str, left: Operand, right: Operand) -> Val:
        a, b = self._alike(left, right)
        type_ = Type(bool_, a.lanes) if op in COMPARISONS else a.type
        if a.type == INDEX:
            known = op in _FOLDS and a.constant is not None and b.constant is not None
            if known and abs(folded := _FOLDS[op](a.constant, b.constant)) < 1 << 62:
                return Val(self, type_, constant=folded)
            if op in ("add", "mul") and a.constant is not None:
                a, b = b, a
            if (op, b.constant) in _IDENTITIES:
                return a
            if (op, b.constant) in (("mul", 0), ("index_rem", 1)):
                return self.index(0)
        return self.emit(op, type_, a, b)

    def min(self, a: Operand, b: Operand) -> Val:
        """Of floats, `b` where either is NaN."""
        return self.binary("min", a, b)

    def max(self, a: Operand, b: Operand) -> Val:
        """Of floats, `b` where either is NaN."""
        return self.binary("max", a, b)

    def clamp(self, x: Operand, low: Operand, high: Operand) -> Val:
        return self.min(high, self.max(low, x))

    def fma(self, a: Operand, b: Operand, c: Operand) -> Val:
        """a * b + c, rounded once where the target can."""
        x, y, z = self._alike(a, b, c)
        return self.emit("fma", x.type, x, y, z) if x.dtype.kind == "f" else x * y + z

    def select(self, condition: Val, a: Operand, b: Operand) -> Val:
        x, y = self._alike(a, b)
        if condition.constant is not None:
            return x if condition.constant else y
        x, y = (self.splat(choice, max(condition.lanes, choice.lanes)) for choice in (x, y))
        return self.emit("select", x.type, condition, x, y)

    def math(self, name: str, *operands: Operand) -> Val:
        """A function of C's maths library, such as sqrt, floor, fabs or pow."""
        args = self._alike(*operands)
        return self.emit("math", args[0].type, *args, detail=name)

    def convert(self, x: Val, dtype: DType) -> Val:
        """From a float to an integer it truncates and saturates."""
        if dtype == x.dtype:
            return x
        return x.ne(0) if dtype == bool_ else self.emit("convert", Type(dtype, x.lanes), x)

    def bitcast(self, x: Val, dtype: DType) -> Val:
        return self.emit("bitcast", Type(dtype, x.lanes), x)

    # Lanes

    def lane(self, vector: Val, index: int) -> Val:
        return vector if vector.lanes == 1 else self.emit("lane", Type(vector.dtype), vector, detail=index)

    def vector(self, scalars: Sequence[Val], lanes: int) -> Val:
        """Lanes beyond the scalars hold 0."""
        return scalars[0] if lanes == 1 else self.emit("vector", Type(scalars[0].dtype, lanes), *scalars)

    def shuffle(self, a: Val, b: Val, picks: Sequence[int]) -> Val:
        """Lanes of `a` followed by `b`."""
        return self.emit("shuffle", Type(a.dtype, len(picks)), a, b, detail=tuple(picks))

    def first_lanes(self, count: Index, lanes: int) -> Val:
        """A mask of the first `count` lanes."""
        numbers = self.vector([self.value(lane, Type(int32)) for lane in range(lanes)], lanes)
        return numbers < self.convert(self.clamp(count, 0, lanes), int32)

    def bits(self, mask: Val) -> Val:
        """An index whose lowest bits are the mask's lanes."""
        return self.emit("bits", INDEX, mask)

    def count_bits(self, word: Val) -> Val:
        return self.call("llvm.ctpop.i64", word, returns=int64)

    def set_bits(self, word: Val) -> Iterator[Val]:
        """A loop over the positions of a word's ones, from the lowest."""
        left = self.var(word)
        for _ in self.repeat(lambda: left.value.ne(0)):
            yield self.call("llvm.cttz.i64", left.value, self.value(1, Type(bool_)), returns=int64)
            left.value &= left.value - 1

    def across(self, vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Combines the lanes pairwise into one scalar."""
        while vector.lanes > 2:
            half = vector.lanes // 2
            vector = combine(*(self.shuffle(vector, vector, range(at, at + half)) for at in (0, half)))
        return combine(self.lane(vector, 0), self.lane(vector, 1)) if vector.lanes == 2 else vector

    # Memory

    def reserve(self, type_: Type, count: int) -> Val:
        cell = self._fresh(Type(ADDRESS))
        self.storage.append(Instruction("reserve", cell, (), (type_, count)))
        return cell

    def stack(self, dtype: DType, count: int) -> Ptr:
        return Ptr(self.reserve(Type(dtype), count), dtype)

    def _access(self, count: Index | None, lanes: int) -> tuple[int, tuple[Val, ...]]:
        """How many lanes to touch and, unless that is known now, the mask that picks among them."""
        size = self.index(lanes if count is None else count)
        if size.constant is not None:
            touched = max(min(int(size.constant), lanes), 0)
            # A narrower register crosses no line of the cache that it need not.
            if touched & (touched - 1) == 0 or self.target.level != "avx512":
                return touched, ()
        assert lanes > 1, "a scalar access has no mask"
        return lanes, (self.first_lanes(size, lanes),)

    def load(self, pointer: Ptr, lanes: int = 1, count: Index | None = None) -> Val:
        """Reads only the first `count` lanes, and gives 0 in the rest. 16-bit floats come as float32."""
        if pointer.dtype == bool_:
            return self.load(pointer.to(uint8), lanes, count).ne(0)
        if pointer.dtype in HALVES:
            return halves.widen(self.load(pointer.to(int16), lanes, count), pointer.dtype)
        touched, mask = self._access(count, lanes)
        if touched == 0:
            return self.value(0, Type(pointer.dtype, lanes))
        loaded = self.emit("load", Type(pointer.dtype, touched), pointer.address, *mask)
        if touched in (1, lanes):
            return loaded if touched == lanes else self.vector([loaded], lanes)
        return self.shuffle(loaded, self.value(0, loaded.type), [min(lane, touched) for lane in range(lanes)])

    def store(self, pointer: Ptr, value: Val, count: Index | None = None) -> None:
        """Writes only the first `count` lanes."""
        if pointer.dtype == bool_:
            value = self.convert(value, uint8)
        elif pointer.dtype in HALVES:
            value = halves.narrow(value, pointer.dtype)
        assert value.dtype.itemsize == pointer.dtype.itemsize, f"{value.type} stored as {pointer.dtype}"
        touched, mask = self._access(count, value.lanes)
        if 0 < touched < value.lanes:
            value = self.lane(value, 0) if touched == 1 else self.shuffle(value, value, range(touched))
        if touched:
            self.emit("store", None, pointer.address, value, *mask)

    def prefetch(self, pointer: Ptr) -> None:
        """A hint, which may point anywhere."""
        self.emit("prefetch", None, pointer.address)

    def settle(self, vectors: Sequence[Val]) -> None:
        """Emits no code, but these vectors are in registers here, and nothing is moved past this point."""
        self.emit("settle", None, *vectors)

    def pointer(self, address: Val, dtype: DType) -> Ptr:
        return Ptr(self.convert(address, ADDRESS), dtype)

    def data(self, constants: Array) -> Ptr:
        """Read-only memory that is part of the code."""
        return Ptr(self.emit("data", Type(ADDRESS), detail=constants.tobytes()), constants.dtype)

    def address_of(self, function: str) -> Val:
        return self.emit("symbol", INDEX, detail=function)

    def call(self, function: str | Val, *args: Val | Ptr, returns: DType | None = None) -> Val:
        """Calls a function by its symbol, or at an address held in an integer."""
        values = [arg.address if isinstance(arg, Ptr) else arg for arg in args]
        type_ = None if returns is None else Type(returns)
        if isinstance(function, str):
            return self.emit("call", type_, *values, detail=function)
        return self.emit("call", type_, self.convert(function, ADDRESS), *values)

    def atomic(self, op: str, pointer: Ptr, *operands: Index) -> Val:
        """`load`, `store`, `add`, `xchg` or `cmpxchg` on an int64. Gives the old value."""
        type_ = None if op == "store" else INDEX
        return self.emit("atomic", type_, pointer.address, *map(self.index, operands), detail=op)

    # Control

    @contextmanager
    def _into(self, block: list[Instruction]) -> Iterator[None]:
        outer, self._block = self._block, block
        self._atoms.append({})
        yield
        self._atoms.pop()
        self._block = outer

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        blocks: tuple[list[Instruction], ...] = ([], [])
        self.emit("if", None, condition, detail=blocks)
        with self._into(blocks[0]):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Follows a `when` directly."""
        assert self._block[-1].op == "if"
        with self._into(self._block[-1].detail[1]):
            yield

    def repeat(self, condition: Callable[[], Val]) -> Iterator[None]:
        """A while loop, as `for _ in b.repeat(...)`."""
        test: list[Instruction] = []
        body: list[Instruction] = []
        with self._into(test):
            holds = condition()
        self.emit("while", None, holds, detail=(test, body))
        with self._into(body):
            yield

    def loop(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Val]:
        """A loop over a range with a positive step, as `for i in b.loop(...)`."""
        first, end = map(self.index, (0, start) if stop is None else (start, stop))
        stride = self.index(step)
        if first.constant is not None and end.constant is not None:
            if end.constant <= first.constant:
                return
            if stride.constant is not None and end.constant <= first.constant + stride.constant:
                yield first
                return
        counter = Var(first)
        for _ in self.repeat(lambda: counter.value < end):
            current = counter.value
            yield current
            counter.value = current + stride

    def chunks(self, size: Index, width: int) -> Iterator[tuple[Val, Index]]:
        """The start and count of each piece of a range. The body is built for whole pieces and for the rest."""
        total = self.index(size)
        whole = total // width * width
        for start in self.loop(0, whole, width):
            yield start, width
        rest = total % width
        if rest.constant is None:
            with self.when(rest > 0):
                yield whole, rest
        elif rest.constant:
            yield whole, int(rest.constant)

    def leave(self, result: Operand = 0) -> None:
        """Returns from the function. A function with a result must not end without this."""
        self.emit("return", None, *([] if self.returns is None else [self.value(result, Type(self.returns))]))
