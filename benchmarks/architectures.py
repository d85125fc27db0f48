"""Exports the benchmark's models that no package ships, with random weights. Needs real Paddle.

Usage: python -m benchmarks.architectures FOLDER NAME...
"""

import importlib
import os
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F
from paddle.static import InputSpec
from paddle.vision import models

VOCABULARY = 8000


class Encoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 384)
        layers = [nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu") for _ in range(6)]
        self.layers = nn.LayerList(layers)

    def forward(self, x):
        x = self.embedding(x)
        for layer in self.layers:
            x = layer(x)
        return x


class VisionTransformer(nn.Layer):
    """ViT-Small/16."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2D(3, 384, 16, 16)
        self.token, self.positions = self.create_parameter([1, 1, 384]), self.create_parameter([1, 197, 384])
        layers = [
            nn.TransformerEncoderLayer(384, 6, 1536, activation="gelu", normalize_before=True)
            for _ in range(12)
        ]
        self.layers, self.norm, self.head = nn.Sequential(*layers), nn.LayerNorm(384), nn.Linear(384, 1000)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose([0, 2, 1])
        tokens = paddle.concat([self.token.expand([paddle.shape(x)[0], 1, 384]), tokens], 1) + self.positions
        return self.head(self.norm(self.layers(tokens))[:, 0])


def unit(inputs, outputs, size=3, stride=1, dilation=1):
    convolution = nn.Conv2D(inputs, outputs, size, stride, size // 2 * dilation, dilation, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU())


class Segmenter(nn.Layer):
    """An encoder, a pyramid of dilated convolutions, and a decoder that resizes bilinearly and joins skips."""

    def __init__(self):
        super().__init__()
        steps = ((3, 24), (24, 48), (48, 96), (96, 160))
        self.down = nn.LayerList([nn.Sequential(unit(a, b, stride=2), unit(b, b)) for a, b in steps])
        self.pyramid = nn.LayerList([unit(160, 40, dilation=rate) for rate in (1, 2, 4, 6)])
        self.up = nn.LayerList([unit(160 + 96, 96), unit(96 + 48, 48)])
        self.classes = nn.Conv2D(48, 19, 1)

    def forward(self, x):
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        x = paddle.concat([branch(x) for branch in self.pyramid], 1)
        for index, stage in enumerate(self.up):
            x = stage(paddle.concat([F.interpolate(x, scale_factor=2, mode="bilinear"), skips[2 - index]], 1))
        return F.interpolate(self.classes(x), scale_factor=4, mode="bilinear")


def from_paddlex(task, module, name):
    """A model from PaddleX's own source, with its default configuration and without its NumPy in and out."""

    def build():
        os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"
        network = getattr(importlib.import_module(f"paddlex.inference.models.{task}.modeling.{module}"), name)
        parts = dict(network(network.config_class()).named_children())
        return Unwarper(**parts) if name == "UVDocNet" else nn.Sequential(parts["model"], parts["head"])

    return build


class Unwarper(nn.Layer):
    """UVDoc predicts where each pixel comes from at a fixed size, and then resamples the page."""

    def __init__(self, backbone, head):
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, x):
        features = self.backbone(F.interpolate(x, [712, 488], mode="bilinear", align_corners=True))
        places = self.head(paddle.concat(features, 1))
        places = F.interpolate(places, paddle.shape(x)[2:], mode="bilinear", align_corners=True)
        return F.grid_sample(x, places.transpose([0, 2, 3, 1]))


IMAGE = InputSpec([None, 3, None, None], "float32", "x")
ARCHITECTURES = {
    "mobilenet_v3": (models.mobilenet_v3_large, IMAGE),
    "resnet50": (models.resnet50, IMAGE),
    "resnext50": (models.resnext50_32x4d, IMAGE),
    "densenet121": (models.densenet121, IMAGE),
    "shufflenet_v2": (models.shufflenet_v2_x1_0, InputSpec([None, 3, 224, 224], "float32", "x")),
    "squeezenet": (models.squeezenet1_1, IMAGE),
    "inception_v3": (models.inception_v3, IMAGE),
    "mobilenet_v2": (lambda: models.mobilenet_v2(scale=0.75), IMAGE),
    "vit": (VisionTransformer, InputSpec([None, 3, 224, 224], "float32", "x")),
    "segmenter": (Segmenter, IMAGE),
    "ocr6_det": (from_paddlex("text_detection", "pp_ocrv6_medium_det", "PPOCRV6MediumDet"), IMAGE),
    "ocr6_rec": (
        from_paddlex("text_recognition", "pp_ocrv6_small_rec", "PPOCRV6SmallRec"),
        InputSpec([None, 3, 48, None], "float32", "x"),
    ),
    "uvdoc": (from_paddlex("image_unwarping", "uvdoc", "UVDocNet"), IMAGE),
    "encoder": (Encoder, InputSpec([None, None], "int64", "x")),
}


def calibrate(model, spec):
    """Sets each batch norm's statistics from one batch. Without them, random weights make activations vanish."""
    norms = [layer for layer in model.sublayers() if "BatchNorm" in type(layer).__name__]
    if norms:
        for norm in norms:
            norm._momentum = 0.0
        sizes = [4] + [size if size > 0 else 128 for size in spec.shape[1:]]
        model.train()
        with paddle.no_grad():
            model(paddle.to_tensor(np.random.default_rng(0).standard_normal(sizes, np.float32)))
    model.eval()


def export(name, folder):
    build, spec = ARCHITECTURES[name]
    paddle.seed(0)
    model = build()
    calibrate(model, spec)
    paddle.jit.save(paddle.jit.to_static(model, input_spec=[spec], full_graph=True), str(folder / name))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(name, Path(sys.argv[1]))
