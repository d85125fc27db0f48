"""`paddle.vision`."""

from oarlock.paddle.missing import lazily
from oarlock.paddle.vision import datasets, models, transforms

_HOMES = {
    "vision.datasets": datasets.__all__,
    "vision.image": ["get_image_backend", "image_load", "set_image_backend"],
    "vision.models": models.__all__,
    "vision.transforms": transforms.__all__,
}
__getattr__ = lazily(__name__, **{home: " ".join(names) for home, names in _HOMES.items()})
