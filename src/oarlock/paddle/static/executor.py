"""The executor, and the wrappers that Paddle lets a program reach it in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np

from oarlock.errors import OperandTypeError
from oarlock.ir.dtypes import Array
from oarlock.paddle.device import Place, backend_of
from oarlock.paddle.dtypes import from_numpy, to_numpy
from oarlock.paddle.static.programs import Program, Scope, default_main_program, global_scope, need_program
from oarlock.paddle.tensor.classes import Tensor, Variable


class BuildStrategy:
    """Paddle's switches for its own optimisations. None changes an answer, and Oarlock makes its own choices."""

    ReduceStrategy = Enum("ReduceStrategy", "AllReduce Reduce")
    build_cinn_pass = enable_addto = enable_auto_fusion = enable_inplace = memory_optimize = False
    fuse_bn_act_ops = fuse_bn_add_act_ops = fuse_broadcast_ops = fuse_elewise_add_act_ops = False
    fuse_gemm_epilogue = fuse_relu_depthwise_conv = fuse_all_optimizer_ops = fuse_all_reduce_ops = False


class CompiledProgram:
    """Every program is compiled when it first runs."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        self._program, self._build_strategy = need_program(program_or_graph), build_strategy


def program_of(given: Program | CompiledProgram | None) -> Program:
    if given is None:
        return default_main_program()
    return given._program if isinstance(given, CompiledProgram) else need_program(given)


class Executor:
    def __init__(self, place: Place | str | None = None) -> None:
        self.place, self._backend = place, backend_of(place)

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Computes only what is fetched and the program's updates, which `use_prune` makes only if they are fetched."""
        program, held = program_of(program), (scope or global_scope()).values
        if program.random_seed and not program.has_run:
            from oarlock.paddle.tensor.random import seed

            seed(program.random_seed)
        program.has_run = True
        held.update({name: first_value() for name, first_value in program.initializers.items()})
        fetched = list(_variables(program, fetch_list))
        writes = {} if use_prune and not any(x._slot in program.writes for x in fetched) else program.writes
        slots = [*map(program.current, fetched), *writes.values(), *program.effects]
        if not slots:
            return []
        values, feed = {}, _named(feed)
        for slot in program.runs.supplied(slots):
            if slot.key in feed:
                values[slot.key] = _fed(feed[slot.key], slot.sketch.dtype)
            elif slot.poll:
                values[slot.key] = slot.poll()
            elif slot.key in held:
                values[slot.key] = held[slot.key]
        results = program.runs.run(slots, values, self._backend)
        held.update({slot.key: array for slot, array in zip(writes, results[len(fetched) :], strict=False)})
        answers = results[: len(fetched)]
        return [to_numpy(result) if return_numpy else Tensor.of(result) for result in answers]

    def close(self) -> None:
        """Compiled code belongs to the programs, so there is nothing to free."""


def _named(feed: Any) -> Mapping[str, Any]:
    """A loader gives a list with the feed of each device."""
    if isinstance(feed, list | tuple) and len(feed) == 1:
        feed = feed[0]
    if not isinstance(feed, Mapping | None):
        raise OperandTypeError(f"the feed must be a dict, got {type(feed).__name__}")
    return feed or {}


def _fed(given: Any, dtype: Any) -> Array:
    """Python's numbers take the variable's type. An array must have it already."""
    if isinstance(given, Tensor):
        return given._array
    return (
        from_numpy(np.asarray(given))
        if hasattr(given, "shape") and not np.isscalar(given)
        else np.asarray(given, dtype)
    )


def _variables(program: Program, fetch: Any) -> Iterator[Variable]:
    if isinstance(fetch, list | tuple):
        for item in fetch:
            yield from _variables(program, item)
    elif isinstance(fetch, str | Variable):
        yield program.var(fetch) if isinstance(fetch, str) else fetch
    elif fetch is not None:
        raise OperandTypeError(f"only variables and their names can be fetched, got {type(fetch).__name__}")
