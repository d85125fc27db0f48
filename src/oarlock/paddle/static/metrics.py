"""`static.auc`."""

from __future__ import annotations

from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.ir.dtypes import FLOATS, INDICES, float64, int64
from oarlock.ir.graph import Value
from oarlock.ops.arguments import need_rank, need_type
from oarlock.ops.creation import full
from oarlock.ops.elementwise import cast, equal, maximum
from oarlock.ops.indexing import put_along_axis
from oarlock.ops.movement import narrow
from oarlock.ops.reductions import reduce_sum
from oarlock.ops.reshaping import reshape
from oarlock.ops.scans import cumsum
from oarlock.paddle.api import api
from oarlock.paddle.checks import require, require_choice


@api
def _auc(input: Value, label: Value, thresholds: int) -> tuple[Value, Value, Value]:
    need_rank(input, 2, "the predictions")
    need_type(input, FLOATS, "the predictions")
    need_type(label, INDICES, "the labels")
    row = (1, input.shape[0])
    buckets = cast(reshape.to(narrow(input, 1, input.shape[1] - 1, 1), row) * thresholds, int64)
    positive, negative = (
        put_along_axis(
            full((1, thresholds + 1), 0, int64), buckets, cast(reshape.to(flags, row), int64), 1, "add"
        )
        for flags in (label > 0, equal(label, 0))
    )
    # Twice the pairs in which the positive sample scores higher, with a tie as half.
    won = reduce_sum(positive * (cumsum(negative) * 2 - negative))
    pairs = maximum(reduce_sum(positive) * reduce_sum(negative), 1)
    return cast(won, float64) / cast(pairs * 2, float64), positive, negative


def auc(
    input: Any, label: Any, curve: str = "ROC", num_thresholds: int = 4095, topk: int = 1, slide_steps: int = 1,
    ins_tag_weight: Any = None,
) -> Any:  # fmt: skip
    """Of one batch, as in Paddle 3: the area, and how many positive and negative samples fall at each threshold."""
    require_choice("curve", curve, ["ROC"], UnsupportedError)
    require(ins_tag_weight is None, "ins_tag_weight", "be None", ins_tag_weight, UnsupportedError)
    return _auc(input, label, num_thresholds)
