"""A function as a program, traced on inputs whose sizes may vary."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.program import TensorSpec
from oarlock.paddle import nests
from oarlock.paddle.api import Function
from oarlock.paddle.autograd import no_grad
from oarlock.paddle.jit.export_state import trace_for_export
from oarlock.paddle.jit.loops import rewriting
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.parameters import Parameter
from oarlock.paddle.static.programs import Program, program_guard
from oarlock.paddle.static.specs import InputSpec
from oarlock.paddle.tensor.classes import Variable
from oarlock.runtime import exploring
from oarlock.runtime.capturing import Untraceable
from oarlock.runtime.dispatch import is_tensor
from oarlock.runtime.export import Weight
from oarlock.runtime.static import Slot


def as_specs(nest: Any) -> Any:
    return nests.mapped(nest, lambda x: InputSpec(x.shape, x.dtype) if is_tensor(x) else x)


def _with_batch(spec: TensorSpec) -> TensorSpec:
    """The export scripts of some libraries leave the batch open whatever they are told."""
    if not (batch := os.environ.get("OARLOCK_EXPORT_BATCH", "").strip()) or spec.shape[:1] != (None,):
        return spec
    if not (batch.isascii() and batch.isdigit() and int(batch)):
        raise InputError(f"OARLOCK_EXPORT_BATCH must be a positive integer, got {batch!r}")
    return spec._replace(shape=(int(batch), *spec.shape[1:]))


class ConcreteProgram:
    """`hooked` is what is called, and takes the arguments of `plain`."""

    def __init__(self, plain: Function, hooked: Callable[..., Any], args: Any, kwargs: Any) -> None:
        label = getattr(plain, "__qualname__", type(plain).__name__)
        try:
            self._bound = inspect.signature(plain).bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{label} needs an input_spec for each argument: {error}") from None
        self._hooked, self.taken = hooked, list[Slot]()
        owner = getattr(plain, "__self__", None)
        state = owner.to_static_state_dict() if isinstance(owner, Layer) else {}
        paths = {id(tensor): path for path, tensor in state.items()}

        roots = [hooked, *nests.leaves([args, kwargs])]

        def explore(is_retry: bool = False) -> tuple[exploring.Outcome, Any]:
            self.taken = []
            explorer = exploring.Explorer(
                partial(trace_for_export, self._call, roots),
                lambda x: isinstance(x, Parameter) or id(x) in paths,
            )
            outcome = explorer.explore()
            # A tensor that the function updates was traced as a constant, and must be a weight.
            if unnamed := [key for key, update in outcome.updates.items() if not update.initial.spec]:
                if is_retry:
                    raise Untraceable("it writes to a parameter, or to a temporary alias of an outer tensor")
                paths.update(dict.fromkeys(unnamed, "state"))
                return explore(is_retry=True)
            return outcome, explorer.weights

        try:
            self._outcome, self._tensors = rewriting(explore)
        except Untraceable as error:
            raise UnsupportedError(f"{label} cannot be exported: {error}") from None
        self.given = self._outcome.slots
        self.weights = {
            slot: Weight(x.name if isinstance(x, Parameter) else paths[id(x)], x._array, x.port() is not None)
            for slot, x in self._tensors.items()
        }
        self.main_program = Program()
        with program_guard(self.main_program):
            self.inputs, self.outputs = (list(map(Variable.of, slots)) for slots in (self.taken, self.given))

    def find_state_updates(self, outputs: Sequence[Slot]) -> dict[Slot, Slot]:
        """The final value of each weight that a call changes, if `outputs` depend on it."""
        return {x.initial: x.final for x in self._outcome.find_live_updates(self._tensors, outputs)}

    def _call(self) -> Any:
        arguments = {name: self._supplied(name, nest) for name, nest in self._bound.arguments.items()}
        # As in Paddle, a dictionary's inputs come in the order of its keys.
        leaves = nests.leaves(exploring.plain(list(arguments.values())))
        self.taken = self.taken or [leaf._slot for leaf in leaves if isinstance(leaf, Variable)]
        call = inspect.BoundArguments(self._bound.signature, arguments)
        with no_grad():
            return self._hooked(*call.args, **call.kwargs)

    def _supplied(self, name: str, nest: Any) -> Any:
        numbers = iter(range(len(nests.leaves(nest))))

        def variable(leaf: Any) -> Any:
            if not isinstance(leaf, InputSpec):
                return leaf
            spec = leaf._declared(name if leaf is nest else f"{name}_{next(numbers)}")
            return Variable.supplied(_with_batch(spec), stops=True)

        return nests.mapped(nest, variable)
