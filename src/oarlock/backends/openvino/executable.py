"""A graph compiled by OpenVINO, and its runs."""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from oarlock.backends import Backend, Executable, compiler_for
from oarlock.backends.common.sizing import REMEMBERED_SHAPES, Shapes
from oarlock.backends.cpu.pool import usable_cores
from oarlock.backends.openvino import arithmetic, layers, moving  # noqa: F401  (They register the builders.)
from oarlock.backends.openvino.translation import BUILDERS, EXACT, Translation
from oarlock.backends.partition import report
from oarlock.compiler import algebra
from oarlock.compiler.sensitivity import reaches_output
from oarlock.errors import InputError, UnsupportedError
from oarlock.ir.dims import Evaluator, symbols_of
from oarlock.ir.dtypes import INDICES, Array, Types
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.rewrite import Uses, rewrite
from oarlock.ops.base import sizes

TYPES = Types("float32", "bool") | INDICES
PRECISIONS = ("f32", "bf16", "f16")
SPECIALISED_AFTER = 8
"""Runs with the same shapes, after which they get a faster model of their own."""
MOST_MODELS = 4


def _is_ordinary(array: Array) -> bool:
    return not array.size or array.dtype.kind == "b" or -EXACT < array.min() <= array.max() < EXACT


def _is_exact(array: Array) -> bool:
    return _is_ordinary(array) or (array.dtype.kind == "f" and not np.isnan(array.max()))


def _merge_inner_scales(node: Node, uses: Uses) -> Value | None:
    """An output of this partition may go on to a float `floor_divide` or `remainder`, which run on `cpu`."""
    merged = algebra.merge_scales(node, uses)
    return None if merged is None or reaches_output(uses.graph, uses.original.outputs[0]) else merged


_RULES = [_merge_inner_scales if rule is algebra.merge_scales else rule for rule in algebra.RULES]


def _compile_model(core: Any, model: Any, settings: dict[str, Any]) -> Any:
    try:
        return core.compile_model(model, "CPU", settings)
    except RuntimeError as error:
        # Snippets, OpenVINO's fusion compiler, cannot spill registers in a long elementwise chain.
        if "snippet" not in str(error):
            raise
    return core.compile_model(model, "CPU", settings | {"SNIPPETS_MODE": "DISABLE"})


class _Compiled:
    def __init__(self, made: Translation, core: Any, settings: dict[str, Any]) -> None:
        self.inputs, self.outputs, self.sizes, self.doubts = (
            made.inputs,
            made.outputs,
            [*made.sizes],
            bool(made.doubts),
        )
        self._model = _compile_model(core, made.model, settings) if made.outputs else None
        self._idle: deque[Any] = deque(maxlen=usable_cores())

    def __call__(self, arrays: list[Array]) -> list[Array]:
        if self._model is None:
            return []
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        results = list(request.infer(arrays, share_inputs=True).to_tuple())
        self._idle.append(request)
        return results


class _Sized(NamedTuple):
    evaluate: Evaluator
    is_ordinary: bool
    """No tensor is empty, and every size that is data is exact."""


class Bridge:
    def __init__(self, graph: Graph, core: Any, precision: str) -> None:
        self._original, self._graph = graph, rewrite(graph, _RULES)
        self._core, self._precision, self._process = core, precision, os.getpid()
        self._is_fixed = not symbols_of(size for value in graph.inputs for size in value.shape)
        self._extents = {size for value in self._graph.users if value.data is None for size in value.shape}
        self._data = {
            size for node in self._graph.nodes if node.op is sizes for size in node.attrs["elements"]
        }
        self._sized: dict[Shapes, _Sized | None] = {}
        self._seen: Counter[Shapes] = Counter()
        self._models: dict[tuple[Shapes | None, int], _Compiled] = {}
        self._used_inputs = [
            index for index, x in enumerate(graph.inputs) if any(self._graph.users.get(x, ()))
        ]
        self._unbounded_inputs: set[int] = set()
        self._lock = threading.Lock()

    def _measured(self, shapes: Shapes) -> _Sized | None:
        if (evaluate := self._graph.evaluator_for(shapes)) is None:
            return None
        exact = all(abs(evaluate(size)) < EXACT for size in self._data)
        return _Sized(evaluate, exact and all(0 < evaluate(size) < 1 << 31 for size in self._extents))

    def _model(self, shapes: Shapes, evaluate: Evaluator, threads: int) -> _Compiled:
        self._seen[shapes] += 1
        own = self._is_fixed or self._seen[shapes] > SPECIALISED_AFTER
        key = (shapes if own else None, threads)
        if (model := self._models.pop(key, None)) is None:
            settings = {"INFERENCE_PRECISION_HINT": self._precision, "INFERENCE_NUM_THREADS": threads}
            translation = Translation(self._graph, evaluate if own else None, self._unbounded_inputs)
            model = _Compiled(translation, self._core, settings)
        self._models[key] = model
        if len(self._models) > MOST_MODELS:
            dropped, _ = oldest = next(iter(self._models))
            del self._models[oldest]
            # It has to earn its place again, and more slowly, so that a cycle of shapes does not compile for ever.
            self._seen[dropped or ()] = -16 * SPECIALISED_AFTER
        return model

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Array] | None:
        if os.getpid() != self._process:
            raise UnsupportedError(
                "OpenVINO's threads do not survive a fork; load the model after it, or use spawn"
            )
        shapes, cores = tuple(array.shape for array in arrays), usable_cores()
        large_inputs = {index for index in self._used_inputs if not _is_ordinary(arrays[index])}
        is_exact = all(_is_exact(arrays[index]) for index in large_inputs)
        with self._lock:
            if shapes not in self._sized:
                if len(self._sized) >= REMEMBERED_SHAPES:
                    self._sized, self._seen = {}, Counter()
                self._sized[shapes] = self._measured(shapes)
            if (sized := self._sized[shapes]) is None:
                return None
            model = None
            if is_exact and sized.is_ordinary:
                if not large_inputs <= self._unbounded_inputs:
                    # The compiled models lack the checks that these inputs require.
                    self._unbounded_inputs |= large_inputs
                    self._models.clear()
                model = self._model(shapes, sized.evaluate, min(threads or cores, cores))
        if model:
            vector = [np.array(list(map(sized.evaluate, model.sizes)), np.int64)] * bool(model.sizes)
            results = model([arrays[index] for index in model.inputs] + vector)
            if not (model.doubts and results.pop()):
                return self._delivered(dict(zip(model.outputs, results, strict=True)), arrays)
        answers = self._on_cpu.run(arrays, threads)
        report(
            "openvino",
            "this run is on cpu, for an empty tensor, a NaN, an overflow, or an integer of 2**23 or more",
        )
        return answers

    def _delivered(self, made: dict[Any, Array], arrays: Sequence[Array]) -> list[Array]:
        """An output that is an input, a constant or another output is a copy."""
        known = {**made, **dict(zip(self._graph.inputs, arrays, strict=True))}
        return [
            made.pop(value) if value in made else np.array(known.get(value, value.data), order="C")
            for value in self._graph.outputs
        ]

    @cached_property
    def _on_cpu(self) -> Executable:
        return compiler_for("cpu")(self._original)

    def shrink(self) -> None:
        with self._lock:
            self._models = dict(list(self._models.items())[-1:])


class OpenVino(Backend):
    def __init__(self, option: str) -> None:
        self._precision = option or PRECISIONS[0]
        if self._precision not in PRECISIONS:
            raise InputError(f"the precision must be one of {', '.join(PRECISIONS)}, got {option!r}")
        self._core = ov.Core()

    def declines(self, node: Node) -> str | None:
        values = (*node.inputs, *node.outputs)
        if other := next((value.dtype for value in values if value.dtype not in TYPES), None):
            return f"the bridge does not take {other}"
        if not all(_is_exact(value.data) for value in values if value.data is not None):
            return "a constant is NaN, or an integer too large for OpenVINO"
        # What goes through float32 on the way is exact only if OpenVINO keeps to it.
        integers = any(value.dtype in INDICES for value in node.inputs[:1] + node.outputs)
        if (
            integers
            and self._precision != PRECISIONS[0]
            and node.inputs
            and not getattr(node.op, "moves_only", False)
        ):
            return f"integers are not exact in {self._precision}"
        known = node.op in BUILDERS and BUILDERS[node.op].takes(node)
        return None if known else f"the bridge has no builder for this {node.op.name}"

    def prepare(self, graph: Graph) -> Bridge:
        return Bridge(graph, self._core, self._precision)
