"""`paddle.metric`."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import InputError, UnsupportedError
from oarlock.ir.dtypes import Array, float32, int64
from oarlock.ir.graph import Value
from oarlock.ops import ranking
from oarlock.ops.arguments import Ints, need_rank
from oarlock.ops.elementwise import cast, equal
from oarlock.ops.reshaping import unsqueeze
from oarlock.paddle.api import api
from oarlock.paddle.checks import asserted, require_choice, require_type
from oarlock.paddle.missing import also_named, lazily
from oarlock.paddle.tensor.classes import Tensor
from oarlock.paddle.tensor.creation import assign


@api
def _accuracy(input: Value, label: Value, k: Ints) -> tuple[Value, Value, Value]:
    need_rank(input, 2, "the input")
    return ranking.accuracy(*ranking.top_k(input, k), label)


def accuracy(
    input: Any, label: Any, k: Any = 1, correct: Any = None, total: Any = None, name: str | None = None
) -> Any:
    """The share of rows whose label is among their k best. `correct` and `total` receive the two counts."""
    share, *counts = _accuracy(input, label, k)
    for count, receiver in zip(counts, (correct, total), strict=True):
        if receiver is not None:
            assign(count, receiver)
    return share


@api
def _hits(pred: Value, label: Value, k: int) -> Value:
    if label.ndim < pred.ndim:
        label = unsqueeze(label, -1)
    elif label.shape[-1] != 1:
        label = ranking.argmax(label, -1, keepdims=True)
    return cast(equal(ranking.top_k(pred, k)[1], cast(label, int64)), float32)


class Metric(abc.ABC):
    """A figure gathered over batches: `compute` works on tensors, and `update` takes its results."""

    def compute(self, *args: Any) -> Any:
        return args

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def accumulate(self) -> Any: ...

    @abc.abstractmethod
    def reset(self) -> None: ...

    @abc.abstractmethod
    def name(self) -> Any: ...


class Accuracy(Metric):
    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self.maxk = topk, max(topk)
        stem = name or "acc"
        self._names = [f"{stem}_top{k}" for k in topk] if self.maxk != 1 else [stem]
        self.reset()

    def compute(self, pred: Any, label: Any, *args: Any) -> Any:
        """1 where a row's n-th best is its label. A label may be an index or one-hot."""
        return _hits(pred, label, min(self.maxk, pred.shape[-1]) if pred.shape[-1] > 0 else self.maxk)

    def update(self, correct: Any, *args: Any) -> float | list[float]:
        """Adds a batch, and gives that batch's accuracy."""
        hits = np.asarray(correct)
        rows, found = (
            int(np.prod(hits.shape[:-1])),
            [float(hits[..., :k].sum(dtype=float)) for k in self.topk],
        )
        self.total = [before + now for before, now in zip(self.total, found, strict=True)]
        self.count = [before + rows for before in self.count]
        return self._shares(found, rows)

    def reset(self) -> None:
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def accumulate(self) -> float | list[float]:
        return self._shares(self.total, self.count[0])

    def name(self) -> list[str]:
        return self._names

    @staticmethod
    def _shares(found: Sequence[float], rows: int) -> float | list[float]:
        shares = [hits / max(rows, 1) for hits in found]
        return shares[0] if len(shares) == 1 else shares


def _arrays(preds: Any, labels: Any) -> tuple[Array, Array]:
    require_type("preds", preds, Tensor, np.ndarray, error=InputError)
    require_type("labels", labels, Tensor, np.ndarray, error=InputError)
    return np.asarray(preds), np.asarray(labels).ravel()


class Precision(Metric):
    """Of two classes, from the probability of class 1."""

    tp: int
    fp: int

    def __init__(self, name: str = "precision") -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        scores, truth = _arrays(preds, labels)
        hits = truth[np.floor(scores.ravel() + 0.5) == 1] == 1
        self.tp, self.fp = self.tp + int(hits.sum()), self.fp + int((~hits).sum())

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)

    def reset(self) -> None:
        self.tp = self.fp = 0

    def name(self) -> str:
        return self._name


class Recall(Metric):
    """Of two classes. As in Paddle, exactly 0.5 counts as class 0 here, and as class 1 in `Precision`."""

    tp: int
    fn: int

    def __init__(self, name: str = "recall") -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        scores, truth = _arrays(preds, labels)
        hits = np.rint(scores.ravel()[truth == 1]) == 1
        self.tp, self.fn = self.tp + int(hits.sum()), self.fn + int((~hits).sum())

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)

    def reset(self) -> None:
        self.tp = self.fn = 0

    def name(self) -> str:
        return self._name


class Auc(Metric):
    """The area under the ROC curve, from rows of both classes' probabilities."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        require_choice("curve", curve, ["ROC"], UnsupportedError)
        self._num_thresholds, self._name = num_thresholds, name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        scores, truth = _arrays(preds, labels)
        buckets = (scores[:, 1] * self._num_thresholds).astype(int)
        asserted(((buckets >= 0) & (buckets <= self._num_thresholds)).all(), "preds", "lie in [0, 1]", preds)
        np.add.at(self._stat_pos, buckets[truth != 0], 1)
        np.add.at(self._stat_neg, buckets[truth == 0], 1)

    def accumulate(self) -> float:
        """The share of pairs in which the positive sample scores higher, with a tie as half."""
        beaten = np.cumsum(self._stat_neg) - self._stat_neg / 2
        pairs = self._stat_pos.sum() * self._stat_neg.sum()
        return np.float64(self._stat_pos @ beaten / pairs) if pairs else 0.0

    def reset(self) -> None:
        self._stat_pos, self._stat_neg = np.zeros((2, self._num_thresholds + 1))

    def name(self) -> str:
        return self._name


__getattr__ = lazily(__name__)


also_named(__name__, "metrics")
