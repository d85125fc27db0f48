"""Losses as layers."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from oarlock.ir.guards import need
from oarlock.paddle.nn.functional import hierarchy, loss, margins, sequences
from oarlock.paddle.nn.layer.applied import layer_of
from oarlock.paddle.nn.layer.layers import Layer


def _ctc_loss(
    log_probs: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    norm_by_times: bool = False,
    *,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    lengths = input_lengths, label_lengths
    return sequences.ctc_loss(log_probs, labels, *lengths, blank, reduction, norm_by_times, zero_infinity)


BCELoss = layer_of("BCELoss", loss.binary_cross_entropy, "weight reduction")
BCEWithLogitsLoss = layer_of(
    "BCEWithLogitsLoss", loss.binary_cross_entropy_with_logits, "weight reduction pos_weight"
)
CrossEntropyLoss = layer_of(
    "CrossEntropyLoss",
    loss.cross_entropy,
    "weight ignore_index reduction soft_label axis use_softmax label_smoothing",
)
GaussianNLLLoss = layer_of("GaussianNLLLoss", loss.gaussian_nll_loss, "full epsilon reduction")
KLDivLoss = layer_of("KLDivLoss", loss.kl_div, "reduction log_target")
L1Loss = layer_of("L1Loss", loss.l1_loss, "reduction")
MSELoss = layer_of("MSELoss", loss.mse_loss, "reduction")
MultiLabelSoftMarginLoss = layer_of(
    "MultiLabelSoftMarginLoss", loss.multi_label_soft_margin_loss, "weight reduction"
)
NLLLoss = layer_of("NLLLoss", loss.nll_loss, "weight ignore_index reduction")
PoissonNLLLoss = layer_of("PoissonNLLLoss", loss.poisson_nll_loss, "log_input full epsilon reduction")
SmoothL1Loss = layer_of("SmoothL1Loss", loss.smooth_l1_loss, "reduction delta is_huber")
SoftMarginLoss = layer_of("SoftMarginLoss", loss.soft_margin_loss, "reduction")

CosineEmbeddingLoss = layer_of("CosineEmbeddingLoss", margins.cosine_embedding_loss, "margin reduction")
HingeEmbeddingLoss = layer_of("HingeEmbeddingLoss", margins.hinge_embedding_loss, "margin reduction")
MarginRankingLoss = layer_of("MarginRankingLoss", margins.margin_ranking_loss, "margin reduction")
MultiLabelMarginLoss = layer_of("MultiLabelMarginLoss", margins.multi_label_margin_loss, "reduction")
MultiMarginLoss = layer_of("MultiMarginLoss", margins.multi_margin_loss, "p margin weight reduction")
TripletMarginLoss = layer_of(
    "TripletMarginLoss", margins.triplet_margin_loss, "margin p epsilon swap reduction"
)
TripletMarginWithDistanceLoss = layer_of(
    "TripletMarginWithDistanceLoss",
    margins.triplet_margin_with_distance_loss,
    "distance_function margin swap reduction",
)

CTCLoss = layer_of("CTCLoss", _ctc_loss, "blank reduction zero_infinity")
RNNTLoss = layer_of("RNNTLoss", sequences.rnnt_loss, "blank fastemit_lambda reduction")


class HSigmoidLoss(Layer):
    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        need(is_custom or num_classes >= 2, "num_classes must be at least 2, got {}", num_classes)
        self._num_classes, nodes = num_classes, num_classes - (not is_custom)
        self.weight = self.create_parameter([nodes, feature_size], weight_attr)
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(self, input: Any, label: Any, path_table: Any = None, path_code: Any = None) -> Any:
        return hierarchy.hsigmoid_loss(
            input, label, self._num_classes, self.weight, self.bias, path_table, path_code
        )


class AdaptiveLogSoftmaxWithLoss(Layer):
    """As in Paddle, the tails' weights are in `tail_weights` and not among the parameters."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Any,
        weight_attr: Any = None,
        bias_attr: Any = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, [*cutoffs, n_classes]
        rising = all(low < high == int(high) for low, high in pairwise([0, *self.cutoffs]))
        need(rising, "the cutoffs must be rising integers in [1, {}), got {}", n_classes, cutoffs)
        scores = self.cutoffs[0] + len(self.cutoffs) - 1
        self.head_weight = self.create_parameter([in_features, scores], weight_attr)
        self.head_bias = self.create_parameter([scores], bias_attr, is_bias=True) if head_bias else None
        self.tail_weights = []
        for level, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**level), high - low
            self.tail_weights.append([self.create_parameter(shape, weight_attr) for shape in pairwise(sizes)])

    def forward(self, input: Any, label: Any) -> Any:
        weights = self.head_weight, self.tail_weights
        return hierarchy.adaptive_log_softmax_with_loss(input, label, *weights, self.cutoffs, self.head_bias)

    def log_prob(self, input: Any) -> Any:
        return hierarchy.adaptive_log_prob(input, self.head_weight, self.tail_weights, self.head_bias)

    def predict(self, input: Any) -> Any:
        return self.log_prob(input).argmax(1)
