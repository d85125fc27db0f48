"""Branches, loops and Python functions as steps of a static program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.errors import InputError, OperandTypeError, UnsupportedError
from oarlock.formats import control
from oarlock.formats.program import Instruction, Variable
from oarlock.ir.dims import unknown
from oarlock.ir.dtypes import Array, bool_
from oarlock.ir.graph import Value, ordered
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import cast, logical_not
from oarlock.ops.randomness import draw
from oarlock.ops.reshaping import reshape
from oarlock.ops.spelling import Entry
from oarlock.runtime.calls import Pullback
from oarlock.runtime.dispatch import apply
from oarlock.runtime.static import Identity, Slot, StaticVariable, Step, append, keys, needed
from oarlock.runtime.tape import Port, Record, sweep

if TYPE_CHECKING:
    from oarlock.formats.pir_writer import Writer


def now() -> int:
    return Record().time


def truth(x: Value) -> Value:
    return cast(reshape.to(x, ()), bool_)


class Block(NamedTuple):
    """The steps recorded after the time `since` that the results depend on."""

    since: int
    results: Sequence[Slot]

    def steps(self, testing: bool) -> list[Step]:
        return needed(self.results, testing, self.since)

    def outer(self, testing: bool) -> list[Slot]:
        """What it takes from outside."""
        steps = self.steps(testing)
        own = {slot for step in steps for slot in step.results}
        used = [*(slot for step in steps for slot in step.operands(testing)), *self.results]
        return [slot for slot in dict.fromkeys(used) if slot not in own]

    def instructions(self, testing: bool, targets: Sequence[str]) -> list[Instruction]:
        body = [each for step in self.steps(testing) for each in step.instructions(testing)]
        return body + control.copies(keys(self.results), targets)

    def export(self, writer: Writer, outer: dict[Slot, Value]) -> list[Value]:
        values = dict(outer)
        for step in self.steps(testing=True):
            values.update(zip(step.results, step.export(writer, values), strict=True))
        return [values[slot] for slot in self.results]

    def again(self, outer: Mapping[Slot, Slot]) -> Block:
        """The same steps, recorded anew on other slots."""
        since, slots = now(), dict(outer)
        for step in self.steps(testing=False):
            for old, new in zip(step.results, step.again(slots), strict=True):
                slots[old], new.stops = new, old.stops
        return Block(since, [slots[slot] for slot in self.results])


def _either(a: Slot, b: Slot, what: str) -> Value:
    """A type that covers both."""
    x, y = a.sketch, b.sketch
    if (x.dtype, x.ndim) != (y.dtype, y.ndim):
        kind = InputError if x.dtype == y.dtype else OperandTypeError
        raise kind(f"{what} must agree in type and in the number of axes, got {x} and {y}")
    shape = tuple(m if m == n else unknown() for m, n in zip(x.shape, y.shape, strict=True))
    return Value(shape, x.dtype, name="?")


class Branch(Step):
    is_call = False

    def __init__(self, condition: Slot, then: Block, otherwise: Block) -> None:
        self._condition, self.blocks = condition, (then, otherwise)
        # Found once, or each branch around this one would double the search.
        self._operands = [
            list(dict.fromkeys([condition, *then.outer(testing), *otherwise.outer(testing)]))
            for testing in (False, True)
        ]
        pairs = zip(then.results, otherwise.results, strict=True)
        results = [_either(a, b, "the results of two branches") for a, b in pairs]
        super().__init__(Identity("if"), self.operands(testing=False), results)

    def operands(self, testing: bool) -> list[Slot]:
        return self._operands[testing]

    def instructions(self, testing: bool) -> list[Instruction]:
        then, otherwise = (block.instructions(testing, keys(self.results)) for block in self.blocks)
        return control.branch(self._condition.key, then, otherwise)

    def export(self, writer: Writer, values: dict[Slot, Value]) -> list[Value]:
        writer.write(*(values[slot] for slot in self.operands(testing=True) if values[slot].node))
        blocks = [partial(block.export, writer, values) for block in self.blocks]
        return writer.branch(values[self._condition], blocks, [slot.sketch.type for slot in self.results])

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        """Another branch, each side of which computes its own side anew and differentiates it."""
        then, otherwise = (self._pulled(block, pullback, upstream) for block in self.blocks)
        return Branch(self._condition, then, otherwise).variables(tracked=True)

    def _pulled(self, block: Block, pullback: Pullback, upstream: Sequence[Any]) -> Block:
        since, outer = now(), [slot.sketch for slot in self.inputs]
        if any(node.op is draw for node in ordered([slot.sketch for slot in block.results], stop=outer)):
            raise UnsupportedError("no gradient passes a branch that draws random numbers")
        # Copies, so that no gradient is counted twice where one input was computed from another.
        slots = {slot: append(Identity(), [StaticVariable.of(slot)])[0]._slot for slot in self.inputs}
        results = [
            slot for slot, given in zip(block.again(slots).results, pullback.given, strict=True) if given
        ]
        seeds = [(slot.port, g) for slot, g in zip(results, upstream, strict=True) if not slot.stops]
        wanted = [slots[self.inputs[at]] for at in pullback.wanted]
        found = sweep(seeds, {slot.port for slot in wanted})
        zeros = {slot.port: apply(full_like, (StaticVariable.of(slot), 0)) for slot in wanted}
        return Block(since, [found.get(port, zero)._slot for port, zero in zeros.items()])

    def again(self, slots: Mapping[Slot, Slot]) -> list[Slot]:
        return Branch(slots[self._condition], *(block.again(slots) for block in self.blocks)).results


class Loop(Step):
    """`first` and the body's results are the condition and then the variables, which the body knows as `own`."""

    is_call = False

    def __init__(self, first: Sequence[Slot], own: Sequence[Slot], body: Block) -> None:
        self._first, self._own, self._body = first, own, body
        self.blocks = (body,)
        pairs = zip(first[1:], body.results[1:], strict=True)
        results = [_either(a, b, "a loop's variable before and after a turn") for a, b in pairs]
        super().__init__(Identity("while"), self.operands(testing=False), results)

    def operands(self, testing: bool) -> list[Slot]:
        outer = [slot for slot in self._body.outer(testing) if slot not in self._own]
        return list(dict.fromkeys([*self._first, *outer]))

    def instructions(self, testing: bool) -> list[Instruction]:
        carried = [f"condition {self.time}", *keys(self._own)]
        turns = control.loop(carried[0], self._body.instructions(testing, carried))
        return (
            control.copies(keys(self._first), carried)
            + turns
            + control.copies(carried[1:], keys(self.results))
        )

    def export(self, writer: Writer, values: dict[Slot, Value]) -> list[Value]:
        def body(own: list[Value]) -> list[Value]:
            return self._body.export(writer, values | dict(zip(self._own, own, strict=True)))

        writer.write(*(values[slot] for slot in self.operands(testing=True) if values[slot].node))
        return writer.loop(
            [values[slot] for slot in self._first], body, [slot.sketch.type for slot in self.results]
        )

    def again(self, slots: Mapping[Slot, Slot]) -> list[Slot]:
        own = [placeholder(slot.sketch) for slot in self._own]
        body = self._body.again({**slots, **dict(zip(self._own, own, strict=True))})
        return Loop([slots[slot] for slot in self._first], own, body).results

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        raise UnsupportedError(
            "no gradient passes a static while_loop; in eager mode and under to_static it does"
        )


class Assertion(Step):
    """It passes `slots` on. A saved model fails unless `condition` equals `expected`."""

    is_call = False

    def __init__(self, condition: Slot, expected: bool, slots: Sequence[Slot]) -> None:
        super().__init__(Identity("assert"), [condition, *slots], [slot.sketch for slot in slots])
        self._expected = expected

    def instructions(self, testing: bool) -> list[Instruction]:
        return control.copies(keys(self.inputs[1:]), keys(self.results))

    def export(self, writer: Writer, values: dict[Slot, Value]) -> list[Value]:
        condition, *results = (values[slot] for slot in self.inputs)
        holds = reshape.to(condition if self._expected else logical_not(condition), (1,))
        writer.op("assert", [holds, []], [], summarize=("i64", -1))
        return results


def placeholder(sketch: Value) -> Slot:
    return Slot.made(Value(*sketch.type, name="?"), Port(Record()))


class Hosted(Step):
    """Python computes it, from arrays to a list of arrays."""

    is_call = False

    def __init__(
        self,
        name: str,
        function: Callable[..., Sequence[Array]],
        inputs: Sequence[Slot],
        results: Sequence[Value],
        gradient: Callable[[Step, Pullback, Sequence[Any]], Sequence[Any]] | None = None,
    ) -> None:
        super().__init__(Identity(name), inputs, results)
        self._function, self._gradient = function, gradient

    def instructions(self, testing: bool) -> list[Instruction]:
        entry = Entry(lambda arrays: tuple(self._function(*arrays)))
        arguments = {"arrays": list(map(Variable, keys(self.inputs)))}
        return [Instruction(self.call.name, entry, arguments, keys(self.results), on_host=True)]

    def export(self, writer: Writer, values: dict[Slot, Value]) -> list[Value]:
        raise UnsupportedError(f"{self.call.name} cannot be exported, since Python computes it")

    def again(self, slots: Mapping[Slot, Slot]) -> list[Slot]:
        inputs, results = [slots[slot] for slot in self.inputs], [slot.sketch for slot in self.results]
        return Hosted(self.call.name, self._function, inputs, results, self._gradient).results

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        if self._gradient is None:
            raise UnsupportedError(f"no gradient passes {self.call.name}")
        return self._gradient(self, pullback, upstream)


class Steered(Step):
    """It gives `outputs`, whose gradients `gradients` turns into those of `inputs`. None is an output with none."""

    is_call = False

    def __init__(
        self,
        outputs: Sequence[Slot],
        inputs: Sequence[Slot],
        gradients: Callable[[Sequence[Any]], Sequence[Any]],
    ) -> None:
        super().__init__(Identity("static_pylayer"), inputs, [slot.sketch for slot in outputs])
        self._outputs, self._gradients = list(outputs), gradients

    def operands(self, testing: bool) -> list[Slot]:
        return self._outputs

    def again(self, slots: Mapping[Slot, Slot]) -> list[Slot]:
        raise UnsupportedError("no gradient passes a branch that holds static_pylayer")

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        given = iter(upstream)
        found = self._gradients([next(given) if has else None for has in pullback.given])
        return [found[at] for at in pullback.wanted]
