"""The kit that proves an operator on a place."""

from oarlock.testing.arena import Arena, ArenaCase
from oarlock.testing.get_test_cover_info import (
    XPUOpTestWrapper,
    check_run_big_shape_test,
    create_test_class,
    get_xpu_op_support_types,
)
from oarlock.testing.op_test import OpTest
from oarlock.testing.op_test_xpu import XPUOpTest

__all__ = [
    "Arena",
    "ArenaCase",
    "OpTest",
    "XPUOpTest",
    "XPUOpTestWrapper",
    "check_run_big_shape_test",
    "create_test_class",
    "get_xpu_op_support_types",
]
