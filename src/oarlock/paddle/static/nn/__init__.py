"""`paddle.static.nn`."""

from oarlock.paddle.missing import lazily
from oarlock.paddle.static.hosted import py_func
from oarlock.paddle.static.nn.common import batch_norm, conv2d, embedding, fc, layer_norm, spectral_norm
from oarlock.paddle.static.nn.control_flow import case, cond, static_pylayer, switch_case, while_loop

__all__ = [
    "batch_norm", "case", "cond", "conv2d", "embedding", "fc", "layer_norm", "py_func", "spectral_norm",
    "static_pylayer", "switch_case", "while_loop",
]  # fmt: skip
__getattr__ = lazily(__name__)
