"""Trains the demo's classifier with Oarlock and exports it, with its accuracy operators, in Paddle's format.

    python examples/digits/train.py [PREFIX]

It needs scikit-learn, for the data. Without a prefix it replaces the model beside this file.
"""

import sys
from pathlib import Path

from data import digits

from oarlock import paddle
from oarlock.paddle import nn
from oarlock.paddle.static import InputSpec

EPOCHS, BATCH = 12, 64


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scores = nn.Sequential(
            *(nn.Conv2D(1, 16, 3, padding=1), nn.BatchNorm2D(16), nn.ReLU()),
            *(nn.Conv2D(16, 32, 3, padding=1), nn.BatchNorm2D(32), nn.ReLU()),
            *(nn.MaxPool2D(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
        )

    def forward(self, image, label):
        probabilities = nn.functional.softmax(self.scores(image))
        top1, top5 = (paddle.metric.accuracy(probabilities, label, k) for k in (1, 5))
        return probabilities, top1, top5


def main(prefix=Path(__file__).parent / "model" / "digits"):
    paddle.seed(0)
    samples, held_out = paddle.io.TensorDataset(digits(held_out=False)), digits(held_out=True)
    # This sampler shuffles by the epoch's number, so every run sees the same batches.
    order = paddle.io.DistributedBatchSampler(samples, BATCH, shuffle=True, drop_last=True)
    loader, model = paddle.io.DataLoader(samples, batch_sampler=order), Classifier()
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(5e-3, EPOCHS)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    for epoch in range(1, EPOCHS + 1):
        model.train()
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model.scores(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
        schedule.step()
        model.eval()
        _, accuracy, _ = model(*map(paddle.to_tensor, held_out))
        print(
            f"epoch {epoch:2}/{EPOCHS}  loss {float(loss):.4f}  held-out accuracy {float(accuracy):.2%}",
            flush=True,
        )
    inputs = [InputSpec([None, 1, 8, 8], "float32", "image"), InputSpec([None, 1], "int64", "label")]
    paddle.jit.save(model, str(prefix), inputs)
    print(f"saved {prefix}.json and .pdiparams")


if __name__ == "__main__":
    main(*sys.argv[1:2])
