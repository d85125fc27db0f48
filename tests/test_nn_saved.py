"""The layers' operators, saved by real Paddle in both formats and run on cpu."""

from tests import saving

test_a_saved_operator_matches_paddle = saving.test_of("""
    x, y = c(3, 4), c(3, 4, low=0, high=1); F.binary_cross_entropy(F.sigmoid(x), y), F.binary_cross_entropy_with_logits(x, y, None, "none", y), F.smooth_l1_loss(x, y, "none", 0.5)  # pir
    x, y = c(5, 4), i(5, 1, high=4); F.cross_entropy(x, y, ignore_index=1), F.softmax_with_cross_entropy(x, F.softmax(-x), True), F.nll_loss(x, y[:, 0])  # pir
    x, y = c(3, 1, low=0, high=1), c(3, 1, low=0, high=1); F.kl_div(x, y), F.log_loss(x, y), F.label_smooth(x)
    F.group_norm(c(2, 4, 3, 3), 2, 1e-5, c(4), c(4)), F.instance_norm(c(2, 3, 4, 4), weight=c(3), bias=c(3))
    F.interpolate(c(2, 3, 5), [9], mode="linear"), F.interpolate(c(1, 2, 4, 5), scale_factor=1.5, mode="bicubic"), F.interpolate(c(1, 2, 2, 3, 2), [3, 4, 5], mode="trilinear")
    paddle._C_ops.bilinear_interp(c(1, 1, 6, 8), t([5, 9], "int32"), None, None, "NCHW", -1, -1, -1, [1.7, 1.3], "bilinear", False, 0)  # pir
    F.interpolate(c(1, 1, 100, 37), scale_factor=t(1.05))
    F.swiglu(c(3, 8)), F.swiglu(c(3, 4), c(3, 4))  # pir
    x = c(3, 9); [g(x) for g in (F.celu, F.selu, F.hardtanh, F.hardshrink, F.softshrink, F.tanhshrink, F.thresholded_relu, F.softsign, F.softplus, F.log_sigmoid, F.mish)]  # pir
    x = c(2, 4, 4, 4); F.maxout(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2), F.temporal_shift(x, 2), F.fold(F.unfold(x, 2).reshape([2, 16, 9]), 4, 2)
    x = c(1, 2, 4, 4, 4); F.conv3d(x, c(3, 2, 2, 2, 2), padding=1), F.conv3d_transpose(x, c(16).reshape([2, 1, 2, 2, 2]), stride=2), F.avg_pool3d(x, 2), F.max_pool3d(x, 2, return_mask=True)[1]
    y, at = F.max_pool2d(c(1, 2, 4, 6), 2, return_mask=True); at, F.max_unpool2d(y, at, 2), F.fractional_max_pool2d(c(1, 2, 7, 7), 3, random_u=0.4)
    paddle._C_ops.mish(c(3, 9), 0.5)  # pir
    F.affine_grid(c(2, 2, 3), [2, 1, 3, 4])
""")
