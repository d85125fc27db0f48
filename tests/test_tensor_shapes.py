"""Making, reshaping and indexing tensors, and their methods, against real Paddle."""
# ruff: noqa: E501

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from oarlock import paddle
from tests import parity

BOTH = "eager static"

test_creation = parity.test_of(
    """
    [paddle.to_tensor(x) for x in (1, 1.5, True, 1j, [[1, 2.5]], np.float64(1), np.ones(2, 'int32'), [np.ones(2)], [])]
    paddle.to_tensor([1.7], 'int32'), paddle.to_tensor(np.ones(2), paddle.float16), paddle.to_tensor([1.1], 'bfloat16')
    paddle.to_tensor([c(2), c(2)]), paddle.to_tensor([i(), 2]), paddle.to_tensor(c(2), 'float64')
    paddle.to_tensor([[1], [1, 2]])  # raises
    paddle.tensor([1.0], requires_grad=True).stop_gradient, paddle.as_tensor([1]), paddle.asarray([1.0]), paddle.from_numpy(arr(2))
    paddle.FloatTensor([1, 2]), paddle.LongTensor([1.0]), paddle.IntTensor(2, 3).shape, paddle.Tensor(arr(2))  # eager
    paddle.zeros([2, 3]), paddle.ones(2, 3), paddle.ones(size=[2], dtype='int32'), paddle.zeros([]), paddle.zeros([t(2), 1]), paddle.ones(t([2, 1]))
    paddle.full([2], 7), paddle.full([2], True), paddle.full([1], 1j), paddle.full([2], t(3.0), 'int64'), paddle.full([1], 2**60 + 1, 'int64')
    paddle.full([2], [1])  # raises
    paddle.zeros([-1])  # raises
    x = f(2); [(y, y.stop_gradient) for y in (paddle.zeros_like(x), paddle.ones_like(x, 'int32'), paddle.full_like(x, 2), x.new_ones(3))]
    x = i(2); x.new_zeros([2, 1]), x.new_full([2], 3), paddle.empty([2]).shape, paddle.empty_like(x).dtype
    paddle.arange(5), paddle.arange(1, 2, 0.3), paddle.arange(5, 0, -2, 'int32'), paddle.arange(t(3)), paddle.arange(3, dtype='float32'), paddle.arange(0)
    paddle.arange(4.999, dtype='int64'), paddle.arange(0, 0.6, 0.1), paddle.arange(1, 1.3, 0.1, 'float64'), paddle.arange(t([0.5]), 3), paddle.range(1, 4)
    paddle.arange(0, 1, 0)  # raises
    paddle.linspace(0, 1, 7), paddle.linspace(3, 9, 1), paddle.linspace(0, 10, 4, 'int32'), paddle.linspace(t([1.0]), end=2, steps=t([3], 'int32'))
    paddle.logspace(0, 2, 4), paddle.logspace(1, 3, 3, 2, 'float64'), paddle.eye(3), paddle.eye(2, 3, 'int32')
    paddle.eye(-1)  # raises
    paddle.tril_indices(3, 4, 1), paddle.triu_indices(3, dtype='int32'), paddle.vander(c(3)), paddle.vander(i(3), 4, True)
    x = f(2, 3, 4); x.tril(), x.triu(1), x.tril(-2), b(3, 3).triu()
    paddle.diag(f(3), 1, 9), paddle.diag(f(3, 4), -1), paddle.diagflat(f(2, 2), 1), paddle.diag_embed(c(2, 3), 1, 0, 2)
    paddle.meshgrid(f(2), f(3)), paddle.meshgrid([f(2), f(3), f(4)], indexing='xy')
    paddle.assign(f(2)), paddle.assign(np.ones(2)), paddle.assign([1, 2]), paddle.assign(3), paddle.clone(f(2)), paddle.assign(c(2), c(3))
    paddle.finfo('float32').eps, paddle.finfo(paddle.bfloat16).max, paddle.iinfo(paddle.int8).min, str(paddle.finfo('float16')), paddle.pi
    x = c(2); [x.astype(kind).dtype for kind in ('float', 'int', int, np.float16, 'double')], x.long(), x.float(), x.bool(), x.type_as(i(1))
    paddle.cast(c(2), 'text')  # raises
    """,
    BOTH,
)

test_shapes = parity.test_of(
    """
    x = f(2, 3, 4); x.reshape([0, -1]), x.reshape(4, 6), x.reshape([t(6), 4]), x.flatten(), x.flatten(start_dim=1), x.ravel(), x.unflatten(2, [2, -1])
    x = f(2, 3, 4); x.transpose([2, 0, 1]), x.transpose(0, -1), x.permute(1, 0, 2), paddle.swapaxes(x, axis0=0, axis1=1), x.T, x.mT, x[0].t()
    x = f(2, 3, 4); x.moveaxis(0, -1), x.moveaxis([0, 1], [2, 0]), x.flip([0, 2]), x.flip(1), x.rot90(1, [1, 2]), x.rot90(-1), x.diagonal(1, 2, 1)
    c(2, 3, 4).t()  # raises
    c(2, 3).moveaxis(0, 2)  # raises
    x = f(1, 3, 1); x.squeeze(), x.squeeze(dim=0), x.squeeze([1, 2]), x.unsqueeze([0, -1]), x.unsqueeze(t([1]))
    x = f(3, 1); x.expand([2, -1, 4]), x.expand(3, 2), x.broadcast_to([3, 3]), x.expand_as(c(3, 5)), x.tile([2, 1, 2]), x.repeat(2, 2)
    x = f(2, 3); x.repeat_interleave(2), x.repeat_interleave(2, 1), x.repeat_interleave(t([1, 0, 3]), 1), x.repeat_interleave(t([2, 1]), dim=0)
    x = f(3, 4); x.roll(5), x.roll([1, -1], [0, 1])
    paddle.atleast_1d(f()), paddle.atleast_2d(f(2), 3), paddle.atleast_3d([f(2), f(2, 3)]), paddle.broadcast_tensors([f(3, 1), f(2)])
    paddle.broadcast_shape([2, 1, -1], [3, 1]), paddle.broadcast_shapes([2, 1], [3], [1, 1, 1]), paddle.shape(c(2, 3)), c(2, 3).numel(), paddle.rank(c(2))
    paddle.broadcast_shape([2], [3])  # raises
    x = [f(2, 3), f(2, 3)]; paddle.concat(x, t([1])), paddle.cat(x, dim=0), paddle.stack(x, -1), paddle.hstack(x), paddle.vstack(x), paddle.dstack(x)
    x = [f(3), f(3)]; paddle.hstack(x), paddle.column_stack(x), paddle.row_stack(x), paddle.block_diag([*x, f(2, 2)]), paddle.cartesian_prod(x)
    paddle.concat([c(2), i(2)])  # raises
    x = f(4); paddle.combinations(x), paddle.combinations(x, 3, True), paddle.combinations(x, 0)
    x = f(4, 6); x.split(2), x.split([1, -1, 2], 1), x.chunk(3, dim=1), x.unbind(1), x.unstack(), x.split_with_sizes([1, 3])
    x = f(2, 7, 2); x.tensor_split(3, 1), x.tensor_split([2, -1], 1), x.hsplit([3]), x.vsplit(2), x.dsplit(2)
    paddle.split(c(4), 2, dim=0)  # raises
    paddle.split(c(5), 2)  # raises
    x = f(4, 6); x.slice([0, 1], [1, -4], [9, t(5)]), x.strided_slice([1], [5], [0], [-2]), paddle.crop(x, [2, -1], [1, 2]), x.narrow(1, -3, 2)
    c(4).narrow(0, 3, 2)  # raises
    paddle.shard_index(i(5, 1, high=20), 20, 3, 1)
    """,
    BOTH,
)

test_gathering = parity.test_of(
    """
    x = f(4, 5); x.gather(t([3, 0, 3])), x.gather(t([[1], [2]]), 1), x.gather(t(2)), x.gather(1, i(4, 2, high=5)), x.index_select(t([1, 1]), 1), x.index_select(0, t([2]))
    paddle.gather(c(3), t([3]))  # raises
    x = f(3, 4, 5); x.gather_nd(i(2, 2, high=3)), x.gather_nd(t([1, 2, -1])), x.gather_nd(i(2, 0))
    paddle.gather_nd(c(3, 4), t([[0, 4]]))  # raises
    x = f(3, 4); x.take(t([[0, -1]])), x.take(t([13, -14]), 'wrap'), x.take(t([13, -14]), 'clip'), x.take_along_axis(t([[1]]), 0)
    paddle.take_along_axis(c(2, 2), i(3, 1, high=2), 1, False)  # raises
    x, k = f(4, 2), t([2, 0, 2]); x.scatter(k, c(3, 2)), x.scatter(k, f(3, 2), overwrite=False), x.scatter(t(1), f(2))
    x, k = f(3, 4), t([[0], [3], [1]]); x.scatter(1, k, f(3, 1)), x.scatter(1, k, value=2.0), x.scatter_add(1, k, f(3, 2)[:, :1]), x.put_along_axis(k, 5.0, 1, 'mul')
    x, k = c(3), t([0, 0, 2]); [x.scatter_reduce(0, k, c(3), way, include_self=own) for way in ('sum', 'prod', 'mean', 'amax') for own in (True, False)]
    paddle.scatter_nd_add(f(3, 4), i(5, 1, high=3), f(5, 4)), paddle.scatter_nd(i(5, 2, high=3), f(5), [3, 3])
    x = f(3, 4); x.index_add(t([1, 1]), 1, f(3, 2)), x.index_add(0, t([2]), f(1, 4), alpha=2), x.index_fill(t([0, 2]), 1, 7.0)
    x = f(3, 4); x.index_put((t([0, 2]), t([1, -1])), f(2)), x.index_put((t([1, 1]),), f(4), True), x.index_put((t([True, False, True]),), f(4))
    x = f(3, 4); x.masked_fill(b(4), 2), x.masked_fill(b(3, 4), c()), x.masked_scatter(b(3, 4), f(12))
    paddle.multiplex([f(3, 2), f(3, 2)], t([[1], [0], [1]], 'int32'))
    x = f(3, 4); x.select_scatter(f(3), 1, -1), x.slice_scatter(f(3, 2), [1], [0], [4], [2]), x.diagonal_scatter(c(3), 1), x.fill_diagonal_tensor(c(2), -1)
    """,
    BOTH,
)

test_subscripts = parity.test_of(
    """
    x = f(3, 4, 5); x[1], x[-1, 1:, ::-2], x[..., None, 0], x[None], x[:, t(1)], x[t(1):t(3)], x[5:], x[()], x[...], x[np.int64(1)]
    x = f(3, 4, 5); x[[0, 2]], x[:, [1, 1], [0, -1]], x[[0, 1], :, [2, 3]], x[t([[0], [1]]), t([1, 2])], x[np.array([1]), 1:3], x[range(2)]
    x = f(3, 4, 5); x[0, :, [1, 2]], x[:, 1, [1, 2]], x[..., t([1], 'int32')]
    x = f(3, 4, 5); x[x > 0], x[b(3, 4)], x[:, b(4)], x[[True, False, True], 1], x[t([True, False, True]), [0, 1]]
    x = c(2, 3); x[True], x[False], x[t(True)], c()[None], c()[...]
    c(3)[3]  # raises
    c(3)[0, 0]  # raises
    c(3)[b(4)]  # raises
    c(3)[1.0]  # raises
    x = f(3, 4) * 1; x[0] = 1; x[1:, ::-2] = f(2); x[..., None, 0] = f(3, 1); x[2] = np.arange(4); x
    x = f(3, 4) * 1; x[[0, 2]] = f(4); x[:, [1, 3]] = f(3, 1); x[[0, 1], [2, 2]] = 0; x[1:, t([0])] = f(2, 1); x
    x = f(3, 4) * 1; x[x > 1] = 0; x[t([True, False, True])] = f(2, 4); x[:, b(4)] = 3; x
    x = f(2, 3, 4) * 1; x[[0, 1], :, [1, 2]] = f(2, 3); x[t(0), t(1)] = f(1, 1, 4); x
    x = i(3); x[0] = 2.7; x[1:] = c(2) * 3; x
    x = c(3, 4); x[0] = c(3); x  # raises
    x = c(3, 4); x[1] += 1; x[:, [0]] *= 2; x
    """,
    BOTH,
)

IN_PLACE = """
    abs neg exp log log2 log10 log1p logit sqrt rsqrt reciprocal square floor ceil round trunc frac sigmoid erfinv
    sin cos tan sinh cosh tanh asin acos atan asinh atanh i0 lgamma gammaln digamma nan_to_num tril triu t flatten
"""
WITH_OTHER = """
    add subtract multiply divide floor_divide remainder hypot copysign ldexp equal not_equal less_than greater_equal
    logical_and logical_or logical_xor
"""

test_in_place = parity.test_of(
    [f"x = c(2, 3, low=0.1, high=0.9); x.{name}_() is x, x" for name in IN_PLACE.split()]
    + [f"x = c(2, 3); x.{name}_(c(3)) is x, x" for name in WITH_OTHER.split()]
    + list(
        parity.snippets_in("""
    x = f(2, 3) * 1; x.add_(f(3)); x.cumsum_(1); x.masked_fill_(b(3), 1); x
    x = f(2, 3) * 1; x.reshape_([3, 2]).unsqueeze_(0).transpose_([2, 0, 1]); x.squeeze_(); x.pow_(2); x
    x = c(3); x.cast_('int32'), x, i(3).bitwise_and_(i(3)), i(3).gcd_(i(3)), paddle.where_(b(3), y := c(3), c(3)), y
    x = c(3, 2); x.scatter_(t([1]), c(1, 2)); x.index_add_(t([0]), 0, c(1, 2)); x.lerp_(c(2), 0.5); x.addmm_(c(3, 1), c(1, 2)); x
    c(3, 4).fill_diagonal_(9, 1), c(7, 3).fill_diagonal_(9, wrap=True), c(7, 3).fill_diagonal_(9, -1), c(2, 2, 2).fill_diagonal_(9), c(2).zero_(), c(2).fill_(3)
    c(3).add_(c(2, 3))  # raises
    f(3).add_(c(3))  # raises
    y = paddle.empty([1]); paddle.add(c(3), c(3), out=y); y
    y = paddle.zeros([3]); y.stop_gradient = False; paddle.log(pos(3), out=y); y
    v, k = c(1), i(1); paddle.topk(c(5), 2, out=(v, k)); v, k
    x = c(2, 3); x.copy_(c(2, 3)); y = c(2); y.set_value(arr(2)); x, y, c(3).apply(lambda x: x * 2), c(3).apply_(lambda x: x + 1)
    c(2).set_value(arr(3))  # raises
    """)
    )
)

test_methods = parity.test_of(
    """
    x = c(2, 3); x.shape == (2, 3), str(x.shape), x.shape.numel(), x.size + 0, x.size(), x.size(-1), x.dim(), x.element_size(), x.T.strides, x.stride(0)
    x = c(2); x.to('float64'), x.to('cpu', paddle.int32), x.to(i(1)), x.to(dtype='float16'), x.cpu(), x.astype('float32') is x, x.tolist()
    x = c(2); x.requires_grad, x.requires_grad_().stop_gradient, x.is_dense(), x.is_same_shape(x)
    int(t(2.5)), float(t(2)), complex(t(1j)), bool(t([0])), len(c(4)), [1, 2, 3][t(1)], t([[1, 2]]).item(0, 1), f'{t(1.23456):.2f}'
    bool(c(2))  # raises
    float(c(2))  # raises
    x = f(2, 6); x.view([3, 4]), x.view(-1), x.view_as(c(4, 3)), x.unfold(1, 3, 3), x.as_strided([2, 2], [1, 3], 4)
    x = c(2, 4); x.view('int32'), x.view('uint8'), x.view(paddle.int64)
    x = c(2, 6); x.view([12])[0] = 5; x.unfold(1, 2, 3)[1, 1] = 7; x.diagonal().zero_(); x.narrow(1, 4, 1).fill_(1); x
    x, y = c(2), c(2, 3); x.set_(y, [2, 2], [1, 2]); y[0] = 1; x, c(2, 3).resize_([4]), c(2).resize_([2, 2], fill_zero=True)
    x = c(3); y = paddle.from_dlpack(x); x[0] = 1; y, np.from_dlpack(x), paddle.from_dlpack(arr(2)), paddle.from_dlpack(paddle.to_dlpack(x))
    [str(x) for x in (t([[1.0, -2.5], [30.25, 4.0]]), i(2, 2, 2), t(1.5), b(2), t([1 + 2j]), t([np.nan, np.inf]), c(0))]
    str(paddle.arange(30) * 100), str(paddle.arange(2000).reshape([20, 100]))
    """
)

test_products = parity.test_of(
    """
    f(2, 3, 4) @ f(4), paddle.matmul(f(3, 2), f(4, 3), True, True), paddle.mm(f(2, 3), f(3, 2)), f(2, 3, 4).bmm(f(2, 4, 1)), f(2, 3).mv(f(3))
    paddle.addmm(f(3), f(2, 4), f(4, 3), 0.5, 2.0), paddle.baddbmm(f(2, 1, 3), f(2, 2, 4), f(2, 4, 3))
    paddle.dot(f(3), f(3)), paddle.dot(f(2, 3), f(2, 3)), paddle.inner(f(2, 3), f(4, 3)), paddle.outer(f(2, 2), f(3)), paddle.vecdot(f(2, 3), f(3))
    paddle.kron(f(2, 3), f(2)), paddle.cross(f(3, 3), f(3, 3)), paddle.cross(f(2, 3), f(2, 3), 1), paddle.trace(f(3, 4, 2), 1)
    paddle.matmul(c(2, 3), c(2, 3))  # raises
    x, y = f(2, 3, 4), f(3, 4, 5); paddle.tensordot(x, y), paddle.tensordot(x, y, [[2], [1]]), paddle.tensordot(x, x, [0, 1]), paddle.tensordot(f(2), f(3), 0)
    paddle.einsum('ij,jk', f(2, 3), f(3, 4)), paddle.einsum('...ij,...jk->...ki', f(5, 1, 2, 3), f(4, 3, 2)), paddle.einsum('i,j->ij', f(2), f(3))
    paddle.einsum('ii->i', f(3, 3)), paddle.einsum('ii', f(3, 3)), paddle.einsum('ijk->ki', f(2, 3, 4)), paddle.einsum('ab,bc,cd->a', f(2, 3), f(3, 4), f(4, 2))
    paddle.einsum('ij,jk->ik', c(2, 3))  # raises
    paddle.einsum('ij->k', c(2, 3))  # raises
    x, y = f(2, 4, 3), f(5, 3); x.cdist(y), x.cdist(y, 1.0), x.cdist(y, compute_mode='use_mm_for_euclid_dist'), paddle.pdist(y), x.dist(y[0], 3)
    paddle.renorm(f(3, 4), 2.0, 0, 2.0)
    """,
    BOTH,
)


@given(st.data())
def test_a_subscript_reads_and_writes_as_in_numpy(data):
    shape = data.draw(arrays.array_shapes(max_dims=4, max_side=4))
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True) | arrays.integer_array_indices(shape))
    array = np.arange(np.prod(shape)).reshape(shape)
    x = paddle.to_tensor(array)
    np.testing.assert_array_equal(x[index].numpy(), array[index], strict=True)
    x[index], array[index] = -x[index], -array[index]
    np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize("view", [([2, 3], [3, 1], 4), ([7], [1], 0), ([2], [-1], 4), ([2], [1], 2)])
def test_a_strided_view_cannot_leave_its_storage(view):
    with pytest.raises(ValueError, match=r"reaches element|none negative"):
        paddle.zeros([6]).as_strided(*view)
