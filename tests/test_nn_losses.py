"""Losses, against real Paddle."""

from tests import parity

_EACH = '[({}) for r in ("mean", "sum", "none")]'

REDUCTIONS = parity.snippets_in(
    [
        _EACH.format(call)
        for call in parity.snippets_in("""
    nn.CrossEntropyLoss(reduction=r)(f(5, 4), t([0, 3, -100, 1, 1]))
    F.cross_entropy(f(2, 4, 3), i(2, 3, high=4), pos(4, grad=False), 1, r, axis=1)
    F.cross_entropy(f(5, 4), i(5, 1, high=4), None, 2, r)
    F.cross_entropy(f(5, 4), F.softmax(c(5, 4)), pos(4, grad=False), reduction=r, soft_label=True)
    F.cross_entropy(f(5, 4), pos(5, 4), reduction=r, soft_label=True)
    F.cross_entropy(f(5, 4), i(5, high=4), reduction=r, label_smoothing=0.2)
    F.cross_entropy(F.softmax(f(5, 4)), i(5, high=4), reduction=r, use_softmax=False)
    nn.NLLLoss(pos(4, grad=False), 1, r)(f(5, 4), i(5, high=4)), F.nll_loss(f(2, 3, 4), i(2, 4, high=3), reduction=r)
    nn.BCELoss(pos(4, grad=False), r)(F.sigmoid(f(3, 4)), f(3, 4, low=0, high=1))
    nn.BCEWithLogitsLoss(pos(4, grad=False), r, pos(4, grad=False))(f(3, 4, low=-30, high=30), f(3, 4, low=0, high=1))
    F.sigmoid_focal_loss(f(3, 4), b(3, 4).astype("float32"), pos(1), reduction=r)
    nn.L1Loss(r)(f(3, 4), f(4)), nn.MSELoss(r)(f(3, 4), f(3, 1)), nn.SmoothL1Loss(r, 0.7)(f(3, 4), f(3, 4)), F.smooth_l1_loss(f(6), f(6), r, 2.0, False)
    nn.KLDivLoss(r)(f(3, 4), f(3, 4)), F.kl_div(f(3, 4), f(3, 4), r, True), F.kl_div(f(3, 4), pos(3, 4), "batchmean")
    nn.PoissonNLLLoss(reduction=r)(f(3, 4), pos(3, 4)), F.poisson_nll_loss(pos(6), pos(6), False, True, reduction=r)
    nn.GaussianNLLLoss(True, 0.7, r)(f(3, 4), f(3, 4), pos(3)), nn.SoftMarginLoss(r)(f(6), i(6, high=2) * 2 - 1)
    nn.MultiLabelSoftMarginLoss(pos(4, grad=False), r)(f(3, 4), b(3, 4).astype("float32"))
    nn.MarginRankingLoss(0.5, r)(f(6), f(6), t([1.0, -1.0] * 3)), nn.HingeEmbeddingLoss(0.5, r)(f(6), t([1.0, -1.0] * 3))
    nn.CosineEmbeddingLoss(0.1, r)(f(6, 3), f(6, 3), i(6, high=2) * 2 - 1)
    nn.TripletMarginLoss(2.0, 3, swap=True, reduction=r)(f(4, 3), f(4, 3), f(4, 3))
    F.triplet_margin_with_distance_loss(f(4, 3), f(4, 3), f(4, 3), lambda x, y: (x - y).abs().sum(1), reduction=r), nn.TripletMarginWithDistanceLoss(reduction=r)(f(4, 3), f(4, 3), f(4, 3))
    nn.MultiMarginLoss(2, 0.5, pos(4, grad=False), r)(f(3, 4), i(3, high=4)), nn.MultiLabelMarginLoss(r)(f(2, 4), t([[3, 0, -1, 1], [1, 1, 2, 0]]))
    nn.CTCLoss(0, r)(f(7, 3, 5), t([[1, 1, 2], [3, 4, 0], [2, 0, 0]], "int32"), t([7, 5, 2]), t([3, 2, 1]))
    nn.RNNTLoss(0, 0.1, r)(F.log_softmax(f(2, 4, 3, 5)), t([[1, 2], [4, 0]], "int32"), t([4, 3], "int32"), t([2, 1], "int32"))
    """)
    ],
)

OTHERS = parity.snippets_in(
    """
    F.softmax_with_cross_entropy(f(3, 4), i(3, 1, high=4), return_softmax=True), F.cross_entropy(f(4), t([2]))
    F.cross_entropy(f(3, 4) * 100, i(3, high=4), reduction="none"), F.cross_entropy(f(2, 3), t([1, 1]), ignore_index=1)
    F.binary_cross_entropy(t([0.0, 1.0, 0.0], grad=True), t([1.0, 1.0, 0.0]), reduction="none")
    F.log_loss(f(4, 1, low=0, high=1), c(4, 1, low=0, high=1)), F.square_error_cost(f(3), f(3)), F.dice_loss(pos(2, 3, 4), i(2, 3, 1, high=4))
    F.l1_loss(f(3), f(3)), F.soft_margin_loss(f(2), t([1, -1])), F.margin_ranking_loss(f(2), f(2), t([1.0, -1.0]))
    F.npair_loss(f(4, 3), f(4, 3), t([0.0, 1.0, 0.0, 2.0]))
    F.ctc_loss(f(4, 3, 3), t([[0, 0, 1], [1, 1, 1], [0, 0, 0]], "int32"), t([4, 4, 3]), t([3, 3, 0]), 2, "none")
    F.ctc_loss(f(4, 2, 3), t([[1, 2], [1, 1]], "int32"), t([4, 3]), t([2, 2]), norm_by_times=True)  # eager, compiled
    nn.HSigmoidLoss(3, 6)(f(4, 3), i(4, 1, high=6)), F.hsigmoid_loss(c(2, 3), t([0, 1]), 4, c(4, 3), None, t([[0, 1, -1], [0, 2, 3]]), t([[1, 0, 0], [0, 1, 1]]))  # nograd
    m = nn.AdaptiveLogSoftmaxWithLoss(8, 7, [2, 4], div_value=2.0, head_bias=True); x = f(5, 8); m(x, t([0, 6, 3, 1, 4])), m.log_prob(x)  # nograd
    F.gather_tree(i(4, 2, 3), i(4, 2, 3, high=3))
    F.cross_entropy(c(2, 3), t([0, 3]))  # raises
    F.cross_entropy(c(2, 3), t([0, -1]))  # raises
    F.cross_entropy(c(2, 3), t([0, 1]), c(2))  # raises
    F.binary_cross_entropy(t([1.5]), t([1.0]))  # raises, eager
    F.binary_cross_entropy_with_logits(c(2, 3), c(3))  # raises
    nn.L1Loss("average")  # raises
    F.mse_loss(c(2), c(2), "average")  # raises
    F.gaussian_nll_loss(c(2), c(2), t([1.0, -1.0]))  # raises, eager
    """,
)


test_a_snippet_matches_paddle = parity.test_of(REDUCTIONS + OTHERS, modes="eager static")
