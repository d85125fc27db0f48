"""`paddle.optimizer`."""

from oarlock.paddle.missing import also_named, lazily
from oarlock.paddle.optimizer import lr
from oarlock.paddle.optimizer.adaptive import Adam, Adamax, AdamW, Lamb, NAdam, RAdam
from oarlock.paddle.optimizer.descent import ASGD, SGD, Adadelta, Adagrad, Momentum, RMSProp, Rprop
from oarlock.paddle.optimizer.lbfgs import LBFGS
from oarlock.paddle.optimizer.optimizer import Optimizer

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "Momentum", "NAdam",
    "Optimizer", "RAdam", "RMSProp", "Rprop", "lr",
]  # fmt: skip
__getattr__ = lazily(__name__)


also_named(__name__, "adadelta adagrad adam adamax adamw asgd lamb momentum nadam radam rmsprop rprop sgd")
