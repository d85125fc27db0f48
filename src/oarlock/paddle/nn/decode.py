"""Decoding a sequence step by step, in eager mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from oarlock.ir.dtypes import bool_, int64
from oarlock.ir.graph import Value
from oarlock.ops.arguments import fixed
from oarlock.ops.base import sizes
from oarlock.ops.creation import full, full_like, iota
from oarlock.ops.elementwise import (
    cast,
    equal,
    floor_divide,
    like,
    log,
    logical_not,
    logical_or,
    remainder,
    where,
)
from oarlock.ops.movement import stack
from oarlock.ops.norms import softmax
from oarlock.ops.ranking import top_k
from oarlock.ops.reshaping import expand, flatten, reshape, unsqueeze
from oarlock.ops.selection import picked_by
from oarlock.paddle.api import api
from oarlock.paddle.dtypes import float_or
from oarlock.paddle.nn.functional.sequences import gather_tree
from oarlock.paddle.utils import layers_utils as nests
from oarlock.runtime.dispatch import apply

NEVER = -1e9
"""The score of a beam that must not be chosen."""


class Decoder:
    tracks_own_finished = False

    def initialize(self, inits: Any) -> Any:
        """Gives the first inputs, the first states, and which sequences are finished."""
        raise NotImplementedError

    def step(self, time: Any, inputs: Any, states: Any, **kwargs: Any) -> Any:
        """Gives the outputs, the next states, the next inputs, and which sequences are finished."""
        raise NotImplementedError

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> Any:
        return outputs, final_states


@api
def _for_each_beam(x: Value, beams: int) -> Value:
    return expand(unsqueeze(x, 1), (x.shape[0], beams, *x.shape[1:]))


@api
def _of_parents(x: Value, parents: Value) -> Value:
    return picked_by(x, [unsqueeze(iota(length=x.shape[0]), 1), parents])


def _start(state: Value, token: int, dtype: object) -> tuple[Value, ...]:
    """The tokens, the scores, what is finished and the lengths. Only the first beam is alive."""
    shape = state.shape[:2]
    scores = expand(where(iota(length=shape[1]) > 0, full((), NEVER, dtype), 0), shape)
    return full(shape, token, int64), scores, full(shape, False, bool_), full(shape, 0, int64)


def _advance(logits: Value, scores: Value, finished: Value, lengths: Value, end: int) -> tuple[Value, ...]:
    """A finished beam can only end again, which costs nothing."""
    words = logits.shape[2]
    ending = where(equal(iota(length=words), end), like(0, logits), NEVER)
    totals = where(unsqueeze(finished, 2), ending, log(softmax(logits))) + unsqueeze(scores, 2)
    best, places = top_k(flatten(totals, 1, 2), fixed(logits.shape[1]))
    parents, tokens = floor_divide(places, sizes(words, int64)), remainder(places, sizes(words, int64))
    finished, lengths = _of_parents(finished, parents), _of_parents(lengths, parents)
    return (
        best,
        tokens,
        parents,
        logical_or(finished, equal(tokens, end)),
        lengths + cast(logical_not(finished), int64),
    )


class BeamSearchDecoder(Decoder):
    tracks_own_finished = True

    class OutputWrapper(NamedTuple):
        scores: Any
        predicted_ids: Any
        parent_ids: Any

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Any
        finished: Any
        lengths: Any

    def __init__(
        self,
        cell: Any,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Any], Any] | None = None,
        output_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Any, beam_size: int) -> Any:
        return _for_each_beam(x, beam_size).flatten(0, 1)

    def _embedded(self, tokens: Any) -> Any:
        return tokens if self.embedding_fn is None else self.embedding_fn(tokens)

    def initialize(self, initial_cell_states: Any) -> Any:
        states = nests.map_structure(lambda x: _for_each_beam(x, self.beam_size), initial_cell_states)
        tokens, scores, finished, lengths = apply(
            _start, (nests.flatten(states)[0].detach(), self.start_token, float_or(None))
        )
        return self._embedded(tokens), self.StateWrapper(states, scores, finished, lengths), finished

    def step(self, time: Any, inputs: Any, states: Any, **kwargs: Any) -> Any:
        results = self.cell(
            *nests.map_structure(lambda x: x.flatten(0, 1), (inputs, states.cell_states)), **kwargs
        )
        outputs, cell_states = nests.map_structure(
            lambda x: x.reshape([-1, self.beam_size, *x.shape[1:]]), results
        )
        logits = outputs if self.output_fn is None else self.output_fn(outputs)
        scores, tokens, parents, finished, lengths = apply(_advance, (logits, *states[1:], self.end_token))
        states = self.StateWrapper(
            nests.map_structure(lambda x: _of_parents(x, parents), cell_states), scores, finished, lengths
        )
        return self.OutputWrapper(scores, tokens, parents), states, self._embedded(tokens), finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> Any:
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


@api
def _unless_finished(new: Value, old: Value, finished: Value) -> Value:
    return where(reshape.to(finished, finished.shape + (1,) * (new.ndim - finished.ndim)), old, new)


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> Any:
    """Steps until every sequence is finished. As in Paddle, it takes at most one step more than `max_step_num`."""
    inputs, states, finished = decoder.initialize(inits)
    lengths, steps = apply(full_like, (finished, 0, int64)), []
    for time in itertools.count() if max_step_num is None else range(max_step_num + 1):
        if finished.all():
            break
        outputs, new, inputs, ended = decoder.step(apply(full, ((1,), time, int64)), inputs, states, **kwargs)
        if decoder.tracks_own_finished:
            finished, lengths = ended, getattr(new, "lengths", lengths)
        else:
            finished = apply(logical_or, (ended, finished))
            lengths = lengths + finished.logical_not().astype(int64)
            if impute_finished:
                new = nests.map_structure(partial(_unless_finished, finished=finished), new, states)
        states = new
        steps.append(outputs)
    outputs, states = decoder.finalize(
        nests.map_structure(lambda *parts: apply(stack, (parts,)), *steps), states, lengths
    )
    if not output_time_major:
        outputs = nests.map_structure(lambda x: x.transpose([1, 0, *range(2, x.ndim)]), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
