"""`paddle.vision.transforms`."""

from oarlock.paddle.missing import lazily
from oarlock.paddle.vision.transforms import functional, transforms

__all__ = [*transforms.__all__, *functional.__all__]
globals().update({name: getattr(home, name) for home in (transforms, functional) for name in home.__all__})
__getattr__ = lazily(__name__)
