"""Runs a function under `sys.settrace`, and adds what each line can use to a snapshot before the line runs.

When the trace must be abandoned, no further line of the user's code runs, not even in an exception handler.
"""

from __future__ import annotations

import copy
import gc
import importlib.util
import signal
import sys
import traceback
import weakref
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from types import CodeType, FrameType
from typing import Any, NoReturn

from oarlock.errors import OarlockError, OperatorError, OutOfRangeError, ShapeError
from oarlock.paddle.jit import purity
from oarlock.paddle.jit.bytecode import REFLECTION_FUNCTIONS, CodeUsage, LineUsage, analyze_code
from oarlock.paddle.jit.state import StateSnapshot
from oarlock.paddle.nn.layer import members
from oarlock.runtime.capturing import Untraceable


class ImpureCallError(Untraceable):
    """The function is about to have an effect that cannot be replayed, or to read state that cannot be guarded."""


class _Abort(BaseException):
    """Unwinds the user's frames."""


class _CodeKind(Enum):
    IGNORED = auto()
    SUSPENDING = auto()
    """An import or a signal handler. It and its callees run once, as if there were no trace."""
    IMPURE = auto()
    REFLECTIVE = auto()
    """Code of Oarlock that computes the names of its arguments' attributes."""
    USER = auto()


def _is_tracing_error(error: BaseException) -> bool:
    """Whether eager mode might not raise `error`."""
    if isinstance(error, OarlockError):
        return type(error) not in (OperatorError, OutOfRangeError, ShapeError)
    return isinstance(error, TypeError | ValueError) and "Variable" in str(error)


def _is_tracer_module(module_name: str) -> bool:
    return module_name.startswith(f"{__package__}.") and not module_name.endswith(".translated_layer")


class Observer:
    """With `allows_impurity`, as in an export, an impure call runs and is only listed in `snapshot.impurities`."""

    def __init__(self, allows_impurity: bool) -> None:
        self.snapshot = StateSnapshot()
        self.compares_identity = self.compares_types = False
        self._allows_impurity = allows_impurity
        self._failure: BaseException | None = None
        self._kinds: dict[int, tuple[_CodeKind, CodeType]] = {}
        self._usage: dict[int, CodeUsage] = {}
        self._seen_lines: set[tuple[int, int, int]] = set()
        self._pending_imports: set[str] = set()
        self._is_suspended = False
        handlers = map(signal.getsignal, signal.valid_signals())
        self._signal_handlers = [getattr(handler, "__code__", None) for handler in handlers]

    def run(self, function: Callable[[], Any]) -> Any:
        previous_trace, collects_garbage = sys.gettrace(), gc.isenabled()
        # The finalizers of unrelated objects must not be aborted.
        gc.disable()
        sys.settrace(self._handle_call)
        try:
            result = function()
        except BaseException as error:
            if not isinstance(error, _Abort) and self._failure in (None, error):
                raise
            traceback.clear_frames(error.__traceback__)
        finally:
            sys.settrace(previous_trace)
            if collects_garbage:
                gc.enable()
        self._check_impurities()
        if self._failure:
            raise self._failure
        return result

    def _classify_code(self, frame: FrameType) -> _CodeKind:
        code, module_name = frame.f_code, str(frame.f_globals.get("__name__"))
        if code.co_filename.startswith("<frozen importlib") or code in self._signal_handlers:
            return _CodeKind.SUSPENDING
        if module_name == "logging":
            return _CodeKind.IMPURE
        if purity.is_library_module(module_name):
            if purity.is_impure_library_code(module_name, code):
                return _CodeKind.IMPURE
            if purity.is_api_module(module_name) and not _is_tracer_module(module_name):
                self.snapshot.add_names((*code.co_names, *code.co_freevars), is_user_code=False)
                if module_name != members.__name__ and not REFLECTION_FUNCTIONS.isdisjoint(code.co_names):
                    return _CodeKind.REFLECTIVE
            return _CodeKind.IGNORED
        if purity.is_trusted_module(module_name) or (
            self._allows_impurity and purity.is_standard_module(module_name)
        ):
            return _CodeKind.IGNORED
        return _CodeKind.USER

    def _handle_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._is_suspended:
            return None
        code = frame.f_code
        if id(code) not in self._kinds:
            self._kinds[id(code)] = self._classify_code(frame), code
        kind = self._kinds[id(code)][0]
        if kind is _CodeKind.IGNORED:
            return None
        if kind is _CodeKind.SUSPENDING:
            self._is_suspended = True
            return self._resume_on_return
        if kind is _CodeKind.REFLECTIVE:
            for value in list(frame.f_locals.values()):
                self.snapshot.add_all_attributes(value)
            return None
        if kind is _CodeKind.IMPURE:
            self.snapshot.impurities.append(f"{frame.f_globals['__name__']}.{code.co_qualname}")
            return None if self._allows_impurity else self._handle_event
        caller = frame.f_back
        is_called_by_user = caller is not None and caller.f_trace == self._handle_event
        if is_called_by_user or id(frame.f_globals) in self.snapshot.global_dict_ids:
            return self._handle_event
        return None

    def _resume_on_return(self, frame: FrameType, event: str, argument: Any) -> None:
        self._is_suspended = event != "return"

    def _handle_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception":
            if self._failure is None and _is_tracing_error(argument[1]):
                self._failure = argument[1]
        elif event == "line":
            if id(frame.f_code) not in self._usage:
                self._usage[id(frame.f_code)] = analyze_code(frame.f_code)
            usage = self._usage[id(frame.f_code)]
            if self._failure is None:
                try:
                    self._record_line(frame, usage.lines.get(frame.f_lineno))
                except Exception as error:
                    self._failure = Untraceable(f"its Python state cannot be inspected: {error!r}")
                self._check_impurities()
            if self._failure and frame.f_lasti not in usage.with_handler_offsets:
                self._abort(frame)

    def _record_line(self, frame: FrameType, usage: LineUsage | None) -> None:
        key = id(frame.f_code), id(frame.f_globals), frame.f_lineno
        if usage and key not in self._seen_lines:
            self._seen_lines.add(key)
            self.compares_identity |= usage.compares_identity
            self.compares_types |= usage.compares_types
            # `copy.deepcopy` uses `id` only for its memo.
            for name in usage.global_names - ({"id"} if frame.f_globals is vars(copy) else set()):
                self.snapshot.add_global(frame.f_globals, frame.f_builtins, name)
            self.snapshot.add_names(usage.attribute_names, is_user_code=True)
            if usage.uses_whole_objects:
                self.snapshot.add_simple_namespaces()
            if usage.computes_names:
                self.snapshot.add_all_names()
            for name in usage.imported_modules:
                self._pending_imports |= _list_import_candidates(
                    name, frame.f_globals.get("__package__") or ""
                )
        for name in self._pending_imports & sys.modules.keys():
            self._pending_imports.remove(name)
            self.snapshot.add_root(sys.modules[name])

    def _check_impurities(self) -> None:
        if self.snapshot.impurities and not self._allows_impurity and self._failure is None:
            self._failure = ImpureCallError(
                f"it uses {self.snapshot.impurities[0]}, which a trace can neither guard nor replay"
            )

    def _abort(self, frame: FrameType) -> NoReturn:
        """CPython disables tracing and releases `f_trace` when a trace function raises. That release restores both."""
        frame.f_trace = partial(self._handle_event)
        weakref.finalize(frame.f_trace, self._restore_tracing, frame)
        raise _Abort

    def _restore_tracing(self, frame: FrameType) -> None:
        sys.settrace(self._handle_call)
        frame.f_trace = self._handle_event


def _list_import_candidates(name: str, package: str) -> set[str]:
    """The modules that an import of `name` may bind, whether it is absolute or relative to `package`."""
    levels = range(1, package.count(".") + 2) if package else ()
    return {
        name,
        name.partition(".")[0],
        *(importlib.util.resolve_name("." * level + name, package) for level in levels),
    }
