"""The training mode of a legacy program, which Paddle selects by clearing every `is_test` attribute."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.formats.files import is_legacy
from oarlock.formats.program import Instruction, Program
from oarlock.formats.state import find_state_names
from oarlock.ir.graph import Value
from oarlock.ir.guards import assume, same
from oarlock.ops import norms, recurrent
from oarlock.ops.creation import full_like
from oarlock.ops.elementwise import where
from oarlock.ops.movement import concat, narrow
from oarlock.ops.randomness import noise_like
from oarlock.ops.spelling import Entry
from oarlock.paddle.nn.functional.activation import apply_random_slopes
from oarlock.paddle.static.io import CompositeFunction
from oarlock.runtime.dispatch import apply


def _draw_mask(x: Value, p: float, seed: int) -> Value:
    """True for the elements that dropout keeps. With `p` equal to 1, Paddle draws no random numbers."""
    return full_like(x, False, "bool") if p == 1 else noise_like(x, seed) >= p


def _apply_mask(x: Value, mask: Value, p: float, upscale: bool) -> Value:
    return where(mask, x / (1 - p) if upscale and p != 1 else x, 0)


def _run_dropout(
    x: Any,
    seed: int,
    is_test: bool,
    seed_tensor: Any = None,
    p: float = 0.5,
    mode: str = "downgrade_in_infer",
) -> Any:
    if seed_tensor is not None:
        raise UnsupportedError("dropout in training mode does not support the Seed input")
    return apply(_apply_mask, (x, apply(_draw_mask, (x, p, seed)), p, mode == "upscale_in_train"))


def _run_rnn(
    x: Any,
    pre_state: Sequence[Any],
    weight_list: Sequence[Any],
    seed: int,
    num_layers: int,
    dropout_prob: float,
    **options: Any,
) -> tuple[Any, Any, list[Any]]:
    """Runs one layer at a time. As in Paddle's CPU kernel, all layers share one dropout mask."""
    direction_count = 1 + bool(options.get("is_bidirec"))
    matrix_count, mask, layer_states = 2 * direction_count, None, []
    for layer in range(num_layers):
        if layer:
            mask = apply(_draw_mask, (x, dropout_prob, seed)) if mask is None else mask
            x = apply(_apply_mask, (x, mask, dropout_prob, True))
        starts = layer * matrix_count, (layer + num_layers) * matrix_count
        weights = [weight for start in starts for weight in weight_list[start : start + matrix_count]]
        states = [apply(narrow, (state, 0, layer * direction_count, direction_count)) for state in pre_state]
        x, dropout_state, final_states = apply(recurrent.rnn, (x, states, weights), options)
        layer_states.append(final_states)
    return x, dropout_state, [apply(concat, (list(parts),)) for parts in zip(*layer_states, strict=True)]


def _run_rrelu(x: Any, lower: float, upper: float, is_test: bool) -> Any:
    return apply_random_slopes(x, lower, upper)


def _run_batch_norm(x: Value, mean: Value, variance: Value, **options: Any) -> tuple[Value, Value, Value]:
    """As in Paddle, a batch with one element per channel passes through and leaves the statistics unchanged."""
    if not options.get("use_global_stats") and assume(same(x.size, mean.size), likely=False):
        return x, mean, variance
    return norms.batch_norm(x, mean, variance, **options)


def _convert_instruction(instruction: Instruction) -> Instruction:
    arguments, attributes, entry = instruction.arguments, instruction.attributes, instruction.entry
    is_observer = instruction.name == "moving_average_abs_max_scale" or arguments.get("only_observer")
    if "is_test" not in arguments or is_observer:
        return instruction
    if instruction.name == "dropout":
        seed = attributes.get("seed", 0) if attributes.get("fix_seed") else 0
        entry = Entry(CompositeFunction(_run_dropout, seed=seed))
    elif instruction.name == "rnn" and arguments.get("dropout_prob") and arguments.get("num_layers", 1) > 1:
        entry = Entry(CompositeFunction(_run_rnn, seed=attributes.get("seed", 0)))
    elif instruction.name == "rrelu":
        entry = Entry(CompositeFunction(_run_rrelu))
    elif "batch_norm" in instruction.name:
        entry = Entry(_run_batch_norm)
    return dataclasses.replace(instruction, entry=entry, arguments={**arguments, "is_test": False})


def create_training_program(program: Program) -> Program:
    """Returns `program` itself if it has no training mode. Paddle runs a PIR program as saved in both modes."""
    if not is_legacy(program.source, program.stored):
        return program
    instructions = list(map(_convert_instruction, program.instructions))
    if all(map(operator.is_, instructions, program.instructions)):
        return program
    training_program = dataclasses.replace(program, instructions=instructions)
    training_program.state_names = find_state_names(training_program)
    return training_program
