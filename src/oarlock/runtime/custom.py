"""Operators that users define."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from oarlock.ir.graph import TensorType, Value
from oarlock.ops.base import Composite, listed
from oarlock.ops.samples import Sample
from oarlock.ops.spelling import Legacy, Pir
from oarlock.runtime.dispatch import apply

F = TypeVar("F", bound=Callable[..., Any])


class CustomOperator(Composite):
    """Defined by a function of other operators, and so compiled for every place.

    The function's tensors are its first parameters, named in `slots`. The rest are attributes.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], slots: dict[str, str], samples: Sequence[Sample]
    ) -> None:
        self.name, self._function, self._tensors = name, function, list(slots)
        self.__signature__ = inspect.signature(function)
        self._rule: Callable[..., Any] | None = None
        self.spellings, self.samples = (Legacy(name, **slots), Pir(name, " ".join(slots))), samples
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self.__signature__.bind(*args, **kwargs)
        given.apply_defaults()
        tensors = [given.arguments.pop(name) for name in self._tensors]
        return apply(self._node, tensors, given.arguments)

    def _node(self, *values: Value, **attrs: Any) -> Value:
        return self.bind(*values, **attrs)

    def gradient(self, rule: F) -> F:
        """Sets the rule: from the result's gradient, the result and the arguments, each tensor's gradient."""
        self._rule = rule
        return rule

    def decompose(self, *values: Value, **attrs: Any) -> Value:
        result: Value = self._function(*values, **attrs)
        return result

    def infer(self, *values: Value, **attrs: Any) -> TensorType:
        return self.decompose(*values, **attrs).type

    def grad(self, *values: Value, **attrs: Any) -> Any:
        if self._rule is None:
            return NotImplemented
        gradients = self._rule(*values, **attrs)
        return list(gradients) if isinstance(gradients, tuple) else listed(gradients)
