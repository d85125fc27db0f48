"""Functions whose gradients users write in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.errors import GradientError, InputError
from oarlock.ir.dtypes import INEXACT
from oarlock.paddle.autograd.gradients import as_list, no_grad
from oarlock.runtime import eager
from oarlock.runtime.calls import Pullback
from oarlock.runtime.dispatch import Mode, is_tensor
from oarlock.runtime.eager import EagerTensor
from oarlock.runtime.hooks import checked_gradient, type_of
from oarlock.runtime.static import Identity
from oarlock.runtime.tape import Port, Record

Convert = Callable[[Any], Any]


class saved_tensors_hooks:
    """In this block, what an operator or a `PyLayer` saves is packed, to be unpacked for its gradient."""

    def __init__(self, pack_hook: Convert, unpack_hook: Convert) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        self._token = eager.saved_tensor_hooks.set((self.pack_hook, self.unpack_hook))

    def __exit__(self, *details: object) -> None:
        eager.saved_tensor_hooks.reset(self._token)


def _each_tensor(function: Convert, item: Any) -> Any:
    if isinstance(item, list | tuple):
        return type(item)(_each_tensor(function, part) for part in item)
    return None if item is None else function(item)


class PyLayerContext:
    """What `forward` leaves for `backward`. It takes any attribute."""

    container: Any = None
    materialize_grads = True
    non_differentiable: Sequence[Any] = ()
    not_inplace_tensors: Sequence[Any] = ()
    _unpack: Convert | None = None

    def save_for_backward(self, *tensors: Any) -> None:
        pack, self._unpack = eager.saved_tensor_hooks.get() or (None, None)
        self.container = _each_tensor(pack, tensors) if pack else tensors

    def saved_tensor(self) -> Any:
        return _each_tensor(self._unpack, self.container) if self._unpack else self.container

    saved_tensors = property(saved_tensor)

    def mark_not_inplace(self, *args: Any) -> None:
        self.not_inplace_tensors = args

    def mark_non_differentiable(self, *args: Any) -> None:
        self.non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """A result's gradient always has the result's type."""


def _groups(items: Sequence[Any]) -> list[Any]:
    """The items that have gradients: tensors, and lists of the tensors in a sequence."""
    lists = (list(filter(is_tensor, item)) if isinstance(item, list | tuple) else item for item in items)
    return [item for item in lists if is_tensor(item) or (isinstance(item, list) and item)]


def _flat(groups: Sequence[Any]) -> list[Any]:
    return [tensor for group in groups for tensor in as_list(group)]


class _Applied(Record):
    def __init__(
        self, layer: type[PyLayer], context: PyLayerContext, inputs: list[Any], outputs: list[Any]
    ) -> None:
        super().__init__(Identity(layer.__name__), len(_flat(outputs)))
        self._layer = layer
        self._context: PyLayerContext | None = context
        self._sources = [x.port() if x._held.dtype in INEXACT else None for x in _flat(inputs)]
        self._inputs = [[type_of(x) for x in as_list(group)] for group in inputs]
        self._outputs = [list(map(type_of, y)) if isinstance(y, list) else type_of(y) for y in outputs]

    def sources(self) -> Sequence[Port | None]:
        return self._sources

    def pull(self, pullback: Pullback, upstream: Sequence[Any]) -> Sequence[Any]:
        if (context := self._context) is None:
            raise GradientError(eager.already_run(pullback.name))
        given, remaining = iter(pullback.given), iter(upstream)

        def gradient(type_: Any) -> Any:
            if next(given):
                return eager.copied(next(remaining))
            return eager.owning(np.zeros(*type_)) if context.materialize_grads else None

        arguments = [tuple(map(gradient, y)) if isinstance(y, list) else gradient(y) for y in self._outputs]
        found = self._matched(self._layer.backward(context, *arguments))
        if not eager.retaining_graph.get():
            self._context = None
        return [found[at] for at in pullback.wanted]

    def _matched(self, returned: Any) -> list[Any]:
        """A gradient or None for each input tensor."""
        giver, ports = f"{self._layer.__name__}.backward", iter(self._sources)
        groups = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(self._inputs) == 1 and len(self._inputs[0]) == len(groups) > 1:
            groups = [groups]
        if any(extra is not None for extra in groups[len(self._inputs) :]):
            raise InputError(f"{giver} must give {len(self._inputs)} gradients, got {len(groups)}")
        found = []
        for at, types in enumerate(self._inputs):
            gradients = as_list(groups[at]) if at < len(groups) else []
            if gradients and len(gradients) != len(types):
                raise InputError(f"{giver} must give {len(types)} gradients at {at}, got {len(gradients)}")
            for type_, gradient in zip(types, gradients or [None] * len(types), strict=True):
                port = next(ports)
                if port and at >= len(groups):
                    raise InputError(f"{giver} must give a gradient or None at {at}, and gave nothing")
                if not port and gradient is not None and len(types) == 1:
                    raise InputError(
                        f"{giver} must give None at {at}, since that input has stop_gradient set"
                    )
                found.append(
                    checked_gradient(gradient, type_, giver) if port and gradient is not None else None
                )
        return found


class PyLayer(PyLayerContext):
    """A subclass has the static methods `forward` and `backward`, and is called through `apply`."""

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must have a static method forward")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        raise NotImplementedError("a PyLayer must have a static method backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        inputs, context = _groups([*args, *kwargs.values()]), PyLayerContext()
        tracked = eager.recording.get() and not all(x.stop_gradient for x in _flat(inputs))
        if Mode.static and tracked:
            Mode.program.refuse(f"{cls.__name__} computes its gradient in Python")
        with eager.recording_set(False):
            returned = cls.forward(context, *args, **kwargs)
        apart = set(map(id, context.not_inplace_tensors)) & set(map(id, _flat(inputs)))
        if apart:
            returned = _each_tensor(lambda y: y.detach() if id(y) in apart else y, returned)
        outputs = _groups(returned if isinstance(returned, list | tuple) else [returned])
        if not outputs:
            raise InputError(f"{cls.__name__}.forward must give at least one tensor")
        if tracked:
            _join(_Applied(cls, context, inputs, outputs), _flat(outputs), context)
        return returned


def _join(record: _Applied, outputs: Sequence[EagerTensor], context: PyLayerContext) -> None:
    """An input that is also a result now takes its gradient from the record, as if it were changed in place."""
    stopped = set(map(id, context.non_differentiable))
    for at, output in enumerate(outputs):
        if (port := output.port()) and port.record.call is None and port in record.sources():
            raise InputError(eager.LEAF_IN_PLACE)
        differentiable = id(output) not in stopped and output._held.dtype in INEXACT
        output._port, output._base = Port(record, at) if differentiable else None, None


def once_differentiable(backward: Callable[..., Any]) -> Any:
    return no_grad(backward)


Function = PyLayer
