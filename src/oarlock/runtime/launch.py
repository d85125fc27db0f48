"""Runs one call through compiled kernels, on arrays as they lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from oarlock.backends.common.context import CHANNELS_LAST, inverse
from oarlock.backends.cpu.binding import Binding
from oarlock.backends.cpu.copying import copy_of
from oarlock.backends.cpu.executable import CpuExecutable
from oarlock.compiler.layouts import images_among
from oarlock.formats.program import Program, TensorSpec
from oarlock.ir.dtypes import Array, DType
from oarlock.ir.graph import Value
from oarlock.ops.reshaping import expand, transpose
from oarlock.runtime.calls import Call, Flat, instruction
from oarlock.runtime.session import Session

REMEMBERED_CALLS, REMEMBERED_LAYOUTS = 512, 8
SMALL_IMAGE = 3
"""Up to this height or width, as of most filters, code is made for the very size."""

Run = Callable[[Sequence[Array]], list[Array]]
Order = tuple[int, ...] | None
"""Axes from the outermost in memory to the innermost. None is their own order."""

_strides = attrgetter("strides")
forced_place: ContextVar[str | None] = ContextVar("forced_place", default=None)


@contextmanager
def always_on(place: str) -> Iterator[None]:
    """Sends eager calls of every size to one place, which is how that place's kernels are tested."""
    token = forced_place.set(place)
    try:
        yield
    finally:
        forced_place.reset(token)


def order_of(array: Array) -> Order:
    """Of an array without gaps. Any other must be copied anyway."""
    if array.flags.c_contiguous:
        return None
    if array.ndim == 4 and array.transpose(CHANNELS_LAST).flags.c_contiguous:
        return CHANNELS_LAST
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


class _Stored(NamedTuple):
    """A call that takes its inputs with their axes in the order of memory, and gives its `images` channels last."""

    call: Flat
    orders: tuple[Order, ...]
    images: tuple[int, ...]
    uniform: tuple[tuple[int, int], ...]
    """Each input that is given as the one element that it repeats, with an input of its shape."""

    @property
    def name(self) -> str:
        return self.call.name

    def __call__(self, *values: Value) -> list[Value]:
        inputs = [
            transpose(x, inverse(order)) if order else x for x, order in zip(values, self.orders, strict=True)
        ]
        for at, like in self.uniform:
            inputs[at] = expand(inputs[at], inputs[like].shape)
        results = self.call(*inputs)
        return [transpose(y, CHANNELS_LAST) if at in self.images else y for at, y in enumerate(results)]


@lru_cache(REMEMBERED_CALLS)
def sessions(
    call: _Stored, types: tuple[tuple[tuple[int | None, ...], DType], ...], place: str
) -> tuple[Session, Flat]:
    inputs = [TensorSpec(str(index), *type_) for index, type_ in enumerate(types)]
    program = Program("", inputs, instructions=[instruction(call, [spec.name for spec in inputs], "results")])
    program.outputs = [("results", "results")]
    return Session(program, place, strict=False, variants=64, keep_denormals=True), call.call


def open_shape(shape: tuple[int, ...]) -> tuple[int | None, ...]:
    """Only a size of 1 changes what a call means, so one session serves nearly all other sizes."""
    most = (1, 1, SMALL_IMAGE, SMALL_IMAGE) if len(shape) == 4 else (1,) * len(shape)
    return tuple(size if 0 < size <= limit else None for size, limit in zip(shape, most, strict=True))


def _uniform(arrays: Sequence[Array]) -> tuple[tuple[int, int], ...]:
    """See `_Stored.uniform`."""
    varied = {x.shape: at for at, x in enumerate(arrays) if x.size > 1 and any(x.strides)}
    return tuple(
        (at, varied[x.shape]) for at, x in enumerate(arrays) if x.shape in varied and not any(x.strides)
    )


def _first_element(array: Array) -> Array:
    return array[(slice(1),) * array.ndim]


class _Laid:
    """A call on inputs of given strides. Its first run goes through a session, which compiles and checks."""

    def __init__(self, launcher: Launcher, arrays: Sequence[Array]) -> None:
        self._uniform, arrays = _uniform(arrays), list(arrays)
        for at, _ in self._uniform:
            arrays[at] = _first_element(arrays[at])
        self._call, orders = launcher.call, tuple(map(order_of, arrays))
        self._turned = [(at, order) for at, order in enumerate(orders) if order]
        self._scattered = [at for at, x in enumerate(arrays) if not orders[at] and not x.flags.c_contiguous]
        self._images = launcher.images([order == CHANNELS_LAST for order in orders])
        shapes = (x.shape if launcher.exact else open_shape(x.shape) for x in arrays)
        types = tuple(
            (tuple(shape[axis] for axis in order) if order else shape, x.dtype)
            for x, shape, order in zip(arrays, shapes, orders, strict=True)
        )
        self._session, self._traced = sessions(
            _Stored(self._call, orders, self._images, self._uniform), types, launcher.place
        )
        self._binding: Binding | None = None
        self._overwrites: dict[tuple[int, int], bool] = {}
        self.run: Run = self._stored if launcher.only_copies and self._scattered else self._arranged

    def _stored(self, arrays: Sequence[Array]) -> list[Array]:
        stored = list(arrays)
        for at, _ in self._uniform:
            stored[at] = _first_element(stored[at])
        for at, order in self._turned:
            stored[at] = stored[at].transpose(order)
        for at in self._scattered:
            stored[at] = copy_of(stored[at])
        return stored

    def _shown(self, results: list[Array]) -> list[Array]:
        for at in self._images:
            results[at] = results[at].transpose(0, 3, 1, 2)
        return results

    def _arranged(self, arrays: Sequence[Array]) -> list[Array]:
        stored = self._stored(arrays)
        if self._binding:
            return self._shown(self._binding.run(stored))
        results = self._session.run({str(at): array for at, array in enumerate(stored)}, None)
        if isinstance(self._call, Call) and isinstance(self._traced, Call):
            self._call.structure = self._traced.structure
        self._bind(stored)
        return self._shown(results)

    def _bind(self, stored: Sequence[Array]) -> None:
        shapes = tuple(array.shape for array in stored)
        for executable in self._session.whole_executables(stored):
            if isinstance(executable, CpuExecutable) and (sized := executable.sized_for(shapes)):
                binding = Binding(executable, sized, shapes)
                self._binding, self._scattered = (
                    binding,
                    [at for at in self._scattered if binding.touched[at]],
                )
                if not (self._turned or self._scattered or self._images):
                    self.run = binding.run
                return

    def over(self, arrays: Sequence[Array], sources: Sequence[int]) -> list[Array]:
        if (binding := self._binding) is None or self._images:
            return self.run(arrays)
        results = []
        for output, (source, make) in enumerate(zip(sources, binding.makers, strict=True)):
            if (safe := self._overwrites.get((source, output))) is None:
                safe = arrays[source].flags.c_contiguous and binding.may_overwrite(source, output)
                self._overwrites[source, output] = safe
            results.append(arrays[source] if safe else make())
        binding.fill((*self._stored(arrays), *results))
        return results


class Launcher:
    """A call on inputs of given shapes and types. Results share memory with nothing, and images may be channels last.

    `traced` holds the inputs and the results of the call's graph, where it has one. With `exact`, code is made for
    these very shapes.
    """

    def __init__(
        self,
        call: Flat,
        traced: tuple[Sequence[Value], Sequence[Value]] | None,
        place: str,
        exact: bool = False,
    ) -> None:
        self.call, self._traced, self.place, self.exact = call, traced, place, exact
        self.only_copies = (
            place == "cpu" and traced is not None and len(traced[0]) == 1 and traced[0] == traced[1]
        )
        self._layouts: dict[object, _Laid] = {}

    def images(self, channels_last: Sequence[bool]) -> tuple[int, ...]:
        """The results that kernels write channels last, when these inputs lie so."""
        if self._traced is None or self.place != "cpu":
            return ()
        inputs, results = self._traced
        found = images_among(results, {x for x, lies in zip(inputs, channels_last, strict=True) if lies})
        return tuple(at for at, y in enumerate(results) if y in found and y.shape[2:] != (1, 1))

    def _laid(self, arrays: Sequence[Array]) -> _Laid:
        if len(self._layouts) >= REMEMBERED_LAYOUTS:
            self._layouts = {}
        laid = self._layouts[tuple(map(_strides, arrays))] = _Laid(self, arrays)
        return laid

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        return (self._layouts.get(tuple(map(_strides, arrays))) or self._laid(arrays)).run(arrays)

    def over(self, arrays: Sequence[Array], sources: Sequence[int]) -> list[Array]:
        """Each result has the type of one of the inputs, and where that is safe, is that very array, overwritten."""
        return (self._layouts.get(tuple(map(_strides, arrays))) or self._laid(arrays)).over(arrays, sources)
