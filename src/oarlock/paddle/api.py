"""Makes a function of a graph's values into one of Paddle's, which works on tensors in either mode.

It also takes the arguments that all of Paddle's functions share, so that none has to name them.
"""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Container, Sequence
from numbers import Integral
from typing import Any

from oarlock.errors import AssertedError, OperandTypeError
from oarlock.ir.dtypes import INTEGERS, as_dtype
from oarlock.ir.guards import need
from oarlock.paddle.device import set_device
from oarlock.paddle.writing import stored
from oarlock.runtime.dispatch import Mode, apply, is_tensor
from oarlock.runtime.eager import KINDS, recording_set
from oarlock.runtime.static import StaticVariable

Function = Callable[..., Any]

ALIASES = {
    "input": "x arr values",
    "dim": "axis axes",
    "dims": "axis repeat_times perm",
    "size": "shape shape_or_dtype",
    "keepdims": "keepdim",
    "start_dim": "start_axis",
    "end_dim": "stop_axis",
    "dim1": "axis1",
    "dim2": "axis2",
    "dimension": "axis",
    "axis": "dim",
    "sizes": "shape",
    "dtype": "shape_or_dtype",
    "end": "stop",
    "steps": "num",
    "n": "num_rows",
    "m": "num_columns",
    "ord": "p",
    "source": "value",
    "boundaries": "sorted_sequence",
    "test_elements": "test_x",
    "x1": "x",
    "x2": "y",
    "eps": "epsilon",
    "target": "label",
    "lambd": "threshold",
    "return_indices": "return_mask",
    **{name: f"{name}s" for name in ("output_size", "kernel_size", "stride", "padding", "dilation")},
    **dict.fromkeys(("tensors", "elements", "A"), "x"),
    **dict.fromkeys(("other", "exponent", "mat2", "vec2", "tensor", "B"), "y"),
    **dict.fromkeys(("indices", "sections", "indices_or_sections"), "num_or_indices"),
}
"""PyTorch's names, which Paddle takes too. Each means the first of its parameters that a function has."""

insist = functools.partial(need, error=AssertedError)


def meaning(key: str, names: Container[str]) -> str:
    """Which of the names a keyword stands for."""
    return next((name for name in (key, *ALIASES.get(key, "").split()) if name in names), key)


def named(result: Any, name: str | None) -> Any:
    """Paddle's `name` argument goes into a static variable's name."""
    if name and isinstance(result, StaticVariable):
        result.name = f"{name}.{result.name}"
        result.block.note(result)
    return result


def is_size(item: Any) -> bool:
    if (kind := type(item)) is int or kind is list or item is None:
        return kind is int
    if is_tensor(item):
        return item.ndim == 0 and as_dtype(item.dtype) in INTEGERS
    # Paddle's types are integers too.
    return isinstance(item, Integral) and not isinstance(item, int)


class _Parameters:
    """Read at the first call, so that importing a function costs little."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.label = getattr(function, "name", None) or function.__name__

    @functools.cached_property
    def named(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @functools.cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset(self.named)

    @functools.cached_property
    def positions(self) -> float:
        kinds = [parameter.kind for parameter in self.named.values()]
        unlimited = inspect.Parameter.VAR_POSITIONAL in kinds
        return float("inf") if unlimited else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)

    @functools.cached_property
    def tensors(self) -> list[tuple[int, str]]:
        return [
            (at, name)
            for at, (name, parameter) in enumerate(self.named.items())
            if parameter.annotation == "Value" and parameter.kind is not parameter.VAR_POSITIONAL
        ]

    def parted(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
        """The function's own arguments, by position and by its own names, and then the shared ones."""
        own, shared, args = dict[str, Any](), dict[str, Any](), list(args)
        while len(args) > self.positions and (is_tensor(args[-1]) or isinstance(args[-1], str | None)):
            if (extra := args.pop()) is not None:
                shared["name" if isinstance(extra, str) else "out"] = extra
        for key, given in kwargs.items():
            if key not in self.named and key in ("name", "out", "device", "requires_grad", "pin_memory"):
                shared[key] = given
                continue
            if (meant := meaning(key, self.named)) in own:
                raise OperandTypeError(f"{self.label}: {meant} is given twice, once by another name")
            own[meant] = given
        return args, own, shared


def _finished(
    result: Any,
    name: str | None = None,
    out: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Any:
    set_device(device)
    if pin_memory:
        raise RuntimeError("memory can be pinned only for a device, and this tensor is on the cpu")
    if out is not None:
        result = stored(result, out)
    if requires_grad:
        result.stop_gradient = False
    return named(result, name)


def _wrapped(parameters: _Parameters, run: Function | None, sizes_from: int | None) -> Function:
    """From position `sizes_from`, a list of sizes may be given as separate arguments."""
    function = parameters.function

    @functools.wraps(function, updated=())
    def called(*args: Any, **kwargs: Any) -> Any:
        if (
            sizes_from is not None
            and len(args) > sizes_from
            and is_size(args[-1])
            and all(map(is_size, args[sizes_from:]))
        ):
            args = (*args[:sizes_from], list(args[sizes_from:]))
        if (not kwargs or kwargs.keys() <= parameters.keywords) and len(args) <= parameters.positions:
            return run(args, kwargs) if run else function(*args, **kwargs)
        positional, own, shared = parameters.parted(args, kwargs)
        result = run(positional, own) if run else function(*positional, **own)
        return _finished(result, **shared) if any(given is not None for given in shared.values()) else result

    called.is_public = True  # type: ignore[attr-defined]
    return called


def public(function: Function, sizes_from: int | None = None) -> Function:
    """For a function that is written on tensors."""
    return _wrapped(_Parameters(function), None, sizes_from)


class Aliasing(enum.Enum):
    """How the result of an eager call relates to its first argument."""

    COPY, VIEW, IDENTITY = enum.auto(), enum.auto(), enum.auto()


def api(
    function: Function, views: bool = False, sizes_from: int | None = None, gradient: bool = True,
    get_aliasing: Callable[..., Aliasing] | None = None,
) -> Function:  # fmt: skip
    """A parameter that is annotated `Value` must be given a tensor.

    `get_aliasing` takes the function's arguments, and overrides `views` where Paddle's choice depends on them.
    """
    parameters = _Parameters(function)

    def run(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for position, parameter in parameters.tensors:
            given = args[position] if position < len(args) else kwargs.get(parameter)
            if type(given) not in KINDS and not is_tensor(given):
                raise OperandTypeError(
                    f"{parameters.label}: {parameter} must be a tensor, got {type(given).__name__}"
                )
        if get_aliasing:
            x = args[0] if args else kwargs[parameters.tensors[0][1]]
            is_eager = type(x) in KINDS and not Mode.capturing
            aliasing = get_aliasing(*args, **kwargs) if is_eager else None
            result = apply(
                function, args, kwargs, views if aliasing is None else aliasing is not Aliasing.COPY
            )
            return x if aliasing is Aliasing.IDENTITY else result
        if gradient:
            return apply(function, args, kwargs, views)
        with recording_set(False):
            result = apply(function, args, kwargs, views)
        if isinstance(result, StaticVariable):
            result.stop_gradient = True  # type: ignore[attr-defined]
        return result

    return _wrapped(parameters, run, sizes_from)


def view_api(function: Function) -> Function:
    """In eager mode its results share memory with its first argument, as they do in Paddle."""
    return api(function, views=True)


def constant_api(function: Function) -> Function:
    """Its result needs no gradient, whatever its arguments do."""
    return api(function, gradient=False)


def each(wrap: Callable[[Function], Function], *functions: Function) -> list[Function]:
    return list(map(wrap, functions))
