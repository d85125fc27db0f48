"""What eager mode has learnt of a call on inputs of given shapes and types, so that it traces it only once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oarlock.backends.partition import declined
from oarlock.compiler.layouts import ON_IMAGES
from oarlock.errors import OarlockError, of_call
from oarlock.ir.dims import Evaluator
from oarlock.ir.dtypes import INEXACT, Array, DType
from oarlock.ir.graph import Graph, Node, Value, constant, ordered
from oarlock.ir.guards import Premises
from oarlock.ir.rewrite import Uses, rewrite
from oarlock.ops.arguments import PIN_LIMIT, NeedsInputs, ints
from oarlock.ops.base import Composite, Op, interpret
from oarlock.runtime.calls import Call, Flat, Pullback
from oarlock.runtime.copy_on_write import is_copied_on_write
from oarlock.runtime.launch import Launcher, Run, forced_place, open_shape, sessions
from oarlock.runtime.replay import only_ufunc, replay, ufunc_of

COMPILED_FROM = 1 << 16
"""Elements in a call's largest input. Smaller calls go to NumPy, which spares them a compilation."""
WARM_UP = 2000
"""A small call is compiled once it has made about this many NumPy calls, since by then that pays."""
REMEMBERED_ROUTINES = 4096
MAX_CONSTANT_BYTES = 16 << 10
"""A call with larger constants is traced each time, so that they are not kept."""

ZERO: Any = bytes(16)

known: dict[Hashable, Routine] = {}
_warming: set[Routine] = set()
_spent: Counter[Hashable] = Counter()
"""NumPy calls so far, by the code that would replace them."""


def remembered(key: Hashable, routine: Routine) -> Routine:
    if len(known) >= REMEMBERED_ROUTINES:
        for old in list(known)[: REMEMBERED_ROUTINES // 2]:
            known.pop(old, None)
    if len(_warming) >= 2 * REMEMBERED_ROUTINES:
        _warming.clear()
        _spent.clear()
    known[key] = routine
    return routine


def routine_of(call: Flat, arrays: Sequence[Array]) -> Routine:
    key = (call, forced_place.get(), *[(array.shape, array.dtype) for array in arrays])
    return known.get(key) or remembered(key, Routine(call, arrays))


def forget_calls() -> None:
    """For when a setting changes that operator functions read."""
    known.clear()
    sessions.cache_clear()


def start_cold() -> None:
    """Compiled code may round otherwise than NumPy. From here on, equal programs take equal paths."""
    _spent.clear()
    while _warming:
        _warming.pop().cool()


def zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    """They take no memory, and cannot be written to."""
    return np.ndarray(shape, dtype, ZERO, 0, (0,) * len(shape))


def folded(call: Flat, arrays: Sequence[Array]) -> list[Array]:
    """The results from NumPy, which are views of the inputs wherever NumPy makes views."""
    try:
        return interpret(call(*map(constant, arrays)), {}, Evaluator({}))
    except OarlockError as error:
        raise of_call(call.name, error) from None


def leaves_of(results: Sequence[Value]) -> set[Value]:
    return {x for x in (*results, *(x for node in ordered(results) for x in node.inputs)) if x.node is None}


def _spelled_out(node: Node, uses: Uses) -> Value | None:
    """Its reference would trace this in every run."""
    return node.op.decompose(*node.inputs, **node.attrs) if isinstance(node.op, Composite) else None


def _effort(node: Node) -> int:
    """In NumPy calls on a few elements."""
    size = max(ints([value.size for value in (*node.inputs, *node.outputs)]))
    calls = 32 if node.op in ON_IMAGES else 1
    return calls * (1 + size // 512)


def _bytes_of(array: Array) -> int:
    return array[(*(slice(None if step else 1) for step in array.strides), ...)].nbytes


class Routine:
    """`run` takes the arrays. Unless they may be `views` of the first, its results share memory with nothing.

    With `passing`, a result that is one of the inputs is left out, and listed in `passed`.
    """

    def __init__(
        self, call: Flat, arrays: Sequence[Array], views: bool = False, passing: bool = False
    ) -> None:
        self.call, self.views, self.passed = call, views, list[tuple[int, int]]()
        self.inputs = [Value(array.shape, array.dtype, name=str(at)) for at, array in enumerate(arrays)]
        self.differentiable = [array.dtype in INEXACT for array in arrays]
        self._pullbacks: dict[Hashable, Routine] = {}
        self._needs: dict[tuple[int, ...], Sequence[int]] = {}
        self.results = self._traced()
        """None where the inputs' elements decide the graph."""
        self.structure = call.structure if isinstance(call, Call) else None
        if passing and (results := self.results):
            self.passed = [(at, self.inputs.index(y)) for at, y in enumerate(results) if y in self.inputs]
            computed = tuple(at for at, y in enumerate(results) if y not in self.inputs)
            call, self.results = _Picked(call, computed), [results[at] for at in computed]
        leaves = leaves_of(self.results or ())
        self.reads = {at for at, x in enumerate(self.inputs) if x in leaves or self.results is None}
        """The inputs whose elements it uses."""
        heavy = sum(_bytes_of(x.data) for x in leaves if x.data is not None) > MAX_CONSTANT_BYTES
        if heavy and self.results:
            self.results = [Value(*y.type, name="?") for y in self.results]
        self._place = None if views or self.results == [] else forced_place.get()
        self._computing = call
        self.launcher: Launcher | None = None
        large = not views and self.results != [] and any(array.size >= COMPILED_FROM for array in arrays)
        self.run: Run = self._launched() if large or self._place else self._folded if heavy else self._small()

    def _traced(self) -> list[Value] | None:
        try:
            return self.call(*self.inputs)
        # An error is met again, and explained, when the call is run.
        except (NeedsInputs, OarlockError):
            return None

    def _launched(self) -> Run:
        traced = None if self.results is None else (self.inputs, self.results)
        self.launcher = Launcher(self._computing, traced, self._place or "cpu")
        return self.launcher.run

    def _small(self) -> Run:
        if (results := self.results) is None:
            return self._folded
        results = list(rewrite(Graph(tuple(self.inputs), tuple(results), Premises()), [_spelled_out]).outputs)
        self._replay, nodes = replay(self.inputs, results, self.views), ordered(results)
        if only_ufunc(self.inputs, results):
            return self._replay
        moves = all(isinstance(node.op, Op) and node.op.moves_only for node in nodes)
        if self.views or not nodes or (len(nodes) == 1 and (moves or ufunc_of(nodes[0]))):
            return self._replay if all(map(_is_safe, nodes)) else self._replayed
        self._effort, self._has_run = sum(map(_effort, nodes)), False
        return self._counted

    def _folded(self, arrays: Sequence[Array]) -> list[Array]:
        results = folded(self._computing, arrays)
        return results if self.views else [result.copy() for result in results]

    def _replayed(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            return self._replay(arrays)
        except OarlockError as error:
            raise of_call(self.call.name, error) from None

    def _counted(self, arrays: Sequence[Array]) -> list[Array]:
        if not self._has_run:
            # A shape that is met only once is never worth it.
            self._has_run = True
            _warming.add(self)
            return self._replayed(arrays)
        code = self._code
        _spent[code] += self._effort
        if _spent[code] > WARM_UP:
            stays = declined("cpu", Graph(tuple(self.inputs), tuple(self.results or ()), Premises()))
            self.run = self._replayed if stays else self._launched()
        return self._replayed(arrays)

    def cool(self) -> None:
        self.run, self.launcher, self._has_run = self._counted, None, False

    @cached_property
    def _code(self) -> Hashable:
        """Equal for the routines that compile to the same code."""
        try:
            return hash((self._computing, *((open_shape(ints(x.shape)), x.dtype) for x in self.inputs)))
        except TypeError:
            self._effort = 0  # With an argument that cannot be hashed, no code can be kept.
            return self

    def depends_on(self, position: int, arrays: Sequence[Array]) -> bool:
        """Whether it reads an input. Where elements decide the graph, it is traced with the few that can."""
        if self.results is not None:
            return position in self.reads
        values = [
            x if at == position or array.size > PIN_LIMIT else constant(array)
            for at, (x, array) in enumerate(zip(self.inputs, arrays, strict=True))
        ]
        try:
            return values[position] in leaves_of(self.call(*values))
        except NeedsInputs:
            return True

    @cached_property
    def copied_on_write(self) -> frozenset[int]:
        """The indices, among the inputs and then the results, of the tensors that are saved copy-on-write."""
        indices = range(len(self.inputs) + len(self.results or ()))
        name, is_traced = self.call.name, self.results is not None
        return frozenset(at for at in indices if is_copied_on_write(name, at, self.differentiable, is_traced))

    @cached_property
    def stand_ins(self) -> list[Array]:
        """For the inputs and the results, where only their types matter."""
        return [zeros(ints(x.shape), x.dtype) for x in (*self.inputs, *(self.results or ()))]

    def pullback(self, given: tuple[bool, ...], wanted: tuple[int, ...]) -> Routine:
        """Of a call that was traced."""
        if (routine := self._pullbacks.get((given, wanted))) is None:
            count, arrays = len(self.inputs), self.stand_ins
            upstream = [array for array, has in zip(arrays[count:], given, strict=True) if has]
            routine = Routine(Pullback(self.call, count, given, wanted), arrays + upstream, passing=True)
            self._pullbacks[given, wanted] = routine
        return routine

    def needs(self, wanted: tuple[int, ...]) -> Sequence[int]:
        """Which of the inputs and results of a call that was traced these inputs' gradients are made from."""
        if (found := self._needs.get(wanted)) is None:
            given = tuple(y.dtype in INEXACT for y in self.results or ())
            reads = self.pullback(given, wanted).reads if wanted and any(given) else ()
            found = self._needs[wanted] = [at for at in range(len(self.stand_ins)) if at in reads]
        return found


def _is_safe(node: Node) -> bool:
    """It cannot fail, whatever the elements."""
    return bool(ufunc_of(node)) or node.op.name in ("reshape", "transpose", "narrow", "expand", "concat")


@dataclass(frozen=True)
class _Picked:
    call: Flat
    positions: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.call.name

    def __call__(self, *values: Value) -> list[Value]:
        results = self.call(*values)
        return [results[at] for at in self.positions]
