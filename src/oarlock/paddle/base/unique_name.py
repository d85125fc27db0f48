"""`paddle.base.unique_name`."""

from oarlock.paddle.naming import UniqueNameGenerator, generate, guard, switch

__all__ = ["UniqueNameGenerator", "generate", "guard", "switch"]
