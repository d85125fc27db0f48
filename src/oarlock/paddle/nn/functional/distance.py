"""Distances between vectors."""

from __future__ import annotations

from oarlock.ir.graph import Value
from oarlock.ops.elementwise import clip, sqrt, square
from oarlock.ops.precision import rounded_once
from oarlock.ops.reductions import reduce_sum, vector_norm
from oarlock.ops.reshaping import expand
from oarlock.paddle.api import api


@api
def pairwise_distance(
    x: Value, y: Value, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> Value:
    return vector_norm(x - y + epsilon, p, -1, keepdim)


@api
@rounded_once
def cosine_similarity(x1: Value, x2: Value, axis: int = 1, eps: float = 1e-8) -> Value:
    products = x1 * x2
    first, second = (reduce_sum(expand(square(x), products.shape), axis) for x in (x1, x2))
    return reduce_sum(products, axis) / sqrt(clip(first * second, eps * eps))
