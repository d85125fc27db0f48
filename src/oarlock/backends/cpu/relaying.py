"""Tells each product where the next one's weights lie, so that no step starts by waiting for memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from oarlock.backends.common.kernels.base import Callee, Kernel, Passed
from oarlock.backends.common.steps import Step, buffer_of
from oarlock.backends.common.views import Home, View
from oarlock.backends.cpu.kernels.chain import Chain
from oarlock.backends.cpu.kernels.gemm import Gemm
from oarlock.backends.cpu.kernels.winograd import Winograd
from oarlock.codegen.target import Target
from oarlock.ir.dims import Dim, product
from oarlock.ir.dtypes import int8


def _panels(kernel: Gemm | Winograd, parts: Dim) -> View:
    """See `Gemm.following`."""
    weights = kernel.weights
    each = product(weights.shape[-3:]) if isinstance(kernel, Winograd) else product(weights.shape[-2:])
    each *= kernel.skipping.panels if isinstance(kernel, Gemm) and kernel.skipping else 1
    count, stride = (
        Passed(size) if isinstance(size, int) else size for size in (parts, each * weights.dtype.itemsize)
    )
    return View(weights.buffer, int8, (count,), (stride,))


def relayed(steps: Sequence[Step], target: Target) -> list[Step]:
    following: View | None = None

    def told(kernel: Kernel | Callee, is_alone: bool) -> Kernel | Callee:
        nonlocal following
        if not isinstance(kernel, Gemm | Winograd) or buffer_of(kernel.weights).home != Home.WEIGHTS:
            return kernel
        before, following = following, _panels(kernel, kernel.work(target).parts if is_alone else 1)
        if isinstance(kernel, Gemm) and kernel.fetches:
            return replace(kernel, following=before or following)
        return kernel

    done = []
    for step in reversed(steps):
        if isinstance(chain := step.kernel, Chain):
            links = [link._replace(stage=told(link.stage, False)) for link in reversed(chain.links)]
            done.append(step._replace(kernel=replace(chain, links=tuple(links[::-1]))))
        else:
            kernel = told(step.kernel, True)
            assert isinstance(kernel, Kernel)
            done.append(step._replace(kernel=kernel))
    return done[::-1]
