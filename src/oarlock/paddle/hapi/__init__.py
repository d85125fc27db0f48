"""Paddle's high-level API: `Model`, `summary` and `flops`."""

from oarlock.paddle.hapi.counting import flops, summary
from oarlock.paddle.hapi.model import Model
from oarlock.paddle.missing import lazily

__all__ = ["Model", "flops", "summary"]
__getattr__ = lazily(__name__)
