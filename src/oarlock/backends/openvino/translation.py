"""Turns a graph into an OpenVINO model, through a builder for each operator."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from oarlock.backends.openvino.checks import add_input_checks
from oarlock.backends.openvino.intervals import (
    ORDINARY,
    UNBOUNDED,
    Interval,
    infer_interval,
    measure_interval,
)
from oarlock.compiler.sensitivity import LAYERS
from oarlock.ir.dims import Dim, Evaluator, never_negative, product
from oarlock.ir.dtypes import FLOATS, bool_
from oarlock.ir.graph import Graph, Node, Operation, Value
from oarlock.ops.base import sizes

Port: TypeAlias = Any
"""A result in OpenVINO's graph."""

EXACT = 1 << 23
"""OpenVINO holds integers in 32 bits and computes with some as floats, so only those below this are exact."""


class Builder(NamedTuple):
    build: Callable[..., Port | list[Port]]
    """Takes the translation, the node and a port for each input."""
    takes: Callable[[Node], bool]


BUILDERS: dict[Operation, Builder] = {}


def builds(*operators: Operation, takes: Callable[[Node], bool] = lambda node: True) -> Callable[[Any], Any]:
    def register(build: Callable[..., Port | list[Port]]) -> Any:
        BUILDERS.update(dict.fromkeys(operators, Builder(build, takes)))
        return build

    return register


class Translation:
    """With `evaluate`, every size is a number. Without, the model's last input is a vector of `sizes`.

    If it has `doubts`, the model's last output is true where its answers cannot be trusted.
    `unbounded_inputs` are the indices of the float inputs that may exceed `ORDINARY_LIMIT`.
    """

    def __init__(self, graph: Graph, evaluate: Evaluator | None, unbounded_inputs: Collection[int]) -> None:
        self._evaluate, self.doubts = evaluate, list[Port]()
        self.graph = graph
        self.intervals = {graph.inputs[index]: UNBOUNDED for index in unbounded_inputs}
        self.sizes: dict[Dim, int] = {}
        self._vector = ops.parameter([-1], np.int64)
        self.inputs = [index for index, value in enumerate(graph.inputs) if any(graph.users.get(value, ()))]
        self.outputs = [value for value in dict.fromkeys(graph.outputs) if value.node]
        self._ports: dict[Value, Port] = {}
        for value in (graph.inputs[index] for index in self.inputs):
            shape = [known if isinstance(known := self.known(size), int) else -1 for size in value.shape]
            self._ports[value] = ops.parameter(shape, value.dtype)
        parameters = list(self._ports.values())
        for node in graph.nodes:
            add_input_checks(self, node)
            made = BUILDERS[node.op].build(self, node, *map(self.port, node.inputs))
            if node.op is sizes:
                self.intervals[node.outputs[0]] = self._bound_sizes(node.attrs["elements"])
            elif node.outputs[0].dtype in FLOATS:
                self.intervals[node.outputs[0]] = infer_interval(
                    node, list(map(self.get_interval, node.inputs))
                )
            self._ports.update(zip(node.outputs, made if isinstance(made, list) else [made], strict=True))
        results = [self._ports[value] for value in self.outputs]
        results += [reduce(ops.logical_or, self.doubts)] if self.doubts else []
        parameters += [self._vector] * bool(self.sizes)
        self.model = ov.Model(list(map(ops.result, results)), parameters)

    @cached_property
    def activations(self) -> set[Value]:
        """The values that depend on a layer, and so already carry implementation-defined rounding."""
        values: set[Value] = set()
        for node in self.graph.nodes:
            if node.op in LAYERS or not values.isdisjoint(node.inputs):
                values.update(node.outputs)
        return values

    def get_interval(self, value: Value) -> Interval:
        if value not in self.intervals:
            default = Interval(0, 1) if value.dtype == bool_ else ORDINARY
            self.intervals[value] = default if value.data is None else measure_interval(value.data)
        return self.intervals[value]

    def _bound_sizes(self, elements: Sequence[Dim]) -> Interval:
        """A run with an empty tensor never reaches OpenVINO, so the element count of a mean is positive."""
        is_positive = all(
            size in self._reduction_counts or never_negative(self.known(size) - 1) for size in elements
        )
        return ORDINARY._replace(low=1) if is_positive else ORDINARY

    @cached_property
    def _reduction_counts(self) -> set[Dim]:
        reductions = (node for node in self.graph.nodes if "axes" in node.attrs)
        return {product(node.inputs[0].shape[axis] for axis in node.attrs["axes"]) for node in reductions}

    def port(self, value: Value) -> Port:
        if value not in self._ports:
            self._ports[value] = ops.constant(np.array(value.data, order="C"))
        return self._ports[value]

    def known(self, size: Dim) -> Dim:
        return self._evaluate(size) if self._evaluate else size

    def vector(self, sizes: Sequence[Dim]) -> Port:
        """Sizes that are numbers stay so, since OpenVINO picks its kernels by them."""
        known = list(map(self.known, sizes))
        if all(isinstance(size, int) for size in known):
            return ops.constant(np.array(known, np.int64))
        parts = [
            self.vector([size])
            if isinstance(size, int)
            else ops.gather(self._vector, self.vector([self.sizes.setdefault(size, len(self.sizes))]), 0)
            for size in known
        ]
        return ops.concat(parts, 0)

    def scalar(self, size: Dim) -> Port:
        return self.reshaped(self.vector([size]), ())

    def reshaped(self, x: Port, shape: Sequence[Dim]) -> Port:
        return ops.reshape(x, self.vector(shape), special_zero=False)

    def doubt(self, flags: Port) -> None:
        rank = flags.get_output_partial_shape(0).rank.get_length()
        self.doubts.append(ops.reduce_logical_or(flags, self.vector(range(rank))) if rank else flags)

    def need_exact(self, approximate: Port) -> None:
        """`approximate` holds, in float32, what must fit an integer."""
        self.doubt(ops.logical_not(ops.less(ops.abs(approximate), np.float32(EXACT))))
