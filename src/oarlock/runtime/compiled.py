"""A traced function as two compiled programs: the forward pass, and the backward pass that joins the eager tape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.layouts import images_among
from oarlock.errors import GradientError, UnsupportedError
from oarlock.formats.program import Program
from oarlock.ir.dtypes import INEXACT, STORABLE, Array
from oarlock.ir.graph import Node, Value, ordered, substituted
from oarlock.ops.arguments import NeedsInputs
from oarlock.ops.autodiff import pull_back
from oarlock.ops.base import sizes
from oarlock.ops.creation import full_like, iota
from oarlock.ops.elementwise import Elementwise
from oarlock.ops.maths import Derived, detach
from oarlock.ops.movement import narrow
from oarlock.ops.reshaping import expand, reshape, transpose
from oarlock.runtime import backward_pass, eager
from oarlock.runtime.calls import Pullback
from oarlock.runtime.capturing import Untraceable
from oarlock.runtime.copy_on_write import is_copied_on_write
from oarlock.runtime.eager import EagerTensor, Storage
from oarlock.runtime.launch import Launcher, Run
from oarlock.runtime.session import Session
from oarlock.runtime.static import Identity, Slot, keys, needed
from oarlock.runtime.tape import Port, Record

_VIEWS = (reshape, transpose, expand, narrow)
_copy = Derived("copy", np.copy, lambda x: x, lambda x, y: full_like(x, 1), types=STORABLE)


@dataclass(frozen=True, eq=False)
class _Function:
    """A graph, as a function of its inputs."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    name = "to_static"

    def __call__(self, *values: Value) -> list[Value]:
        return substituted(self.outputs, dict(zip(self.inputs, values, strict=True)))

    def compiled(self, place: str) -> Run:
        return Launcher(self, None, place, exact=True).run


def _runner(program: Program, place: str) -> Run:
    session = Session(program, place, strict=True, keep_denormals=True)
    names = [spec.name for spec in program.inputs]
    return lambda arrays: session.run(dict(zip(names, arrays, strict=True)), None)


def _get_view_base(value: Value) -> Value:
    while value.node and value.node.op in _VIEWS:
        value = value.node.inputs[0]
    return value


class _Graph(NamedTuple):
    function: _Function
    intermediates: list[Value]
    """The results that have memory of their own in eager mode."""
    protected: set[Value]
    """What eager mode copies before it is overwritten, if a gradient needs it."""


def _build_graph(inputs: Sequence[Slot], outputs: Sequence[Slot]) -> _Graph:
    values = {slot: Value(*slot.sketch.type, name=slot.key) for slot in inputs}
    input_values, intermediates, protected = set(values.values()), list[Value](), set[Value]()
    for step in needed(outputs, testing=False):
        if not step.is_call:
            raise Untraceable(f"a gradient would have to pass {step.call.name!r}")
        try:
            results = step.call(*(values[slot] for slot in step.inputs))
        except NeedsInputs:
            raise Untraceable(
                f"a gradient would have to pass {step.call.name}, whose sizes depend on data"
            ) from None
        for slot, value in zip(step.results, results, strict=True):
            if not step.is_view and _get_view_base(value) in input_values:
                value = _copy(value)
            values[slot] = detach(value) if slot.stops and value.dtype in INEXACT else value
            intermediates += [] if step.is_view else [values[slot]]
        differentiable = [slot.sketch.dtype in INEXACT for slot in step.inputs]
        protected.update(
            _get_view_base(values[slot])
            for index, slot in enumerate((*step.inputs, *step.results))
            if is_copied_on_write(step.call.name, index, differentiable, is_traced=True)
        )
    function = _Function([values[slot] for slot in inputs], [values[slot] for slot in outputs])
    return _Graph(function, intermediates, protected)


def _find_gradient_steps(slot: Slot) -> set[Record]:
    """The steps that a backward pass from `slot` runs."""
    steps, pending = set[Record](), [] if slot.stops else [slot.port.record]
    while pending:
        if (step := pending.pop()).call is not None and step not in steps:
            steps.add(step)
            pending += [port.record for port in step.sources() if port]
    return steps


def _is_cheap(node: Node) -> bool:
    return isinstance(node.op, Elementwise | Derived) or node.op in (*_VIEWS, sizes, iota)


def _worth_keeping(nodes: Sequence[Node]) -> dict[Value, None]:
    """What the forward pass puts in memory anyway. The backward pass fuses the rest anew, which costs less."""
    kept: dict[Value, None] = {}
    for node in nodes:
        for value in map(_get_view_base, () if _is_cheap(node) else (*node.inputs, *node.outputs)):
            if value.node and value.node.inputs + (() if _is_cheap(value.node) else (value,)):
                kept[value] = None
    return kept


def _collect_values(gradients: Sequence[Value | None]) -> set[Value]:
    """The gradients, and the values that they are computed from."""
    results = [gradient for gradient in gradients if gradient]
    return {*results, *(value for node in ordered(results) for value in node.inputs)}


def _blank(value: Value) -> Value:
    return Value(value.shape, value.dtype, name="saved")


class Compiled:
    """`wanted` lists the inputs that need gradients. Only the first `returned` outputs pass them on."""

    def __init__(
        self,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
        returned: int,
        wanted: Sequence[int],
        place: str,
    ) -> None:
        self._place, self._count = place, len(outputs)
        self.returned, self.wanted, self.read = returned, list(wanted), list[int]()
        self._protected, self._copied = set[int](), list[int]()
        self._backward: dict[tuple[bool, ...], tuple[Run, list[int]]] = {}
        self.conflicts: list[set[int]] = []
        """For each returned output that has a gradient, those whose backward passes share a step with its own."""
        if not wanted:
            steps = [each for step in needed(outputs, False) for each in step.instructions(False)]
            specs, names = [slot.spec for slot in inputs if slot.spec], keys(outputs)
            self.forward = _runner(Program("", specs, [], steps, list(zip(names, names, strict=True))), place)
            return
        graph, intermediates, protected = _build_graph(inputs, outputs)
        paths = [_find_gradient_steps(slot) if slot.tracked else set() for slot in outputs[:returned]]
        self.conflicts = [
            {index for index, other in enumerate(paths) if not path.isdisjoint(other)} for path in paths
        ]
        nodes = ordered(graph.outputs)
        between = [value for value in _worth_keeping(nodes) if value not in graph.outputs]
        self._whole = _Function(graph.inputs, [*graph.outputs, *between])
        images = images_among(graph.outputs).intersection(between)
        stored = [transpose(x, (0, 2, 3, 1)) if x in images else x for x in self._whole.outputs]
        self._blanks = [*graph.inputs, *map(_blank, stored)]
        self._seen = [
            transpose(blank, (0, 3, 1, 2)) if x in images else blank
            for x, blank in zip(self._whole.outputs, self._blanks[len(inputs) :], strict=True)
        ]
        first = len(inputs) + self._count
        snapshots = self._recompute_from_snapshots(intermediates, first)
        _, gradients = self._gradients(tuple(x.dtype in INEXACT for x in graph.outputs[:returned]))
        self.wanted = [at for at, gradient in zip(wanted, gradients, strict=True) if gradient]
        used = _collect_values(gradients)
        saved = [at for at in range(first, len(self._blanks)) if self._blanks[at] in used]
        self.read = [at for at in range(first) if self._blanks[at] in used]
        """Among the inputs and then the outputs, those that the backward pass reads."""
        visible = [*graph.inputs, *graph.outputs]
        self._protected = {at for at in self.read if visible[at] in protected}
        self._copied = [at for at in range(first) if snapshots[at] in used]
        self._blanks = [
            *(self._blanks[at] for at in self.read + saved),
            *(snapshots[at] for at in self._copied),
        ]
        results = [*graph.outputs, *(stored[at - len(inputs)] for at in saved)]
        self.forward = _Function(graph.inputs, results).compiled(place)

    def _recompute_from_snapshots(self, intermediates: Sequence[Value], visible_count: int) -> list[Value]:
        """Makes the backward pass recompute `intermediates` from copies of the inputs and outputs.

        Eager mode saves these results, so an optimizer step before `backward` must not change them.
        Returns the placeholders of the copies.
        """
        whole, snapshots = self._whole, list(map(_blank, self._blanks[:visible_count]))
        saved_values = self._seen[visible_count - len(whole.inputs) :]
        known = dict(zip([*whole.inputs, *whole.outputs], [*snapshots, *saved_values], strict=True))
        recomputed = [
            value
            for value in dict.fromkeys(intermediates)
            if value.data is None and value not in known and _get_view_base(value) not in known
        ]
        self._whole = _Function(whole.inputs, [*whole.outputs, *recomputed])
        self._seen = [*self._seen, *substituted(recomputed, known)]
        return snapshots

    def _gradients(self, given: tuple[bool, ...]) -> tuple[list[Value], list[Value | None]]:
        whole = self._whole
        upstream = [
            _blank(x) if at < len(given) and given[at] else None for at, x in enumerate(whole.outputs)
        ]
        gradients = pull_back(whole, whole.inputs, self._seen, upstream, self.wanted)
        return [blank for blank in upstream if blank], gradients

    def find_used_positions(self, given: tuple[bool, ...]) -> set[int]:
        """The positions in `read` of the tensors that the gradients of the `given` outputs depend on."""
        used = _collect_values(self._gradients(given)[1])
        return {index for index, blank in enumerate(self._blanks) if blank in used}

    def backward(self, given: tuple[bool, ...], arrays: Sequence[Array]) -> dict[int, Array]:
        """`arrays` are the saved values and the gradients of the `given` outputs.

        The result maps an index into `wanted` to its gradient, and omits inputs that those outputs do not depend on.
        """
        if given not in self._backward:
            upstream, gradients = self._gradients(given)
            indices = [index for index, gradient in enumerate(gradients) if gradient]
            function = _Function([*self._blanks, *upstream], [gradient for gradient in gradients if gradient])
            self._backward[given] = function.compiled(self._place), indices
        run, indices = self._backward[given]
        return dict(zip(indices, run(arrays), strict=True)) if indices else {}

    def __call__(self, inputs: Sequence[EagerTensor], tracked: Sequence[bool]) -> list[EagerTensor]:
        """All the outputs. Of the first `returned`, those that are `tracked` join the tape."""
        arrays = self.forward([tensor._held for tensor in inputs])
        outputs = list(map(eager.owning, arrays[: self._count]))
        if any(tracked):
            visible = [*inputs, *outputs]
            read = [visible[at] for at in self.read]
            saved = [*arrays[self._count :], *(visible[at]._held.copy("K") for at in self._copied)]
            record = _Ran(self, [inputs[at].port() for at in self.wanted], read, saved)
            for at in self._protected:
                visible[at]._storage.add_reader(record)
            for at, output in enumerate(outputs[: self.returned]):
                output._port = Port(record, at) if tracked[at] else None
        return outputs


class _Kept(Record):
    """A call that differentiates itself, from tensors that must not have changed meanwhile."""

    def __init__(
        self, name: str, outputs: int, sources: Sequence[Port | None], read: Sequence[EagerTensor]
    ) -> None:
        super().__init__(Identity(name), outputs)
        self._sources = sources
        self._read: list[Any] | None = [(x._held, x._storage, x._storage.inplace_version) for x in read]

    def sources(self) -> Sequence[Port | None]:
        return self._sources

    def copy_saved(self, storage: Storage) -> None:
        for index, (array, saved_storage, _) in enumerate(self._read or ()):
            if self._read and saved_storage is storage:
                self._read[index] = array.copy("K"), Storage(), 0

    def _uses_any(self, positions: Sequence[int], pullback: Pullback) -> bool:
        """Whether `pullback` needs one of the kept tensors at `positions`."""
        return True

    def taken(self, pullback: Pullback, retain: bool = False) -> list[Array]:
        name = pullback.name
        if eager.recording.get():
            raise UnsupportedError(f"{name} cannot be differentiated again; run the function in eager mode")
        if (read := self._read) is None:
            raise GradientError(eager.already_run(name))
        changed = [
            index for index, (_, storage, version) in enumerate(read) if storage.inplace_version != version
        ]
        if changed and self._uses_any(changed, pullback):
            raise GradientError(f"{name} needs a tensor that has since been changed in place")
        self._read = read if retain or eager.retaining_graph.get() else None
        return [array for array, _, _ in read]


class _Ran(_Kept):
    def __init__(
        self, compiled: Compiled, sources: Sequence[Port | None], read: list[EagerTensor], saved: list[Array]
    ) -> None:
        super().__init__("to_static", compiled.returned, sources, read)
        self._compiled, self._saved = compiled, saved
        self._released: set[int] = set()
        """As in eager mode, a backward pass releases only the outputs that share a step with it."""

    def _uses_any(self, positions: Sequence[int], pullback: Pullback) -> bool:
        return not self._compiled.find_used_positions(pullback.given).isdisjoint(positions)

    def pull(self, pullback: Pullback, upstream: Sequence[EagerTensor]) -> Sequence[EagerTensor | None]:
        conflicts = self._compiled.conflicts
        indices = list(compress(range(len(conflicts)), pullback.given))
        if not self._released.isdisjoint(indices):
            raise GradientError(eager.already_run(pullback.name))
        if not eager.retaining_graph.get():
            self._released.update(*(conflicts[index] for index in indices))
        has_pending_output = not all(map(self._released.issuperset, conflicts))
        arrays = [
            *self.taken(pullback, has_pending_output),
            *self._saved,
            *(gradient._held for gradient in upstream),
        ]
        self._saved = [] if self._read is None else self._saved
        gradients = self._compiled.backward(pullback.given, arrays)
        return [eager.owning(gradients[at]) if at in gradients else None for at in pullback.wanted]


class Recomputed(_Kept):
    """Results that were computed with nothing saved. If a gradient is asked for, `function` computes them anew."""

    def __init__(
        self,
        function: Callable[[Mapping[str, EagerTensor]], Sequence[EagerTensor]],
        inputs: Mapping[str, EagerTensor],
        outputs: Sequence[EagerTensor],
    ) -> None:
        super().__init__("jit.load", len(outputs), [x.port() for x in inputs.values()], list(inputs.values()))
        self._function, self._names = function, list(inputs)
        for at, output in enumerate(outputs):
            output._port = Port(self, at) if output._array.dtype in INEXACT else None

    def pull(self, pullback: Pullback, upstream: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        inputs = [EagerTensor.of(array) for array in self.taken(pullback)]
        for at in pullback.wanted:
            inputs[at].track(True)
        with eager.recording_set(True):
            outputs = self._function(dict(zip(self._names, inputs, strict=True)))
        ports = [inputs[at].port() for at in pullback.wanted]
        given = [output for output, has in zip(outputs, pullback.given, strict=True) if has]
        found = backward_pass.gradients(given, upstream, ports, retain=False)
        zeros = (EagerTensor.of(np.zeros_like(inputs[at]._array)) for at in pullback.wanted)
        return [found.get(port, zero) for port, zero in zip(ports, zeros, strict=True)]
