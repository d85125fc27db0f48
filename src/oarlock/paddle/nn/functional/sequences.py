"""Losses of sequences, and reading a beam search back."""

from __future__ import annotations

from oarlock.errors import AssertedError
from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops import alignment
from oarlock.ops.arguments import need_rank
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import cast
from oarlock.ops.indexing import take_along_axis
from oarlock.ops.losses import reduced
from oarlock.ops.movement import stack, unbind
from oarlock.ops.reshaping import expand, reshape
from oarlock.ops.selection import checked
from oarlock.paddle.api import api


def _reduced(loss: Value, reduction: str) -> Value:
    known = reduction in ("mean", "sum", "none")
    need(known, "the reduction must be mean, sum or none, got {}", reduction, error=AssertedError)
    return reduced(loss, reduction)


@api
def ctc_loss(
    log_probs: Value,
    labels: Value,
    input_lengths: Value,
    label_lengths: Value,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Value:
    """It takes logits. No loss is infinite, with `zero_infinity` or without, since impossible labels cost 0."""
    loss = alignment.ctc(log_probs, labels, input_lengths, label_lengths, blank, norm_by_times)
    if reduction == "mean":
        loss = loss / reshape.to(cast(label_lengths, loss.dtype), loss.shape)
    return _reduced(loss, reduction)


@api
def rnnt_loss(
    input: Value,
    label: Value,
    input_lengths: Value,
    label_lengths: Value,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Value:
    return _reduced(
        alignment.transducer(input, label, input_lengths, label_lengths, blank, fastemit_lambda), reduction
    )


@api
def gather_tree(ids: Value, parents: Value) -> Value:
    """Follows each beam back from the last step. Both are [steps, batch, beams]."""
    need_rank(ids, 3, "the ids")
    need_rank(parents, 3, "the parents")
    beams, found = expand(iota(length=ids.shape[2]), ids.shape[1:]), []
    for own, before in reversed(list(zip(unbind(ids), unbind(cast(parents, int64)), strict=True))):
        found.append(take_along_axis(own, checked(beams, ids.shape[2], wraps=False), 1))
        beams = take_along_axis(before, beams, 1)
    return stack(found[::-1])
