"""Times a training step of ResNet-18 with momentum, eager and compiled, beside Paddle and PyTorch.

All start from the same weights and batch, and their first losses must agree. Each has a process of its own, and
they take turns.
"""

import argparse
import json
import statistics
import time
import warnings

import numpy as np

from benchmarks.operators import best_of_turns

SIDES = ("oarlock eager", "oarlock compiled", "paddle", "torch", "torch channels-last")
RATE, MOMENTUM, CHECKED_STEPS = 1e-3, 0.9, 2


def batch(size, side):
    random = np.random.default_rng(0)
    return random.standard_normal((size, 3, side, side), np.float32), random.integers(0, 10, size)


def first_weights(shape):
    """Of a filter, or of a matrix with a row for each output."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / np.float32(
        np.prod(shape[1:]) ** 0.5
    )


def on_paddle(paddle, compiled, images, labels):
    model = paddle.vision.models.resnet18(num_classes=10)
    for weight in model.parameters():
        if weight.ndim > 1:
            shape = list(weight.shape)
            weight.set_value(
                first_weights(shape) if weight.ndim == 4 else first_weights(shape[::-1]).T.copy()
            )
    optimizer = paddle.optimizer.Momentum(RATE, MOMENTUM, model.parameters())
    x, y = paddle.to_tensor(images), paddle.to_tensor(labels)
    model = paddle.jit.to_static(model) if compiled else model

    def step():
        loss = paddle.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.item()

    return step


def on_torch(channels_last, images, labels):
    import torch
    from torch import nn

    def normed(inputs, outputs, window, stride):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False), nn.BatchNorm2d(outputs)
        )

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.first, self.second = (
                normed(inputs, outputs, 3, outputs // inputs),
                normed(outputs, outputs, 3, 1),
            )
            self.skip = normed(inputs, outputs, 1, 2) if outputs > inputs else nn.Identity()

        def forward(self, x):
            return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    head[-1].bias.data.zero_()
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.data = torch.from_numpy(first_weights(list(weight.shape)))
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model, x, y = (
        model.to(memory_format=layout),
        torch.from_numpy(images).to(memory_format=layout),
        torch.from_numpy(labels),
    )
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, fused=True)

    def step():
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def step_of(side, *data):
    if side.startswith("torch"):
        return on_torch(side.endswith("last"), *data)
    if side == "paddle":
        import paddle
    else:
        from oarlock import paddle
        from oarlock.errors import FallbackWarning

        warnings.simplefilter("error", FallbackWarning)
    return on_paddle(paddle, side.endswith("compiled"), *data)


def measure(side, size, image):
    step = step_of(side, *batch(size, image))
    losses = [step() for _ in range(CHECKED_STEPS)]
    times, end = [], time.perf_counter() + 3
    while time.perf_counter() < end or len(times) < 3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times), **{f"loss {at}": loss for at, loss in enumerate(losses)}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--image", type=int, default=32, help="pixels a side")
    parser.add_argument("--side", choices=SIDES, help="time this one alone, and print JSON")
    options = parser.parse_args()
    if options.side:
        return print(json.dumps(measure(options.side, options.batch, options.image)))
    sizes = f"--batch={options.batch}", f"--image={options.image}"
    best = best_of_turns(["benchmarks.training", *sizes], SIDES, options.rounds)
    paddle, torch = best["paddle"]["seconds"], min(best[side]["seconds"] for side in SIDES[-2:])
    print("| Step | Milliseconds | Times Paddle's speed | Times PyTorch's best |\n|---|---|---|---|")
    for side, figures in best.items():
        seconds = figures.pop("seconds")
        np.testing.assert_allclose(
            list(figures.values()), [best["paddle"][key] for key in figures], 2e-3, 0, False, side
        )
        print(f"| {side} | {seconds * 1e3:.1f} | {paddle / seconds:.2f} | {torch / seconds:.2f} |")


if __name__ == "__main__":
    main()
