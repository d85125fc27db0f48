"""Runs a function of tensors in either mode on a place, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal

import numpy as np

from oarlock.backends.partition import no_fallback
from oarlock.formats import legacy
from oarlock.formats.program import Program
from oarlock.ir.dtypes import FLOATS, Array, float64
from oarlock.paddle import autograd, static
from oarlock.paddle.dtypes import from_numpy
from oarlock.paddle.modes import mode_set
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import of_array
from oarlock.runtime.dispatch import apply
from oarlock.runtime.launch import always_on

Arrays = dict[str, Array]
Subject = Callable[[dict[str, Any]], dict[str, Any]]
"""From tensors by name to tensors by name."""
Mode = Literal["static", "eager"]


def legacy_subject(
    op_type: str,
    inputs: Mapping[str, Sequence[str]],
    outputs: Mapping[str, Sequence[str]],
    attrs: Mapping[str, Any],
) -> Subject:
    """An operator in the legacy spelling. Output slots that Oarlock does not compute are left out."""
    plain = {
        key: attr.tolist() if isinstance(attr, np.ndarray | np.generic) else attr
        for key, attr in attrs.items()
    }
    listed = {key: list(attr) if isinstance(attr, tuple) else attr for key, attr in plain.items()}
    program = Program("", instructions=[legacy.instruction(op_type, inputs, outputs, listed)])

    def subject(tensors: dict[str, Any]) -> dict[str, Any]:
        scope = dict(tensors)
        program.execute(scope, lambda function, arguments: apply(function, (), arguments))
        made = {name: scope.get(name) for names in outputs.values() for name in names}
        return {
            name: tensor
            for name, tensor in made.items()
            if tensor is not None and tensor is not tensors.get(name)
        }

    return subject


class Runner:
    """Without `upstream` it gives the subject's outputs. With gradients for some of those, it gives `wanted`'s."""

    def __init__(
        self,
        subject: Subject,
        mode: Mode,
        place: str | None,
        upstream: Mapping[str, Array] | None = None,
        wanted: Collection[str] = (),
    ) -> None:
        """In eager mode, a place of None leaves the choice to the tensors' size, as in use."""
        self._subject, self._mode, self._place, self._upstream, self._wanted = (
            subject,
            mode,
            place,
            upstream,
            wanted,
        )
        self._built: tuple[static.Program, dict[str, Any]] | None = None

    def __call__(self, feeds: Mapping[str, Array]) -> Arrays:
        """A test of a place other than `cpu` cannot pass by running elsewhere."""
        with nullcontext() if self._place in (None, "cpu") else no_fallback():
            return self._run(feeds)

    def _run(self, feeds: Mapping[str, Array]) -> Arrays:
        if self._mode == "eager":
            with mode_set(static=False), always_on(self._place) if self._place else nullcontext():
                results = self._apply({name: Tensor(array) for name, array in feeds.items()})
            return {name: tensor._array for name, tensor in results.items()}
        if self._built is None:
            with mode_set(static=True), static.program_guard(program := static.Program()):
                self._built = (
                    program,
                    self._apply({name: static.data(name, x.shape, x.dtype) for name, x in feeds.items()}),
                )
        program, results = self._built
        arrays = static.Executor(self._place).run(program, feeds, list(results.values()))
        return dict(zip(results, map(from_numpy, arrays), strict=True))

    def _apply(self, tensors: dict[str, Any]) -> dict[str, Any]:
        for name in self._wanted:
            tensors[name].stop_gradient = False
        outputs = self._subject(tensors)
        if self._upstream is None:
            return outputs
        ys, xs = [outputs[name] for name in self._upstream], [tensors[name] for name in self._wanted]
        seeds = [
            of_array(np.asarray(g).astype(y.dtype.name))
            for g, y in zip(self._upstream.values(), ys, strict=True)
        ]
        if self._mode == "static":
            found = static.gradients(ys, xs, seeds)
        else:
            found = autograd.grad(ys, xs, seeds, allow_unused=True)
        return {name: x * 0 if g is None else g for name, x, g in zip(self._wanted, xs, found, strict=True)}


def widened(feeds: Mapping[str, Array]) -> Arrays:
    return {
        name: np.array(x, float64 if x.dtype in FLOATS else x.dtype, order="C") for name, x in feeds.items()
    }


def central_differences(
    run: Runner, feeds: Arrays, upstream: Mapping[str, Array], name: str, delta: float
) -> Array:
    """The gradient of the outputs' sum, weighted by `upstream`, with one input's elements stepped in turn."""
    stepped = feeds[name].copy()
    flat, gradient = stepped.reshape(-1), np.zeros(stepped.size)

    def outputs_at(position: int, value: float) -> Arrays:
        flat[position] = value
        return run({**feeds, name: stepped})

    for position, centre in enumerate(flat.tolist()):
        above, below = outputs_at(position, centre + delta), outputs_at(position, centre - delta)
        # Differences come before the sum, so the elements that did not move cancel exactly.
        change = sum(
            ((above[key].astype(float64) - below[key]) * weights).sum() for key, weights in upstream.items()
        )
        gradient[position], flat[position] = change / (2 * delta), centre
    return gradient.reshape(stepped.shape)
