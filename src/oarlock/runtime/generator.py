"""The random generator. It turns words into numbers as C++'s distributions do, so a seed gives Paddle's numbers."""

from __future__ import annotations

import math
import secrets

import numpy as np

from oarlock.backends.cpu import twister
from oarlock.errors import InputError
from oarlock.ir.dtypes import Array, DType, int64


class Generator:
    def __init__(self, seed: int | None = None) -> None:
        self.manual_seed(secrets.randbits(53) if seed is None else seed)

    def manual_seed(self, seed: int) -> Generator:
        self._seed, self._state = int(seed), twister.from_sequence(int(seed))
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53))._seed

    def initial_seed(self) -> int:
        return self._seed

    def random(self) -> int:
        return int(self._words(1)[0])

    def get_state(self) -> State:
        return State(self._seed, self._state.copy())

    def set_state(self, state: State) -> None:
        if (
            not isinstance(state, State)
            or state.words.shape != (twister.WORDS + 1,)
            or state.words[-1] > twister.WORDS
        ):
            raise InputError(f"a generator's state must come from get_state or get_rng_state, got {state!r}")
        self._seed, self._state = state.seed, state.words.astype(np.uint64)

    def _words(self, count: int) -> Array:
        return twister.fill(self._state, count, int64).view(np.uint64)

    def unit(self, count: int, dtype: DType) -> Array:
        return twister.fill(self._state, count, dtype)

    def normal(self, count: int, dtype: DType) -> Array:
        """Marsaglia's polar method. No round draws more than is still missing, so no word is wasted."""
        pairs, done = np.empty(((count + 1) // 2, 2), dtype), 0
        while done < len(pairs):
            points = (self.unit(2 * min(len(pairs) - done, 1 << 14), dtype) * 2 - 1).reshape(-1, 2)
            radii = points[:, 0] ** 2 + points[:, 1] ** 2
            inside = np.flatnonzero((radii <= 1) & (radii > 0))
            radii = radii[inside]
            factors = np.sqrt(-2 * np.log(radii) / radii)
            for side in (0, 1):
                pairs[done : done + len(inside), side] = points[:, 1 - side][inside] * factors
            done += len(inside)
        return pairs.reshape(-1)[:count]

    def below(self, count: int, bound: int | Array) -> Array:
        """The high half of each word times the bound."""
        half, mask = np.uint64(32), np.uint64(2**32 - 1)
        (a, b), (c, d) = ((x >> half, x & mask) for x in (self._words(count), np.asarray(bound, np.uint64)))
        middle = a * d + (b * d >> half)
        high: Array = a * c + (middle >> half) + ((middle & mask) + b * c >> half)
        return high.astype(int64)

    def permutation(self, count: int) -> Array:
        """Each item changes places with an earlier one, and one word serves two such swaps."""
        partners = [0, *self.below(int(count % 2 == 0 < count), 2).tolist()]
        choices = np.arange(len(partners), count, 2) + 2
        both = np.divmod(self.below(len(choices), choices * (choices - 1)), choices)
        items = list(range(count))
        for at, partner in zip(range(count), partners + np.stack(both, 1).ravel().tolist(), strict=False):
            items[at], items[partner] = items[partner], items[at]
        return np.array(items, int64)


class State:
    def __init__(self, seed: int, words: Array) -> None:
        self.seed, self.words = seed, words

    def current_seed(self) -> int:
        return self.seed


default = Generator()


def drawn(kind: str, shape: tuple[int, ...], dtype: DType, seed: int, bound: int) -> Array:
    generator, count = default, math.prod(shape)
    if seed:
        generator = object.__new__(Generator)
        generator.set_state(State(seed, twister.from_word(seed)))
    if kind == "permutation":
        return generator.permutation(count)
    flat: Array = getattr(generator, kind)(count, bound if kind == "below" else dtype)
    return flat.reshape(shape)
