"""Which saved tensors are copied before they are overwritten.

A gradient normally reads the memory of a saved tensor, as in Paddle: an in-place operator on it makes `backward` raise,
and an optimizer step changes the gradient. The calls listed here save a tensor that Paddle does not, usually because
Paddle composes them of several operators and saves an intermediate result. A write to such a tensor has no effect.
"""

from __future__ import annotations

from collections.abc import Sequence

_INPUTS = """
    _attended _gaussian_nll_loss _sort _weights _while_running adaptive_log_prob adaptive_log_softmax_with_loss
    atan2 cdist corrcoef cov cross_entropy ctc_loss dice_loss eigvalsh einsum erfinv getitem hinge_embedding_loss
    inverse l1_loss log_softmax margin_ranking_loss mse_loss msort multi_label_margin_loss multi_margin_loss
    nan_to_num nanmean nansum pairwise_distance pdist poisson_nll_loss quantile reciprocal rnnt_loss rsqrt selu
    setitem sinc smooth_l1_loss soft_margin_loss softmax_with_cross_entropy square_error_cost std take trapezoid var
    vecdot
"""
_OUTPUTS = """
    _triplet_loss adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d cell_step clip corrcoef cummax cummin
    eigvalsh elementwise_pow hardtanh instance_norm max_pool1d max_pool2d max_pool3d maximum minimum softsign
    svdvals tan
"""
_ALL_INPUTS, _ALL_OUTPUTS = frozenset(_INPUTS.split()), frozenset(_OUTPUTS.split())
_INPUT_INDICES = {
    "_whole_sequence": (0, 3, 4),
    "binary_cross_entropy_with_logits": (3,),
    "npair_loss": (2,),
    "cell_step": (4, 5, 6),
    "clip": (1, 2),
    **dict.fromkeys(
        (
            "conv1d",
            "ldexp",
            "masked_fill",
            "masked_scatter",
            "put_along_axis",
            "scale",
            "solve",
            "take_along_axis",
        ),
        (1,),
    ),
}


def is_copied_on_write(call_name: str, index: int, differentiable: Sequence[bool], is_traced: bool) -> bool:
    """`index` counts the inputs and then the outputs. `differentiable` has an entry for each input.

    A call that is not traced saves the integer tensors that Paddle reads once, as axes or sizes.
    """
    if index >= len(differentiable):
        return call_name in _ALL_OUTPUTS
    is_attribute = not is_traced and not differentiable[index]
    return is_attribute or call_name in _ALL_INPUTS or index in _INPUT_INDICES.get(call_name, ())
