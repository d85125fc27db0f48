"""Optimisers, schedules, penalties and clipping, beside real Paddle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock import paddle
from tests import parity

START = """
paddle.utils.unique_name.switch()
O, R, S = paddle.optimizer, paddle.regularizer, paddle.optimizer.lr
make = lambda *shape, **attr: paddle.create_parameter(
    list(shape), DTYPE, attr=paddle.ParamAttr(initializer=nn.initializer.Assign(arr(*shape, dtype=DTYPE)), **attr)
)
w, u, z = ps = [make(3, 4), make(4, learning_rate=0.5, regularizer=R.L1Decay(0.1)), make(3, 1, need_clip=False)]
x, opt = arr(3, 4, dtype=DTYPE), OPTIMIZER
loss = lambda x: (paddle.sin(w * x + u + z) ** 2).sum()
"""
STEPS = """
if paddle.in_dynamic_mode():
    for _ in range(8):
        opt.clear_grad()
        loss(paddle.to_tensor(x)).backward()
        opt.step()
        getattr(opt._learning_rate, "step", int)()
    result = [p.numpy() for p in ps]
else:
    opt.minimize(loss(t(x)))
    (executor := paddle.static.Executor("reference")).run(paddle.static.default_startup_program())
    for _ in range(8):
        result = executor.run(feed={"x0": x}, fetch_list=ps)
        getattr(opt._learning_rate, "step", int)()
result
"""
GROUPS = "[{'params': [w], 'learning_rate': 0.5, 'weight_decay': 0.2, %s}, {'params': [u, z]}]"
OPTIMIZERS = [
    "SGD(0.1, ps)",
    "SGD(S.StepDecay(0.1, 2, 0.5), ps, 0.01, nn.ClipGradByValue(0.3))",
    "SGD(0.1, ps, R.L1Decay(0.05), nn.ClipGradByNorm(0.5))",
    "SGD(0.1, ps, grad_clip=nn.ClipGradByGlobalNorm(0.5))",
    f"SGD(0.1, {GROUPS % ''}, 0.01, nn.ClipGradByGlobalNorm(0.5))",
    "Momentum(0.1, 0.8, ps, weight_decay=R.L2Decay(0.1))",
    "Momentum(0.1, 0.8, ps, True, 0.1, name='m')",
    "Momentum(0.1, 0.8, %s, weight_decay=0.1)" % (GROUPS % "'momentum': 0.5"),
    "Momentum(0.1, 0.8, [{'params': [w], 'weight_decay': None}, {'params': [u, z]}], weight_decay=0.1)",
    "Adam(0.1, parameters=ps)",
    "Adam(0.1, 0.8, 0.6, 1e-3, ps, 0.1, amsgrad=True)",
    "Adam(0.1, parameters=%s)" % (GROUPS % "'beta1': 0.5"),
    "AdamW(0.1, parameters=ps)",
    "AdamW(0.1, parameters=ps, weight_decay=0.3, apply_decay_param_fun=lambda name: name == w.name)",
    "AdamW(0.1, parameters=%s, grad_clip=nn.ClipGradByNorm(0.1))" % (GROUPS % "'beta2': 0.5"),
    "Adamax(0.1, 0.8, 0.9, 1e-3, ps, 0.1)",
    "Adagrad(0.1, 1e-3, ps, initial_accumulator_value=0.2)",
    "Adadelta(0.5, 1e-3, 0.9, ps)",
    "RMSProp(0.02, parameters=ps)",
    "RMSProp(0.02, 0.9, 1e-3, 0.5, True, ps)",
    "Lamb(0.05, parameters=ps, exclude_from_weight_decay_fn=lambda p: p.name == w.name)",
    "Lamb(0.05, 0.0, parameters=ps, always_adapt=True)",
    "NAdam(0.1, momentum_decay=0.1, parameters=ps)",
    "RAdam(0.1, beta2=0.9, parameters=ps)",
    "ASGD(0.1, 3, ps)",
    "Rprop(0.1, (0.05, 0.2), ps)",
]


def training(optimizer, ending=STEPS, dtype="float32", options="nograd"):
    return f"DTYPE = {dtype!r}  # {options}{START}{ending}".replace("OPTIMIZER", f"O.{optimizer}")


STATE = """
for _ in range(2):
    (total := loss(paddle.to_tensor(x))).backward()
    opt.minimize(total)
[opt.state_dict(), opt.get_lr(), [p.grad for p in ps]]
"""
CLOSURE = """
def closure():
    opt.clear_grad()
    (total := loss(paddle.to_tensor(x)) + sum((p**4).sum() for p in ps)).backward()
    return total
[[opt.step(closure) for _ in range(3)], ps, opt.state["func_evals"], opt.state["n_iter"]]
"""
SCHEDULES = [
    "NoamDecay(16, 4, 2.0)",
    "PiecewiseDecay([3, 6], [0.5, 0.2, 0.1, 0.05])",
    "NaturalExpDecay(0.5, 0.1)",
    "InverseTimeDecay(0.5, 0.1, last_epoch=2)",
    "PolynomialDecay(0.5, 5, 0.01, 2.0)",
    "PolynomialDecay(0.5, 5, cycle=True)",
    "LinearWarmup(0.5, 4, 0, 0.5)",
    "LinearWarmup(S.CosineAnnealingDecay(0.5, 6), 4, 0.1, 0.5)",
    "ExponentialDecay(0.5, 0.9)",
    "MultiStepDecay(0.5, [2, 4, 9], 0.8)",
    "StepDecay(0.5, 3, 0.8)",
    "LambdaDecay(0.5, lambda epoch: 0.9**epoch)",
    "MultiplicativeDecay(0.5, lambda epoch: 1 - epoch / 50)",
    "CosineAnnealingDecay(0.5, 5, 0.1)",
    "CosineAnnealingDecay(0.5, 5, last_epoch=2)",
    "CosineAnnealingWarmRestarts(0.5, 3)",
    "CosineAnnealingWarmRestarts(0.5, 2, 2, 0.1)",
    "OneCycleLR(1.0, 15)",
    "OneCycleLR(1.0, 14, 10, 0.01, 0.25, 'linear', True)",
    "CyclicLR(0.1, 0.5, 3, 2)",
    "CyclicLR(0.1, 0.5, 2, mode='triangular2')",
    "CyclicLR(0.1, 0.5, 2, mode='exp_range', exp_gamma=0.9)",
    "CyclicLR(0.1, 0.5, 2, scale_fn=lambda n: 1 / (n + 1), scale_mode='iterations')",
    "LinearLR(0.5, 5)",
]
RATES = """S = paddle.optimizer.lr; s, twin = S.{0}, S.{0}
rates = [(s(), s.step(epoch))[0] for epoch in [None] * 13 + [7, None, 2, None]]
twin.set_state_dict(s.state_dict())
[rates, twin.state_dict(), twin()]"""
PLATEAU = """s = paddle.optimizer.lr.ReduceOnPlateau(1.0, {})
[[(s.step(kind(x)), s())[1] for x in arr(30, low=1) for kind in (float, t)], s.state_dict()]"""
LAZY = """table = nn.Embedding(6, 2, sparse={})
opt = paddle.optimizer.Adam(0.1, parameters=table.parameters(), lazy_mode={})
for _ in range(3):
    table(i(2, high=6)).sum().backward(), opt.step(), opt.clear_grad(False)
table.weight.numpy()"""
RECOMPUTED = """net, x = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5), nn.Tanh()), f(5, 3)  # nograd
x.stop_gradient = False
y, z = paddle.distributed.fleet.utils.recompute(lambda x, n: (net(x) * n, x.exp()), x * 2, 3)
(y.sum() + z.sum()).backward()
y, x.grad, net[0].weight.grad, paddle.rand([2])"""
BAD = """SGD(0.1) | SGD(1, ps) | SGD(None, ps) | SGD(0.1, ps[0]) | SGD(0.1, {'params': ps})
    | SGD(0.1, ps, grad_clip=1.0) | SGD(0.1, [{'params': ps}, {'params': ps}]) | SGD(0.1, [{}])
    | SGD(0.1, ps).set_lr('1') | SGD(0.1, ps).minimize(1.0)
    | SGD(S.StepDecay(0.1, 2), ps).set_lr(0.1) | SGD(S.StepDecay(0.1, 2), ps).set_state_dict({})
    | SGD(0.1, ps).set_lr_scheduler(0.1) | Adam(0.1, 1.0, parameters=ps) | Adam(0.1, epsilon=-1, parameters=ps)
    | Adam(None, parameters=ps) | AdamW(parameters=ps, weight_decay=paddle.regularizer.L2Decay(0.1))
    | Momentum(0.1, None, ps) | RMSProp(0.1, -1, parameters=ps) | ASGD(0.1, 0, ps) | Rprop(100.0, parameters=ps)
    | NAdam(-0.1, parameters=ps) | RAdam(beta2=1.0, parameters=ps) | LBFGS(parameters=ps).minimize(ps[0])
    | lr.LRScheduler() | lr.StepDecay('1', 2) | lr.StepDecay(-1, 2) | lr.StepDecay(1, 2.0) | lr.StepDecay(1, 0)
    | lr.StepDecay(1, 2, 1.0) | lr.StepDecay(1, 2).set_state_dict({}) | lr.MultiStepDecay(1, [2, 1])
    | lr.ExponentialDecay(1, 1.0) | lr.PiecewiseDecay([1], [1]) | lr.LinearWarmup(1, 2, 1, 1) | lr.LambdaDecay(1, 2)
    | lr.ReduceOnPlateau(1, 'up') | lr.ReduceOnPlateau(1).step('1') | lr.ReduceOnPlateau(1).step(c(2))
    | lr.CosineAnnealingDecay(1, 2.0) | lr.OneCycleLR(1, 5).step(6) | lr.OneCycleLR(1, 5, phase_pct=1)
    | lr.CyclicLR(0, 1, 2, mode='x') | lr.LinearLR(1, 0) | lr.CosineAnnealingWarmRestarts(1, 0) | lr.NoamDecay(0, 1)"""

test_like_paddle = parity.test_of(
    [training(optimizer, options="nograd eager static tol=1e-4") for optimizer in OPTIMIZERS]
    + [training(optimizer, STATE) for optimizer in OPTIMIZERS if "params" not in optimizer]
    + [training("Adam(0.1, parameters=ps)", dtype="float64", options="nograd tol=1e-6")]
    + [
        training(f"LBFGS({arguments}, parameters=ps)", CLOSURE, "float64", "nograd tol=1e-6")
        for arguments in (
            "0.3, 4, history_size=3",
            "1.0, 5, line_search_fn='strong_wolfe'",
            "30.0, 5, 20, line_search_fn='strong_wolfe'",
            "0.001, 5, 20, line_search_fn='strong_wolfe'",
        )
    ]
    + [LAZY.format(True, True), LAZY.format(True, False), LAZY.format(False, True), RECOMPUTED]
    + list(map(RATES.format, SCHEDULES))
    + list(map(PLATEAU.format, ["patience=2, cooldown=1", "'max', 0.5, 1, 0.1, 'abs', min_lr=0.01"]))
    + [
        f"ps, S = nn.Linear(1, 1).parameters(), paddle.optimizer.lr; paddle.optimizer.{call.strip()}  # raises"
        for call in BAD.split("|")
    ]
    + [
        "[str(x(0.5)) for x in (nn.ClipGradByValue, nn.ClipGradByNorm, nn.ClipGradByGlobalNorm)]",
        "[str(x(0.5)) for x in (paddle.regularizer.L1Decay, paddle.regularizer.L2Decay)]",
    ]
)


def stepped(optimizer, parameters, gradients):
    for step in gradients:
        for p, g in zip(parameters, step, strict=True):
            p.grad = paddle.to_tensor(g).astype(p.dtype)
        optimizer.step()
    return [p.astype("float32").numpy() for p in parameters]


def parameters_of(*arrays):
    return [paddle.nn.Parameter(paddle.to_tensor(array), name=f"p{at}") for at, array in enumerate(arrays)]


@pytest.mark.parametrize("name", ["Momentum", "AdamW", "RMSProp"])
def test_a_large_parameter_moves_like_its_small_parts_and_a_new_rate_compiles_nothing(name, compilations):
    first, *gradients = np.random.default_rng(0).normal(size=(4, 3, 30_001)).astype("float32")
    whole, rows = parameters_of(first), parameters_of(*first)
    large, small = (
        getattr(paddle.optimizer, name)(0.1, parameters=x, weight_decay=0.1) for x in (whole, rows)
    )
    for rate, g in zip((0.1, 0.2, 0.3), gradients, strict=True):
        compilations.clear()
        large.set_lr(rate), small.set_lr(rate)
        (got,) = stepped(large, whole, [[g]])
        assert rate == 0.1 or not compilations
        np.testing.assert_allclose(got, stepped(small, rows, [g]), atol=1e-5)


@settings(max_examples=12)
@given(st.sampled_from(["Momentum", "Adam", "RMSProp", "NAdam", "ASGD", "Rprop"]), st.integers(0, 4))
def test_training_resumes_from_a_saved_state_as_if_never_stopped(tmp_path_factory, name, pause):
    first, *gradients = np.random.default_rng(pause).normal(size=(6, 2, 3)).astype("float32")
    kind, path = getattr(paddle.optimizer, name), tmp_path_factory.mktemp("state") / "x.pdopt"
    optimizer = kind(0.1, parameters=(before := parameters_of(*first)))
    paused = stepped(optimizer, before, gradients[:pause])
    paddle.save(optimizer.state_dict(), path)
    resumed = kind(0.1, parameters=(after := parameters_of(*paused)))
    resumed.set_state_dict(paddle.load(path))
    np.testing.assert_array_equal(
        stepped(resumed, after, gradients[pause:]), stepped(optimizer, before, gradients[pause:])
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_master_weights_keep_steps_too_small_for_16_bits(dtype):
    moved = []
    for master in (False, True):
        weights = [paddle.nn.Parameter(paddle.ones([2], dtype))]
        optimizer = paddle.optimizer.SGD(2.0**-13, weights, multi_precision=master)
        moved.append(stepped(optimizer, weights, np.ones((64, 1, 2), "float32"))[0].tolist())
    assert moved == [[1, 1], [1 - 2.0**-7] * 2]


def test_arguments_that_paddle_honours_only_on_a_gpu():
    ones = np.ones((1, 1, 1), "float32")
    weights = parameters_of(ones[0, 0])
    optimizer = paddle.optimizer.Momentum(0.5, parameters=weights, rescale_grad=0.5, weight_decay=0.25)
    assert stepped(optimizer, weights, ones)[0] == 1 - 0.5 * (0.5 + 0.25)
    weights = parameters_of(ones[0, 0])
    optimizer = paddle.optimizer.AdamW(0.5, parameters=weights, weight_decay=0, lr_ratio=lambda p: 0.5)
    assert stepped(optimizer, weights, ones)[0] == pytest.approx(0.75)
