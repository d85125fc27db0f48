"""Python loops that a tensor ends. Once a trace has failed in one, its function is rewritten to use `while_loop`.

The body becomes a function of the names that it assigns. Those that have a value before the loop go round it, and
the others are gone afterwards.
"""

from __future__ import annotations

import ast
import gc
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from oarlock.errors import OperandTypeError
from oarlock.paddle import nests
from oarlock.paddle.jit.export_state import active_snapshot
from oarlock.paddle.jit.locations import is_equivalent
from oarlock.paddle.jit.state import StateSnapshot
from oarlock.paddle.static.nn.control_flow import while_loop
from oarlock.paddle.tensor.creation import to_tensor
from oarlock.runtime.capturing import Untraceable
from oarlock.runtime.dispatch import is_tensor

_Loop = ast.For | ast.While
_EXITS = ast.Break | ast.Continue | ast.Return | ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal
_ADVICE = (
    "If a loop runs over the batch, give a number for that in the input_spec, or set OARLOCK_EXPORT_BATCH"
)
_TEMPLATE = """
import {module} as _loops
def _turn({parameters}):
    return locals(), _loops.each({test}, _loops.negated({stop}))
_after = _loops.looped(_turn, {names}, locals(), {counter!r}, {test}, {bounds})
"""


def rewriting(trace: Callable[[], Any]) -> Any:
    """Traces until no loop is in the way. The functions get their own code back."""
    originals: dict[FunctionType, CodeType] = {}
    lines: dict[CodeType, set[int]] = {}
    try:
        while True:
            try:
                return trace()
            except (Untraceable, OperandTypeError) as error:
                for function, line in _callers(error):
                    code = originals.get(function, function.__code__)
                    tried = lines.setdefault(code, set())
                    if line not in tried and (new := _rewritten(code, tried, line)):
                        tried.add(line)
                        originals[function], function.__code__ = code, new
                        break
                else:
                    if originals:
                        raise Untraceable(f"{error}. {_ADVICE}") from error
                    raise
    finally:
        for function, code in originals.items():
            function.__code__ = code


def _callers(error: Exception) -> Iterator[tuple[FunctionType, int]]:
    """The user's functions that the error passed, the innermost first."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_globals.get("__name__", "").startswith("oarlock."):
            holders = gc.get_referrers(frame.f_code)
            yield from (
                (x, line) for x in holders if isinstance(x, FunctionType) and x.__code__ is frame.f_code
            )


def _stop(loop: _Loop) -> ast.expr | None:
    """The condition of an `if ...: break` that ends the body."""
    match loop.body[-1]:
        case ast.If(test=test, body=[ast.Break()], orelse=[]):
            return test
    return None


def _decides_at(loop: _Loop, line: int) -> bool:
    """Whether that line decides on a further turn, in a loop that has no other way out."""
    match loop:
        case ast.For(
            target=ast.Name(), iter=ast.Call(func=ast.Name(id="range"), keywords=[]) as head, orelse=[]
        ):
            deciding = [head, _stop(loop)]
        case ast.While(test=test, orelse=[]):
            deciding = [test, _stop(loop)]
        case _:
            return False
    body = loop.body[: -1 if _stop(loop) else None]
    return any(x and x.lineno <= line <= (x.end_lineno or 0) for x in deciding) and not any(
        isinstance(node, _EXITS) for statement in body for node in ast.walk(statement)
    )


def _on_tensors(test: ast.expr) -> str:
    """`and`, `or` and `not` would ask Python for a tensor's truth."""
    match test:
        case ast.BoolOp(op=op, values=values):
            joined = "each" if isinstance(op, ast.And) else "either"
            return f"_loops.{joined}({', '.join(map(_on_tensors, values))})"
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return f"_loops.negated({_on_tensors(operand)})"
    return f"({ast.unparse(test)})"


def _replacement(loop: _Loop) -> list[ast.stmt]:
    stop = _stop(loop)
    body = loop.body[: -1 if stop else None]
    stored = (
        x for part in body for x in ast.walk(part) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
    )
    counter = ast.unparse(loop.target) if isinstance(loop, ast.For) else None
    names = sorted({x.id for x in stored} | ({counter} if counter else set()))
    text = _TEMPLATE.format(
        parameters=", ".join(f"{name}=None" for name in names),
        stop=_on_tensors(stop) if stop else False,
        test=_on_tensors(loop.test) if isinstance(loop, ast.While) else True,
        bounds=f"(lambda *bounds: bounds){ast.unparse(loop.iter)[5:]}" if isinstance(loop, ast.For) else (),
        module=__name__, names=names, counter=counter,
    )  # fmt: skip
    text += "".join(f"if {name!r} in _after: {name} = _after[{name!r}]\n" for name in names)
    statements: Any = ast.parse(text).body
    for node in (node for statement in statements for node in ast.walk(statement)):
        ast.copy_location(node, loop)
    statements[1].body[:0] = body
    return list(statements)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, lines: set[int]) -> None:
        self._lines, self.found = lines, set[int]()

    def visit_For(self, node: _Loop) -> Any:
        own = {line for line in self._lines if _decides_at(node, line)}
        self.found |= own
        self.generic_visit(node)
        return _replacement(node) if own else node

    visit_While = visit_For


def _rewritten(code: CodeType, earlier: set[int], line: int) -> CodeType | None:
    try:
        source, first = inspect.getsourcelines(code)
        # The wrapper keeps the function's free variables free, and takes its text at any indentation.
        indent = "" if source[0][0].isspace() else " "
        tree = ast.parse(f"def _({', '.join(code.co_freevars)}):\n" + "".join(indent + row for row in source))
    except (OSError, SyntaxError):
        return None
    rewriter = _Rewriter({*earlier, line})
    rewriter.visit(ast.increment_lineno(tree, first - 2))
    if line not in rewriter.found:
        return None
    module = compile(ast.fix_missing_locations(tree), code.co_filename, "exec")
    inner = (
        y for x in module.co_consts if isinstance(x, CodeType) for y in x.co_consts if isinstance(y, CodeType)
    )
    return next(
        (new for new in inner if (new.co_name, new.co_freevars) == (code.co_name, code.co_freevars)), None
    )


def _truth(test: Any) -> Any:
    return test.astype("bool").reshape([]) if is_tensor(test) else to_tensor(bool(test))


def negated(test: Any) -> Any:
    return _truth(test).logical_not()


def each(first: Any, *rest: Any) -> Any:
    return _truth(first).logical_and(each(*rest)) if rest else _truth(first)


def either(*tests: Any) -> Any:
    return negated(each(*map(negated, tests)))


def looped(
    turn: Callable[..., Any], names: Sequence[str], scope: dict[str, Any], counter: str | None, going: Any,
    bounds: tuple[Any, ...],
) -> dict[str, Any]:  # fmt: skip
    """The values after the loop. A `for` has a counter and the arguments of its `range`."""
    start, stop, step = {0: (0, 1, 0), 1: (0, *bounds, 1), 2: (*bounds, 1)}.get(len(bounds), bounds)
    if not isinstance(step, int):
        raise Untraceable("the step of a range that a tensor ends must be a Python integer")
    start, stop = (to_tensor(bound).astype("int64").reshape([]) for bound in (start, stop))
    carried = {name: _carried(name, scope[name]) for name in names if name in scope and name != counter}

    def body(going: Any, at: Any, before: dict[str, Any]) -> list[Any]:
        kinds, unchanged = {name: nests.described(x, _fixed) for name, x in before.items()}, _watch(scope)
        found, going = turn(**before, **({counter: at + 0} if counter else {}))
        after = {name: _carried(name, found[name]) for name in before}
        if not unchanged():
            raise Untraceable("a loop that a tensor ends changes a list, a dictionary or an attribute")
        for name in before:
            if kinds[name] != nests.described(after[name], _fixed):
                raise Untraceable(f"in a loop that a tensor ends, {name!r} changes its shape or its type")
        return [going, at + step, after]

    def goes_on(going: Any, at: Any, _: Any) -> Any:
        return each(going, at > stop if step < 0 else at < stop)

    _, at, after = while_loop(goes_on, body, [_truth(going), start, carried])
    return {**after, **({counter: at - step} if counter else {})}


def _watch(scope: dict[str, Any]) -> Callable[[], bool]:
    """A test that neither the outer state nor what the function's local variables reach has changed."""
    outer, local = active_snapshot.get(), StateSnapshot()
    local.add_all_names()
    for value in scope.values():
        if id(value) not in outer.objects and not inspect.ismodule(value):
            local.add_root(value)

    def list_changed_values() -> list[Any]:
        return [change.value for change in (*outer.find_changes(), *local.find_changes())]

    initial_values = list_changed_values()
    return lambda: is_equivalent(tuple(list_changed_values()), tuple(initial_values))


def _carried(name: str, nest: Any) -> Any:
    if not all(is_tensor(leaf) or isinstance(leaf, int | float) for leaf in nests.leaves(nest)):
        raise Untraceable(
            f"a loop that a tensor ends can only pass on tensors and numbers, and {name!r} is neither"
        )
    return nests.mapped(nest, lambda leaf: leaf if is_tensor(leaf) else to_tensor(leaf))


def _fixed(tensor: Any) -> Any:
    return tensor.dtype, tuple(tensor.shape)
