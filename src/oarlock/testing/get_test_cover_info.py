"""Makes a test class for each type that an operator takes. Under `oarlock python` this is `get_test_cover_info`."""

from __future__ import annotations

import os
import unittest
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends import missing
from oarlock.ir.dtypes import ALL
from oarlock.ops.spelling import LEGACY
from oarlock.testing import conformance

type_dict_str_to_numpy = {name: np.dtype(name.replace("bfloat16", "uint16")).type for name in ALL.names}

EXCLUDED = {
    # Its test casts the expected share to the type, and bfloat16 travels as an integer. The share is a float32.
    "accuracy": ("bfloat16", "float64"),
}
"""Types that run, but that Paddle's tests of the operator are not written for."""


class XPUOpTestWrapper:
    """A subclass sets `op_name` in `__init__`, and nests its test classes."""

    op_name: str
    use_dynamic_create_class = False

    def dynamic_create_class(self) -> tuple[type, Sequence[tuple[str, dict[str, Any]]]]:
        raise NotImplementedError


def get_xpu_op_support_types(op_name: str, dev_id: int = 0) -> list[str]:
    """The types in which the place runs the operator's samples.

    Without the place, they are the types that the operator takes, so that each class is seen to be skipped.
    """
    if op_name not in LEGACY:
        warnings.warn(f"Oarlock has no operator {op_name}, so no test of it is made", stacklevel=2)
        return []
    found = conformance.types_on(LEGACY[op_name][0], "reference" if missing("xpu") else "xpu")
    return [dtype.name for dtype in found if dtype.name not in EXCLUDED.get(op_name, ())]


def create_test_class(
    func_globals: dict[str, Any],
    test_class: type[XPUOpTestWrapper],
    test_type: str,
    test_grad: bool = True,
    ignore_device_version: Sequence[object] = (),
    test_device_version: Sequence[object] = (),
) -> None:
    """A class meant only for certain Kunlunxin chips is skipped, since the xpu place is none of them."""
    wrapper = test_class()
    made: list[tuple[str, type, dict[str, Any]]] = [
        (name, item, {}) for name, item in vars(test_class).items() if isinstance(item, type)
    ]
    if wrapper.use_dynamic_create_class:
        base, extra = wrapper.dynamic_create_class()
        made += [(name, base, attributes) for name, attributes in extra]
    tags = {
        "in_type": type_dict_str_to_numpy[test_type],
        "in_type_str": test_type,
        "op_type_need_check_grad": True,
    }
    for name, base, attributes in made:
        members = {**attributes, **tags, "__module__": func_globals.get("__name__", base.__module__)}
        skip = unittest.skipIf(bool(test_device_version), "it is for particular Kunlunxin chips")
        func_globals[f"{name}_{test_type}"] = skip(type(f"{name}_{test_type}", (base,), members))


def check_run_big_shape_test() -> Callable[[Any], Any]:
    wanted = os.environ.get("FLAGS_xpu_big_shape_test") == "true"  # noqa: SIM112
    return unittest.skipUnless(wanted, "set FLAGS_xpu_big_shape_test=true to run it")
