"""`paddle.base.executor`."""

from oarlock.paddle.static import Executor, global_scope, scope_guard

__all__ = ["Executor", "global_scope", "scope_guard"]
