"""`paddle.reader`: a reader is a function that gives an iterator of samples."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from oarlock.paddle.checks import require
from oarlock.paddle.missing import lazily

__getattr__ = lazily(__name__)


def batch(
    reader: Callable[[], Iterable[Any]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Any]]]:
    require(batch_size > 0, "batch_size", "be positive", batch_size)

    def batches() -> Iterator[list[Any]]:
        samples = iter(reader())
        while (group := list(itertools.islice(samples, batch_size))) and (
            len(group) == batch_size or not drop_last
        ):
            yield group

    return batches
