"""`paddle.nn`. Each name is imported on first use."""

import importlib
from typing import Any

from oarlock.paddle.missing import lazily

_HOMES = {
    "nn.layer.activation": "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid"
    " LogSoftmax Maxout Mish PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Silu Softmax "
    "Softmax2D Softplus Softshrink Softsign Swish Tanh Tanhshrink ThresholdedReLU",
    "nn.layer.common": "AlphaDropout Bilinear ChannelShuffle CircularPad1D CircularPad2D CircularPad3D "
    "ConstantPad1D ConstantPad2D ConstantPad3D CosineSimilarity Dropout Dropout2D "
    "Dropout3D Embedding FeatureAlphaDropout Flatten Fold Identity Linear Pad1D Pad2D"
    " Pad3D PairwiseDistance PixelShuffle PixelUnshuffle ReflectionPad1D "
    "ReflectionPad2D ReflectionPad3D ReplicationPad1D ReplicationPad2D "
    "ReplicationPad3D Unflatten Unfold Upsample UpsamplingBilinear2D "
    "UpsamplingNearest2D ZeroPad1D ZeroPad2D ZeroPad3D",
    "nn.layer.container": "LayerDict LayerList ParameterDict ParameterList Sequential",
    "nn.layer.conv": "Conv1D Conv1DTranspose Conv2D Conv2DTranspose Conv3D Conv3DTranspose",
    "nn.layer.layers": "Layer",
    "nn.layer.loss": "AdaptiveLogSoftmaxWithLoss BCELoss BCEWithLogitsLoss CTCLoss CosineEmbeddingLoss"
    " CrossEntropyLoss GaussianNLLLoss HSigmoidLoss HingeEmbeddingLoss KLDivLoss "
    "L1Loss MSELoss MarginRankingLoss MultiLabelMarginLoss MultiLabelSoftMarginLoss "
    "MultiMarginLoss NLLLoss PoissonNLLLoss RNNTLoss SmoothL1Loss SoftMarginLoss "
    "TripletMarginLoss TripletMarginWithDistanceLoss",
    "nn.layer.norm": "BatchNorm BatchNorm1D BatchNorm2D BatchNorm3D GroupNorm InstanceNorm1D "
    "InstanceNorm2D InstanceNorm3D LayerNorm LocalResponseNorm SpectralNorm "
    "SyncBatchNorm",
    "nn.layer.pooling": "AdaptiveAvgPool1D AdaptiveAvgPool2D AdaptiveAvgPool3D AdaptiveMaxPool1D "
    "AdaptiveMaxPool2D AdaptiveMaxPool3D AvgPool1D AvgPool2D AvgPool3D "
    "FractionalMaxPool2D FractionalMaxPool3D LPPool1D LPPool2D MaxPool1D MaxPool2D "
    "MaxPool3D MaxUnPool1D MaxUnPool2D MaxUnPool3D",
    "nn.layer.rnn": "BiRNN GRU GRUCell LSTM LSTMCell RNN RNNCellBase SimpleRNN SimpleRNNCell",
    "nn.layer.transformer": "MultiHeadAttention Transformer TransformerDecoder TransformerDecoderLayer "
    "TransformerEncoder TransformerEncoderLayer",
    "parameters": "Parameter",
    "nn.decode": "BeamSearchDecoder dynamic_decode",
    "nn.clip": "ClipGradByGlobalNorm ClipGradByNorm ClipGradByValue",
}
__all__ = " ".join(_HOMES.values()).split()
_OTHER_NAMES = {"Module": "Layer", "ModuleList": "LayerList", "ModuleDict": "LayerDict"} | {
    f"{name[:-1]}d": name for name in __all__ if name.endswith(("1D", "2D", "3D"))
}
_find = lazily(__name__, **_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("common", "container", "conv", "loss", "norm", "rnn", "transformer"):
        return importlib.import_module(f"{__name__}.layer.{name}")
    return _find(_OTHER_NAMES.get(name, name))


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
