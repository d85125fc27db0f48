"""Which results share memory with their input, and which writes a pending backward pass sees, against real Paddle."""

import numpy as np
import pytest

from oarlock import paddle
from tests import parity

ALIASING = """
def get_aliasing(function, *shape, dtype="float32"):
    x = paddle.ones(list(shape), dtype)
    result = function(x)
    result[...] = 0.0
    return result is x, x.numpy()
"""
test_result_aliases_input_as_in_paddle = parity.test_of(
    parity.after(
        ALIASING,
        """
        get_aliasing(nn.Dropout(0.5).eval(), 2, 3), get_aliasing(nn.Dropout(0.0).eval(), 2, 3)
        get_aliasing(nn.Dropout2D(0.5).eval(), 1, 2, 2, 2), get_aliasing(nn.AlphaDropout(0.5).eval(), 2, 3)
        get_aliasing(lambda x: F.dropout(x, axis=0, training=False), 2, 3)
        get_aliasing(lambda x: F.dropout(x, training=False, inplace=True), 2, 3)
        get_aliasing(lambda x: x.reshape([2, 3]), 2, 3), get_aliasing(lambda x: x.reshape([-1, 3]), 2, 3)
        get_aliasing(lambda x: x.reshape([1])), get_aliasing(paddle.flatten), get_aliasing(paddle.atleast_1d)
        get_aliasing(paddle.atleast_2d, 2, 3), get_aliasing(paddle.atleast_2d, 3), get_aliasing(paddle.t, 3)
        get_aliasing(lambda x: +x, 2), get_aliasing(lambda x: x.expand([])), get_aliasing(lambda x: x.expand([2]), 2)
        get_aliasing(lambda x: x.rot90(0), 2, 2), get_aliasing(lambda x: x.rot90(2), 2, 2)
        get_aliasing(lambda x: paddle.cartesian_prod([x]), 2), get_aliasing(lambda x: paddle.einsum("ij->ij", x), 2, 2)
        get_aliasing(lambda x: x.tensor_split([1])[1], 4), get_aliasing(lambda x: x.tensor_split(2)[1], 4)
        get_aliasing(paddle.as_complex, 3, 2), get_aliasing(paddle.as_real, 3, dtype="complex64")
        get_aliasing(paddle.Tensor, 2), get_aliasing(paddle.FloatTensor, 2), get_aliasing(paddle.to_tensor, 2)
        get_aliasing(lambda x: x[:], 2), get_aliasing(lambda x: x.T.contiguous(), 2, 3)
        get_aliasing(lambda x: x.view([2]), 2), get_aliasing(lambda x: x.view_as(x), 2)
        x = c(2, 3).T; x.contiguous() is x
        x = f(3); y = paddle.no_grad()(lambda: x[:3])(); y.stop_gradient, y.is_leaf,
            x[:].detach_().stop_gradient, x.stop_gradient
        x = paddle.to_tensor([1.0], stop_gradient=False)[:]; (x * 2).backward(); x.grad.numpy()
        x = c(6); y = paddle.no_grad()(lambda: x[2:])(); y.as_strided([2], [1])
        """,
    )
)

GAN = """
generator, discriminator, optimizer = nn.Linear(2, 2), nn.Linear(2, 1), paddle.optimizer
weight, parameters = discriminator.weight, discriminator.parameters()
score = discriminator(generator(c(3, 2))).tanh().mean()
score.backward(retain_graph=True)
def run_backward():
    generator.clear_gradients(False)
    (-score).backward()
    return generator.weight.grad.numpy(), weight.numpy()
"""
OPTIMIZERS = "SGD Momentum Adam AdamW Adamax Adagrad Adadelta RMSProp Lamb NAdam RAdam ASGD Rprop"
WRITES = """
    weight.set_value(arr(2, 1))
    discriminator.set_state_dict({"weight": c(2, 1), "bias": c(1)})
    weight.copy_(c(2, 1), True)
    weight.data = c(2, 1)
    weight.get_tensor().set(arr(2, 1), paddle.CPUPlace())
    nn.initializer.Constant(2.0)(weight)
    nn.initializer.Assign(arr(2, 1))(weight)
    nn.initializer.XavierUniform()(weight)
    nn.utils.vector_to_parameters(c(3), parameters)
    paddle.assign(arr(2, 1), weight)
    paddle.add(c(2, 1), c(2, 1), out=weight.detach())
    paddle.assign(c(2, 1), weight)  # raises
    weight.detach().scale_(2)  # raises
    weight.detach()[0] = 1.0  # raises
"""
test_backward_after_parameter_write_matches_paddle = parity.test_of(
    [
        f"{write.partition('  # ')[0]!r}  # nograd {write.partition('  # ')[2]}{GAN}{write}\nrun_backward()"
        for write in [
            *(f"optimizer.{name}(0.1, parameters=parameters).step()" for name in OPTIMIZERS.split()),
            *parity.snippets_in(WRITES),
        ]
    ]
)

OVERWRITE = """
def get_gradient(function, *inputs, overwrite_output=False):
    x = inputs[0]
    x.stop_gradient = False
    y = function(*inputs)
    loss = (y.clone() * 3).sum()
    for tensor in [y] if overwrite_output else inputs:
        paddle.assign(paddle.ones_like(tensor), tensor.detach())
    loss.backward()
    return x.grad.numpy()
"""
test_write_to_tensor_that_paddle_does_not_save_keeps_gradient = parity.test_of(
    parity.after(
        OVERWRITE,
        """
        [get_gradient(loss, c(2, 3), c(2, 3)) for loss in (F.mse_loss, F.l1_loss,
            F.smooth_l1_loss, F.pairwise_distance)]
        [get_gradient(function, c(2, 2, low=0.5)) for function in (paddle.rsqrt, paddle.inverse, F.log_softmax)]
        [get_gradient(function, c(4), overwrite_output=True) for function in (paddle.tan, F.hardtanh, F.softsign)]
        get_gradient(paddle.maximum, c(4), c(4), overwrite_output=True)
        label = i(4, high=3); get_gradient(lambda x: F.cross_entropy(x, label), c(4, 3))
        x = c(1, 2, 5); get_gradient(lambda weight: F.conv1d(x, weight), c(2, 2, 2))
        get_gradient(paddle.unsqueeze, c(4), t([0]))
        get_gradient(paddle.multiply, c(2), c(2))  # raises
        get_gradient(paddle.tanh, c(2), overwrite_output=True)  # raises
        """,
    )
)

test_autograd_state_matches_paddle = parity.test_of(
    """
    layer = nn.Linear(2, 2); layer.bias.register_hook(lambda g: g * 5); layer.requires_grad_(False); \
        layer.requires_grad_(True); layer(c(2)).sum().backward(); layer.bias.grad.numpy()
    x, y = f(2), f(2); (x * 2 + y).backward(); y.grad = x.grad; x.clear_grad(); y.grad.numpy()
    x, source = f(2), c(2); x.grad = source; (x * 2).backward(); x.grad.numpy(), source
    x = f(2); x.grad = c(2); x.grad = c(2, dtype="float64"); x  # raises
    x = f(4); base = x * 1; view = paddle.no_grad()(lambda: base[:2])(); base[0] = 1.0; \
        view * 5 + base[2:], view.stop_gradient
    x = f(4); base = x * 1; view = base[:2]; view.register_hook(lambda g: g * 3); base[3] = 1.0; view
    x = f(2, 2); x[0].scale_(2); x * 3, x.is_leaf
    x = f(2); paddle.assign(c(2), x); x * 2, x.is_leaf
    x = f(1); paddle.increment(x); x * 2, x.is_leaf
    with_hooks = paddle.autograd.saved_tensors_hooks(lambda x: x.numpy() + 1, paddle.to_tensor); \
        with_hooks.__enter__(); y = f(3) * f(3); with_hooks.__exit__(None, None, None); y
    """
)


@pytest.mark.parametrize("size", [4, 1 << 17])
def test_saved_input_is_copied_before_optimizer_step(size):
    parameter = paddle.create_parameter([size], "float32", is_bias=True)
    loss = paddle.nn.functional.mse_loss(parameter, paddle.ones([size]), "sum")
    optimizer = paddle.optimizer.SGD(0.25, [parameter])
    for _ in range(3):
        loss.backward(retain_graph=True)
        np.testing.assert_array_equal(parameter.grad.numpy(), -2)
        optimizer.step()
        optimizer.clear_grad()
