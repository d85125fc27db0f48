"""`to_static` and `save`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from oarlock.errors import InputError, OperandTypeError, UnsupportedError
from oarlock.formats.files import WEIGHTS_SUFFIX
from oarlock.paddle import nests
from oarlock.paddle.api import Function
from oarlock.paddle.jit.functions import StaticFunction, Switch, static_methods
from oarlock.paddle.jit.tracing import ConcreteProgram, as_specs
from oarlock.paddle.jit.translated_layer import TranslatedLayer
from oarlock.paddle.nn.layer.layers import Layer
from oarlock.paddle.static.executor import BuildStrategy
from oarlock.runtime.dispatch import is_tensor
from oarlock.runtime.export import Exported, exported
from oarlock.runtime.static import Slot, supplies

_OPTIONS = {
    "output_spec",
    "with_hook",
    "clip_extra",
    "skip_forward",
    "input_names_after_prune",
    "skip_prune_program",
}
_LAYOUTS = {"combine_params", "separate_parameters"}
"""Other ways to lay the weights out in files."""


def to_static(
    function: Any = None,
    input_spec: Any = None,
    build_strategy: BuildStrategy | None = None,
    backend: Any = "CINN",
    *,
    property: bool = False,
    full_graph: bool | None = None,
) -> Any:
    """Whatever `backend` and `full_graph` say, what can be traced is compiled and the rest runs eagerly."""
    if not isinstance(build_strategy, BuildStrategy | None):
        raise OperandTypeError(f"build_strategy must be a BuildStrategy, got {type(build_strategy).__name__}")
    if isinstance(backend, str) and backend.upper() not in ("CINN", "PHI", "PCC"):
        raise InputError(f"the backend must be 'CINN' or None, got {backend!r}")
    if function is None:
        return partial(to_static, input_spec=input_spec, property=property)
    if isinstance(function, Layer):
        function.forward = to_static(function.forward, input_spec, property=property)  # type: ignore[method-assign]
        return function
    return StaticFunction(_plain(function), input_spec, property)


def _plain(function: Function) -> Function:
    return function.dygraph_function if isinstance(function, StaticFunction) else function


def not_to_static(func: Function | None = None) -> Any:
    """Paddle then leaves the function's source as it is, and Oarlock rewrites no source."""
    return not_to_static if func is None else func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """As `not_to_static`, for whole modules."""
    if not all(isinstance(module, ModuleType) for module in modules):
        raise OperandTypeError(f"ignore_module takes a list of modules, got {modules!r}")


def set_verbosity(level: int | None = 0, also_to_stdout: bool = False) -> None:
    """Paddle logs how it rewrites a function's source. Oarlock rewrites none, so it has nothing to log."""
    if not isinstance(level, int | None):
        raise OperandTypeError(f"the level must be an int, got {level!r}")


def set_code_level(level: int | None = 100, also_to_stdout: bool = False) -> None:
    set_verbosity(level, also_to_stdout)


def set_dynamic_shape(variable: Any, shape_list: Sequence[int]) -> None:
    """Paddle needs telling that a size changes from one turn of a loop to the next. Oarlock finds that out."""
    if not is_tensor(variable):
        raise OperandTypeError(f"set_dynamic_shape takes a tensor, got {type(variable).__name__}")


def save(layer: Any, path: str | os.PathLike[str], input_spec: Any = None, **configs: Any) -> None:
    """Writes PATH.json and PATH.pdiparams, and PATH.NAME.* for each other method under `to_static`."""
    prefix = os.fspath(path)
    if not Switch.enabled:
        raise RuntimeError("jit.save needs to_static, which enable_to_static(False) has turned off")
    if not isinstance(layer, Layer | StaticFunction) and not inspect.isroutine(layer):
        raise OperandTypeError(f"jit.save takes a layer or a function, got {type(layer).__name__}")
    if not os.path.basename(prefix):
        raise InputError(f"the path must end in a name for the files, got {prefix!r}")
    if not isinstance(input_spec, list | tuple | None):
        raise OperandTypeError(f"input_spec must be a list or a tuple, got {type(input_spec).__name__}")
    if unknown := configs.keys() - _OPTIONS - _LAYOUTS:
        raise InputError(f"jit.save has no option {', '.join(sorted(unknown))}")
    if refused := [name for name in sorted(_LAYOUTS) if configs.get(name)]:
        raise UnsupportedError(f"jit.save with {refused[0]} is not supported")
    layer = getattr(layer, "_layers", layer) if type(layer).__name__ == "DataParallel" else layer
    models = {}
    for name, function in _functions(layer, input_spec, configs.get("skip_forward", False)).items():
        hooked = layer if name == "forward" and isinstance(layer, Layer) else _plain(function)
        models[prefix if name == "forward" else f"{prefix}.{name}"] = _exported(
            function, hooked, input_spec, configs
        )
    for stem, model in models.items():
        model.save(f"{stem}.json", stem + WEIGHTS_SUFFIX)


def _functions(layer: Any, input_spec: Any, skip_forward: bool) -> dict[str, Function]:
    if not isinstance(layer, Layer):
        return {"forward": layer}
    found: dict[str, Function] = {name: f for name, f in static_methods(layer).items() if not f.is_property}
    if input_spec is not None and found.keys() - {"forward"}:
        raise InputError(
            f"with several methods to save ({', '.join(found)}), each takes input_spec from to_static"
        )
    return found if skip_forward else {**found, "forward": layer.forward}


def _exported(
    function: Function, hooked: Callable[..., Any], input_spec: Any, configs: dict[str, Any]
) -> Exported:
    """The arguments are the first that there is of: the given specs, those of `to_static`, and the latest call's."""
    static = function if isinstance(function, StaticFunction) else None
    owner = getattr(function, "__self__", None)
    own = owner._input_spec() if isinstance(owner, TranslatedLayer) else static and static.input_spec
    # As in Paddle, specs for only some inputs ask for those that the outputs need.
    pruned = None not in (own, input_spec) and len(nests.leaves(input_spec)) < len(nests.leaves(own))
    specs = own if input_spec is None or pruned else input_spec
    args, kwargs = (as_specs(specs), {}) if specs is not None else (static and static.last_call) or ((), {})
    program = ConcreteProgram(_plain(function), hooked, args, kwargs)
    inputs, outputs = program.taken, _chosen(program.given, configs.get("output_spec"))
    updates = program.find_state_updates(outputs)
    if (kept := configs.get("input_names_after_prune")) is not None:
        inputs = [slot for slot in inputs if slot.key in kept]
    elif pruned:
        used = supplies([*outputs, *updates.values()], testing=True)
        inputs = [slot for slot in inputs if slot in used]
    return exported(inputs, outputs, program.weights, updates=updates)


def _chosen(outputs: Sequence[Slot], output_spec: Any) -> Sequence[Slot]:
    """As in Paddle, a tensor that is returned twice counts once."""
    outputs = list(dict.fromkeys(outputs))
    if not isinstance(output_spec, list | None):
        raise OperandTypeError(f"output_spec must be a list, got {type(output_spec).__name__}")
    if output_spec is None or len(output_spec) == len(outputs):
        return outputs
    if not all(isinstance(at, int) and at < len(outputs) for at in output_spec):
        raise InputError(
            f"output_spec must hold positions among the {len(outputs)} outputs, got {output_spec}"
        )
    return [outputs[at] for at in output_spec]
