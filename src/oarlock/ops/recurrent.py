"""Recurrent networks. All that does not wait for the step before is one large product, outside the loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import FLOATS, INDICES, Array, int64, working
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import ints, need_choice, need_rank, need_type
from oarlock.ops.base import Op
from oarlock.ops.cells import CELLS, MODES, Curves
from oarlock.ops.creation import full, iota
from oarlock.ops.elementwise import cast, sigmoid, tanh, where
from oarlock.ops.indexing import take_along_axis
from oarlock.ops.linalg import matmul, swap_last
from oarlock.ops.movement import concat, narrow, pad_axis, split, stack
from oarlock.ops.reductions import reduce_sum
from oarlock.ops.reshaping import along, expand, reshape, transpose, unsqueeze
from oarlock.ops.samples import case, data, index
from oarlock.ops.selection import checked
from oarlock.ops.spelling import Legacy, Pir, spelled, whole

_CURVES = Curves(sigmoid.ref, np.tanh, lambda x, y: np.where(x > 0, y, 0))


class Recur(Op):
    """Runs a cell along time, for each of D directions, and gives every step's result.

    x is [T, N, D, inputs], the weight [D, carried, gates], the bias [D, gates], and `first`, which stands for the
    result before the first step, [N, D, blocks]. The directions that `backwards` marks start at the last step.
    """

    name = "recur"

    def infer(self, x: Value, weight: Value, bias: Value, first: Value, **attrs: Any) -> TensorType:
        return TensorType((*x.shape[:3], first.shape[2]), x.dtype)

    def ref(
        self, x: Array, weight: Array, bias: Array, first: Array, *, mode: str, backwards: tuple[bool, ...]
    ) -> Array:
        cell, y = CELLS[mode], np.empty((*x.shape[:3], first.shape[2]), x.dtype)
        hidden = weight.shape[2] // cell.gates
        for d, backward in enumerate(backwards):
            before = first[:, d]
            for t in range(len(x))[:: -1 if backward else 1]:
                m = before[:, : weight.shape[1]] @ weight[d] + bias[d]
                blocks = (
                    [a[:, at : at + hidden] for at in range(0, a.shape[1], hidden)]
                    for a in (m, x[t, :, d], before)
                )
                y[t, :, d] = before = np.concatenate(cell.step(_CURVES, *blocks), 1)
        return y

    def grad(
        self,
        g: Value,
        y: Value,
        x: Value,
        weight: Value,
        bias: Value,
        first: Value,
        *,
        mode: str,
        backwards: tuple[bool, ...],
    ) -> list[Value]:
        if mode not in MODES:
            raise UnsupportedError("a recurrent network has no second gradient")
        (steps, n, directions, width), (_, hidden, gates) = y.shape, weight.shape

        def by_direction(v: Value) -> Value:
            return reshape.to(transpose(v, (2, 0, 1, 3)), (directions, v.shape[0] * n, v.shape[3]))

        def by_step(v: Value, count: Dim) -> Value:
            return transpose(reshape.to(v, (directions, count, n, v.shape[2])), (1, 2, 0, 3))

        padded = concat([unsqueeze(first, 0), y, unsqueeze(first, 0)])
        before = _from_each(padded, [2 * backward for backward in backwards], steps)
        carried = by_direction(narrow(before, 3, 0, hidden))
        m = by_step(matmul(carried, weight), steps) + bias
        start, against = full((n, directions, 2 * gates + width), 0, y.dtype), tuple(not b for b in backwards)
        saved, back = concat([g, m, x, before], 3), swap_last(weight)
        flow = self.bind(
            saved, back, full((directions, hidden), 0, y.dtype), start, mode=f"{mode}_grad", backwards=against
        )
        for_m, for_x, _ = split(flow, [gates, gates, width], axis=3)
        last = _from_each(flow, [steps - 1 if backward else 0 for backward in backwards], 1)
        through = by_step(matmul(by_direction(narrow(last, 3, 0, gates)), back), 1)
        for_first = pad_axis(through, 3, 0, width - hidden) + narrow(last, 3, 2 * gates, width)
        for_weight = matmul(carried, by_direction(for_m), transpose_x=True)
        return [for_x, for_weight, reduce_sum(for_m, (0, 1)), reshape.to(for_first, first.shape)]


recur = Recur()


def _from_each(y: Value, starts: Sequence[Dim], count: Dim) -> Value:
    """`count` steps of each direction, from a start of its own."""
    return concat([narrow(narrow(y, 2, d, 1), 0, start, count) for d, start in enumerate(starts)], 2)


def _at_steps(y: Value, steps: Value) -> Value:
    return take_along_axis(y, expand(steps, (steps.shape[0], *y.shape[1:])), 0)


def _checked_weights(x: Value, weights: Sequence[Value], mode: str) -> tuple[list[Value], int]:
    hidden, width = ints((weights[1].shape[-1], x.shape[2]))
    gates = CELLS[mode].gates * hidden
    need(hidden > 0, "the hidden size must be positive, got {}", hidden)
    shapes = [(gates, width), (gates, hidden), (gates,), (gates,)] * (len(weights) // 4)
    for weight, shape in zip(weights, shapes, strict=True):
        need_type(weight, [x.dtype], "a weight, like the input,")
        for fits in (weight.ndim == len(shape), *map(same, weight.shape, shape)):
            need(fits, "an input of shape {} needs a weight of {}, got {}", x.shape, shape, weight.shape)
    return [
        reshape.to(cast(w, working(x.dtype)), shape) for w, shape in zip(weights, shapes, strict=True)
    ], hidden


@whole
def recurrent_layer(
    x: Value, states: Sequence[Value], weights: Sequence[Value], lengths: Value | None, mode: str
) -> tuple[Value, tuple[Value, ...]]:
    """The outputs [T, N, D * H] and the last states, from x [T, N, inputs] and states [D, N, H], or none for zeros.

    Each direction has four weights: those of the input and of the state, and then their biases.
    """
    need_choice(mode, MODES, "the mode")
    need_rank(x, 3, "the input")
    need_type(x, FLOATS, "the input")
    need(at_least(x.shape[0], 1), "the sequences must not be empty, got shape {}", x.shape)
    weights, hidden = _checked_weights(x, weights, mode)
    (steps, n, _), directions, blocks, wide = x.shape, len(weights) // 4, CELLS[mode].blocks, working(x.dtype)
    shape = (directions, n, hidden)
    states = states or [full(shape, 0, wide)] * blocks
    for fits in (
        len(states) == blocks,
        *(f for s in states for f in (s.ndim == 3, *map(same, s.shape, shape))),
    ):
        need(fits, "{} takes {} states of shape {} for each layer, got {}", mode, blocks, shape, list(states))
    first = transpose(concat([reshape.to(cast(state, wide), shape) for state in states], 2), (1, 0, 2))
    inputs = matmul(cast(x, wide), concat(weights[::4]), transpose_y=True) + concat(weights[2::4])
    inputs = reshape.to(inputs, (steps, n, directions, weights[0].shape[0]))
    fixed = swap_last(stack(weights[1::4])), stack(weights[3::4]), first
    if lengths is None:
        y = recur(inputs, *fixed, mode=mode, backwards=(False, True)[:directions])
        last = _from_each(y, (steps - 1, 0)[:directions], 1)
    else:
        need_type(lengths, INDICES, "the lengths")
        need(
            same(lengths.size, n), "there must be a length for each of {} sequences, got {}", n, lengths.shape
        )
        ends, time = (
            along(checked(cast(lengths, int64), steps + 1, wraps=False), 1, 4),
            along(iota(length=steps), 0, 4),
        )
        # Each sequence is turned round within its own length, so that the padding comes last in both directions.
        order = where((along(iota(length=directions), 2, 4) > 0) * (time < ends), ends - 1 - time, time)
        y = recur(
            where(time < ends, _at_steps(inputs, order), 0),
            *fixed,
            mode=mode,
            backwards=(False,) * directions,
        )
        last = _at_steps(concat([unsqueeze(first, 0), y]), ends)
        y = where(time < ends, _at_steps(y, order), 0)
    finals = split(transpose(reshape.to(cast(last, x.dtype), first.shape), (1, 0, 2)), num=blocks, axis=2)
    return reshape.to(cast(narrow(y, 3, 0, hidden), x.dtype), (steps, n, directions * hidden)), tuple(finals)


def cell_step(x: Value, states: Sequence[Value], weights: Sequence[Value], mode: str) -> tuple[Value, ...]:
    """One step in plain operators: the new states, from x [N, inputs] and the old ones."""
    cell = CELLS[mode]
    need(len(states) == cell.blocks, "{} takes {} states, got {}", mode, cell.blocks, len(states))
    inputs, m = (
        split(matmul(given, weight, transpose_y=True) + bias, num=cell.gates, axis=-1)
        for given, weight, bias in zip((x, states[0]), weights[:2], weights[2:], strict=True)
    )
    return tuple(cell.step(Curves(sigmoid, tanh, lambda x, y: where(x > 0, y, 0)), m, inputs, states))


def _sample(mode: str, *lengths: Any) -> Any:
    gates, blocks = CELLS[mode].gates * 2, CELLS[mode].blocks
    weights = [data(gates, 2, low=-1, high=1)] * 4 + [data(gates, low=-1, high=1)] * 4
    return case(data(3, 2, 2), [data(2, 2, 2)] * blocks, weights, *lengths, is_bidirec=True, mode=mode)


@spelled(
    Legacy(
        "rnn",
        "Out DropoutState *State",
        x="Input",
        pre_state="*PreState",
        weight_list="*WeightList",
        sequence_length="SequenceLength",
        dropout_state_in="DropoutStateIn",
    ),
    Pir(
        "rnn", "x pre_state weight_list sequence_length dropout_state_in", inert="input_size hidden_size seed"
    ),
    samples=[_sample("LSTM"), _sample("GRU", index(2, low=1, high=4, dtype="int32"))],
)
def rnn(
    x: Value,
    pre_state: Sequence[Value],
    weight_list: Sequence[Value],
    sequence_length: Value | None = None,
    dropout_state_in: Value | None = None,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    num_layers: int = 1,
    mode: str = "LSTM",
    is_test: bool = False,
) -> tuple[Value, Value, list[Value]]:
    """The list holds each layer's and direction's two matrices, and after them all the biases in the same order."""
    if dropout_prob and num_layers > 1 and not is_test:
        raise UnsupportedError("random dropout is not supported; export the model after calling eval()")
    directions, finals = 1 + bool(is_bidirec), []
    count = directions * num_layers
    need(
        0 < 4 * count == len(weight_list),
        "{} layers and directions need {} weights, got {}",
        count,
        4 * count,
        len(weight_list),
    )
    for state in pre_state:
        need(
            state.ndim == 3 and same(state.shape[0], count),
            "a state must be [{}, N, H], got {}",
            count,
            state.shape,
        )
    for start in range(0, count, directions):
        cells = range(start, start + directions)
        weights = [
            weight_list[2 * (cell + half) + at] for cell in cells for half in (0, count) for at in (0, 1)
        ]
        states = [narrow(state, 0, start, directions) for state in pre_state]
        x, last = recurrent_layer(x, states, weights, sequence_length, mode)
        finals.append(last)
    return x, full((0,), 0, "uint8"), [concat(parts) for parts in zip(*finals, strict=True)]
