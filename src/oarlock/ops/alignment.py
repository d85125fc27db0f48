"""Losses that sum over every way to align a sequence with its labels."""

from __future__ import annotations

import math

import numpy as np

from oarlock.ir.dims import Dim
from oarlock.ir.dtypes import FLOATS, INDICES, Array, int64, working
from oarlock.ir.graph import TensorType, Value
from oarlock.ir.guards import at_least, need, same
from oarlock.ops.arguments import need_rank, need_type
from oarlock.ops.base import Op
from oarlock.ops.creation import full_like, iota
from oarlock.ops.elementwise import cast, exp, like, maximum, not_equal, where
from oarlock.ops.indexing import take_along_axis
from oarlock.ops.movement import narrow, pad_axis, stack, unbind
from oarlock.ops.norms import log_shares
from oarlock.ops.reductions import logsumexp
from oarlock.ops.reshaping import along, expand, reshape, transpose, unsqueeze
from oarlock.ops.scans import cumsum, scan
from oarlock.ops.selection import checked
from oarlock.ops.steering import with_slope


class Paths(Op):
    """For scores [T, S, N]: the log of the summed scores of all paths that are in state s at step t.

    A path starts in state 0 or 1. It then stays, moves on by one, or by two at the cost in `skips` [S, N].
    """

    name = "paths"

    def infer(self, scores: Value, skips: Value) -> TensorType:
        return scores.type

    def ref(self, scores: Array, skips: Array) -> Array:
        sums = np.full((len(scores), len(skips) + 2, scores.shape[2]), -np.inf, scores.dtype)
        sums[0, 2:4] = scores[0, :2]
        for t in range(1, len(scores)):
            before = sums[t - 1]
            sums[t, 2:] = (
                np.logaddexp(np.logaddexp(before[2:], before[1:-1]), before[:-2] + skips) + scores[t]
            )
        return sums[:, 2:]


paths = Paths()


def _lengths(lengths: Value, count: Dim, longest: Dim) -> Value:
    need_type(lengths, INDICES, "the lengths")
    need(
        same(lengths.size, count),
        "there must be a length for each of {} sequences, got {}",
        count,
        lengths.shape,
    )
    return checked(reshape.to(cast(lengths, int64), (count,)), longest + 1, wraps=False)


def _labels(labels: Value, lengths: Value, classes: Dim, blank: int) -> tuple[Value, Value]:
    """The labels, with blanks for the padding, and how many each sequence has."""
    need_rank(labels, 2, "the labels")
    need_type(labels, INDICES, "the labels")
    need(blank >= 0 and at_least(classes, blank + 1), "the blank must lie in [0, {}), got {}", classes, blank)
    counts = _lengths(lengths, *labels.shape)
    real = iota(length=labels.shape[1]) < unsqueeze(counts, 1)
    return checked(where(real, cast(labels, int64), blank), classes, wraps=False), counts


def _picked(x: Value, places: Value, axis: int) -> Value:
    return take_along_axis(
        x, expand(places, (*x.shape[:axis], places.shape[axis], *x.shape[axis + 1 :])), axis
    )


def _forward_sums(scores: Value, symbols: Value) -> Value:
    """A path may skip the blank between two labels that differ."""
    two_back = narrow(pad_axis(symbols, 1, 2, 0, -1), 1, 0, symbols.shape[1])
    skips = where(not_equal(symbols, two_back), like(0, scores), -math.inf)
    return paths.bind(scores, reshape.to(skips, scores.shape[1:]))


def ctc(logits: Value, labels: Value, steps: Value, lengths: Value, blank: int, norm_by_times: bool) -> Value:
    """Connectionist temporal classification (Graves et al., 2006) of logits [T, N, classes], for each sequence.

    As in Paddle, labels that cannot fit their sequence cost 0, and `norm_by_times` scales only the gradient.
    """
    need_rank(logits, 3, "the logits")
    need_type(logits, FLOATS, "the logits")
    longest, n, classes = logits.shape
    need(at_least(longest, 1), "the sequences must not be empty, got shape {}", logits.shape)
    labels, counts = _labels(labels, lengths, classes, blank)
    need(same(labels.shape[0], n), "there must be labels for each of {} sequences, got {}", n, labels.shape)
    # The states are the labels, with a blank before, between and after them.
    symbols = reshape.to(stack([full_like(labels, blank), labels], 2), (1, n, 2 * labels.shape[1]))
    symbols = pad_axis(symbols, 2, 0, 1, blank)
    scores = transpose(_picked(log_shares(cast(logits, working(logits.dtype)), 2), symbols, 2), (0, 2, 1))
    symbols, time, state = (
        transpose(symbols, (0, 2, 1)),
        along(iota(length=longest), 0, 3),
        along(iota(length=symbols.shape[2]), 1, 3),
    )
    last_time, last_state = along(_lengths(steps, n, longest), 2, 3) - 1, along(counts * 2, 2, 3)

    def turned(x: Value) -> Value:
        """Each sequence and its labels, from their own ends."""
        return _picked(_picked(x, maximum(last_time - time, 0), 0), maximum(last_state - state, 0), 1)

    before = _forward_sums(scores, symbols)
    after = turned(_forward_sums(turned(scores), _picked(symbols, maximum(last_state - state, 0), 1)))
    ends = (state <= last_state) * (state >= last_state - 1) * (last_time >= 0)
    total = logsumexp(where(ends, _picked(before, maximum(last_time, 0), 0), -math.inf), 1, True)
    possible = not_equal(total, -math.inf)
    used = possible * (time <= last_time) * (state <= last_state) * (scores > -math.inf)
    visits = where(used, exp(before + after - scores - total), 0)
    if norm_by_times:
        visits = visits / cast(maximum(last_time + 1, 1), visits.dtype)
    return reshape.to(cast(with_slope(where(possible, -total, 0), scores, -visits), logits.dtype), (n,))


def transducer(logs: Value, labels: Value, steps: Value, lengths: Value, blank: int, haste: float) -> Value:
    """The RNN transducer's loss (Graves, 2012) of log-probabilities [N, T, labels + 1, classes], for each sequence.

    `haste` adds that share to the gradient of emitting a label (Yu et al., 2021).
    """
    need_rank(logs, 4, "the input")
    need_type(logs, FLOATS, "the input")
    n, longest, positions, classes = logs.shape
    labels, counts = _labels(labels, lengths, classes, blank)
    for fits in (same(labels.shape[0], n), same(labels.shape[1] + 1, positions)):
        need(fits, "an input of {} needs labels of {}, got {}", logs.shape, (n, positions - 1), labels.shape)
    waits = narrow(logs, 3, blank, 1)
    emits = _picked(logs, reshape.to(pad_axis(labels, 1, 0, 1), (n, 1, positions, 1)), 3)
    emitted, waited = (
        unbind(with_slope(emits, emits, like(1 + haste, emits)), 2),
        unbind(cumsum(waits, 1, exclusive=True), 2),
    )
    sums = [waited[0]]
    for emit, wait in zip(emitted, waited[1:], strict=False):
        sums.append(wait + scan(sums[-1] + emit - wait, axis=1, kind="logsumexp"))
    at_end = _picked(stack(sums, 2) + waits, along(maximum(_lengths(steps, n, longest) - 1, 0), 0, 4), 1)
    return -reshape.to(_picked(at_end, along(counts, 0, 4), 2), (n,))
