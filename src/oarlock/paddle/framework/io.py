"""`paddle.framework.io`."""

from oarlock.paddle.missing import lazily

__getattr__ = lazily(__name__, parameters="EagerParamBase", saving="load save")
