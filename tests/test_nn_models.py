"""`vision.models`, against real Paddle: after the same seed, the same names, shapes and results."""

from tests import parity

RESULTS = parity.snippets_in(
    [
        f"m = paddle.vision.models.{made}  # tol=1e-4, nograd\n"
        f"y = m.eval()(c(1, {image})); ys = y if isinstance(y, tuple) else [y]\n"
        "[[k, v.shape] for k, v in m.state_dict().items()], [y / y.abs().max() for y in ys]"
        for made, image in (
            ("LeNet()", "1, 28, 28"),
            ("resnet18(num_classes=5)", "3, 32, 32"),
            ("resnet.ResNet(paddle.vision.models.resnet.BottleneckBlock, 18, 4, 0, groups=8)", "3, 32, 32"),
            ("mobilenet_v1(scale=0.25)", "3, 32, 32"),
            ("mobilenet_v2(scale=0.35, num_classes=5)", "3, 32, 32"),
            ("mobilenet_v3_small(scale=0.5)", "3, 32, 32"),
            ("mobilenet_v3_large(scale=0.35, with_pool=False, num_classes=-1)", "3, 32, 32"),
            ("shufflenet_v2_x0_25()", "3, 32, 32"),
            ("squeezenet1_0(num_classes=5)", "3, 48, 48"),
            ("squeezenet1_1(num_classes=5)", "3, 32, 32"),
            ("alexnet(num_classes=0)", "3, 64, 64"),
            ("vgg11(batch_norm=True, num_classes=0)", "3, 32, 32"),
            ("densenet121(num_classes=5)", "3, 32, 32"),
            ("googlenet(num_classes=0, with_pool=False)", "3, 64, 64"),
            ("inception_v3(num_classes=5)", "3, 75, 75"),
        )
    ]
)

PARAMETERS = parity.snippets_in(
    [
        f"with paddle.LazyGuard(): m = paddle.vision.models.{name}()\n[[k, v.shape] for k, v in m.state_dict().items()]"
        for name in (
            "resnet34",
            "resnet50",
            "resnet101",
            "resnext50_32x4d",
            "wide_resnet50_2",
            "alexnet",
            "vgg19",
            "googlenet",
        )
    ]
)


test_a_snippet_matches_paddle = parity.test_of(RESULTS + PARAMETERS)
