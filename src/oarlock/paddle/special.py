"""`paddle.special`."""

from oarlock.paddle.compat import softmax
from oarlock.paddle.missing import lazily
from oarlock.paddle.tensor.math import expm1
from oarlock.paddle.tensor.stat import logsumexp

__all__ = ["expm1", "logsumexp", "softmax"]
__getattr__ = lazily(__name__)
