"""Traces a function for export. Where Python branches on a tensor, both sides are traced and become a branch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.errors import OarlockError
from oarlock.runtime.blocks import Assertion, Block, Branch, now, truth
from oarlock.runtime.calls import flattened
from oarlock.runtime.capturing import Capture, Untraceable
from oarlock.runtime.dispatch import apply, is_tensor
from oarlock.runtime.eager import EagerTensor
from oarlock.runtime.static import Constant, Slot, StaticVariable, Step, append, supplies

MAX_QUESTIONS = 24
"""On one way through the function."""
MAX_TRACES = 64
_ADVICE = "write it with paddle.static.nn.cond or while_loop"


class _Question(NamedTuple):
    condition: Slot
    made: int
    """How many variables there were by then."""
    time: int


class StateUpdate(NamedTuple):
    """A tensor from outside that the function changes in place or replaces."""

    tensor: EagerTensor
    initial: Slot
    final: Slot


class Outcome(NamedTuple):
    structure: Any
    slots: Sequence[Slot]
    updates: Mapping[int, StateUpdate]
    """By the id of the tensor."""

    def find_live_updates(
        self, weights: Mapping[Slot, EagerTensor], outputs: Sequence[Slot]
    ) -> list[StateUpdate]:
        """The updates that can affect `outputs` in a later call."""
        live: list[StateUpdate] = []
        while True:
            used = supplies([*outputs, *(update.final for update in live)], testing=True)
            used_ids = {id(weights[slot]) for slot in used if slot in weights}
            updates = [update for key, update in self.updates.items() if key in used_ids]
            if len(updates) == len(live):
                return live
            live = updates


def skip_copies(slot: Slot) -> Slot:
    """The slot whose value `slot` has in inference."""
    while isinstance(step := slot.port.record, Step) and step.call.name == "assign":
        slot = step.operands(testing=True)[0]
    return slot


class PathTrace(Capture):
    """It gives these answers and then says yes. Up to the last of them it shares the slots of an earlier way."""

    def __init__(
        self, answers: Sequence[bool], shared: Sequence[Slot], is_weight: Callable[[Any], bool]
    ) -> None:
        super().__init__()
        self.answers, self._shared, self._is_weight = list(answers), shared, is_weight
        self.made: list[Slot] = []
        self.questions: list[_Question] = []

    def note(self, variable: Any) -> None:
        if len(self.made) < len(self._shared):
            earlier = self._shared[len(self.made)]
            if (earlier.sketch.dtype, earlier.sketch.ndim) != (variable._slot.sketch.dtype, variable.ndim):
                raise Untraceable("it does something else each time that it is called")
            variable._slot = variable._first = earlier
        self.made.append(variable._slot)

    def taken_in(self, tensor: EagerTensor) -> StaticVariable:
        if self._is_weight(tensor):
            return super().taken_in(tensor)
        variable: StaticVariable = append(Constant(tensor._array.copy()), [])[0]
        return variable

    def restart(self) -> PathTrace:
        """An empty recording that takes the same branches."""
        return PathTrace(self.answers, [], self._is_weight)

    def collect_outcome(self, result: Any, replacements: Sequence[tuple[EagerTensor, Any]]) -> Outcome:
        """`replacements` pairs each tensor that the function removed from its location with the new one."""
        tensors: list[Any] = []
        structure = flattened(plain(result), is_tensor, tensors)
        finals = [*self.updates(), *((old, self._get_slot(new)) for old, new in replacements)]
        slots = list(map(self._get_slot, tensors))
        updates = (StateUpdate(tensor, self._get_initial_slot(tensor), final) for tensor, final in finals)
        return Outcome(
            structure, slots, {id(x.tensor): x for x in updates if skip_copies(x.final) is not x.initial}
        )

    def _get_initial_slot(self, tensor: EagerTensor) -> Slot:
        return (self.tensors[id(tensor)][1] if id(tensor) in self.tensors else self.taken_in(tensor))._first

    def _get_slot(self, tensor: Any) -> Slot:
        return self.current(tensor if isinstance(tensor, StaticVariable) else self.variable_of(tensor))

    def refuse(self, reason: str) -> None:
        """Only a gradient would be at fault, and an export has none."""

    def decide(self, variable: StaticVariable) -> bool:
        if self.current(variable).sketch.data is not None:
            return super().decide(variable)
        if self.assigned:
            raise Untraceable(f"Python branches on a tensor inside cond or while_loop; {_ADVICE}")
        if len(self.questions) == MAX_QUESTIONS:
            raise Untraceable(
                f"Python branches or loops on tensors more than {MAX_QUESTIONS} times; {_ADVICE}"
            )
        condition = apply(truth, (variable,))._slot
        self.questions.append(_Question(condition, len(self.made), now()))
        self.answers += [True] * (len(self.questions) - len(self.answers))
        return self.answers[len(self.questions) - 1]


class Explorer:
    """`function` records one way through the user's code, and makes its own inputs."""

    def __init__(self, function: Callable[[PathTrace], Outcome], is_weight: Callable[[Any], bool]) -> None:
        self._function, self._is_weight, self._traces = function, is_weight, 0
        self.weights: dict[Slot, EagerTensor] = {}
        self._failure: AssertionError | None = None

    def explore(self) -> Outcome:
        if (outcome := self._explored([], [])) is None:
            assert self._failure is not None
            raise self._failure
        return outcome

    def _explored(self, answers: Sequence[bool], shared: Sequence[Slot]) -> Outcome | None:
        """None where every way on fails an `assert`."""
        self._traces += 1
        if self._traces > MAX_TRACES:
            raise Untraceable(
                f"its branches on tensors give more than {MAX_TRACES} ways through it; {_ADVICE}"
            )
        way = PathTrace(answers, shared, self._is_weight)
        outcome = self._traced(way)
        if len(way.questions) < len(answers) or (
            answers and way.questions[len(answers) - 1].made != len(shared)
        ):
            raise Untraceable("it does something else each time that it is called")
        for at in reversed(range(len(answers), len(way.questions))):
            question = way.questions[at]
            other = self._explored([*way.answers[:at], False], way.made[: question.made])
            if outcome and other:
                outcome = _joined(question, outcome, other)
            elif remaining := outcome or other:
                outcome = _add_assertion(remaining, question.condition, expected=remaining is outcome)
        return outcome

    def _traced(self, way: PathTrace) -> Outcome | None:
        try:
            return self._function(way)
        except AssertionError as error:
            if isinstance(error, OarlockError) or not way.questions:
                raise
            self._failure = error
            return None
        finally:
            self.weights |= way.supplied


def plain(item: Any) -> Any:
    """Nested results as nested lists. As in Paddle, a dictionary's values go in the order of their keys."""
    if isinstance(item, dict):
        return [plain(item[key]) for key in sorted(item)]
    return list(map(plain, item)) if isinstance(item, list | tuple) else item


def _add_assertion(outcome: Outcome, condition: Slot, expected: bool) -> Outcome:
    slots = list(dict.fromkeys(outcome.slots))
    checked = dict(zip(slots, Assertion(condition, expected, slots).results, strict=True))
    return outcome._replace(slots=[checked[slot] for slot in outcome.slots])


def _joined(question: _Question, then: Outcome, otherwise: Outcome) -> Outcome:
    if then.structure != otherwise.structure:
        raise Untraceable("the two sides of a branch on a tensor return different kinds of result")
    updates = {**then.updates, **otherwise.updates}
    blocks = [
        Block(
            question.time,
            [
                *side.slots,
                *(
                    side.updates[key].final if key in side.updates else x.initial
                    for key, x in updates.items()
                ),
            ],
        )
        for side in (then, otherwise)
    ]
    results, count = Branch(question.condition, *blocks).results, len(then.slots)
    pairs = zip(updates.items(), results[count:], strict=True)
    return Outcome(
        then.structure, results[:count], {key: x._replace(final=final) for (key, x), final in pairs}
    )
