"""Eager tensors: a view of a storage, the storage's version, and where gradients go."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, ClassVar, Protocol

import numpy as np

from oarlock.backends.cpu.copying import copy_of
from oarlock.errors import GradientError, InputError
from oarlock.ir.dtypes import INEXACT, Array, DType, int64
from oarlock.ir.graph import Value
from oarlock.ops.indexing import put_along_axis, take
from oarlock.ops.reshaping import assign, reshape
from oarlock.runtime.calls import Call, Flat, Pullback, flattened
from oarlock.runtime.launch import Launcher, order_of
from oarlock.runtime.routines import COMPILED_FROM, Routine, routine_of
from oarlock.runtime.tape import Hook, Port, Record

LEAF_IN_PLACE = "a leaf tensor that needs a gradient cannot be changed in place, except under no_grad()"
WRITE_LOG_LENGTH = 32

recording: ContextVar[bool] = ContextVar("recording", default=True)


@contextmanager
def recording_set(enabled: bool) -> Iterator[None]:
    token = recording.set(enabled)
    try:
        yield
    finally:
        recording.reset(token)


class CopyOnWriteReader(Protocol):
    def copy_saved(self, storage: Storage) -> None:
        """Called once, before `storage` is next written."""


class Storage:
    """What a tensor and its views share."""

    version = 0
    """The count of all writes. It invalidates whatever was derived from the elements."""
    inplace_version = 0
    """The count of in-place operators, which `backward` checks. Optimizers and `set_value` do not increment it."""
    array: Array | None = None
    """All of the memory. It is set when the first view is created."""
    readers: weakref.WeakSet[CopyOnWriteReader] | None = None
    """The gradient nodes that saved its elements copy-on-write."""

    def add_reader(self, reader: CopyOnWriteReader) -> None:
        if self.readers is None:
            self.readers = weakref.WeakSet()
        self.readers.add(reader)

    def begin_write(self) -> None:
        """Must be called before the elements change."""
        self.version += 1
        if self.readers is not None:
            readers, self.readers = self.readers, None
            for reader in readers:
                reader.copy_saved(self)


KINDS: set[type] = set()
"""The subclasses of `EagerTensor`."""
_blank, _new_tuple = object.__new__, tuple.__new__
is_differentiable = cache(INEXACT.__contains__)


class EagerTensor:
    """Until `_array` is asked for, nothing else can write to the elements, so they may lie as a kernel left them."""

    public: ClassVar[type[EagerTensor]]
    """The subclass that carries Paddle's methods. Results are made as that."""

    _held: Array
    """The elements, only to be read."""
    _exposed = False
    _own_storage: Storage | None = None
    _port: Port | None = None
    _stopped_port: Port | None = None
    """What `_port` was when `stop_gradient` was set. Clearing the flag restores it, with its hooks."""
    _base: EagerTensor | None = None
    """The tensor that this one is a view of. A view that was created under `no_grad` has none."""
    _history = 0
    """For a base, the count of recorded writes. For a view, its base's count when its node was created."""
    _recent_writes: tuple[Array, ...] = ()
    """The destinations of the last `WRITE_LOG_LENGTH` writes that a base's `_history` counts."""
    _grad: EagerTensor | None = None
    _grad_is_cleared = False
    """Set by `clear_grad`: the next gradient replaces `_grad` instead of being added to it."""
    _grad_sink: GradSink | None = None

    def __init__(self, array: Array) -> None:
        self._array = array

    def __init_subclass__(cls) -> None:
        KINDS.add(cls)

    @classmethod
    def of(cls, array: Array, storage: Storage | None = None, port: Port | None = None) -> Any:
        tensor = _blank(cls.public)
        tensor._held, tensor._exposed, tensor._own_storage, tensor._port = array, True, storage, port
        return tensor

    @property
    def _array(self) -> Array:
        """The elements, to be shared, written to or viewed."""
        if not self._exposed:
            if not self._held.flags.carray:
                self._held = copy_contiguous(self._held)
            self._exposed = True
        return self._held

    @_array.setter
    def _array(self, array: Array) -> None:
        self._held, self._exposed = array, True

    @property
    def _storage(self) -> Storage:
        if self._own_storage is None:
            self._own_storage = Storage()
        return self._own_storage

    @_storage.setter
    def _storage(self, storage: Storage) -> None:
        self._own_storage = storage

    def port(self) -> Port | None:
        if self._base is not None and self._history != self._base._history:
            self._rebase_view(self._base)
        return self._port

    def _rebase_view(self, base: EagerTensor) -> None:
        """After a recorded write to its elements, a view that needs a gradient derives it from `base` again."""
        previous_port, write_count = self._port, base._history - self._history
        self._history = base._history
        if not (previous_port and base._port and base._storage is self._storage):
            return
        if not 0 < write_count <= WRITE_LOG_LENGTH or any(
            np.shares_memory(self._array, destination) for destination in base._recent_writes[-write_count:]
        ):
            inputs = [base, EagerTensor.of(compute_flat_indices(self._array, base._array))]
            record_call(routine_of(GATHER_FLAT, [x._held for x in inputs]), inputs, [self])
            assert self._port
            hooks = previous_port.record.hooks
            self._port.record.hooks = [(0, hook) for output, hook in hooks if output == previous_port.output]

    def track(self, tracked: bool) -> None:
        if not tracked:
            if port := self.port():
                self._stopped_port, self._port, self._base = port, None, None
        elif self._port is None:
            self._port, self._stopped_port, self._base = self.get_stopped_port(), None, None

    def get_stopped_port(self) -> Port:
        """Where gradients would go without `stop_gradient`. A tensor that has had no node gets a leaf's."""
        if self._stopped_port is None:
            self._stopped_port, self._grad_sink = Port(Record()), self._grad_sink or GradSink(self)
            self._stopped_port.record.keepers = {0: self._grad_sink}
        return self._stopped_port

    def reset_autograd_state(self) -> None:
        """Drops the gradient node, its hooks and `grad`. Existing graphs no longer write to `grad`."""
        self.__dict__ = dict(vars(self))  # It may be shared: see `create_alias`.
        if self._grad_sink and self._grad_sink.get_tensor() is self:
            self._grad_sink.is_connected = False
        self._port = self._stopped_port = self._base = self._grad = self._grad_sink = None
        self._grad_is_cleared = False

    def become(self, view: EagerTensor) -> None:
        """Takes on the shape of a view of itself."""
        if is_leaf_port(self._port):
            if recording.get():
                raise InputError(LEAF_IN_PLACE)
            view._port = self._port
        self._array, self._storage, self._port = view._array, view._storage, view._port
        if view._base is None or view._base is self:
            self._base = None
        else:
            self._base, self._history = view._base, view._history


class GradSink:
    """A weak reference from the graph to the tensor whose `grad` a backward pass writes."""

    def __init__(self, tensor: EagerTensor) -> None:
        self._reference, self.retains_grad, self.is_connected = weakref.ref(tensor), False, True

    def get_tensor(self) -> EagerTensor | None:
        return self._reference() if self.is_connected else None

    def store_gradient(self, gradient: EagerTensor) -> EagerTensor:
        """The hook that `retain_grads` registers."""
        if (tensor := self.get_tensor()) is not None:
            tensor._grad = copied(gradient)
        return gradient


def is_leaf_port(port: Port | None) -> bool:
    return port is not None and port.record.call is None


def owning(array: Array) -> Any:
    """A tensor of an array that nothing else will write to."""
    tensor = _blank(EagerTensor.public)
    tensor._held = array
    return tensor


class OpGradNode(Record):
    """It keeps only the tensors that its gradients are made from."""

    call: Flat

    def __init__(
        self, routine: Routine, sources: Sequence[Port | None], outputs: int, saved: list[Any]
    ) -> None:
        super().__init__(routine.call, outputs)
        self._routine, self._sources = routine, sources
        self._saved: list[tuple[int, Array, Storage, int]] | None = saved
        """Positions among the inputs and then the outputs, with what they held, and its version."""

    def sources(self) -> Sequence[Port | None]:
        return self._sources

    def copy_saved(self, storage: Storage) -> None:
        saved = self._saved or []
        for index, (at, array, saved_storage, _) in enumerate(saved):
            if saved_storage is storage and at in self._routine.copied_on_write:
                saved[index] = at, copy_contiguous(array), Storage(), 0

    def pull(self, pullback: Pullback, upstream: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        saved, forward = self._saved, self._routine
        if saved is None:
            raise GradientError(already_run(pullback.name))
        if forward.results is None:
            arrays = [array for _, array, _, _ in saved] + [gradient._held for gradient in upstream]
            routine = routine_of(pullback, arrays)
        else:
            arrays, routine = forward.stand_ins.copy(), forward.pullback(pullback.given, pullback.wanted)
            for gradient in upstream:
                arrays.append(gradient._held)
        for at, array, storage, version in saved:
            arrays[at] = array
            if storage.inplace_version != version and routine.depends_on(at, arrays):
                raise GradientError(f"{pullback.name} needs a tensor that has since been changed in place")
        if not retaining_graph.get():
            self._saved = None
        if recording.get():
            storages = {at: storage for at, _, storage, _ in saved}
            ports = [*self._sources, *(Port(self, index) for index in range(self.outputs))]
            tensors = [EagerTensor.of(arrays[at], storages.get(at), port) for at, port in enumerate(ports)]
            return run(routine_of(pullback, arrays), [*tensors, *upstream], arrays)
        gradients = list(map(owning, routine.run(arrays)))
        for at, source in routine.passed:
            among = source - len(arrays) + len(upstream)
            gradients.insert(at, upstream[among] if among >= 0 else EagerTensor.of(arrays[source]))
        return gradients


class _PackedGradNode(OpGradNode):
    """Holds what a user's pack hook returns for each saved tensor, and no version."""

    def pack_saved(self, pack: Hook, unpack: Hook) -> None:
        saved, self._saved, self._unpack = self._saved or [], [], unpack
        with recording_set(False):
            self._packed = [
                (at, array.shape, array.dtype, pack(owning(copy_contiguous(array))))
                for at, array, _, _ in saved
            ]

    def pull(self, pullback: Pullback, upstream: Sequence[EagerTensor]) -> Sequence[EagerTensor]:
        if self._saved is not None:
            self._saved = [(entry[0], self._unpack_array(*entry[1:]), Storage(), 0) for entry in self._packed]
        gradients = super().pull(pullback, upstream)
        if self._saved is None:
            self._packed = []
        return gradients

    def _unpack_array(self, shape: tuple[int, ...], dtype: DType, packed: Any) -> Array:
        tensor = self._unpack(packed)
        if not isinstance(tensor, EagerTensor) or (tensor._held.shape, tensor._held.dtype) != (shape, dtype):
            raise InputError(f"unpack_hook must return a tensor of {dtype}{list(shape)}, got {tensor!r}")
        return tensor._held


saved_tensor_hooks: ContextVar[tuple[Hook, Hook] | None] = ContextVar("saved_tensor_hooks", default=None)
"""The pack hook and the unpack hook of `paddle.autograd.saved_tensors_hooks`."""


def already_run(name: str) -> str:
    return f"{name} has already run; pass retain_graph=True to go through it again"


retaining_graph: ContextVar[bool] = ContextVar("retaining", default=False)


def record_call(routine: Routine, inputs: Sequence[EagerTensor], outputs: Sequence[EagerTensor]) -> None:
    sources, wanted, tracked = [], [], False
    for at, x in enumerate(inputs):
        port = x._port if x._base is None else x.port()
        if port is not None:
            tracked = True
            if routine.differentiable[at]:
                wanted.append(at)
            else:
                port = None
        sources.append(port)
    if not tracked:
        return
    tensors, saved = [*inputs, *outputs], []
    for at in range(len(tensors)) if routine.results is None else routine.needs(tuple(wanted)):
        storage = tensors[at]._own_storage or tensors[at]._storage
        saved.append((at, tensors[at]._held, storage, storage.inplace_version))
    hooks = saved_tensor_hooks.get() if saved else None
    record = (_PackedGradNode if hooks else OpGradNode)(routine, sources, len(outputs), saved)
    if hooks and isinstance(record, _PackedGradNode):
        record.pack_saved(*hooks)
    elif routine.copied_on_write:
        for at, _, storage, _ in saved:
            if at in routine.copied_on_write:
                storage.add_reader(record)
    for index, output in enumerate(outputs):
        if is_differentiable(output._held.dtype):
            output._port = _new_tuple(Port, (record, index))


def run(routine: Routine, inputs: Sequence[EagerTensor], arrays: list[Array]) -> list[Any]:
    """`arrays` are what the inputs hold."""
    if routine.views:
        outputs = _views(routine, inputs[0], arrays)
    elif len(results := routine.run(arrays)) == 1:
        outputs = [_blank(EagerTensor.public)]
        outputs[0]._held = results[0]
    else:
        outputs = list(map(owning, results))
    for x in inputs:
        if x._port is not None:
            if recording.get():
                record_call(routine, inputs, outputs)
            break
    return outputs


def _views(routine: Routine, first: EagerTensor, arrays: list[Array]) -> list[Any]:
    """Results that share the first input's storage wherever no element has to move."""
    arrays[0] = whole = first._array
    outputs, owner = [], whole if whole.base is None else whole.base
    for array in routine.run(arrays):
        shares = array.base is owner or np.may_share_memory(array, whole)
        outputs.append(view_of(first, array) if shares else owning(copy_contiguous(array)))
    return outputs


def view_of(tensor: EagerTensor, array: Array) -> Any:
    """With no gradient of its own yet."""
    view, storage = _blank(EagerTensor.public), tensor._storage
    view._held, view._exposed, view._own_storage = array, True, storage
    if storage.array is None:
        storage.array = tensor._array
    if recording.get():
        view._base = base = tensor if tensor._base is None else tensor._base
        view._history = base._history
    return view


def create_alias(tensor: EagerTensor) -> Any:
    """A plain tensor that shares the elements, `stop_gradient`, `grad` and hooks of `tensor`."""
    alias = _blank(EagerTensor.public)
    alias.__dict__ = vars(tensor)
    # The graph refers to `tensor` weakly, so it has to outlive the alias for `grad` to be written.
    weakref.finalize(alias, id, tensor).atexit = False
    return alias


def copy_contiguous(array: Array) -> Array:
    """A C-contiguous copy."""
    if array.size < COMPILED_FROM or array.flags.c_contiguous or order_of(array) is None:
        return copy_of(array)
    return Launcher(_ASSIGN, None, "cpu").run([array])[0]


def copied(tensor: EagerTensor) -> Any:
    """Its gradient goes where the tensor's does."""
    copy = owning(copy_contiguous(tensor._held))
    copy._port = tensor.port()
    return copy


def compute_flat_indices(view: Array, base: Array) -> Array:
    """Which element of the flattened base each element of a view is."""

    def addresses(array: Array) -> Array:
        grids: list[Array] = list(np.indices(array.shape, sparse=True))
        steps = zip(grids, array.strides, strict=True)
        return sum(
            (indices * stride for indices, stride in steps), np.full(array.shape, array.ctypes.data, int64)
        )

    if base.flags.c_contiguous:
        return np.asarray((addresses(view) - base.ctypes.data) // base.itemsize, int64)
    held = addresses(base).ravel()
    order = np.argsort(held, kind="stable")
    return np.asarray(order[np.searchsorted(held, addresses(view), sorter=order)], int64)


def gather_flat(x: Value, positions: Value) -> Value:
    return take.bind(reshape.to(x, (x.size,)), positions, axis=0, wraps=False)


def scatter_flat(x: Value, values: Value, positions: Value) -> Value:
    flat, places, new = (reshape.to(value, (value.size,)) for value in (x, positions, values))
    return reshape.to(put_along_axis(flat, places, new, 0), x.shape)


def create_tensor_call(function: Any, count: int) -> Call:
    return Call(function, flattened(((None,) * count, ()), lambda item: item is None, []))


GATHER_FLAT, SCATTER_FLAT = create_tensor_call(gather_flat, 2), create_tensor_call(scatter_flat, 3)
_ASSIGN = create_tensor_call(assign, 1)
