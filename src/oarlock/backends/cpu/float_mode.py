"""Generated code that sets a thread's floating-point mode: round to nearest, no traps, and denormals kept or flushed.

Inference flushes denormals to zero, as Paddle's predictor does: trained weights hold many, and each takes a slow path.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.codegen.builder import Builder
from oarlock.codegen.values import Type, Val
from oarlock.ir.dtypes import int32, int64

MXCSR_DEFAULT, MXCSR_FLUSH = 0x1F80, 0x8040
FPCR_DEFAULT, FPCR_FLUSH = 0, 1 << 24


def _read_control_register(b: Builder) -> Val:
    if not b.target.is_x86:
        return b.call("llvm.aarch64.get.fpcr", returns=int64)
    cell = b.stack(int32, 1)
    b.call("llvm.x86.sse.stmxcsr", cell)
    return cell[0]


def _write_control_register(b: Builder, bits: Val) -> None:
    if b.target.is_x86:
        cell = b.stack(int32, 1)
        cell[0] = bits
        b.call("llvm.x86.sse.ldmxcsr", cell)
    else:
        b.call("llvm.aarch64.set.fpcr", bits)


def set_float_mode(b: Builder, keep_denormals: Val) -> None:
    """`keep_denormals` is a word, and 0 flushes them."""
    default, flush, dtype = (
        (MXCSR_DEFAULT, MXCSR_FLUSH, int32) if b.target.is_x86 else (FPCR_DEFAULT, FPCR_FLUSH, int64)
    )
    _write_control_register(b, b.select(keep_denormals.eq(0), b.value(default | flush, Type(dtype)), default))


@contextmanager
def use_float_mode(b: Builder, keep_denormals: Val) -> Iterator[None]:
    """Sets the mode for the enclosed code, and then restores the caller's."""
    saved = _read_control_register(b)
    set_float_mode(b, keep_denormals)
    yield
    _write_control_register(b, saved)
