"""`paddle.nn.functional`. Each name is imported on first use."""

from oarlock.paddle.missing import lazily

_HOMES = {
    "nn.functional.activation": "celu elu elu_ gelu glu gumbel_softmax hardshrink hardsigmoid hardswish hardtanh "
    "hardtanh_ leaky_relu leaky_relu_ log_sigmoid log_softmax logsigmoid maxout mish "
    "prelu relu relu6 relu_ rrelu selu sigmoid silu softmax softmax_ softplus "
    "softshrink softsign swiglu swish tanh tanh_ tanhshrink thresholded_relu "
    "thresholded_relu_",
    "nn.functional.attention": "scaled_dot_product_attention",
    "nn.functional.common": "bilinear embedding label_smooth linear one_hot pad sequence_mask zeropad2d",
    "nn.functional.conv": "conv1d conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose",
    "nn.functional.distance": "cosine_similarity pairwise_distance",
    "nn.functional.dropping": "alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout",
    "nn.functional.flash_attention": "flash_attn_qkvpacked",
    "nn.functional.hierarchy": "adaptive_log_softmax_with_loss hsigmoid_loss",
    "nn.functional.loss": "binary_cross_entropy binary_cross_entropy_with_logits cross_entropy dice_loss "
    "gaussian_nll_loss kl_div l1_loss log_loss mse_loss multi_label_soft_margin_loss "
    "nll_loss poisson_nll_loss sigmoid_focal_loss smooth_l1_loss soft_margin_loss "
    "softmax_with_cross_entropy square_error_cost",
    "nn.functional.margins": "class_center_sample cosine_embedding_loss hinge_embedding_loss margin_cross_entropy "
    "margin_ranking_loss multi_label_margin_loss multi_margin_loss npair_loss "
    "triplet_margin_loss triplet_margin_with_distance_loss",
    "nn.functional.norm": "batch_norm group_norm instance_norm layer_norm local_response_norm normalize "
    "rms_norm",
    "nn.functional.pooling": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
    "adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d "
    "fractional_max_pool2d fractional_max_pool3d lp_pool1d lp_pool2d max_pool1d "
    "max_pool2d max_pool3d max_unpool1d max_unpool2d max_unpool3d",
    "nn.functional.sequences": "ctc_loss gather_tree rnnt_loss",
    "nn.functional.vision": "affine_grid channel_shuffle fold grid_sample interpolate pixel_shuffle "
    "pixel_unshuffle temporal_shift unfold upsample",
}
__all__ = " ".join(_HOMES.values()).split()
__getattr__ = lazily(__name__, **_HOMES)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
