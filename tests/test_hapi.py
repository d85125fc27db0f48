"""`Model`, its callbacks, `summary`, `flops` and the averaging optimisers, beside real Paddle."""

import numpy as np

import oarlock
from oarlock import paddle
from tests import parity

START = """
import os, tempfile
paddle.utils.unique_name.switch()
C, Spec = paddle.callbacks, paddle.static.InputSpec
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
data = paddle.io.TensorDataset([c(10, 4), i(10, 1, high=3)])
deep = nn.Sequential(
    nn.Conv2D(2, 4, 3, groups=2), nn.BatchNorm2D(4), nn.LeakyReLU(), nn.AvgPool2D(2), nn.Conv2DTranspose(4, 2, 2),
    nn.ReLU(), nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(8, 3),
)
def prepared(rate=0.1, metrics=None):
    model = paddle.Model(net, Spec([None, 4], "float32", "x"), Spec([None, 1], "int64", "y"))
    model.prepare(paddle.optimizer.Momentum(rate, parameters=net.parameters()), nn.CrossEntropyLoss(), metrics)
    return model
floats = lambda nest: paddle.utils.map_structure(float, nest)
events = []
if paddle.__name__ == "paddle":
    # Its flops calls int() on a vector of one element, which NumPy 2.4 refuses.
    paddle.Tensor.__int__ = lambda x: int(x.item())
class Diary(C.Callback):
    def own(self, logs): return floats([logs[key] for key in [*self.params["metrics"], "step", "batch_size"]])
    def on_epoch_end(self, epoch, logs): events.append([epoch, self.model._optimizer.get_lr(), self.own(logs)])
    def on_train_batch_end(self, step, logs): events.append(logs["loss"])
    def on_eval_end(self, logs): events.append(self.own(logs))
def averaged(make, loss=lambda: net(data[:][0]).square().sum()):
    optimizers = make(paddle.optimizer.SGD(0.01, net.parameters()))
    for _ in range(7):
        loss().backward()
        [optimizer.step() for optimizer in optimizers], net.clear_gradients()
    return optimizers[-1]
"""
CASES = """
    m = prepared(paddle.optimizer.lr.StepDecay(0.1, 2, 0.8), paddle.metric.Accuracy((1, 2)))
        ; m.fit(data, data, [4, 3], 3, 2, callbacks=Diary(), accumulate_grad_batches=2)
        ; events, floats(m.evaluate(data, 4)), m.predict(data, 4), m.predict(data, 4, stack_outputs=True)
    m = prepared(); m.fit(data, batch_size=3, drop_last=True, shuffle=False, num_iters=5, verbose=0); net.parameters()
    m = prepared(); x, y = data[:]; m.train_batch([x], [y]), m.eval_batch([x.numpy()], [y.numpy()]),
        m.predict_batch([x])
    m = prepared(); m.fit(data, data, 5, 9, callbacks=[Diary(), C.EarlyStopping(patience=2, min_delta=99)]); events
    lower = C.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=99, cooldown=2, min_lr=0.02)
        ; prepared().fit(data, data, 10, 8, callbacks=[Diary(), lower], verbose=1); [event[1] for event in events[1::3]]
    m, folder = prepared(), tempfile.TemporaryDirectory(); m.fit(data, None, 5, 3, save_dir=folder.name, save_freq=2)
        ; m.load(folder.name + "/0"); m.train_batch(data[:][0], [data[:][1]])
        ; sorted(os.listdir(folder.name)), net.parameters()
    floats([paddle.summary(deep, (None, 2, 8, 8)), paddle.summary(net, input=c(2, 4)), prepared().summary()])
    floats(paddle.summary(nn.Bilinear(2, 3, 4), [(1, 2), (1, 3)])), net.training
    paddle.flops(deep, [2, 2, 8, 8], print_detail=True), list(deep.state_dict()), deep.training
    paddle.flops(net, [2, 4], {nn.Tanh: lambda m, x, y: setattr(m, "total_ops", m.total_ops + 7)})
    averaged(lambda sgd: [paddle.incubate.LookAhead(sgd, 0.3, 3)]) and net.parameters()
    mean = averaged(lambda sgd: [sgd, paddle.incubate.ModelAverage(0.5, net.parameters(), 2, 4)])
        ; mean.apply()(lambda: net[0].weight.numpy())(), net[0].weight
    paddle.summary(net)  # raises
    paddle.summary(net, (None, None))  # raises
    paddle.Model(net).prepare(loss=1)  # raises
    paddle.Model(net).prepare(metrics=[1])  # raises
    paddle.Model(net).prepare(amp_configs="O3")  # raises
    paddle.Model(net).save("never", training=False)  # raises
    prepared().fit()  # raises
    prepared().load("no such file")  # raises
    C.LRScheduler(True, True)  # raises
"""
test_like_paddle = parity.test_of(parity.after(START, CASES))


def test_a_model_reports_its_progress_and_exports(tmp_path, capsys):
    net, x = paddle.nn.Linear(2, 1), np.ones((6, 2), "float32")
    model = paddle.Model(net)
    model.prepare(paddle.optimizer.SGD(0.1, net.parameters()), paddle.nn.MSELoss())
    model.fit(paddle.io.TensorDataset([x, x[:, :1]]), batch_size=2, log_freq=2)
    assert [line[:16] for line in capsys.readouterr().out.splitlines()] == [
        "Epoch 1/1", "step 2/3 - loss:", "step 3/3 - loss:",
    ]  # fmt: skip
    model.save(tmp_path / "m", training=False)
    np.testing.assert_allclose(
        np.ravel(oarlock.load(tmp_path / "m")(x[:2])), model.predict_batch(x[:2])[0].ravel(), 1e-6
    )


def test_a_static_model_trains_resumes_and_exports_like_an_eager_one(tmp_path):
    random = np.random.default_rng(0)
    data = paddle.io.TensorDataset(
        [random.normal(size=(8, 4)).astype("float32"), random.integers(0, 3, (8, 1))]
    )

    def results(prefix):
        paddle.seed(0)
        net, spec = paddle.nn.Linear(4, 3), paddle.static.InputSpec
        model = paddle.Model(net, spec([None, 4], "float32", "x"), spec([None, 1], "int64", "y"))
        optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
        model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
        model.fit(data, batch_size=4, epochs=2, save_dir=prefix)
        model.load(prefix / "0")
        model.fit(data, batch_size=4)
        model.save(prefix / "exported", training=False)
        exported = oarlock.load(prefix / "exported")(data[:][0])
        figures = model.evaluate(data, 8)
        return np.concatenate([*figures.values(), model.predict(data, 8), exported], axis=None)

    wanted = results(tmp_path / "eager")
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            np.testing.assert_allclose(results(tmp_path / "static"), wanted, atol=1e-5)
    finally:
        paddle.disable_static()
