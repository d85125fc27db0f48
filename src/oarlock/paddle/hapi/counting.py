"""`summary` and `flops`, which watch a network's layers through one forward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from oarlock import paddle as api
from oarlock.errors import UnsupportedError
from oarlock.paddle.checks import require, require_type
from oarlock.paddle.nests import mapped

paddle: Any = api
nn = paddle.nn


def _watched(net: Any, layers: Iterable[Any], hook: Callable[..., None], inputs: Sequence[Any]) -> None:
    modes = [(layer, layer.training) for layer in net.sublayers(include_self=True)]
    handles = [layer.register_forward_post_hook(hook) for layer in layers]
    try:
        net.eval()
        with paddle.no_grad():
            net(*inputs)
    finally:
        for handle in handles:
            handle.remove()
        for layer, training in modes:
            layer.training = training


def _shapes(nest: Any) -> Any:
    return mapped(list(nest) if isinstance(nest, tuple) else nest, lambda x: list(getattr(x, "shape", ())))


def _count(parameters: Iterable[Any]) -> int:
    return sum(math.prod(p.shape) for p in parameters)


def _print_table(*rows: Sequence[Any]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    head, *body = ("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
    rule = "-" * (sum(widths) + 2 * len(widths) - 2)
    print(head, rule, *body, rule, sep="\n")


def _made_up(size: Any, dtypes: Any) -> Any:
    """A tensor for a shape or an InputSpec, and a list for a list of them."""
    own = getattr(size, "dtype", None)
    size = (size,) if isinstance(size, int) else getattr(size, "shape", size)
    kinds = list(dtypes) if isinstance(dtypes, list | tuple) else [dtypes] * max(len(size), 1)
    if any(isinstance(part, list | tuple) or hasattr(part, "shape") for part in size):
        return [_made_up(part, kind) for part, kind in zip(size, kinds, strict=False)]
    known = [n for n in size if n not in (None, -1)]
    fits = len(size) - len(known) <= 1 and min(known, default=1) > 0
    require(fits, "input_size", "be positive, with at most one size left open", size)
    return paddle.rand([n if n in known else 1 for n in size]).astype(kinds[0] or own or "float32")


def summary(net: Any, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Prints each layer's shapes and parameters. As in Paddle, only the layers that run are counted."""
    require(input_size is not None or input is not None, "input_size or input", "be given", None)
    made = _made_up(input_size, dtypes) if input is None else [input]
    rows: dict[Any, tuple[Any, ...]] = {}

    def note(layer: Any, inputs: Any, output: Any) -> None:
        rows[layer] = (
            layer.full_name(),
            _shapes(inputs),
            _shapes(output),
            f"{_count(layer.parameters(False)):,}",
        )

    layers = [
        layer for layer in net.sublayers() or [net] if not isinstance(layer, nn.Sequential | nn.LayerList)
    ]
    _watched(net, layers, note, made if isinstance(made, list) else [made])
    parameters = [p for layer in rows for p in layer.parameters(False)]
    total, trainable = _count(parameters), _count(p for p in parameters if not p.stop_gradient)
    _print_table(("Layer", "Input shape", "Output shape", "Parameters"), *rows.values())
    print(
        f"Total params: {total:,}\nTrainable params: {trainable:,}\nNon-trainable params: {total - trainable:,}"
    )
    return {"total_params": total, "trainable_params": trainable}


def _work_for_each_output(layer: Any, x: Any, y: Any) -> int:
    """Paddle's count, in which a multiplication with its addition is one operation, and other layers are free."""
    kind = type(layer).__name__ if getattr(nn, type(layer).__name__, None) is type(layer) else ""
    if kind.startswith("Conv"):
        return int(x.shape[1] // layer._groups * math.prod(layer.weight.shape[2:]) + (layer.bias is not None))
    if kind.startswith("AdaptiveAvgPool"):
        return int(math.prod(a // b for a, b in zip(x.shape[2:], y.shape[2:], strict=True)) + 1)
    if kind == "Linear":
        return int(layer.weight.shape[0])
    return 2 if kind in ("BatchNorm", "BatchNorm2D") else int(kind.startswith(("AvgPool", "LeakyReLU")))


def flops(
    net: Any,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Any] | None = None,
    print_detail: bool = False,
) -> int:
    """A function in `custom_ops` takes a layer, its inputs and its output, and adds to the layer's `total_ops`."""
    require_type("net", net, nn.Layer, error=UnsupportedError)
    leaves = [layer for layer in net.sublayers() or [net] if not layer.sublayers()]
    shapes: dict[Any, tuple[Any, Any]] = {}

    def note(layer: Any, inputs: Any, output: Any) -> None:
        shapes[layer] = _shapes(inputs), _shapes(output)
        if custom_ops and type(layer) in custom_ops:
            custom_ops[type(layer)](layer, inputs, output)
        elif inputs and paddle.is_tensor(output):
            layer.total_ops += _work_for_each_output(layer, inputs[0], output) * math.prod(output.shape)

    for layer in leaves:
        layer.register_buffer("total_ops", paddle.zeros([1], "int64"), persistable=False)
    try:
        _watched(net, leaves, note, [paddle.randn(input_size)])
        rows = [(x.full_name(), *shapes[x], _count(x.parameters()), int(x.total_ops)) for x in shapes]
    finally:
        for layer in leaves:
            del layer.total_ops
    if print_detail:
        _print_table(("Layer", "Input shape", "Output shape", "Parameters", "Flops"), *rows)
    total: int = sum(row[-1] for row in rows)
    print(f"Total Flops: {total}     Total Params: {sum(row[-2] for row in rows)}")
    return total
