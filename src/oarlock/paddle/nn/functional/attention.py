"""Attention, and the steps that it shares with the transformer layers."""

from __future__ import annotations

import math
from typing import Any

from oarlock.errors import AssertedError
from oarlock.ir.dtypes import bool_
from oarlock.ir.graph import Value
from oarlock.ir.guards import need
from oarlock.ops.arguments import fixed
from oarlock.ops.creation import iota
from oarlock.ops.elementwise import like, where
from oarlock.ops.linalg import matmul, swap_last
from oarlock.ops.norms import softmax
from oarlock.ops.reshaping import expand, reshape, transpose, unsqueeze
from oarlock.paddle.nn.functional.dropping import dropout
from oarlock.runtime.dispatch import apply


def _heads_first(x: Value) -> Value:
    """Swaps the steps and the heads, either way."""
    return transpose(x, (*range(x.ndim - 3), x.ndim - 2, x.ndim - 3, x.ndim - 1))


def _shared(x: Value, heads: int) -> Value:
    """Each head of a key or a value serves a run of the query's."""
    *outer, own, width = x.shape
    spread = expand(unsqueeze(x, -2), (*outer, own, heads // fixed(own), width))
    return _heads_first(reshape.to(spread, (*outer, heads, width)))


def attention_weights(query: Value, key: Value, mask: Value | None, scale: float | None = None) -> Value:
    scores = matmul(query * (scale or fixed(query.shape[-1]) ** -0.5), swap_last(key))
    return softmax(scores if mask is None else scores + mask)


def _weights(query: Value, key: Value, mask: Value | None, causal: bool, scale: float | None) -> Value:
    if causal:
        later = iota(length=key.shape[-3]) > unsqueeze(iota(length=query.shape[-3]), 1)
        mask = where(later, like(-1e4, query), 0)
    elif mask is not None and mask.dtype == bool_:
        mask = where(mask, like(0, query), -math.inf)
    return attention_weights(_heads_first(query), _shared(key, fixed(query.shape[-2])), mask, scale)


def _attended(weights: Value, value: Value) -> Value:
    return _heads_first(matmul(weights, _shared(value, fixed(weights.shape[-3]))))


def attend(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    rate: float,
    causal: bool,
    training: bool,
    scale: float | None,
) -> tuple[Any, Any]:
    """The result, and the weights."""
    weights = dropout(apply(_weights, (query, key, mask, causal, scale)), rate, training=training)
    return apply(_attended, (weights, value)), weights


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Any:
    """The inputs are [batch, steps, heads, width], with or without the batch. `is_causal` replaces the mask."""
    need(query.ndim in (3, 4), "the query must have 3 or 4 axes, got shape {}", query.shape)
    heads = [x.shape[-2] for x in (query, key, value)]
    fits = heads[1] == heads[2] and (heads[0] == heads[1] or (enable_gqa and heads[0] % heads[1] == 0))
    need(
        fits,
        "the key's and the value's heads must match or divide the query's, got {}",
        heads,
        error=AssertedError,
    )
    return attend(query, key, value, attn_mask, dropout_p, is_causal, training, scale)[0]
