"""`paddle.tensor`: every function on tensors, under its public name. The module can be called, to make a tensor."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from oarlock.paddle.api import Function
from oarlock.paddle.tensor import (
    creation,
    dlpack,
    gathering,
    linalg,
    logic,
    manipulation,
    math,
    methods,
    random,
    search,
    stat,
    storage,
)
from oarlock.paddle.tensor.classes import Tensor

_RENAMED = {
    "absolute": "abs",
    "power": "pow",
    "rounded": "round",
    "any_of": "any",
    "all_of": "all",
    "largest": "max",
    "least": "min",
    "total": "sum",
    "closed_range": "range",
}
"""Their public names would hide Python's own."""
_ONLY_METHODS = ("repeat", "split_with_sizes", "fill_diagonal", "fill_diagonal_", "fill_diagonal_tensor_")
_NOT_METHODS = """
    as_tensor asarray from_numpy from_dlpack to_dlpack assign create_tensor full fill_constant zeros ones empty arange
    range linspace logspace eye tril_indices triu_indices meshgrid complex einsum broadcast_shape broadcast_shapes
    seed manual_seed get_rng_state set_rng_state get_cuda_rng_state set_cuda_rng_state uniform rand randn gaussian
    standard_normal normal log_normal randint randperm shape fill_diagonal
"""
_MODULES = (creation, dlpack, gathering, linalg, logic, manipulation, math, random, search, stat, storage)

FUNCTIONS: dict[str, Function] = {
    _RENAMED.get(name, name): function
    for module in _MODULES
    for name, function in vars(module).items()
    if hasattr(function, "is_public") and not name.startswith("_")
}
FUNCTIONS |= methods.in_place_forms(FUNCTIONS)
methods.attach({name: FUNCTIONS[name] for name in FUNCTIONS.keys() - _NOT_METHODS.split()})
FUNCTIONS = {name: FUNCTIONS[name] for name in FUNCTIONS.keys() - _ONLY_METHODS} | {
    "to_tensor": creation.to_tensor
}


def _found(name: str) -> Function:
    """Programs import a function from the module that Paddle has it in, which may not be ours."""
    if name not in FUNCTIONS:
        raise AttributeError(f"Oarlock does not have paddle.tensor.{name}")
    return FUNCTIONS[name]


class _Callable(ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return creation.as_tensor(*args, **kwargs)


for _module in (*_MODULES, sys.modules[__name__]):
    vars(_module)["__getattr__"] = _found
sys.modules[__name__].__class__ = _Callable

__all__ = ["FUNCTIONS", "Tensor"]
