"""`paddle.base.compiler`."""

from oarlock.paddle.static import BuildStrategy, CompiledProgram

__all__ = ["BuildStrategy", "CompiledProgram"]
