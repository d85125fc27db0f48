"""Activations, convolutions, pools, norms and resizing, against real Paddle."""

from tests import parity

ACTIVATIONS = parity.snippets_in(
    """
    x = f(3, 8, low=-8, high=8); [g(x) for g in (F.relu, F.relu6, F.elu, F.celu, F.selu, F.gelu, F.silu, F.swish, F.mish)]
    x = f(3, 8, low=-8, high=8); [g(x) for g in (F.hardswish, F.hardsigmoid, F.hardtanh, F.hardshrink, F.leaky_relu, F.glu)]
    x = f(3, 8, low=-30, high=30); [g(x) for g in (F.softplus, F.log_sigmoid, F.sigmoid, F.tanh, F.softsign, F.softshrink)]
    x = f(3, 8); [g(x) for g in (F.tanhshrink, F.thresholded_relu, F.swiglu, F.softmax, F.log_softmax)], F.swiglu(x, f(3, 8))
    x = f(2, 4, 3); [g()(x) for g in (nn.ReLU, nn.ReLU6, nn.Sigmoid, nn.Tanh, nn.Hardswish, nn.Hardsigmoid, nn.Swish, nn.Silu, nn.Mish, nn.Softsign, nn.Tanhshrink, nn.LogSigmoid, nn.Softmax2D, nn.Identity)]
    x = f(2, 4, 3); [g(0.7)(x) for g in (nn.ELU, nn.CELU, nn.LeakyReLU, nn.Hardshrink, nn.Softshrink, nn.ThresholdedReLU, nn.Softplus)]
    x = f(2, 4, 3); nn.GELU(True)(x), nn.GELU("tanh")(x), nn.GLU(dim=1)(x), nn.SELU(1.5, 2)(x), nn.Hardtanh(0, 1)(x), nn.Softmax(0)(x), nn.LogSoftmax(1)(x)
    x = t([-1.0, -0.5, 0.0, 0.5, 1.0], grad=True); [g(x) for g in (F.softplus, F.log_sigmoid, F.hardshrink, F.softshrink, F.hardtanh, F.elu, F.selu, F.leaky_relu)]
    F.softplus(f(9), 2, 1), F.thresholded_relu(f(9), 0.5, 3.0), F.softmax(input=f(2, 3), dim=0, dtype="float64").astype("float32")
    F.log_softmax(f(3, 4) * 100), F.log_softmax(t([[1e30, -1e30, 100.0]]))
    F.maxout(f(2, 4, 2, 3), 2), nn.Maxout(3, -1)(f(2, 2, 2, 6))
    F.prelu(f(2, 3, 4), f(3)), F.prelu(f(2, 3, 4), f(4), "NLC"), nn.PReLU(init=0.1)(f(5))
    F.rrelu(f(9), 0.1, 0.3, False)
    nn.RReLU()(f(2, 9))  # eager
    F.gumbel_softmax(f(3, 4), 0.5), F.gumbel_softmax(c(3, 4), hard=True, axis=0)  # eager
    x = c(6); F.leaky_relu_(x); F.elu_(x); F.tanh_(x); y = x.clone(); F.softmax_(x); z = c(4); F.relu_(z); F.hardtanh_(z); x, y, z  # eager
    F.celu(c(2), 0)  # raises
    F.selu(c(2), 0.5)  # raises
    F.prelu(c(2, 3), c(2))  # raises
    F.rrelu(c(2), 0, 1)  # raises
    F.glu(c(3))  # raises
    """,
)

CONVOLUTIONS = parity.snippets_in(
    """
    F.conv1d(f(2, 4, 9), f(6, 2, 3), f(6), 2, [1, 2], 2, 2), F.conv1d(f(2, 9, 4), f(3, 4, 2), padding="same", data_format="NLC")
    F.conv2d(f(1, 5, 6, 2), f(3, 2, 3, 2), f(3), padding=[[0, 0], [1, 2], [0, 1], [0, 0]], data_format="NHWC")
    F.conv3d(f(2, 4, 5, 4, 5), f(4, 2, 2, 3, 2), f(4), [2, 1, 2], [1, 0, 0, 1, 2, 1], [2, 1, 1], 2)
    F.conv3d(f(1, 4, 5, 3, 2), f(3, 2, 3, 3, 2), stride=2, padding="SAME", data_format="NDHWC")
    F.conv1d_transpose(f(2, 4, 5), f(4, 3, 3), f(6), 2, [1, 0], 1, 2), F.conv1d_transpose(f(1, 2, 4), f(2, 1, 3), stride=2, output_size=10)
    F.conv2d_transpose(f(1, 4, 3, 4), f(4, 1, 3, 2), None, 2, 1, 1, 2, 4), F.conv2d_transpose(f(1, 2, 3, 3), f(2, 1, 2, 2), stride=2, output_size=7)
    F.conv3d_transpose(f(2, 4, 3, 2, 3), f(4, 2, 3, 2, 2), f(4), [2, 1, 2], [1, 0, 1], [1, 0, 0], 2, [2, 1, 1])
    F.conv3d_transpose(f(1, 2, 2, 3, 2), f(2, 3, 3, 2, 2), stride=2, output_size=[6, 4, 7], data_format="NDHWC")
    nn.Conv1D(2, 4, 3, padding=1, padding_mode="circular")(f(2, 2, 5)), nn.Conv3D(2, 2, 2, groups=2, bias_attr=False)(f(1, 2, 3, 3, 3))
    nn.Conv2D(2, 3, (3, 2), padding=2, padding_mode="reflect", data_format="NHWC")(f(1, 4, 5, 2))
    nn.Conv1DTranspose(2, 4, 3, 2, 1, 1, 2, 3)(f(1, 2, 4)), nn.Conv2DTranspose(2, 3, 3, 2)(f(1, 2, 3, 3), [8, 7]), nn.Conv3DTranspose(1, 2, 2)(f(1, 1, 2, 2, 2))
    F.conv2d_transpose(c(1, 1, 2, 2), c(1, 1, 2, 2), stride=2, output_padding=2)  # raises
    nn.Conv2D(3, 4, 1, groups=2)  # raises
    nn.Conv2D(3, 4, [1, 2, 3])  # raises
    nn.Conv2D(3, 4, 1, padding=[1, 1], padding_mode="reflect")  # raises
    F.conv2d(c(1, 2, 4, 4), c(1, 2, 1, 1), padding=-1)  # raises
    F.conv1d(c(1, 2, 4), c(1, 2, 1), data_format="NCHW")  # raises
    F.conv2d_transpose(c(1, 1, 2, 2), c(1, 1, 2, 2), stride=2, output_padding=1, output_size=5)  # raises
    """,
)

POOLS = parity.snippets_in(
    """
    x = f(2, 2, 8); F.avg_pool1d(x, 3, 2, 1), nn.AvgPool1D(3, 2, 1, False, True)(x), nn.MaxPool1D(3, 2, [1, 0], ceil_mode=True)(x), F.max_pool1d(x, 3, 2, 1, True)
    x = f(1, 2, 6, 7); nn.AvgPool2D(3, 2, 1, True, False)(x), F.avg_pool2d(x, 2, divisor_override=3), nn.MaxPool2D([3, 2], 2, "SAME")(x), F.max_pool2d(x, 3, 2, 1, True, True)
    x = f(1, 2, 5, 4, 5); nn.AvgPool3D(3, 2, 1)(x), F.avg_pool3d(x, 2, 2, [1, 0, 1], True, False), nn.MaxPool3D([3, 2, 2], 2, 1)(x), F.max_pool3d(x, 2, return_mask=True)
    F.avg_pool2d(f(1, 4, 5, 2), 2, data_format="NHWC"), F.max_pool3d(f(1, 4, 3, 4, 2), 2, padding="same", data_format="NDHWC")
    x = f(2, 2, 7); nn.AdaptiveAvgPool1D(3)(x), nn.AdaptiveMaxPool1D(4, True)(x), F.adaptive_max_pool1d(x, 1)
    x = f(1, 2, 5, 7); nn.AdaptiveAvgPool2D([None, 3])(x), F.adaptive_avg_pool2d(x, 3, "NHWC"), nn.AdaptiveMaxPool2D(3, return_indices=True)(x), F.adaptive_max_pool2d(x, 1)
    x = f(1, 2, 5, 4, 3); nn.AdaptiveAvgPool3D([3, None, 2])(x), F.adaptive_avg_pool3d(x, 1), nn.AdaptiveMaxPool3D(2, True)(x)
    F.max_pool2d(t(np.ones((1, 1, 4, 4), "float32"), grad=True), 3, 1, 1, True)
    nn.LPPool1D(3, 3, 2, 1)(pos(1, 2, 8)), nn.LPPool2D(2, 3, 2, ceil_mode=True)(f(1, 2, 6, 5)), F.lp_pool2d(c(1, 2, 4, 4), float("inf"), 2)
    nn.MaxUnPool1D(2)(*F.max_pool1d(f(1, 2, 6), 2, return_mask=True)), nn.MaxUnPool3D(2)(*F.max_pool3d(f(1, 2, 2, 4, 2), 2, return_mask=True), [3, 4, 2])
    F.max_unpool2d(*F.max_pool2d(f(1, 2, 5, 4), 2, return_mask=True), 2, output_size=[5, 4])
    nn.FractionalMaxPool2D([3, 4], random_u=0.3, return_mask=True)(f(1, 2, 8, 9)), F.fractional_max_pool2d(f(1, 1, 9, 9), 4, 2, 0.6)
    nn.FractionalMaxPool3D(2, random_u=0.8)(f(1, 1, 5, 4, 7))
    F.max_pool2d(c(1, 4, 4, 1), 2, return_mask=True, data_format="NHWC")  # raises
    F.avg_pool2d(c(1, 1, 4, 4), 2, padding="VALID", ceil_mode=True)  # raises
    F.avg_pool1d(c(1, 1, 4), 0)  # raises
    """,
)

NORMS = parity.snippets_in(
    """
    m = nn.BatchNorm2D(3, 0.8); y = m(f(2, 3, 2, 2)); m.eval(); y, m(f(2, 3, 2, 2)), m._mean, m._variance  # eager
    nn.BatchNorm1D(3)(f(5, 3)), nn.BatchNorm1D(3, data_format="NLC")(f(2, 4, 3)), nn.BatchNorm3D(2, bias_attr=False)(f(2, 2, 2, 1, 2))  # eager
    nn.BatchNorm(3, "relu")(f(4, 3, 2, 2)), nn.BatchNorm(3, "hard_swish", is_test=True)(f(4, 3)), nn.BatchNorm2D(2, use_global_stats=True)(f(2, 2, 1, 2))  # eager
    m = nn.BatchNorm2D(3); m(f(1, 3, 1, 1)), m._mean
    F.batch_norm(f(2, 3, 4), c(3), pos(3, grad=False), f(3), f(3), epsilon=0.1)
    nn.LayerNorm([3, 4])(f(2, 3, 4)), F.layer_norm(f(2, 4), 4, f(4), None, 1e-3), nn.LayerNorm(4, eps=1e-4, bias=False)(f(2, 4))
    F.group_norm(f(2, 6, 3), 2, 0.1, f(6), f(6)), F.group_norm(f(2, 2, 3, 4), 2, 1e-5, f(4), f(4), "NHWC"), F.group_norm(f(2, 4, 2, 2), 2, f(4), f(4)), nn.GroupNorm(3, 6)(f(2, 6, 2, 2))
    nn.InstanceNorm1D(3)(f(2, 3, 5)), nn.InstanceNorm2D(2, 0.1)(f(2, 2, 3, 3)), nn.InstanceNorm3D(2, weight_attr=False, bias_attr=False)(f(1, 2, 2, 2, 2)), F.instance_norm(f(2, 3, 4), weight=f(3), bias=f(3))
    nn.LocalResponseNorm(3, 0.5)(f(2, 5, 2, 2)), F.local_response_norm(f(2, 3, 5), 4, 0.5, 0.5, 2.0, "NLC")
    F.normalize(f(3, 4)), F.normalize(f(3, 4), 1, 0), F.normalize(f(3, 4), 3, -1), F.normalize(c(2, 2) * 0)
    nn.SpectralNorm([3, 4, 2], 1, 2)(c(3, 4, 2))
    nn.BatchNorm2D(3)(c(2, 3))  # raises
    F.layer_norm(c(2, 3), 2)  # raises
    F.group_norm(c(2, 3, 2), 2)  # raises
    """,
)

RESIZING = parity.snippets_in(
    [
        f"x = f(1, 2, *{image}); [F.interpolate(x, mode={mode!r}, **a, **k) for a in {targets} for k in {ways}]"
        for mode, image in (
            ("linear", [5]),
            ("bilinear", [4, 5]),
            ("bicubic", [4, 5]),
            ("trilinear", [3, 4, 2]),
            ("nearest", [3, 4, 2]),
        )
        for targets in [[{"size": [7, 3, 2][: len(image)]}, {"scale_factor": 1.7}]]
        for ways in [[{}, {"align_mode": 1}, {"align_corners": mode != "nearest"}]]
    ]
    + list(
        parity.snippets_in("""
    F.interpolate(f(1, 2, 5, 7), [2, 3], mode="area"), F.upsample(f(1, 3, 4, 2), scale_factor=[2, 1.5], data_format="NHWC")
    F.interpolate(f(1, 2, 5, 7), scale_factor=1.5, mode="bilinear", recompute_scale_factor=True), F.interpolate(f(1, 1, 2, 2), t([3, 5]))
    [F.interpolate(f(1, 2, 9, 5), [4, 7], mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]
    x = f(1, 2, 3, 3); nn.Upsample([4, 5], mode="BILINEAR")(x), nn.UpsamplingNearest2D(scale_factor=2)(x), nn.UpsamplingBilinear2D(scale_factor=2)(x)
    [F.interpolate(c(1, 1, *[5] * n), [1] * n, mode=m) for n, m in ((1, "linear"), (2, "bicubic"), (3, "trilinear"), (3, "nearest"))]
    F.interpolate(f(1, 1, 2, 3), scale_factor=t([2.5, 2.0], grad=True), mode="bilinear"), F.upsample(f(1, 1, 2, 2), t([3.0, 4.0]))  # eager
    F.interpolate(i(1, 2, 3, 3, high=255, dtype="uint8"), [5, 5], mode="bilinear", align_corners=True)
    F.interpolate(c(1, 1, 2, 2))  # raises
    F.interpolate(c(1, 1, 2, 2), [3, 3], mode="linear")  # raises
    F.interpolate(c(1, 1, 2, 2), [3, 3], align_corners=1)  # raises
    F.grid_sample(f(1, 2, 3, 4), f(1, 2, 3, 2, low=-1.2, high=1.2), align_corners=False), F.grid_sample(f(1, 2, 3, 4, 2), f(1, 2, 1, 3, 3), padding_mode="border")
    F.affine_grid(f(2, 2, 3), [2, 1, 3, 4]), F.affine_grid(f(1, 3, 4), [1, 1, 2, 1, 3], False)
    F.unfold(f(2, 2, 5, 6), [2, 3], [2, 1], [1, 0, 0, 1], [1, 2]), nn.Unfold(2, 2, 1)(f(1, 1, 4, 4))
    F.fold(f(2, 8, 9), [4, 4], 2, 2, 1), nn.Fold([4, 5], [2, 2], 2)(f(1, 4, 6))
    nn.PixelShuffle(2)(f(1, 8, 2, 3)), nn.PixelUnshuffle(2, "NHWC")(f(1, 4, 2, 3)), nn.ChannelShuffle(2)(f(1, 6, 1, 2)), F.temporal_shift(f(4, 9, 1, 2), 2)
    F.pixel_shuffle(c(1, 4, 2, 2), 2.0)  # raises
    """)
    ),
)

COMMON = parity.snippets_in(
    """
    nn.Linear(3, 2)(f(4, 3)), F.linear(f(3), f(3, 2)), nn.Bilinear(3, 2, 4)(f(5, 3), f(5, 2)), nn.Flatten()(f(2, 3, 2))
    nn.Unflatten(1, [2, -1])(f(2, 6))
    nn.Embedding(5, 3, -1)(i(2, 6, high=5)), F.embedding(i(7, high=3), f(4, 2), 1, scale_grad_by_freq=True)
    w = c(5, 3); F.embedding(t([0, 3, 3]), w, max_norm=1.0), w  # eager
    F.embedding(t([5]), c(5, 2))  # raises
    F.one_hot(i(2, 3, high=4), 5), F.sequence_mask(i(3, high=5), 6, "float32"), F.label_smooth(f(2, 4), pos(1, 4, grad=False), 0.2), F.label_smooth(f(2, 4))
    F.one_hot(i(6)), F.sequence_mask(i(2, 2))  # eager
    x = f(1, 2, 3, 4); [F.pad(x, [1, 2, 2, 0], mode, 1.5) for mode in ("constant", "reflect", "replicate", "circular")]
    x = f(1, 2, 3, 4); F.pad(x, [1, 0]), F.pad(x, [0, 1, 1, 0, 2, 0, 0, 3]), F.pad(x, [0, 1, 1, 0, 2, 0, 0, 3], pad_from_left_axis=False), F.pad(x, [1, 0, 0, 2], data_format="NHWC")
    F.pad(f(1, 2, 3), t([1, 2], "int32"), "reflect"), F.pad(f(2, 3), [1, 0, 0, 2]), F.zeropad2d(f(1, 1, 2, 2), [1, 0, 0, 1])
    nn.Pad1D(1, "replicate")(f(1, 2, 3)), nn.Pad2D([1, 0, 2, 1], value=2)(f(1, 1, 2, 2)), nn.Pad3D(1, "circular", data_format="NDHWC")(f(1, 2, 2, 2, 1))
    x = f(1, 1, 3, 3); nn.ZeroPad2D(1)(x), nn.ConstantPad2D(1, 2.0)(x), nn.ReflectionPad2d(1)(x), nn.ReplicationPad3D(1)(x[None]), nn.CircularPad1D(2)(x[0])
    F.pad(c(1, 2, 3), [1, 1], "edge")  # raises
    nn.CosineSimilarity()(f(3, 4), f(3, 1)), F.cosine_similarity(f(3, 4), f(3, 4), 0), nn.PairwiseDistance(3, keepdim=True)(f(3, 4), f(4))
    F.pairwise_distance(t([[1.0, 1.0, -1.0]], grad=True), t([0.0]), np.inf, 0.0)
    nn.Dropout(0.3)(f(4, 9)), F.dropout(f(9), 0.4, mode="downscale_in_infer"), F.dropout(f(3, 4), axis=1), F.dropout(f(3), 1)  # eager
    nn.Dropout2D()(f(2, 4, 1, 2)), nn.Dropout3D(data_format="NDHWC")(f(2, 1, 1, 2, 4)), F.dropout1d(f(2, 6, 2)), nn.AlphaDropout()(f(9)), nn.FeatureAlphaDropout(0.3)(f(2, 4, 2))  # eager
    F.dropout(f(2, 5), training=False), F.dropout(f(2, 5), 0.2, training=False, mode="downscale_in_infer")
    F.dropout(c(2), 1.5)  # raises
    F.dropout(c(2), "half")  # raises
    """,
)


test_a_snippet_matches_paddle = parity.test_of(
    ACTIVATIONS + CONVOLUTIONS + POOLS + NORMS + RESIZING + COMMON, modes="eager static"
)
