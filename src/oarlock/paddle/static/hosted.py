"""Steps of a static program that call Python."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import InputError, OperandTypeError, UnsupportedError
from oarlock.ir.dtypes import Array, bool_
from oarlock.ir.graph import Value
from oarlock.paddle.api import Function
from oarlock.paddle.autograd import as_list
from oarlock.paddle.checks import require, require_choice, require_type
from oarlock.paddle.dtypes import to_numpy
from oarlock.paddle.static.programs import Program, need_static_mode
from oarlock.paddle.tensor.classes import Variable
from oarlock.runtime.blocks import Hosted
from oarlock.runtime.calls import Pullback
from oarlock.runtime.static import Mode, Slot, Step

_DONE = Value((), bool_, name="?")


def _slots(variables: Sequence[Any], what: str) -> list[Slot]:
    for x in variables:
        require_type(what, x, Variable)
    return list(map(Mode.program.current, variables))


def _blank(slot: Slot) -> Value:
    return Value(*slot.sketch.type, name="?")


def _always(step: Step) -> list[Any]:
    """It runs whatever is fetched."""
    if not isinstance(Mode.program, Program):
        raise UnsupportedError(f"{step.call.name} is for static programs")
    Mode.program.effect(step.results[0])
    return step.variables(Mode.program.tracks(step.inputs))


def Print(
    input: Any, first_n: int = -1, message: str | None = None, summarize: int = 20, print_tensor_name: bool = True,
    print_tensor_type: bool = True, print_tensor_shape: bool = True, print_tensor_layout: bool = True,
    print_tensor_lod: bool = True, print_phase: str = "both",
) -> Any:  # fmt: skip
    """Gives its input, and prints that or its gradient in the first `first_n` runs."""
    (slot,) = _slots([input], "Print's input")
    require_choice("print_phase", print_phase.lower(), ("forward", "backward", "both"))

    def printer(name: str, phase: str) -> Function:
        runs = itertools.count()

        def show(array: Array) -> list[Array]:
            if print_phase.lower() in (phase, "both") and (first_n < 0 or next(runs) < first_n):
                shown = to_numpy(array).ravel()[: None if summarize < 0 else summarize]
                facts = {
                    "message": message, "lod": print_tensor_lod and "{}",
                    "shape": print_tensor_shape and str(list(array.shape)),
                    "layout": print_tensor_layout and "NCHW", "dtype": print_tensor_type and array.dtype.name,
                    "data": f"[{' '.join(map(str, shown))}]",
                }  # fmt: skip
                lines = [f"  - {key}: {fact}" for key, fact in facts.items() if fact]
                print(*[f"Variable: {name}"] * print_tensor_name, *lines, sep="\n")
            return [array]

        return show

    def gradient(step: Step, pullback: Pullback, upstream: Sequence[Any]) -> list[Any]:
        show = printer(f"{input.name}@GRAD", "backward")
        return Hosted("Print", show, [upstream[0]._slot], [_blank(slot)]).variables(tracked=False)

    return _always(Hosted("Print", printer(input.name, "forward"), [slot], [_blank(slot)], gradient))[0]


def Assert(
    cond: Any, data: Sequence[Any] | None = None, summarize: int = 20, name: str | None = None
) -> None:
    slots = _slots([cond], "Assert's condition")
    require(cond.dtype.name == "bool", "Assert's condition", "be of type bool", cond.dtype, OperandTypeError)
    require_type("data", data, list, tuple, type(None))
    require_type("summarize", summarize, int)

    def check(holds: Array, *arrays: Array) -> list[Array]:
        if not holds.all():
            shown = [array.ravel()[: None if summarize < 0 else summarize].tolist() for array in arrays]
            raise InputError(f"{name or cond.name} is false" + (f", with {shown}" if shown else ""))
        return [np.array(True)]

    _always(Hosted("Assert", check, slots + _slots(data or (), "Assert's data"), [_DONE]))


def _called(function: Function, results: Sequence[Value]) -> Function:
    def call(*arrays: Array) -> list[Array]:
        found = function(*(array.copy() for array in arrays))
        if not results:
            return [np.array(True)]
        found = as_list(found)
        require(len(found) == len(results), "the function", f"return {len(results)} arrays", len(found))
        return [np.array(array, result.dtype) for array, result in zip(found, results, strict=True)]

    return call


def py_func(
    func: Function,
    x: Any,
    out: Any,
    backward_func: Function | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """`func` fills `out`. `backward_func` takes the inputs, the outputs and their gradients, but for those skipped."""
    need_static_mode("py_func")
    inputs, outs = _slots(as_list(x), "py_func's input"), as_list(out)
    results = list(map(_blank, _slots(outs, "py_func's output")))
    skipped = set(map(id, as_list(skip_vars_in_backward_input)))

    def gradient(step: Step, pullback: Pullback, upstream: Sequence[Any]) -> list[Any]:
        assert backward_func is not None
        require(all(pullback.given), "each output of py_func", "have a gradient", pullback.given)
        both = zip([*as_list(x), *outs], inputs + step.results, strict=True)
        given = [*(slot for own, slot in both if id(own) not in skipped), *(g._slot for g in upstream)]
        types = list(map(_blank, inputs))
        found = Hosted("py_func_grad", _called(backward_func, types), given, types).variables(tracked=False)
        return [found[at] for at in pullback.wanted]

    step = Hosted("py_func", _called(func, results), inputs, results or [_DONE], backward_func and gradient)
    for slot in step.results:
        slot.stops |= backward_func is None
    for target, result in zip(outs, _always(step), strict=False):
        Mode.program.write(target, result)
    return out
