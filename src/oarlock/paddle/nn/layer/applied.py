"""Layers that only remember some arguments of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from oarlock.errors import OperandTypeError
from oarlock.paddle.api import meaning
from oarlock.paddle.nn.layer.layers import Layer

_ANY = inspect.Parameter.POSITIONAL_OR_KEYWORD


class Applied(Layer):
    """Each option is an attribute, which may be changed later, and can be read with a `_` before its name too."""

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[inspect.Signature]
    _fixed: ClassVar[Mapping[str, Any]]
    _takes_training: ClassVar[bool]
    _shown: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        names = self._options.parameters
        try:
            given = self._options.bind(*args, **{meaning(key, names): value for key, value in kwargs.items()})
        except TypeError as error:
            raise OperandTypeError(f"{type(self).__name__}: {error}") from None
        given.apply_defaults()
        for name, value in given.arguments.items():
            setattr(self, name, value)
        if "reduction" in given.arguments and "blank" not in given.arguments:
            self._check_reduction()

    def _check_reduction(self) -> None:
        from oarlock.paddle.nn.functional.loss import need_reduction

        need_reduction(self.reduction, batchmean="log_target" in self._options.parameters)

    def __getattr__(self, name: str) -> Any:
        own = meaning("kernel_size" if name == "ksize" else name.removeprefix("_"), self._options.parameters)
        return (
            getattr(self, own)
            if own != name and own in self._options.parameters
            else super().__getattr__(name)
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        options = {name: getattr(self, name) for name in self._options.parameters if name != "name"}
        if self._takes_training:
            options["training"] = self.training
        return type(self)._function(*inputs, **{**self._fixed, **options, **kwargs})

    def extra_repr(self) -> str:
        known = {**self._fixed, **vars(self), "dtype": self._dtype}
        return self._shown.format_map(known) + (
            f"{', ' * bool(self._shown)}name={self.name}" if self.name else ""
        )


def _field(spelling: str) -> str:
    label, _, field = spelling.rpartition("=")
    return f"{label or field.partition(':')[0]}={{{field}}}"


def layer_of(
    name: str, function: Callable[..., Any], options: str = "", shown: str | None = None, /, **changed: Any
) -> type[Applied]:
    """`options` names the constructor's arguments, before `name`. Their defaults are the function's.

    `shown` names those that printing shows, if not all. A label goes before an `=`, and a format after a `:`.
    A keyword gives an option another default, or fixes an argument that is no option.
    """
    own = inspect.signature(function).parameters
    taken = [
        inspect.Parameter(key, _ANY, default=changed.pop(key, own[key].default)) for key in options.split()
    ]
    members = {
        "__module__": "oarlock.paddle.nn",
        "_function": staticmethod(function),
        "_options": (signature := inspect.Signature([*taken, inspect.Parameter("name", _ANY, default=None)])),
        "__signature__": signature,
        "_fixed": changed,
        "_shown": ", ".join(
            map(_field, (options * ("reduction" not in own) if shown is None else shown).split())
        ),
        "_takes_training": "training" in own,
    }
    return type(name, (Applied,), members)


REQUIRED = inspect.Parameter.empty
