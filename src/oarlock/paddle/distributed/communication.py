"""Collectives and messages, on eager tensors. `src` and `dst` are ranks in the world, whatever the group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.errors import InputError, UnsupportedError
from oarlock.ir.dtypes import Array, bool_, uint8, working
from oarlock.paddle.checks import require, require_choice, require_type
from oarlock.paddle.distributed.groups import Group, init_parallel_env
from oarlock.paddle.tensor.classes import Tensor
from oarlock.runtime import eager, inplace

Among = Group | None


class ReduceOp:
    SUM, MAX, MIN, PROD, AVG = range(5)


class Task:
    """Collectives finish before they return. A message is on its way until `wait`."""

    def __init__(self, request: Any = None, finish: Callable[[], None] | None = None) -> None:
        self._request, self._finish = request, finish

    def is_completed(self) -> bool:
        return self.wait() if self._request is None or self._request.Test() else False

    def wait(self) -> bool:
        if self._request is not None:
            self._request.Wait()
        if self._finish:
            self._finish()
        self._request = self._finish = None
        return True


def _mpi() -> Any:
    from mpi4py import MPI

    return MPI


def _array(tensor: Any) -> Array:
    require_type(
        "what ranks exchange",
        tensor,
        Tensor,
        error=UnsupportedError if hasattr(tensor, "_slot") else InputError,
    )
    return np.asarray(tensor._array, order="C")


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(uint8)


def _store(tensor: Any, array: Array) -> None:
    require(array.size == tensor.size, "the receiving tensor", f"have {array.size} elements", tensor.shape)
    with eager.recording_set(False):
        inplace.write(tensor, Tensor.of(array.astype(tensor._array.dtype, copy=False).reshape(tensor.shape)))


def _deliver(target: Any, parts: Sequence[Array]) -> None:
    """Into a list, which is filled if it is empty, or into one tensor."""
    if not isinstance(target, list):
        return _store(target, np.concatenate([part.reshape(-1) for part in parts]))
    require(
        len(target) in (0, len(parts)), "the receiving list", f"be empty or hold {len(parts)}", len(target)
    )
    if not target:
        target.extend(Tensor.of(np.array(part)) for part in parts)
    for tensor, part in zip(target, parts, strict=True):
        _store(tensor, part)


def _place(group: Group, rank: int) -> int:
    require_choice("the rank", rank, group.ranks)
    return group.get_group_rank(rank)


def _joined(group: Among) -> Group:
    return group or init_parallel_env()


def _parts(given: Any, group: Group, sizes: Sequence[int] | None = None) -> list[Array]:
    """A list's tensors, or a tensor's rows, with a part for each rank."""
    if isinstance(given, list | tuple):
        require(
            len(given) == group.nranks,
            "the list",
            f"hold a tensor for each of {group.nranks} ranks",
            len(given),
        )
        return list(map(_array, given))
    rows = _array(given)
    fits = len(sizes) == group.nranks and sum(sizes) == len(rows) if sizes else len(rows) % group.nranks == 0
    require(fits, "the tensor's rows", f"divide among {group.nranks} ranks", sizes or len(rows))
    return np.split(rows, np.cumsum(sizes)[:-1] if sizes else group.nranks)


def reduced(array: Array, op: int, group: Group) -> Array:
    require_choice("op", op, range(5))
    total = np.array(array, working(array.dtype), order="C")
    if group.communicator:
        names = "LOR LOR LAND LAND LOR" if array.dtype == bool_ else "SUM MAX MIN PROD SUM"
        group.communicator.Allreduce(_mpi().IN_PLACE, total.reshape(-1), getattr(_mpi(), names.split()[op]))
    return total / group.nranks if op == ReduceOp.AVG else total


def all_reduce(tensor: Any, op: int = ReduceOp.SUM, group: Among = None, sync_op: bool = True) -> Task:
    if (group := _joined(group)).is_member():
        _store(tensor, reduced(_array(tensor), op, group))
    return Task()


def reduce(tensor: Any, dst: int, op: int = ReduceOp.SUM, group: Among = None, sync_op: bool = True) -> Task:
    if (group := _joined(group)).is_member():
        root, total = _place(group, dst), reduced(_array(tensor), op, group)
        if group.rank == root:
            _store(tensor, total)
    return Task()


def reduce_scatter(
    tensor: Any, tensor_list: Any, op: int = ReduceOp.SUM, group: Among = None, sync_op: bool = True
) -> Task:
    if (group := _joined(group)).is_member():
        _store(tensor, reduced(np.stack(_parts(tensor_list, group)), op, group)[group.rank])
    return Task()


def broadcast(tensor: Any, src: int, group: Among = None, sync_op: bool = True) -> Task:
    if (group := _joined(group)).is_member():
        root, array = _place(group, src), _array(tensor).copy()
        if group.communicator:
            group.communicator.Bcast(_bytes(array), root)
        if group.rank != root:
            _store(tensor, array)
    return Task()


def _gathered(item: Any, group: Group) -> list[Any]:
    return list(group.communicator.allgather(item)) if group.communicator else [item]


def _scattered(items: Sequence[Any] | None, root: int, group: Group) -> Any:
    return group.communicator.scatter(items, root) if group.communicator or not items else items[0]


def all_gather(tensor_list: Any, tensor: Any, group: Among = None, sync_op: bool = True) -> Task:
    if (group := _joined(group)).is_member():
        _deliver(tensor_list, _gathered(_array(tensor), group))
    return Task()


def gather(
    tensor: Any, gather_list: Any = None, dst: int = 0, group: Among = None, sync_op: bool = True
) -> Task:
    if (group := _joined(group)).is_member():
        root, own = _place(group, dst), _array(tensor)
        parts = group.communicator.gather(own, root) if group.communicator else [own]
        if group.rank == root and gather_list is not None:
            _deliver(gather_list, parts)
    return Task()


def scatter(
    tensor: Any, tensor_list: Any = None, src: int = 0, group: Among = None, sync_op: bool = True
) -> Task:
    if (group := _joined(group)).is_member():
        root = _place(group, src)
        _store(tensor, _scattered(_parts(tensor_list, group) if group.rank == root else None, root, group))
    return Task()


def _exchanged(parts: list[Array], group: Group) -> list[Array]:
    return list(group.communicator.alltoall(parts)) if group.communicator else parts


def alltoall(out_tensor_list: Any, in_tensor_list: Any, group: Among = None, sync_op: bool = True) -> Task:
    if (group := _joined(group)).is_member():
        _deliver(out_tensor_list, _exchanged(_parts(in_tensor_list, group), group))
    return Task()


def alltoall_single(
    out_tensor: Any, in_tensor: Any, in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None, group: Among = None, sync_op: bool = True,
) -> Task:  # fmt: skip
    if (group := _joined(group)).is_member():
        parts = _exchanged(_parts(in_tensor, group, in_split_sizes), group)
        sizes = list(map(len, parts))
        require(
            list(out_split_sizes or sizes) == sizes,
            "out_split_sizes",
            f"be what arrives, {sizes}",
            out_split_sizes,
        )
        _deliver(out_tensor, parts)
    return Task()


def all_gather_object(object_list: list[Any], obj: Any, group: Among = None) -> None:
    if (group := _joined(group)).is_member():
        object_list.extend(_gathered(obj, group))


def broadcast_object_list(object_list: list[Any], src: int, group: Among = None) -> None:
    if (group := _joined(group)).is_member() and group.communicator:
        object_list[:] = group.communicator.bcast(object_list, _place(group, src))


def scatter_object_list(
    out_object_list: list[Any], in_object_list: Sequence[Any] | None = None, src: int = 0, group: Among = None
) -> None:
    if (group := _joined(group)).is_member():
        out_object_list[:] = [_scattered(in_object_list, _place(group, src), group)]


def barrier(group: Among = None) -> None:
    if (group := _joined(group)).is_member() and group.communicator:
        group.communicator.Barrier()


def wait(tensor: Any, group: Among = None, use_calc_stream: bool = True) -> None:
    """No stream runs behind the caller, so there is nothing to wait for."""


def _peer(group: Group, rank: int) -> int:
    require(group.is_member() and _place(group, rank) != group.rank, "the peer", "be another member", rank)
    return _place(group, rank)


def send(tensor: Any, dst: int = 0, group: Among = None, sync_op: bool = True) -> Task:
    peer = _peer(group := _joined(group), dst)
    task = Task(group.communicator.Isend(_bytes(_array(tensor)), peer))
    if sync_op:
        task.wait()
    return task


def recv(tensor: Any, src: int = 0, group: Among = None, sync_op: bool = True) -> Task:
    peer, array = _peer(group := _joined(group), src), _array(tensor).copy()
    task = Task(group.communicator.Irecv(_bytes(array), peer), lambda: _store(tensor, array))
    if sync_op:
        task.wait()
    return task


def isend(tensor: Any, dst: int, group: Among = None) -> Task:
    return send(tensor, dst, group, sync_op=False)


def irecv(tensor: Any, src: int = 0, group: Among = None) -> Task:
    return recv(tensor, src, group, sync_op=False)


class P2POp(NamedTuple):
    op: Callable[..., Task]
    tensor: Any
    peer: int
    group: Among = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    return [op(tensor, peer, group) for op, tensor, peer, group in p2p_op_list]
