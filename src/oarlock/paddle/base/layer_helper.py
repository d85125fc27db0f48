"""`LayerHelper`, through which model libraries add an operator by its legacy name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.formats import legacy
from oarlock.formats.program import Program as Saved
from oarlock.paddle.autograd import as_list
from oarlock.paddle.base import unique_name
from oarlock.paddle.nn.initializer import Initializer
from oarlock.paddle.parameters import new_parameter
from oarlock.paddle.tensor.creation import create_tensor
from oarlock.paddle.writing import replace
from oarlock.runtime.dispatch import apply


class LayerHelper:
    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.name = kwargs.get("name") or unique_name.generate(layer_type)

    def input(self, input_param_name: str = "input") -> Any:
        return self.kwargs[input_param_name]

    def input_dtype(self, input_param_name: str = "input") -> Any:
        return as_list(self.input(input_param_name))[0].dtype

    def create_variable_for_type_inference(self, dtype: Any, stop_gradient: bool = False) -> Any:
        """It is empty until `append_op` names it as an output."""
        return create_tensor(dtype or "float32")

    def create_parameter(
        self, attr: Any, shape: Sequence[int], dtype: Any = None, is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:  # fmt: skip
        return new_parameter(self.name, shape, attr, dtype, is_bias, default_initializer)

    def append_op(
        self, type: str, inputs: Mapping[str, Any] | None = None, outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:  # fmt: skip
        given, targets = (_named(slots or {}, side) for slots, side in ((inputs, "in"), (outputs, "out")))
        slots = ({slot: list(named) for slot, named in side.items()} for side in (given, targets))
        operator = legacy.instruction(type, next(slots), next(slots), attrs or {})
        scope = {name: x for named in given.values() for name, x in named.items()}
        Saved("", instructions=[operator]).execute(
            scope, lambda function, arguments: apply(function, (), arguments)
        )
        for name, target in (pair for named in targets.values() for pair in named.items()):
            if name in scope:
                replace(target, scope[name])


def _named(slots: Mapping[str, Any], side: str) -> dict[str, dict[str, Any]]:
    return {
        slot: {f"{side} {slot} {at}": x for at, x in enumerate(as_list(held))} for slot, held in slots.items()
    }
