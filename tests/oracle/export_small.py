"""Saves the small models that the commands are tested on. Usage: FOLDER"""

import sys

import numpy as np
import paddle
from paddle.static import InputSpec


def colours(x):
    """The score of red, green and blue is how much of it an image has."""
    return x.mean([2, 3])


def wavy(x):
    return paddle.exp(paddle.tanh(paddle.sin(x)))


def branching(x):
    x = paddle.exp(x)
    x = paddle.static.nn.cond(x.mean() > 0, lambda: x * 2, lambda: x - 1)
    return wavy(paddle.concat([x, x + 1]))


def noisy(x):
    return paddle.tanh(x + paddle.rand([4]))


if __name__ == "__main__":
    for name, function, shape in [
        ("colours", colours, [None, 3, None, None]),
        ("colours_by_four", colours, [4, 3, 8, 8]),
        *((function.__name__, function, [None, 4]) for function in (wavy, branching, noisy)),
    ]:
        static = paddle.jit.to_static(function, [InputSpec(shape, np.float32, "x")], full_graph=True)
        paddle.jit.save(static, f"{sys.argv[1]}/{name}/inference")
