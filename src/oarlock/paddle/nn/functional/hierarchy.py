"""Classification among very many classes, in steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.ir.dtypes import int64
from oarlock.ir.graph import Value, constant
from oarlock.ir.guards import need, same
from oarlock.ops.activations import softplus
from oarlock.ops.arguments import need_rank
from oarlock.ops.elementwise import cast, clip, equal, floor_divide, remainder, where
from oarlock.ops.indexing import take, take_along_axis
from oarlock.ops.linalg import matmul
from oarlock.ops.movement import concat, narrow
from oarlock.ops.norms import log_softmax
from oarlock.ops.reductions import mean, reduce_sum
from oarlock.ops.reshaping import reshape, unsqueeze, with_rank
from oarlock.ops.scans import cumsum
from oarlock.ops.selection import checked
from oarlock.paddle.api import api


@api
def hsigmoid_loss(
    input: Value,
    label: Value,
    num_classes: int,
    weight: Value,
    bias: Value | None = None,
    path_table: Value | None = None,
    path_code: Value | None = None,
    is_sparse: bool = False,
) -> Value:
    """A yes or no at each node on the way to a label, in a whole binary tree unless the paths are given.

    As in Paddle, each step that a path is shorter than the longest costs log 2.
    """
    need(num_classes >= 2, "num_classes must be at least 2, got {}", num_classes)
    need_rank(input, 2, "the input")
    if path_table is None or path_code is None:
        leaves = checked(reshape.to(label, (input.shape[0], 1)), num_classes, wraps=False) + num_classes
        above = floor_divide(
            leaves, constant([1 << level for level in range((num_classes - 1).bit_length())], leaves.dtype)
        )
        path_table, path_code = floor_divide(above, 2) - 1, remainder(above, 2)
    on_path = equal(cumsum(cast(path_table < 0, int64), 1), 0)
    nodes = where(on_path, path_table, 0)
    scores = reduce_sum(take.bind(weight, nodes, axis=0, wraps=False) * unsqueeze(input, 1), 2)
    if bias is not None:
        scores = scores + take.bind(reshape.to(bias, (bias.size,)), nodes, axis=0, wraps=False)
    scores = where(on_path, clip(scores, -40, 40), 0)
    return reduce_sum(softplus(scores) - scores * cast(path_code, scores.dtype), 1, keepdim=True)


@api
def adaptive_log_prob(
    input: Value, head_weight: Value, tail_weights: Sequence[Sequence[Value]], head_bias: Value | None
) -> Value:
    """The head scores the commonest classes and then each cluster, within which a tail scores the rest."""
    scores = matmul(input, head_weight)
    head = log_softmax(scores if head_bias is None else scores + head_bias)
    common = head.shape[1] - len(tail_weights)
    tails = (
        log_softmax(matmul(matmul(input, narrowing), widening)) + narrow(head, 1, common + index, 1)
        for index, (narrowing, widening) in enumerate(tail_weights)
    )
    return concat([narrow(head, 1, 0, common), *tails], 1)


@api
def adaptive_log_softmax_with_loss(
    input: Value,
    label: Value,
    head_weight: Value,
    tail_weights: Any,
    cutoffs: Sequence[int],
    head_bias: Value | None = None,
) -> tuple[Value, Value]:
    """Each label's log-probability, and the mean loss (Grave et al., 2017)."""
    fits = label.ndim == input.ndim - 1 <= 1 and same(label.size, input.shape[0] if label.ndim else 1)
    need(fits, "a label of shape {} does not fit an input of {}", label.shape, input.shape)
    logs = adaptive_log_prob(with_rank(input, 2), head_weight, tail_weights, head_bias)
    picked = take_along_axis(logs, checked(reshape.to(label, (label.size, 1)), cutoffs[-1], wraps=False), 1)
    return reshape.to(picked, label.shape), -mean(picked)
