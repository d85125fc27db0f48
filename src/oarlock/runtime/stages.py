"""A stage: the instructions from some position on, as far as one graph can hold them.

It ends at a jump, at an operator on a tensor array, or where a size depends on data that it computes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends import Executable, compiler_for
from oarlock.errors import OarlockError, OperatorError
from oarlock.formats.control import live_variables
from oarlock.formats.program import Program, TensorSpec, call, leaves, placeholders
from oarlock.ir.dims import Evaluator, symbols_of
from oarlock.ir.dtypes import INDICES, Array, DType
from oarlock.ir.graph import Graph, Value
from oarlock.ir.guards import Premises
from oarlock.ops.arguments import PIN_LIMIT, Unsettled
from oarlock.ops.base import known_sizes, sizes, symbols_in
from oarlock.ops.movement import narrow
from oarlock.ops.reshaping import reshape
from oarlock.runtime.carrying import COUNTED, Data, Open, Sizes, as_sizes_if_small, carried, declared, mapped
from oarlock.runtime.drawing import with_draws

Scope = dict[str | int, Any]
"""What is carried, by variable. A number is that of a question which the next instruction asks."""
Source = Callable[[Sequence[Any], Sequence[Array]], Any]
"""Gives what a stage carries on, from the inputs or the leaves of the scope that it took, and from its results."""


class Staged:
    """A program, and what its stages need to know of the whole."""

    def __init__(self, program: Program, place: str, keep_denormals: bool) -> None:
        self.program, self._compile = program, compiler_for(place, keep_denormals)

    def compile(self, graph: Graph) -> Executable:
        try:
            return with_draws(graph, self._compile)
        except OarlockError as error:
            raise type(error)(f"{self.program.prefix}{error}") from None

    @cached_property
    def _writes(self) -> Counter[str]:
        return Counter(name for instruction in self.program.instructions for name in instruction.writes)

    @cached_property
    def live(self) -> list[list[str]]:
        """By position. A weight that nothing overwrites is never carried."""
        program = self.program
        lasting = program.weights.keys() - self._writes.keys() - set(program.state_names)
        outputs = [*(name for _, name in program.outputs), *program.state_names]
        return [sorted(names) for names in live_variables(program.instructions, outputs, lasting)]

    def varies(self, name: str | int) -> bool:
        """A constant in such a variable is carried as data, or each turn of a loop would be compiled."""
        return isinstance(name, str) and self._writes[name] + (name in self.program.weights) > 1

    def jumped(self, position: int, condition: Array | None) -> int:
        """Where a jump leads."""
        if condition is not None and condition.size != 1:
            where = f"{self.program.prefix}{self.program.where(position)}"
            raise OperatorError(
                f"{where}: the condition must be one value, got shape {list(condition.shape)}"
            )
        return position + (1 if condition else self.program.instructions[position].jump or 0)

    def advance(
        self, position: int, scope: dict[str, Any], premises: Premises
    ) -> tuple[int, Unsettled | None]:
        """Traces as far as it can, and says where it stopped."""
        instructions = self.program.instructions
        while position < len(instructions) and not (instruction := instructions[position]).on_host:
            if instruction.jump is not None:
                known = [getattr(scope.get(name), "data", None) for name in instruction.reads]
                if instruction.name == "while" or any(condition is None for condition in known):
                    break
                position = self.jumped(position, next(iter(known), None))
                continue
            premises.questions = 0
            try:
                self.program.apply(position, scope, call)
            except Unsettled as pause:
                return position, pause
            position, premises.answers = position + 1, {}
        return position, None


class Variant(NamedTuple):
    """A stage as compiled under one set of premises. Most only ever need one."""

    executable: Executable
    taken: list[int] | None
    """Which of the stage's inputs it takes, if not all."""
    fixed: list[tuple[int, int, int]]
    """Input, axis and size, for each size that is a number in the graph."""
    pinned: list[tuple[int, Array]]
    stop: int
    carries: dict[str | int, Any] | None
    """A `Source` for each leaf of the scope that it leaves. None where its results are the program's."""
    state_types: list[tuple[int, DType, int]]
    """Input index, dtype and rank of each state variable. A run may change the last two."""

    def admits(self, arrays: Sequence[Array]) -> bool:
        for index, dtype, rank in self.state_types:
            if (arrays[index].dtype, arrays[index].ndim) != (dtype, rank):
                return False
        return all(arrays[index].shape[axis] == size for index, axis, size in self.fixed) and all(
            np.array_equal(arrays[index], content) for index, content in self.pinned
        )


class Stage:
    """It serves every scope that is made like `scope`. The first stage has none, and takes the inputs.

    The state variables follow the program's inputs in the first stage, and its outputs in the last.
    """

    def __init__(self, staged: Staged, start: int = 0, scope: Scope | None = None) -> None:
        self.staged, self.start, self.first = staged, start, scope is None
        self.variants: list[Variant] = []
        self.specs, self._open = list(staged.program.inputs), list[tuple[int, int, Open]]()
        if scope is not None:
            inputs = list(enumerate(inputs_of(leaves(list(scope.values())))))
            self.specs = [
                TensorSpec(
                    f"carried {i}", tuple(None if isinstance(n, Open) else n for n in shape), array.dtype
                )
                for i, (array, shape) in inputs
            ]
            self._open = [
                (i, axis, n)
                for i, data in inputs
                for axis, n in enumerate(data.declared)
                if isinstance(n, Open)
            ]

    def variant(self, scope: Scope | None, arrays: Sequence[Array] | None) -> Variant:
        """Traces and compiles for these inputs, or for the likeliest."""
        state_specs = self._get_state_specs(arrays) if self.first else []
        names = [spec.name for spec in self.specs + state_specs]
        feeds = None if arrays is None else dict(zip(names, arrays, strict=True))
        inputs, premises = placeholders(self.specs + state_specs, feeds)
        premises.typical = {str(inputs[i].shape[axis]): size.guess for i, axis, size in self._open}
        with premises.collecting():
            traced: Scope = dict(zip(names, inputs, strict=True)) if scope is None else _opened(scope, inputs)
            stop, carries, outputs = self._trace(traced, Graph(inputs, (), premises))
        premises.feeds, premises.answers = None, {}
        graph = Graph(inputs, outputs, premises)
        taken = None if self.first and carries is None else _needed(graph)
        if taken is not None:
            graph = Graph(tuple(inputs[index] for index in taken), outputs, premises)
        # Between stages, what only picks elements is not worth compiling.
        trivial = taken is not None and all(node.op in (sizes, narrow, reshape) for node in graph.nodes)
        executable = (compiler_for("reference") if trivial else self.staged.compile)(graph)
        fixed = [(i, a, n) for i, x in enumerate(inputs) for a, n in enumerate(x.shape) if isinstance(n, int)]
        pinned = [(i, premises.pinned[name]) for i, name in enumerate(names) if name in premises.pinned]
        state_types = [(i, x.dtype, x.ndim) for i, x in enumerate(inputs) if i >= len(self.specs)]
        return Variant(executable, taken, fixed, pinned, stop, carries, state_types)

    def _get_state_specs(self, arrays: Sequence[Array] | None) -> list[TensorSpec]:
        """A dimension is dynamic once it differs from that of the initial value."""
        program, specs = self.staged.program, []
        for index, name in enumerate(program.state_names, len(self.specs)):
            initial = program.weights[name]
            current = initial if arrays is None else arrays[index]
            shape = initial.shape if initial.ndim == current.ndim else (None,) * current.ndim
            specs.append(TensorSpec(name, shape, current.dtype))
        return specs

    def _trace(self, scope: Scope, empty: Graph) -> tuple[int, Scope | None, tuple[Value, ...]]:
        """Where it stops, what it carries on, and the outputs for a graph that has its inputs already."""
        program, premises, arrived = self.staged.program, empty.premises, leaves(list(scope.values()))
        premises.answers = {key: scope.pop(key) for key in list(scope) if isinstance(key, int)}
        variables = program.constants() | {str(name): item for name, item in scope.items()}
        stop, pause = self.staged.advance(self.start, variables, premises)
        if stop == len(program.instructions):
            state = (program.result(variables, name, name) for name in program.state_names)
            return stop, None, (*program.results(variables), *state)
        leaving: Scope = {name: variables[name] for name in self.staged.live[stop] if name in variables}
        leaving.update(premises.answers.items())
        leaving.update([(pause.question, pause.values)] if pause else [])
        wanted = pause.values if pause and pause.as_sizes else []
        return stop, *self._carried_on(leaving, arrived, wanted, Evaluator(empty.guessed_symbols()))

    def _carried_on(
        self, leaving: Scope, arrived: Sequence[Any], wanted: Sequence[Value], guess: Evaluator
    ) -> tuple[Scope, tuple[Value, ...]]:
        """Where each leaf of the scope comes from, and the values that the graph must give for that."""
        outputs: dict[Value, int] = {}
        indices = {id(leaf): index for index, leaf in enumerate(arrived)}

        def source(value: Any, varies: bool) -> Source:
            if isinstance(value, Value) and value.data is not None:
                held = carried(value.data) if varies else value
                return lambda taken, results: held
            index = indices.get(id(value))
            if index is not None and value not in wanted:
                if self.first:
                    own = declared(value.shape, guess)
                    return lambda taken, results: Data(taken[index], own)
                return lambda taken, results: taken[index]
            at, known = outputs.setdefault(value, len(outputs)), known_sizes(value)
            shape, numbers = (
                declared(value.shape, guess),
                None if known is None else declared(known.flat, guess),
            )
            if value in wanted:
                return lambda taken, results: Sizes(results[at], (COUNTED,) * results[at].size)
            if (value.shape in ((), (1,)) and value.dtype in INDICES) or 0 < len(numbers or ()) <= PIN_LIMIT:
                return lambda taken, results: as_sizes_if_small(results[at], numbers or (COUNTED,))
            return lambda taken, results: Data(results[at], shape)

        carries: Scope = {
            name: mapped(item, partial(source, varies=self.staged.varies(name)))
            for name, item in leaving.items()
        }
        return carries, tuple(outputs)


def _opened(scope: Scope, inputs: Sequence[Value]) -> Scope:
    """With a graph's values in place of what is carried."""
    remaining = iter(inputs)

    def opened(leaf: Any) -> Any:
        return leaf.value(remaining) if isinstance(leaf, Data | Sizes) else leaf

    return {name: mapped(item, opened) for name, item in scope.items()}


def inputs_of(taken: Sequence[Any]) -> list[Data]:
    return [data for leaf in taken if isinstance(leaf, Data | Sizes) for data in leaf.inputs()]


def _needed(graph: Graph) -> list[int]:
    """The inputs whose elements or sizes the graph uses."""
    symbols = frozenset().union(*map(symbols_in, graph.nodes))
    symbols |= symbols_of(guard.size for guard in graph.premises.guards)
    return [
        index
        for index, value in enumerate(graph.inputs)
        if value in graph.users or symbols_of(value.shape) & symbols
    ]
