"""`nn.Layer`, parameters, initialisers and containers, against real Paddle."""

import copy
import pickle

import numpy as np

from oarlock import paddle
from tests import parity

NET = """
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1D(3), nn.ReLU())
        self.again, self.w, self.plain = self.a, self.create_parameter([2]), paddle.ones([2])
        self.register_buffer("kept", paddle.zeros([1]))
        self.register_buffer("lost", paddle.zeros([1]), persistable=False)
    def forward(self, x, k=1):
        return self.b(self.a(x * self.w)) * k
paddle.base.unique_name.switch()
m = Net()
"""


def with_net(table):
    """The options on a snippet's line move to the first."""
    split = (snippet.partition("  # ") for snippet in parity.snippets_in(table))
    return [f"{code!r}{mark}{options}{NET}{code}" for code, mark, options in split]


LAYER = parity.snippets_in(
    with_net("""
    [[k, v] for k, v in m.state_dict().items()], [[k, v.name, v.trainable] for k, v in m.named_parameters()]
    [k for k, _ in m.named_parameters("p", remove_duplicate=False)], [k for k, _ in m.named_buffers()]
    [k for k, _ in m.named_sublayers(include_self=True)], [x.full_name() for x in m.children()], m.full_name()
    list(m.state_dict(include_sublayers=False)), list(m.state_dict(prefix="p.")), list(m.to_static_state_dict())
    m(c(4, 2)).sum().backward(); g = m.w.grad.clone(); m.clear_gradients(); g, m.w.grad, m.b[0]._mean, m.b[0]._variance
    m.eval(); y = m(f(4, 2)); y, m.b[0].training, m.train().b[0].training
    h = m.register_forward_pre_hook(lambda _, x: x[0] * 2); x = c(4, 2); m.eval(); y = m(x); h.remove(); y, m(x)
    m.register_forward_post_hook(lambda *a: a[2] + 1); m.register_forward_post_hook(lambda *a: a[2] * 2, prepend=True); m(c(4, 2))
    m.register_forward_pre_hook(lambda _, a, k: (a, {"k": 3}), with_kwargs=True); m(c(4, 2))
    m.register_state_dict_hook(lambda s: {"only": s["w"]}); m.state_dict()
    m.set_state_dict({"w": arr(2), "a.bias": arr(4), "extra": arr(1), "kept": c(1)}), m.w, m.kept
    m.set_state_dict({m.w.name: arr(2)}, use_structured_name=False)[1], m.w
    m.load_state_dict({})  # raises
    m.w = paddle.ones([2])  ; 0  # raises
    m.a = 3; 0  # raises
    m.add_parameter("a.b", m.w)  # raises
    m.register_buffer("w", paddle.ones([1]))  # raises
    m.w = None; del m.a; m.kept = paddle.ones([3]); list(m.state_dict()), m.w, m.kept
    m.get_sublayer("b.1").full_name(), m.get_parameter("a.bias"), m.get_buffer("kept")
    m.get_sublayer("b.7")  # raises
    w = m.w; m.to(dtype="float64"); w, m.kept, m(c(4, 2, dtype="float64"))
    seen = []; m.apply(lambda x: seen.append(x.full_name())); seen
    str(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.ReLU(), nn.Conv2D(2, 4, 3, 2, groups=2), nn.BatchNorm2D(2))))
    [str(x) for x in (nn.ELU(0.2), nn.ReLU("r"), nn.SELU(), nn.PReLU(), nn.RReLU(), nn.Softmax(), nn.Dropout(), nn.Flatten(), nn.Upsample([2, 2]), nn.UpsamplingNearest2D(None, 2), nn.Bilinear(1, 2, 3), nn.Embedding(3, 2))]
    [str(x) for x in (nn.ZeroPad2D([1] * 4), nn.Unfold(3), nn.MaxPool2D(2), nn.AvgPool1D(2, 1), nn.AdaptiveMaxPool2D(1), nn.MaxUnPool2D(2), nn.PixelShuffle(2), nn.L1Loss(), nn.GroupNorm(1, 2), nn.LayerNorm(2))]
    import copy; n = copy.deepcopy(m); n.w.set_value(arr(2)); m.w, n.w, n.w.name, n.again is n.a, n.b[0]._mean.trainable
    p = paddle.create_parameter([2, 3], "float32"); p, p.name, p.optimize_attr, p.need_clip, p.persistable
    p = nn.Linear(2, 2, paddle.ParamAttr("mine", learning_rate=0.5, trainable=False), False); p.weight.name, p.weight.optimize_attr, p.weight.stop_gradient, p.bias
    nn.Linear(2, 2, "twice"), nn.Linear(2, 2, "twice")  # raises
    g = paddle.LazyGuard(); g.__enter__(); n = nn.Linear(2, 3); g.__exit__(0, 0, 0); paddle.seed(1); n.weight.initialize(); n.weight
    p = nn.ParameterList([m.w]); p[0] = paddle.create_parameter([3], "float32"); m.w
    paddle.ParamAttr(name="")  # raises
    m.create_parameter([2], dtype="int32")  # raises
    m.p = nn.Parameter(c(2)); m.p, m.p.stop_gradient, len(m.parameters())
    isinstance(m.b[0], nn.layer.norm._BatchNormBase), nn.layer.activation.ReLU is nn.ReLU, nn.loss.L1Loss is nn.L1Loss
    s = nn.SyncBatchNorm.convert_sync_batchnorm(m); type(s.b[0]).__name__, list(s.state_dict())
    s = nn.Sequential(("x", nn.ReLU()), ("y", nn.Tanh())); s.append(nn.Sigmoid()); s(f(3)), s["y"] is s[-2], len(s[1:])
    s = nn.LayerList([m.a, m.b]); s.insert(1, nn.Linear(1, 1)); del s[0]; s += [m.a]; list(s.state_dict()), len(s[::2])
    nn.LayerList([m.a])[1]  # raises
    d = nn.LayerDict({"x": m.a}); d.update([("y", m.b)]); d.pop("x"); list(d), "y" in d, list(d.state_dict())
    p = nn.ParameterList([m.w]); p.append(m.a.bias); list(p), list(p.state_dict()), nn.ParameterDict({"k": m.w})["k"]
    """)
)

INITIALIZERS = parity.snippets_in(
    [
        f"I = nn.initializer; paddle.create_parameter({shape}, 'float32', default_initializer=I.{made})  # eager, static"
        for shape in ([6, 4], [4, 2, 3, 3])
        for made in (
            *(
                "Constant(2)",
                "Uniform(-2, 3)",
                "Normal(1, 2)",
                "TruncatedNormal(0.5, 2, -1, 3)",
                "Orthogonal(2)",
            ),
            *("XavierNormal()", "XavierUniform(fan_in=3, gain=2)", "KaimingNormal(mode='fan_out')"),
            *("KaimingUniform(None, 0.3, 'leaky_relu')", f"Assign(arr(*{shape}))"),
            *("Dirac(2)", "Bilinear()") * (len(shape) == 4),
        )
    ],
)

FILLING = parity.snippets_in(
    """
    p = nn.Linear(3, 4).weight; nn.initializer.Normal(std=0.1)(p); p, p.stop_gradient
    p = nn.Linear(3, 4).weight; nn.init.constant_(p, 2); q = p.clone(); nn.init.kaiming_uniform_(p, 2); p, q
    nn.initializer.set_global_initializer(nn.initializer.Constant(3), nn.initializer.Constant(4))
        ; m = nn.Conv2D(1, 2, 1); nn.initializer.set_global_initializer(None); m.parameters()
    [nn.initializer.calculate_gain(*a) for a in (["tanh"], ["leaky_relu", 1], ["selu"])]
    nn.Linear(300, 300, nn.initializer.TruncatedNormal(std=0.02, a=-0.04, b=0.04)).weight
    nn.initializer.calculate_gain("swish")  # raises
    nn.initializer.KaimingNormal(mode="both")  # raises
""".replace("\n        ;", ";")
)


def test_a_pickled_layer_keeps_its_parameters_and_their_options():
    layer = paddle.nn.Sequential(
        paddle.nn.Linear(2, 3, paddle.ParamAttr(learning_rate=0.5)), paddle.nn.ELU(2.0)
    )
    x = paddle.to_tensor(np.float32([[1, -2]]))
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        np.testing.assert_array_equal(twin(x), layer(x))
        assert twin[0].weight is not layer[0].weight and twin[0].weight.optimize_attr == {
            "learning_rate": 0.5
        }


UTILS = parity.snippets_in("""
    m = nn.utils.weight_norm(nn.Conv2D(2, 3, 2), dim=1); m(f(1, 2, 3, 3)).square().sum().backward(); m.state_dict(), m.weight_g.grad.numpy(), m.weight_v.grad.numpy()
    m = nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(2, 3), dim=None)); m(f(1, 2)), m.state_dict()
    m = nn.utils.weight_norm(nn.Linear(2, 3, nn.initializer.Assign(arr(2, 3)))); m(f(4, 2)), m.weight_g  # static
    nn.utils.remove_weight_norm(nn.Linear(2, 3))  # raises
    m = nn.utils.spectral_norm(nn.Linear(3, 4), n_power_iterations=2); y = m(c(2, 3)); y.square().sum().backward(); y, m.state_dict(), m.weight_orig.grad, m.eval()(c(1, 3))
    m = nn.Linear(2, 3); v = nn.utils.parameters_to_vector(m.parameters()); nn.utils.vector_to_parameters(v * 2 + 1, m.parameters()); v, m.parameters()
    m = nn.Linear(2, 3); m(c(4, 2)).sum().backward(); [nn.utils.clip_grad_norm_(m.parameters(), 9 - k, p) for k, p in enumerate((1, 2, np.inf))], m.weight.grad
    m = nn.Linear(2, 3); m(c(4, 2)).sum().backward(); nn.utils.clip_grad_value_(m.parameters(), 0.5); m.weight.grad, m.bias.grad
""")


SEEDS = [
    """
    paddle.static.default_main_program().random_seed = 4
    weights = nn.Linear(2, 2).weight, nn.Linear(2, 2).weight
    paddle.static.default_main_program().random_seed = 0
    weights
    """,
    """
    def seeded(seed):
        with paddle.pir_utils.OldIrGuard():
            paddle.framework.random._manual_program_seed(seed)
        return nn.Linear(2, 2).weight, nn.Conv1D(2, 2, 1).weight, nn.Linear(2, 2).weight
    seeded(7), seeded(0)
    """,
]


def test_a_chosen_name_is_free_again_after_static_mode():
    paddle.nn.Linear(1, 1, "chosen")
    paddle.enable_static()
    paddle.disable_static()
    assert paddle.nn.Linear(1, 1, "chosen").weight.name == "chosen"


test_a_snippet_matches_paddle = parity.test_of(
    LAYER + INITIALIZERS + FILLING + UTILS + parity.snippets_in(SEEDS)
)
