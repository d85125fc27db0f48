"""`paddle.vision.datasets`."""

from oarlock.paddle.missing import lazily
from oarlock.paddle.vision.datasets.archives import MNIST, Cifar10, Cifar100, FashionMNIST
from oarlock.paddle.vision.datasets.folder import DatasetFolder, ImageFolder

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "ImageFolder"]
__getattr__ = lazily(__name__)
