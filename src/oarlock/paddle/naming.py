"""Names made unique by a count for each key, which is how Paddle names layers and parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class UniqueNameGenerator:
    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self.ids: Counter[str] = Counter()

    def generate(self, key: str) -> str:
        self.ids[key] += 1
        return f"{self.prefix}{key}_{self.ids[key] - 1}"

    __call__ = generate


class _Current:
    generator = UniqueNameGenerator()
    claimed: set[str] = set()  # noqa: RUF012


def generate(key: str) -> str:
    return _Current.generator(key)


def claim(name: str) -> bool:
    """Takes a name that a user chose for a parameter. False if it was taken before."""
    free = name not in _Current.claimed
    _Current.claimed.add(name)
    return free


def forget_claims() -> None:
    _Current.claimed = set()


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: set[str] | None = None
) -> tuple[UniqueNameGenerator, set[str]]:
    before = _Current.generator, _Current.claimed
    _Current.generator = new_generator or UniqueNameGenerator()
    _Current.claimed = set() if new_para_name_checker is None else new_para_name_checker
    return before


@contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Counts from 0 again inside the block. Text is a prefix for every name."""
    given = new_generator.decode() if isinstance(new_generator, bytes) else new_generator
    before = switch(UniqueNameGenerator(given) if isinstance(given, str) else given)
    try:
        yield
    finally:
        switch(*before)
