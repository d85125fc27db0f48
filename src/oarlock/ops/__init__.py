"""The operator library. Importing it registers every operator."""

from oarlock.ops import (
    activations,
    conv,
    creation,
    elementwise,
    indexing,
    interpolate,
    linalg,
    movement,
    norms,
    pool,
    ranking,
    reductions,
    reshaping,
    sampling,
)

__all__ = [
    "activations",
    "conv",
    "creation",
    "elementwise",
    "indexing",
    "interpolate",
    "linalg",
    "movement",
    "norms",
    "pool",
    "ranking",
    "reductions",
    "reshaping",
    "sampling",
]
