"""`paddle.vision.models`. Each name is imported on first use."""

from oarlock.paddle.missing import also_named, lazily

_HOMES = {
    "vision.models.classic": "AlexNet DenseNet LeNet SqueezeNet VGG alexnet densenet121 densenet161 "
    "densenet169 densenet201 densenet264 squeezenet1_0 squeezenet1_1 vgg11 vgg13 "
    "vgg16 vgg19",
    "vision.models.inception": "GoogLeNet InceptionV3 googlenet inception_v3",
    "vision.models.mobilenet": "MobileNetV1 MobileNetV2 MobileNetV3Large MobileNetV3Small ShuffleNetV2 "
    "mobilenet_v1 mobilenet_v2 mobilenet_v3_large mobilenet_v3_small "
    "shufflenet_v2_swish shufflenet_v2_x0_25 shufflenet_v2_x0_33 shufflenet_v2_x0_5 "
    "shufflenet_v2_x1_0 shufflenet_v2_x1_5 shufflenet_v2_x2_0",
    "vision.models.resnet": "ResNet resnet101 resnet152 resnet18 resnet34 resnet50 resnext101_32x4d "
    "resnext101_64x4d resnext152_32x4d resnext152_64x4d resnext50_32x4d "
    "resnext50_64x4d wide_resnet101_2 wide_resnet50_2",
}
__all__ = " ".join(_HOMES.values()).split()
__getattr__ = lazily(
    __name__, **_HOMES | {"vision.models.classic": _HOMES["vision.models.classic"] + " make_layers"}
)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})


also_named(
    __name__, "densenet inceptionv3 lenet mobilenetv1 mobilenetv2 mobilenetv3 shufflenetv2 squeezenet vgg"
)
