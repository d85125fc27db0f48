"""Static programs: calls recorded on variables, to be run, compiled or exported later."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from oarlock.errors import InputError, OarlockError, OperandTypeError, UnsupportedError, of_call
from oarlock.formats.program import Instruction, TensorSpec
from oarlock.ir.dims import unknown
from oarlock.ir.dtypes import INEXACT, Array
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import Premises
from oarlock.runtime.calls import Flat, Pullback, instruction
from oarlock.runtime.tape import Port, Record

if TYPE_CHECKING:
    from oarlock.formats.pir_writer import Writer
    from oarlock.runtime.blocks import Block
    from oarlock.runtime.eager import EagerTensor

_numbers = itertools.count()


@dataclass(eq=False)
class Slot:
    """One value of a program, assigned once."""

    key: str
    sketch: Value
    """Its type, as far as that is known before a run."""
    port: Port
    stops: bool
    """No gradient passes it."""
    spec: TensorSpec | None = None
    """Set where a feed or the scope supplies it."""
    poll: Callable[[], Array] | None = None
    """Supplies it before each run."""
    tracked: bool = False
    """It is, or is computed from, something that needs a gradient."""

    @classmethod
    def made(cls, sketch: Value, port: Port) -> Slot:
        return cls(f"%{next(_numbers)}", sketch, port, sketch.dtype not in INEXACT)


class StaticVariable:
    """A name for a slot. Assigning to a variable points it at another."""

    public: ClassVar[type[StaticVariable]]
    """The subclass that carries Paddle's methods."""

    persistable = False

    def __init__(self, slot: Slot, name: str, needs_gradient: bool) -> None:
        self._slot, self.name, self._needs_gradient = slot, name, needs_gradient
        self._first = slot
        """What it held before any assignment."""
        self.block: Any = Mode.program
        slot.tracked = needs_gradient

    @classmethod
    def new(cls, slot: Slot, name: str, needs_gradient: bool) -> Any:
        variable = StaticVariable.public(slot, name, needs_gradient)
        Mode.program.note(variable)
        return variable

    @classmethod
    def of(cls, slot: Slot) -> Any:
        return cls.new(slot, slot.key, slot.tracked)

    @classmethod
    def supplied(cls, spec: TensorSpec, stops: bool) -> Any:
        shape = tuple(unknown() if size is None else size for size in spec.shape)
        return cls.of(
            Slot(
                spec.name,
                Value(shape, spec.dtype, name=spec.name),
                Port(Record()),
                stops,
                spec,
                tracked=not stops,
            )
        )

    @classmethod
    def polled(cls, spec: TensorSpec, poll: Callable[[], Array]) -> Any:
        variable = cls.supplied(spec, stops=True)
        variable._slot.poll = poll
        return variable


class Recording:
    """What is being built: a static program, or the trace of a function."""

    def __init__(self) -> None:
        self.writes: dict[Slot, Slot] = {}
        """The latest value of each persistable variable that has been assigned to."""
        self.assigned: list[dict[StaticVariable, Slot]] = []
        """For each open branch or loop, what the variables that it assigns to held before."""

    def note(self, variable: Any) -> None:
        """Told of each variable, and again when its name changes."""

    def peek(self, tensor: EagerTensor) -> None:
        """Told when Python reads an eager tensor's elements."""

    def decide(self, variable: StaticVariable) -> bool:
        raise OperandTypeError(
            f"variable {variable.name!r} has no value until the program runs, so Python cannot branch on it"
        )

    def refuse(self, reason: str) -> None:
        raise UnsupportedError(f"{reason}, which a static program cannot hold")

    def variable_of(self, tensor: EagerTensor) -> StaticVariable:
        if tensor.port():
            raise InputError("an eager tensor that needs a gradient cannot be used in a static program")
        variable: StaticVariable = append(Constant(tensor._array.copy()), [])[0]
        return variable

    def record(self, call: Flat, tensors: Sequence[Any], views: bool) -> list[Any]:
        return append(call, [x if isinstance(x, StaticVariable) else self.variable_of(x) for x in tensors])

    def tracks(self, inputs: Sequence[Slot]) -> bool:
        """Whether what is computed from these needs a gradient."""
        return any(slot.tracked for slot in inputs)

    def current(self, variable: StaticVariable) -> Slot:
        return self.writes.get(variable._slot, variable._slot) if variable.persistable else variable._slot

    def point(self, variable: StaticVariable, slot: Slot) -> None:
        """A persistable variable may be in other programs too, so only this one sees the change."""
        if variable.persistable and variable._slot.spec:
            self.writes[variable._slot] = slot
        else:
            variable._slot = slot

    def write(self, target: Any, source: Any) -> None:
        source = source if isinstance(source, StaticVariable) else self.variable_of(source)
        if not isinstance(target, StaticVariable):
            raise UnsupportedError("a static program cannot write to an eager tensor")
        if self.assigned:
            self.assigned[-1].setdefault(target, self.current(target))
        self.point(target, self.current(source))
        if not target.persistable:
            target._needs_gradient = source._needs_gradient


class Modes(threading.local):
    """As in Paddle, the mode belongs to the process: the class holds it. A thread that traces has its own."""

    static = False
    capturing = False
    program = Recording()

    @contextmanager
    def captured_by(self, recording: Recording) -> Iterator[None]:
        before = dict(vars(self))
        vars(self).update(static=True, capturing=True, program=recording)
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(before)


Mode = Modes()


class Step(Record):
    """A recorded call. With `testing`, a program is taken as it runs for inference."""

    call: Flat
    is_call = True
    """`call` is all there is to it, its gradient included."""
    is_view = False
    """In eager mode, its results share memory with its first input."""
    blocks: Sequence[Block] = ()
    """The sides of a branch, or the body of a loop."""

    def __init__(self, call: Flat, inputs: Sequence[Slot], results: Sequence[Value]) -> None:
        super().__init__(call, len(results))
        self.inputs = list(inputs)
        self.results = [Slot.made(value, Port(self, index)) for index, value in enumerate(results)]

    def variables(self, tracked: bool) -> list[Any]:
        return [
            StaticVariable.new(slot, f"{self.call.name}_{slot.key[1:]}.tmp_{at}", tracked and not slot.stops)
            for at, slot in enumerate(self.results)
        ]

    def operands(self, testing: bool) -> list[Slot]:
        return self.inputs

    def sources(self) -> Sequence[Port | None]:
        return [None if slot.stops or slot.sketch.dtype not in INEXACT else slot.port for slot in self.inputs]

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        saved = [StaticVariable(slot, slot.key, slot.tracked) for slot in self.inputs + self.results]
        return append(pullback, [*saved, *upstream])

    def instructions(self, testing: bool) -> list[Instruction]:
        return [instruction(self.call, keys(self.operands(testing)), keys(self.results))]

    def export(self, writer: Writer, values: dict[Slot, Value]) -> list[Value]:
        inputs = [values[slot] for slot in self.operands(testing=True)]
        results = writer.traced(self.call, inputs, wholes=not isinstance(self.call, Pullback))
        return [writer.fitted(y, slot.sketch.shape) for y, slot in zip(results, self.results, strict=True)]

    def again(self, slots: Mapping[Slot, Slot]) -> list[Slot]:
        """The results of the same step, recorded anew on other slots."""
        return Step(
            self.call, [slots[slot] for slot in self.inputs], [slot.sketch for slot in self.results]
        ).results


def keys(slots: Iterable[Slot]) -> list[str]:
    return [slot.key for slot in slots]


def append(call: Flat, inputs: Sequence[StaticVariable]) -> list[Any]:
    """Records a call. Its rules are checked now, as far as the sizes are known."""
    premises, slots = Premises(sketching=True), list(map(Mode.program.current, inputs))
    try:
        with premises.collecting():
            results = call(*(slot.sketch for slot in slots))
    except OarlockError as error:
        raise of_call(call.name, error) from None
    if premises.guessed:
        results = [Value(tuple(unknown() for _ in value.shape), value.dtype, name="?") for value in results]
    return Step(call, slots, results).variables(any(variable._needs_gradient for variable in inputs))


@dataclass(frozen=True, eq=False)
class Constant:
    array: Array
    name = "constant"

    def __call__(self, *values: Value) -> list[Value]:
        return [constant(self.array)]


@dataclass(frozen=True)
class Identity:
    name: str = "assign"

    def __call__(self, *values: Value) -> list[Value]:
        return list(values)


class _Phased(Step):
    def __init__(self, trained: Slot, tested: Slot) -> None:
        super().__init__(Identity(), [trained], [trained.sketch])
        self._tested = tested

    def operands(self, testing: bool) -> list[Slot]:
        return [self._tested] if testing else self.inputs


def or_in_tests(trained: Any, tested: Callable[[], Any]) -> Any:
    """The result of training, in whose place a program that is exported or cloned for tests has another."""
    if not isinstance(trained, StaticVariable):
        return trained
    other = Mode.program.record(Identity(), [tested()], views=False)[0]
    return _Phased(trained._slot, other._slot).variables(trained._needs_gradient)[0]


def needed(slots: Iterable[Slot], testing: bool, since: int = -1) -> list[Step]:
    """The steps that the slots depend on, in order. It looks no further back than the time `since`."""
    seen: set[Step] = set()
    pending = list(slots)
    while pending:
        step = pending.pop().port.record
        if isinstance(step, Step) and step.time > since and step not in seen:
            seen.add(step)
            pending += step.operands(testing)
    return sorted(seen, key=lambda step: step.time)


def supplies(slots: Sequence[Slot], testing: bool) -> list[Slot]:
    """What a feed or the scope must give for these to be computed."""
    used = [*(slot for step in needed(slots, testing) for slot in step.operands(testing)), *slots]
    return list(dict.fromkeys(slot for slot in used if slot.spec))
