"""Hooks, PyLayer and higher derivatives, beside real Paddle."""

import weakref

import numpy as np
import pytest

from oarlock import paddle
from tests import parity

LAYER = """
def layer(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Layer", (paddle.autograd.PyLayer,), methods).apply
def saving(ctx, *tensors):
    ctx.save_for_backward(*tensors)
"""

test_py_layers = parity.test_of(
    [
        f"0  # {snippet.partition('# ')[2]}{LAYER}{snippet}"
        for snippet in [
            "layer(lambda k, x: saving(k, x) or x.tanh(), lambda k, g: g * k.saved_tensor()[0])(f(3))",
            "layer(lambda k, x, n, y: x * y * n, lambda k, g: (g * 2, g * 3))(f(3), 4, y=f(3))",
            "layer(lambda k, x, y: x * y, lambda k, g: (g, None))(f(3), c(3))",
            "layer(lambda k, x, y: x * y, lambda k, g: g * 7)(f(3), c(3))",
            "layer(lambda k, xs: [xs[0] * 2, 3, xs[1] * 1], lambda k, g, h: ([h, g],))([f(2), f(2)])",
            "layer(lambda k, x: (x * 2, x * 3), lambda k, g, h: g + h + 1)(f(2))[0]",
            "forward = lambda k, x: k.set_materialize_grads(False) or (x * 2, x * 3)\n"
            "layer(forward, lambda k, g, h: g * (5 if h is None else 1))(f(2))[0]",
            "def forward(k, x):\n    y = x * 3\n    k.mark_non_differentiable(y)\n    return x * 2, y\n"
            "a, y = layer(forward, lambda k, g, h: g * 4)(f(2))\na, y.stop_gradient",
            "x = f(2) * 1\ny = layer(lambda k, x: x, lambda k, g: -g)(x)\ny, y is x",
            "x = f(2)\nlayer(lambda k, x: k.mark_not_inplace(x) or x, lambda k, g: -g)(x) is x",
            "layer(lambda k, x: x * paddle.is_grad_enabled(), lambda k, g: g)(c(2)).stop_gradient",
            "with paddle.autograd.saved_tensors_hooks(lambda x: x.numpy() + 1, paddle.to_tensor):\n"
            "    y = layer(lambda k, x: saving(k, x) or x * 2, lambda k, g: g * k.saved_tensor()[0])(f(3))\ny",
            "layer(lambda k, x: x, lambda k, g: g)(f(2))  # raises",
            "layer(lambda k, x: 3, lambda k, g: g)(f(2))  # raises",
            "layer(lambda k, x, y: x * y, lambda k, g: g)(f(1), f(1)).backward()  # raises",
            "layer(lambda k, x, y: x * y, lambda k, g: (g, g))(f(1), c(1)).backward()  # raises",
        ]
    ],
    modes="eager",
)

test_tape = parity.test_of(
    """
    x = f(3); y = x * 2; y.register_hook(lambda g: g * 3); x.register_hook(lambda g: g + 1); y * y + x
    x = f(3); h = x.register_hook(lambda g: g * 3); x * 2, h.remove(), h.remove()
    x, seen = f(3), []; y = x * x; y.register_hook(seen.append); (y * 2 + y).sum().backward(); seen[0].numpy()
    x = f(3); y = x * 2; y.register_hook(abs); y.retain_grads(); (y * y).backward(); y.grad.numpy()
    x = f(3); y = x * 2; y.register_hook(lambda g: g * 3); [g.numpy() for g in paddle.grad(y * y, [x, y])]
    c(2).register_hook(abs)  # raises
    x = f(2); (x * 2).backward(); g = x.grad; (x * x).backward(); g.numpy()
    x = f(2); (x * 2).backward(); g = x.grad; x.clear_grad(); (x * x).backward(); x.grad.numpy(), g.numpy()
    x, y = f(2), f(2); (x + y).backward(); x.grad.detach().scale_(3); x.grad.numpy(), y.grad.numpy()
    x, g = f(2), c(2); (x + 1).backward(g); (x + 1).backward(g); x.grad.numpy(), g
    x = f(3); (g,) = paddle.grad(x.tanh() * x, x, create_graph=True); g
    x = f(3); (g,) = paddle.grad(x.sin() * x, x, create_graph=True); paddle.grad(g * g, x, create_graph=True)
    x, w = f(1, 2, 5, 5), f(3, 2, 3, 3); paddle.grad(F.conv2d(x, w, None, 2, 1) ** 2, [x, w], create_graph=True)
    x = f(4, 3, 2); paddle.grad(F.batch_norm(x, c(3), c(3), f(3), f(3), True) ** 3, x, None, True, True)  # tol=1e-4
    x = f(3); J = paddle.autograd.jacobian(x * x[0], x); J.shape, J[:].numpy(), J[:, 0].numpy(), J[2, 0].numpy()
    x, y = f(2, 3), f(2, 3); J = paddle.autograd.jacobian([x * y, x.exp()], [x, y], 0); J[0][1][:].numpy()
    x, y = f(3), f(2); H = paddle.autograd.hessian((x * x).sum() * (y * y).sum(), (x, y)); H[0][1][:].numpy()
    x = f(2, 3); paddle.autograd.hessian((x * x * x).sum(1), x, 0)[:].numpy()
    paddle.autograd.jacobian(f(2, 2), f(2))  # raises
    x = f(2); y = x * 2; x.data.stop_gradient, len(y.grad_fn.next_functions), y.detach_().stop_gradient
    x = f(2); x.data = c(3); x.stop_gradient, x.shape
    """,
    modes="eager",
)


@pytest.mark.parametrize("size", [4, 1 << 17])
def test_the_tape_keeps_only_what_a_gradient_needs(size):
    x = paddle.ones([size])
    x.stop_gradient = False
    added = x + 1
    cut = paddle.nn.functional.relu(added)
    total = (cut * 3).sum()
    dropped, kept = weakref.ref(added._held), weakref.ref(cut._held)
    del added, cut
    assert dropped() is None and kept() is not None
    total.backward()
    assert kept() is None
    np.testing.assert_array_equal(x.grad.numpy(), 3)
