"""`paddle.distributed.fleet.utils`."""

from oarlock.paddle.distributed.fleet.recomputing import recompute
from oarlock.paddle.missing import lazily

__all__ = ["recompute"]
__getattr__ = lazily(__name__)
