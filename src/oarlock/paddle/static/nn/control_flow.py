"""Branches and loops. In eager mode they are Python's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock.errors import AssertedError, InputError, OperandTypeError
from oarlock.paddle import nests
from oarlock.paddle.api import Function
from oarlock.paddle.autograd import as_list
from oarlock.paddle.checks import require, require_type
from oarlock.paddle.static.hosted import Assert as Assert
from oarlock.paddle.tensor.classes import Tensor, Variable
from oarlock.paddle.tensor.creation import assign, to_tensor, zeros_like
from oarlock.runtime.blocks import Block, Branch, Loop, Steered, now, placeholder, truth
from oarlock.runtime.dispatch import Mode, apply, is_tensor
from oarlock.runtime.static import Slot, StaticVariable


def _slot(item: Any) -> Slot:
    tensor = item if is_tensor(item) else to_tensor(item)
    return Mode.program.current(tensor if isinstance(tensor, Variable) else Mode.program.variable_of(tensor))


def _condition(pred: Any, what: str) -> Any:
    require_type(what, pred, Tensor, Variable)
    require(pred.dtype.name == "bool", what, "be of type bool", pred.dtype, OperandTypeError)
    require(pred.size in (1, -1), what, "have one element", pred.shape, OperandTypeError)
    return apply(truth, (pred,))


def _need_callable(function: Any, what: str) -> None:
    require(callable(function), what, "be callable", function, OperandTypeError)


def _recorded(function: Callable[[], Any]) -> tuple[Any, dict[StaticVariable, Slot]]:
    """The function's results, and what it assigns to variables from outside, which is undone for now."""
    since, program = now(), Mode.program
    program.assigned.append({})
    try:
        results = nests.mapped(function(), lambda leaf: Variable.of(_slot(leaf)) if is_tensor(leaf) else leaf)
    finally:
        before = program.assigned.pop()
    outer = {x: old for x, old in before.items() if old.spec or old.port.record.time < since}
    assigned = {x: program.current(x) for x in outer}
    for x, old in outer.items():
        program.point(x, old)
    return results, assigned


def _variables(step: Branch | Loop) -> list[Any]:
    return step.variables(tracked=Mode.program.tracks(step.inputs))


def cond(
    pred: Any, true_fn: Function | None = None, false_fn: Function | None = None, name: str | None = None,
    return_names: Any = None,
) -> Any:  # fmt: skip
    sides = [side or (lambda: None) for side in (true_fn, false_fn)]
    for side, what in zip(sides, ("true_fn", "false_fn"), strict=True):
        _need_callable(side, what)
    if not Mode.static:
        require(is_tensor(pred) and pred.size == 1, "pred", "be a tensor of one element", pred, AssertedError)
        return sides[0 if pred else 1]()
    require_type("name", name, str, type(None))
    condition, since = _slot(_condition(pred, "pred")), now()
    (then, first), (otherwise, second) = map(_recorded, sides)
    if nests.described(then, lambda leaf: leaf is None) != nests.described(
        otherwise, lambda leaf: leaf is None
    ):
        raise InputError(
            f"true_fn and false_fn must return the same kind of result, got {then} and {otherwise}"
        )
    pairs = list(zip(nests.leaves(then), nests.leaves(otherwise), strict=True))
    varying = [is_tensor(a) or is_tensor(b) or a != b for a, b in pairs]
    changed = list(first | second)
    blocks = [
        Block(since, [*(_slot(pair[side]) for pair, varies in zip(pairs, varying, strict=True) if varies),
                      *(assigned.get(x) or _slot(x) for x in changed)])
        for side, assigned in enumerate((first, second))
    ]  # fmt: skip
    merged, flags = iter(_variables(Branch(condition, *blocks))), iter(varying)
    results = nests.mapped(then, lambda leaf: next(merged) if next(flags) else leaf)
    for x in changed:
        Mode.program.write(x, next(merged))
    return results


def case(
    pred_fn_pairs: Sequence[tuple[Any, Function]], default: Function | None = None, name: Any = None
) -> Any:
    """Calls the first function whose condition holds. Without a default, the last one is that."""
    require_type("pred_fn_pairs", pred_fn_pairs, list, tuple)
    for pair in pred_fn_pairs:
        require(isinstance(pair, tuple) and len(pair) == 2, "a case", "be a pair", pair, OperandTypeError)
        require_type("a case's condition", pair[0], Tensor, Variable)
        _need_callable(pair[1], "a case's function")
    if default is None:
        *pred_fn_pairs, (_, default) = pred_fn_pairs
    _need_callable(default, "the default")
    for pred, function in reversed(pred_fn_pairs):
        default = partial(cond, pred, function, default)
    return default()


def switch_case(branch_index: Any, branch_fns: Any, default: Function | None = None, name: Any = None) -> Any:
    """Without a default, the function with the largest key is that."""
    require_type("branch_index", branch_index, Tensor, Variable)
    integer = branch_index.dtype.name in ("uint8", "int32", "int64")
    require(integer, "branch_index", "be uint8, int32 or int64", branch_index.dtype, OperandTypeError)
    require_type("branch_fns", branch_fns, list, tuple, dict)
    pairs = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    pairs = list(enumerate(pairs)) if all(map(callable, pairs)) else pairs
    for pair in pairs:
        keyed = isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], int)
        require(keyed, "a branch", "be a pair of an int and a function", pair, OperandTypeError)
    require(len(dict(pairs)) == len(pairs), "the keys", "differ", [key for key, _ in pairs])
    return case([(branch_index.astype("int64") == key, function) for key, function in sorted(pairs)], default)


def while_loop(
    cond: Function, body: Function, loop_vars: Sequence[Any], is_test: bool = False, name: Any = None
) -> Any:
    _need_callable(cond, "cond")
    _need_callable(body, "body")
    require_type("loop_vars", loop_vars, list, tuple)
    require(len(loop_vars) > 0, "loop_vars", "not be empty", loop_vars)
    loop_vars = list(loop_vars)

    def turn(variables: list[Any]) -> tuple[Any, list[Any]]:
        results = as_list(body(*variables))
        counts = [len(nests.leaves(nest)) for nest in (results, variables)]
        require(
            len(results) == len(variables) and counts[0] == counts[1], "body", "return what it takes", results
        )
        return _condition(cond(*results), "what cond returns"), results

    going = _condition(cond(*loop_vars), "what cond returns")
    if not Mode.static:
        while going:
            going, loop_vars = turn(loop_vars)
        return loop_vars
    return _looped(_slot(going), turn, loop_vars, [])


def _looped(going: Slot, turn: Function, loop_vars: list[Any], outer: list[StaticVariable]) -> Any:
    """`outer` lists the variables from outside that the body assigns to. They go round the loop too."""
    given = nests.leaves(loop_vars)
    first, since = [*map(_slot, given), *map(_slot, outer)], now()
    own = [placeholder(slot.sketch) for slot in first]
    inside = iter(map(Variable.of, own))
    variables = nests.mapped(loop_vars, lambda leaf: next(inside))
    for x, slot in zip(outer, own[len(given) :], strict=True):
        Mode.program.point(x, slot)
    results, assigned = _recorded(lambda: turn(variables))
    for x, slot in zip(outer, first[len(given) :], strict=True):
        Mode.program.point(x, slot)
    theirs = {id(x) for x in (*nests.leaves(variables), *outer)}
    if more := [x for x in assigned if id(x) not in theirs]:
        return _looped(going, turn, loop_vars, outer + more)
    last = [*map(_slot, nests.leaves(results)), *(assigned[x] for x in outer)]
    after = iter(_variables(Loop([going, *first], own, Block(since, last))))
    results = nests.mapped(loop_vars, lambda leaf: next(after))
    for x in outer:
        Mode.program.write(x, next(after))
    return results


def static_pylayer(
    forward_fn: Function, inputs: list[Any], backward_fn: Function | None = None, name: Any = None
) -> Any:
    """`backward_fn` takes a gradient for each result and gives one for each input. Without it, none passes."""
    require(Mode.static, "static_pylayer", "be called in static mode", "eager mode", AssertedError)
    require_type("inputs", inputs, list, error=AssertedError)
    _need_callable(forward_fn, "forward_fn")
    results, tensors = forward_fn(*inputs), [x for x in nests.leaves(inputs) if is_tensor(x)]
    outputs = [y.detach() for y in nests.leaves(results) if is_tensor(y)]

    def gradients(upstream: Sequence[Any]) -> list[Any]:
        assert backward_fn is not None
        filled = [zeros_like(y) if g is None else g for y, g in zip(outputs, upstream, strict=True)]
        found = nests.leaves(backward_fn(*filled))
        require(len(found) == len(tensors), "backward_fn", f"return {len(tensors)} gradients", len(found))
        return [zeros_like(x) if g is None else assign(g) for x, g in zip(tensors, found, strict=True)]

    if backward_fn is not None:
        step = Steered(list(map(_slot, outputs)), list(map(_slot, tensors)), gradients)
        made = iter(step.variables(Mode.program.tracks(step.inputs)))
    else:
        made = iter(outputs)
    return nests.mapped(results, lambda leaf: next(made) if is_tensor(leaf) else leaf)
