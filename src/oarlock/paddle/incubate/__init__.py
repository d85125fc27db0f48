"""`paddle.incubate`."""

from oarlock.paddle.missing import lazily

__getattr__ = lazily(__name__, **{"incubate.optimizer": "LookAhead ModelAverage"})
