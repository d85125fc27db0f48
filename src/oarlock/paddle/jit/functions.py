"""What `to_static` gives: a function that is traced once for each kind of call, and then runs compiled."""

from __future__ import annotations

import functools
import inspect
import operator
import threading
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from oarlock.errors import FallbackWarning, OarlockError, OperandTypeError
from oarlock.paddle import nests
from oarlock.paddle.api import Function
from oarlock.paddle.dtypes import get_default_dtype
from oarlock.paddle.jit.guards import get_tensor_signature
from oarlock.paddle.jit.observer import ImpureCallError
from oarlock.paddle.jit.purity import VALUE_TYPES
from oarlock.paddle.jit.traces import StateChangeError, Trace
from oarlock.paddle.jit.tracing import ConcreteProgram, as_specs
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.runtime import eager, generator
from oarlock.runtime.static import Mode

MAX_TRACES = 16
"""For one function. Further kinds of call run eagerly."""
MAX_ATTEMPTS = 3
"""The count of consecutive failures, caused by Python state, after which a signature is no longer traced."""


class Switch:
    enabled = True


def enable_to_static(enable_to_static_bool: bool) -> None:
    if not isinstance(enable_to_static_bool, bool):
        raise OperandTypeError(f"enable_to_static takes a bool, got {enable_to_static_bool!r}")
    Switch.enabled = enable_to_static_bool


def _get_leaf_signature(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return get_tensor_signature(leaf)
    return (type(leaf), repr(leaf)) if isinstance(leaf, VALUE_TYPES) else id(leaf)


@dataclass
class _CacheEntry:
    """The traces for one signature of the arguments, the most recently used first."""

    traces: list[Trace] = field(default_factory=list)
    failure_count: int = 0
    has_warned: bool = False


class StaticFunction:
    def __init__(self, function: Function, input_spec: Any = None, property: bool = False) -> None:
        if not isinstance(input_spec, list | tuple | None):
            raise OperandTypeError(f"input_spec must be a list or a tuple, got {type(input_spec).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function, self.input_spec, self.is_property = function, input_spec, property
        self._traces: dict[Hashable, _CacheEntry] = {}
        self._count = 0
        self._tracing_lock = threading.Lock()
        """One trace must not take another's variables for the state that it has to restore."""
        self.last_call: tuple[Any, Any] | None = None
        """Its arguments, with an InputSpec for each tensor."""

    @property
    def class_instance(self) -> Any:
        return getattr(self.dygraph_function, "__self__", None)

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        """Each instance of a class has traces of its own."""
        if instance is None or self.class_instance is not None:
            return self
        if Mode.capturing:
            # The enclosing trace includes the method, and adding `_static_functions` would be a write to guard.
            return MethodType(self.dygraph_function, instance)  # type: ignore[return-value]
        bound: _Bound = vars(instance).setdefault("_static_functions", _Bound())
        if self not in bound.held:
            method = MethodType(self.dygraph_function, instance)
            bound.held[self] = StaticFunction(method, self.input_spec, self.is_property)
        return bound.held[self]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a layer gets a function that is bound to the copy, and has no traces yet."""
        return StaticFunction, (self.dygraph_function, self.input_spec, self.is_property)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if Mode.static or not Switch.enabled:
            return self.dygraph_function(*args, **kwargs)
        arguments = args, kwargs
        if any(isinstance(leaf, np.ndarray) for leaf in nests.leaves(arguments)):
            args, kwargs = arguments = nests.mapped(
                arguments, lambda x: to_tensor(x) if isinstance(x, np.ndarray) else x
            )
        tensors = [leaf for leaf in nests.leaves(arguments) if isinstance(leaf, Tensor)]
        if match := self._find_trace(arguments, tensors):
            random_state = generator.default.get_state()
            try:
                return match[0].replay(match[1])
            except OarlockError:
                # The eager call raises it at the right line, where the function may handle it.
                generator.default.set_state(random_state)
        return self.dygraph_function(*args, **kwargs)

    def _find_trace(self, arguments: Any, tensors: list[Tensor]) -> tuple[Trace, list[Any]] | None:
        """A valid trace, which may be new, and the tensors that it reads."""
        key = nests.described(arguments, _get_leaf_signature), eager.recording.get(), get_default_dtype()
        entry = self._traces.get(key) or _CacheEntry()
        for trace in (traces := entry.traces):
            if (sources := trace.guard.fetch_tensors(tensors)) is not None:
                if trace is not traces[0]:
                    entry.traces = [trace, *(other for other in traces if other is not trace)]
                return trace, sources
        if entry.failure_count >= MAX_ATTEMPTS:
            return None
        self._count += 1
        self.last_call = as_specs(arguments)
        if self._count > MAX_TRACES:
            if self._count == MAX_TRACES + 1:
                self._warn(f"it has been traced for {MAX_TRACES} other kinds of call")
            return None
        self._traces[key] = entry
        try:
            with self._tracing_lock:
                trace = Trace(self.dygraph_function, arguments)
        except Exception as error:
            # A real mistake raises again, from the eager run.
            entry.failure_count += (
                1 if isinstance(error, StateChangeError | ImpureCallError) else MAX_ATTEMPTS
            )
            may_be_cache_fill = isinstance(error, StateChangeError) and entry.failure_count < MAX_ATTEMPTS
            if not may_be_cache_fill and not entry.has_warned:
                entry.has_warned = True
                self._warn(str(error))
            return None
        entry.traces = [trace, *entry.traces]
        entry.failure_count = 0
        sources = trace.guard.fetch_tensors(tensors)
        return None if sources is None else (trace, sources)

    def _warn(self, reason: str) -> None:
        name = getattr(self, "__qualname__", "a function")
        warnings.warn(f"to_static runs {name} eagerly: {reason}", FallbackWarning, stacklevel=4)

    @property
    def concrete_program(self) -> ConcreteProgram:
        """Traced anew from the input_spec, or else from the latest call's arguments."""
        args, kwargs = (as_specs(self.input_spec), {}) if self.input_spec else self.last_call or ((), {})
        return ConcreteProgram(self.dygraph_function, self.dygraph_function, args, kwargs)

    main_program, inputs, outputs = (
        property(operator.attrgetter(f"concrete_program.{name}"))
        for name in ("main_program", "inputs", "outputs")
    )

    def get_traced_count(self) -> int:
        return sum(len(entry.traces) for entry in self._traces.values())

    @property
    def code(self) -> str:
        """Tracing leaves the source as it is."""
        return inspect.getsource(self.dygraph_function)

    def rollback(self) -> Function:
        """Gives the plain function, and puts it back in its layer and that layer's sublayers."""
        owner = self.class_instance
        for layer in owner.sublayers(include_self=True) if isinstance(owner, Layer) else ():
            for name, function in static_methods(layer).items():
                setattr(layer, name, function.dygraph_function)
        return self.dygraph_function


class _Bound:
    """An instance's static methods. A copy of the instance starts with none."""

    def __init__(self) -> None:
        self.held: dict[StaticFunction, StaticFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bound, ()


def static_methods(layer: Layer) -> dict[str, StaticFunction]:
    names = [
        name for name in dir(layer) if isinstance(inspect.getattr_static(layer, name, None), StaticFunction)
    ]
    return {name: getattr(layer, name) for name in names}
