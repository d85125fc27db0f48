"""The 147 operators of the 301 models in PaddlePaddle's GraphNet data set are known in both formats."""

import oarlock.ops  # noqa: F401 (registers the operators)
from oarlock.ops.spelling import LEGACY, PIR

COMMONEST_FIRST = """
add full_int_array full matmul reshape scale slice transpose conv2d unsqueeze cast softmax assign multiply
subtract relu batch_norm flatten pool2d dropout layer_norm concat gelu stack equal depthwise_conv2d divide
shape64 embedding tanh cumsum squeeze arange full_like sigmoid hardsigmoid not_equal greater_than sum mean
pow nearest_interp clip floor uniform meshgrid hardswish minimum tile assign_value maximum one_hot
split_with_num sqrt where max topk gather_nd prod share_data gather min strided_slice expand
full_with_tensor split exp floor_divide set_value abs log bilinear_interp elementwise_pow less_than cos
numel sin index_select scatter swish p_norm relu6 set_value_with_tensor bce_loss less_equal nonzero pad3d
sigmoid_cross_entropy_with_logits greater_equal einsum roll index_sample roi_align triu bitwise_not bmm
conv2d_transpose generate_proposals square cross_entropy_with_softmax distribute_fpn_proposals grid_sample
logical_and reciprocal remainder all any diag group_norm logical_not masked_select randint add_n expand_as
leaky_relu linear_interp logical_or mean_all bitwise_and bitwise_or deformable_conv fft_r2c flip isnan
linspace depthwise_conv2d_transpose masked_fill pad prior_box rsqrt silu argsort bicubic_interp
broadcast_tensors ceil elu huber_loss index_put prelu real repeat_interleave rnn swiglu sync_batch_norm
take_along_axis tril yolo_box
"""
# The legacy format has one operator for these and another.
SHARED = {"full_int_array": "fill_constant", "shape64": "shape", "tril": "tril_triu", "triu": "tril_triu"}


def test_each_is_known_in_both_formats():
    names = set(COMMONEST_FIRST.split())
    assert len(names) == 147 and names <= PIR.keys()
    in_legacy = {entry.function for entry, _ in LEGACY.values()}
    assert {name for name in names if PIR[name][0].function not in in_legacy} <= SHARED.keys()
    assert set(SHARED.values()) <= LEGACY.keys()
