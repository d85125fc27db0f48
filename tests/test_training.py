"""Whole networks train as they do in real Paddle: 20 steps from the same weights and batches."""

import runpy

import numpy as np
import pytest

import oarlock
from tests import parity
from tests.conftest import DIGITS

CONVOLUTIONAL = """
class Block(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2D(width, width, 3, padding=1, bias_attr=False), nn.BatchNorm2D(width), nn.Hardswish(),
            nn.Conv2D(width, width, 3, padding=1, groups=width), nn.BatchNorm2D(width),
        )
    def forward(self, x):
        return F.relu(x + self.body(x))
net = nn.Sequential(
    nn.Conv2D(3, 16, 3, padding=1), nn.BatchNorm2D(16), nn.ReLU(), Block(16), nn.MaxPool2D(2),
    nn.Conv2D(16, 24, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(24, 4),
)
schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.05, 20)
optimizer = paddle.optimizer.Momentum(schedule, 0.9, net.parameters(), weight_decay=1e-3)
def batch():
    labels = np.arange(16) % 4
    return t(arr(16, 3, 16, 16) + (labels[:, None] == np.arange(3))[:, :, None, None].astype("float32")), t(labels)
"""
TRANSFORMER = """
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(12, 32), nn.Embedding(10, 32)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu"), 2)
        self.head = nn.Linear(32, 12)
    def forward(self, x):
        causal = paddle.triu(paddle.full([10, 10], -1e4), 1)
        return self.head(self.encoder(self.words(x) + self.places(paddle.arange(10)), causal))
net = Net()
schedule = paddle.optimizer.lr.LinearWarmup(0.005, 4, 0.001, 0.005)
optimizer = paddle.optimizer.AdamW(schedule, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
def batch():
    words = i(8, 10, high=12)
    return words, (words * 5 + 1) % 12
"""
STEPS = """
losses = []
for _ in range(20):
    x, y = batch()
    loss = F.cross_entropy(net(x), y)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    schedule.step()
    losses.append(float(loss))
net.eval()
x, y = batch()
[*losses, float(F.cross_entropy(net(x), y))]
"""
RUNS = {"convolutional": CONVOLUTIONAL + STEPS, "transformer": TRANSFORMER + STEPS}


@pytest.mark.parametrize("name", RUNS)
def test_losses_follow_paddles(oracle_python, name):
    wanted = parity.theirs(tuple(RUNS.values()))[RUNS[name]]["result"]
    assert wanted[19] < wanted[0] / 2
    got = parity.ours(RUNS[name], "eager")["result"]
    np.testing.assert_allclose(got, wanted, rtol=1e-3)


def test_the_demo_trains_and_exports_a_model_that_reads_held_out_digits(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(folder := DIGITS.parent.parent)
    demo = runpy.run_path(str(folder / "train.py"))
    demo["main"](tmp_path / "digits")
    assert "epoch  1/" in capsys.readouterr().out
    images, labels = demo["digits"](held_out=True)
    probabilities, *_ = oarlock.load(tmp_path / "digits")(images, labels)
    assert (probabilities.argmax(1) == labels.ravel()).mean() >= 0.97
