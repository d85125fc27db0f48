"""`XPUOpTest`. Under `oarlock python` this module is `op_test_xpu`."""

from __future__ import annotations

import unittest
from typing import Any

from oarlock.backends import missing
from oarlock.ir.dtypes import HALVES
from oarlock.paddle.device import Place, XPUPlace
from oarlock.testing.op_test import OpTest

HALF_TOLERANCE = 0.1


class XPUOpTest(OpTest):
    """Runs on `XPUPlace(0)`. Unlike Paddle's, it checks float64, and checks gradients against differences."""

    @classmethod
    def setUpClass(cls) -> None:
        # Many tests ask whether there is a device and, finding none, would pass without a check.
        if reason := missing("xpu"):
            raise unittest.SkipTest(reason)
        super().setUpClass()

    def default_place(self) -> Place:
        return XPUPlace(0)

    def tolerances(self, dtype: Any, atol: float) -> tuple[float, float]:
        return super().tolerances(dtype, HALF_TOLERANCE if dtype in HALVES else atol)

    def check_output_with_place(
        self, place: Place | str, atol: float = 1e-3, *args: Any, **kwargs: Any
    ) -> None:
        super().check_output_with_place(place, atol, *args, **kwargs)

    def check_grad_with_place(self, *args: Any, **kwargs: Any) -> None:
        if any(array.dtype in HALVES for array in self._case(self.default_place())[1].values()):
            kwargs["max_relative_error"] = HALF_TOLERANCE
        super().check_grad_with_place(*args, **kwargs)
