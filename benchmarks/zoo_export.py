"""Exports models from the Paddle libraries' own source, with random weights. Needs real Paddle and PaddleX.

Usage: python -m benchmarks.zoo_export NAME...

Each goes to build/zoo. docs/models.md says how to get the source.
"""

import importlib
import importlib.abc
import importlib.machinery
import os
import sys
import types
from unittest.mock import MagicMock

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

from benchmarks.zoo_models import FOLDER, MODELS, SOURCES

# The libraries import these for training and for data, and building a model calls none of them.
UNUSED = """scipy sklearn skimage pycocotools numba lap motmetrics imgaug matplotlib mpl_toolkits visualdl
    datasets easydict sentencepiece"""


class Absent(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages):
        self.packages = packages.split()

    def find_spec(self, name, path, target=None):
        if name.split(".")[0] in self.packages:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module):
        module.__getattr__ = lambda name: getattr(object, name) if name.startswith("__") else MagicMock()


def without_init(*folders):
    """Makes packages importable without their `__init__`, which would import a whole library."""
    for name, folder in folders:
        sys.modules[name] = package = types.ModuleType(name)
        package.__path__ = [str(SOURCES / folder)]


def paddlex(task, module, name, **settings):
    """Its models take and give NumPy arrays, so their layers are strung together here."""
    os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"
    network = getattr(importlib.import_module(f"paddlex.inference.models.{task}.modeling.{module}"), name)
    model = network(network.config_class(**settings))
    if name == "SLANet":
        return nn.Sequential(model.backbone, TableDecoder(model.head))
    return nn.Sequential(model.model, model.head)


class TableDecoder(nn.Layer):
    """PaddleX's SLANet head cannot be exported, so this runs its layers in a loop that can."""

    def __init__(self, head):
        super().__init__()
        self.cell, self.generator = head.structure_attention_cell, head.structure_generator
        self.width, self.tokens, self.steps = (
            head.config.hidden_size,
            head.config.out_channels,
            head.config.max_text_length + 1,
        )

    def forward(self, features):
        batch = paddle.shape(features)[0]
        state, token = paddle.zeros([batch, self.width]), paddle.zeros([batch], "int64")
        scores, ended = paddle.zeros([batch, self.steps, self.tokens]), paddle.zeros([batch], "bool")
        step = paddle.zeros([], "int64")
        while step < self.steps and not ended.all():
            state, _ = self.cell(state, features, nn.functional.one_hot(token, self.tokens))
            score = self.generator(state)
            token = score.argmax(1)
            scores[:, step, :] = score
            ended = paddle.logical_or(ended, token == self.tokens - 1)
            step = step + 1
        return nn.functional.softmax(scores[:, :step])


def clas(name):
    without_init(("ppcls", "paddleclas/ppcls"), ("ppcls.arch", "paddleclas/ppcls/arch"))
    without_init(("ppcls.utils", "paddleclas/ppcls/utils"))
    return getattr(importlib.import_module("ppcls.arch.backbone"), name)()


def seg(name, backbone=None, **options):
    without_init(("paddleseg", "paddleseg"))
    models = importlib.import_module("paddleseg.models")
    if backbone:
        options["backbone"] = getattr(models, backbone)()
    return getattr(models, name)(num_classes=19, **options)


def nlp(family, name, **options):
    without_init(("paddlenlp", "paddlenlp"), ("paddlenlp.transformers", "paddlenlp/transformers"))
    sys.meta_path.insert(0, Absent("huggingface_hub aistudio_sdk modelscope"))
    sys.modules["paddlenlp.generation.streamers"] = MagicMock()
    sys.modules["paddlenlp"].__version__ = "2.8.1"
    package = sys.modules["paddlenlp.transformers"]
    for module, names in {
        "configuration_utils": "PretrainedConfig",
        "model_utils": "PretrainedModel register_base_model",
    }.items():
        for public in names.split():
            setattr(package, public, getattr(importlib.import_module(f"{package.__name__}.{module}"), public))
    network = getattr(importlib.import_module(f"{package.__name__}.{family}.modeling"), name)
    return network(network.config_class(**options))


def detection(config):
    without_init(("ppdet", "PaddleDetection/ppdet"))
    for registering in ("ppdet.modeling", "ppdet.optimizer"):
        importlib.import_module(registering)
    workspace = importlib.import_module("ppdet.core.workspace")
    settings = workspace.load_config(str(SOURCES / "PaddleDetection" / "configs" / f"{config}.yml"))
    return Detector(workspace.create(settings.architecture))


class Detector(nn.Layer):
    def __init__(self, model):
        super().__init__()
        self.model = model
        if hasattr(model, "deploy"):
            model.deploy = True

    def forward(self, image, im_shape, scale_factor):
        return self.model({"image": image, "im_shape": im_shape, "scale_factor": scale_factor})


def randomize(model, inputs, detects):
    """Gives each batch norm statistics from the inputs, and a detector's heads weights that tell boxes apart."""
    random = np.random.default_rng(0)
    for array, parameter in ((parameter.numpy(), parameter) for parameter in model.parameters() if detects):
        if array.ndim in (2, 4) and array.size > 64:
            unit = (len(array) if array.ndim == 2 else array[0].size) ** -0.5
            if array.std() < unit / 2:
                spread = unit if array.any() else unit / 5
                parameter.set_value(random.normal(0, spread, array.shape).astype("float32"))
    model.eval()
    norms = [layer for layer in model.sublayers() if "BatchNorm" in type(layer).__name__]

    def measure(norm, arguments):
        x = arguments[0].numpy().swapaxes(0, 1).reshape(len(norm._mean), -1)
        norm._mean.set_value(x.mean(1) * 0.9)
        norm._variance.set_value(x.var(1) + 0.1 * np.square(x).mean())
        # With no shifts, a random ResNet-50 magnifies any engine's rounding 400 times. With these, 9 times.
        norm.bias.set_value(random.random(len(x), np.float32))

    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    with paddle.no_grad():
        model(*map(paddle.to_tensor, inputs))
    for hook in hooks:
        hook.remove()
    for layer in model.sublayers():
        if hasattr(layer, "convert_to_deploy"):
            layer.convert_to_deploy()


def export(name):
    entry = MODELS[name]
    paddle.seed(0)
    model = globals()[entry.library](*entry.arguments, **entry.options)
    inputs = entry.inputs()
    randomize(model, inputs.values(), entry.detects)
    specs = [
        InputSpec(entry.declared() if index == 0 else [None, *x.shape[1:]], x.dtype, key)
        for index, (key, x) in enumerate(inputs.items())
    ]
    static = paddle.jit.to_static(model, input_spec=specs, full_graph=True)
    # Pruning refuses a detector that has no use for one of its three inputs.
    paddle.jit.save(static, str(FOLDER / name), skip_prune_program=entry.detects)


if __name__ == "__main__":
    sys.meta_path.append(Absent(UNUSED))
    for name in sys.argv[1:]:
        export(name)
