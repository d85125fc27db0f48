"""Special functions. Their formulas work in float64, whatever the input's type."""

from __future__ import annotations

import math

from oarlock.ir.dtypes import FLOATS, float64
from oarlock.ir.graph import Value
from oarlock.ops.arguments import need_type
from oarlock.ops.elementwise import absolute, cast, equal, erf, exp, sqrt, where
from oarlock.ops.maths import detach, log1p, signed_like


def erfinv(x: Value) -> Value:
    """Halley's iteration from Winitzki's estimate. The last step alone carries the gradient."""
    need_type(x, FLOATS, "the input")
    wide = cast(x, float64)
    inner = where(absolute(wide) < 1, wide, 0)
    tail = log1p(-detach(inner * inner))
    middle = tail * 0.5 + 2 / (math.pi * 0.147)
    y = signed_like(sqrt(absolute(sqrt(middle * middle - tail / 0.147) - middle)), inner)
    for _ in range(3 if x.dtype == float64 else 2):
        y = detach(y)
        step = (erf(y) - inner) * exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (y * step + 1)
    outside = where(equal(absolute(wide), 1), detach(wide * math.inf), math.nan)
    return cast(where(absolute(wide) < 1, y, outside), x.dtype)
