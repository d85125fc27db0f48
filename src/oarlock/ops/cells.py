"""One step of each recurrent network, and of its gradient.

A cell takes three lists of blocks, each block as wide as the hidden state: the previous step's result times the
weights, the step's own input, and the previous step's result itself. It gives the blocks of its own result. It uses
only arithmetic and `Curves`, so the same text runs on NumPy's arrays and generates a kernel's code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Blocks = Sequence[Any]


class Curves(NamedTuple):
    sigmoid: Callable[[Any], Any]
    tanh: Callable[[Any], Any]
    where_positive: Callable[[Any, Any], Any]
    """The second argument where the first is positive, and otherwise 0."""


class Cell(NamedTuple):
    step: Callable[[Curves, Blocks, Blocks, Blocks], Blocks]
    carried: int
    """How many of the result's first blocks the weights multiply."""
    gates: int
    """The blocks of that product."""
    blocks: int
    """The blocks of the result."""


def _lstm_gates(f: Curves, m: Blocks, x: Blocks) -> Blocks:
    return [curve(a + b) for curve, a, b in zip((f.sigmoid, f.sigmoid, f.tanh, f.sigmoid), m, x, strict=True)]


def _lstm(f: Curves, m: Blocks, x: Blocks, before: Blocks) -> Blocks:
    let_in, keep, new, let_out = _lstm_gates(f, m, x)
    memory = keep * before[1] + let_in * new
    return let_out * f.tanh(memory), memory


def _gru_gates(f: Curves, m: Blocks, x: Blocks) -> Blocks:
    reset = f.sigmoid(m[0] + x[0])
    return reset, f.sigmoid(m[1] + x[1]), f.tanh(reset * m[2] + x[2])


def _gru(f: Curves, m: Blocks, x: Blocks, before: Blocks) -> Blocks:
    _, keep, new = _gru_gates(f, m, x)
    return [(before[0] - new) * keep + new]


# Each of these takes the gradient of a step's result and then the step's arguments. It gives the gradients of those.


def _lstm_back(f: Curves, g: Blocks, m: Blocks, x: Blocks, before: Blocks) -> Blocks:
    let_in, keep, new, let_out = _lstm_gates(f, m, x)
    shown = f.tanh(keep * before[1] + let_in * new)
    memory = g[1] + g[0] * let_out * (1 - shown * shown)
    gates = (
        memory * new * let_in * (1 - let_in),
        memory * before[1] * keep * (1 - keep),
        memory * let_in * (1 - new * new),
        g[0] * shown * let_out * (1 - let_out),
    )
    return *gates, *gates, keep * 0, memory * keep


def _gru_back(f: Curves, g: Blocks, m: Blocks, x: Blocks, before: Blocks) -> Blocks:
    reset, keep, new = _gru_gates(f, m, x)
    inner = g[0] * (1 - keep) * (1 - new * new)
    gates = inner * m[2] * reset * (1 - reset), g[0] * (before[0] - new) * keep * (1 - keep)
    return *gates, inner * reset, *gates, inner, g[0] * keep


def _tanh_back(f: Curves, g: Blocks, m: Blocks, x: Blocks, before: Blocks) -> Blocks:
    y = f.tanh(m[0] + x[0])
    return *[g[0] * (1 - y * y)] * 2, y * 0


def _relu_back(f: Curves, g: Blocks, m: Blocks, x: Blocks, before: Blocks) -> Blocks:
    return *[f.where_positive(m[0] + x[0], g[0])] * 2, g[0] * 0


def _reverse(cell: Cell, back: Callable[..., Blocks]) -> Cell:
    """The cell that carries gradients against time. Its input is a step's gradient and then its three arguments."""
    gates, blocks = cell.gates, cell.blocks

    def step(f: Curves, m: Blocks, x: Blocks, later: Blocks) -> Blocks:
        g = [own + passed for own, passed in zip(x[:blocks], later[-blocks:], strict=True)]
        saved = x[blocks:]
        return back(f, [g[0] + m[0], *g[1:]], saved[:gates], saved[gates:-blocks], saved[-blocks:])

    return Cell(step, gates, 1, 2 * gates + blocks)


_MODES = {
    "LSTM": (Cell(_lstm, 1, 4, 2), _lstm_back),
    "GRU": (Cell(_gru, 1, 3, 1), _gru_back),
    "RNN_TANH": (Cell(lambda f, m, x, before: [f.tanh(m[0] + x[0])], 1, 1, 1), _tanh_back),
    "RNN_RELU": (
        Cell(lambda f, m, x, before: [f.where_positive(m[0] + x[0], m[0] + x[0])], 1, 1, 1),
        _relu_back,
    ),
}
MODES = tuple(_MODES)
CELLS = {mode: cell for mode, (cell, _) in _MODES.items()}
CELLS |= {f"{mode}_grad": _reverse(*parts) for mode, parts in _MODES.items()}
