"""Models that both Oarlock and real Paddle build, save and open. Usage with Paddle: FOLDER

Paddle opens what Oarlock left in FOLDER/ours, and saves its own in FOLDER/theirs. Its answers go to FOLDER/answers.
"""

import pickle
import sys
from pathlib import Path

import numpy as np


def models(paddle):
    """For each name: a layer, and the shape and type of each input."""
    nn, F = paddle.nn, paddle.nn.functional

    class Segmenter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(
                nn.Conv2D(3, 8, 3, 2, 1), nn.BatchNorm2D(8), nn.Hardswish(), nn.Dropout()
            )
            self.up, self.head = nn.Conv2DTranspose(8, 4, 2, 2), nn.Linear(8, 3)
            self.register_buffer("shift", paddle.arange(3, dtype="float32"))

        def forward(self, image):
            n, _, height, width = image.shape
            low = self.down(image)
            mask = F.interpolate(self.up(low), [height, width], mode="bilinear")
            pooled = F.adaptive_avg_pool2d(F.max_pool2d(low, 2), 1).reshape([n, -1])
            return {"scores": F.softmax(self.head(pooled) + self.shift), "mask": mask}

    class Reader(nn.Layer):
        def __init__(self):
            super().__init__()
            self.words, self.attend = nn.Embedding(10, 8), nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu")
            self.recur = nn.LSTM(8, 4, direction="bidirect")

        def forward(self, ids):
            x = self.words(ids)
            x = x + paddle.arange(x.shape[1]).astype("float32").unsqueeze(-1) / 10
            out, (_, cell) = self.recur(self.attend(x))
            return out[:, -1], cell

    class Moody(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)

        def forward(self, x):
            y = self.first(x)
            if x.shape[0] > 2:
                y = self.second(y)
            if x.mean() > 0:
                return y + 1
            return y * 2

    paddle.seed(1)
    return {
        "segmenter": (Segmenter(), [None, 3, None, None], "float32"),
        "reader": (Reader(), [None, None], "int64"),
        "moody": (Moody(), [None, 3], "float32"),
    }


def requests(name):
    random = np.random.default_rng(0)
    if name == "reader":
        return [random.integers(0, 10, shape) for shape in ((2, 5), (1, 3))]
    if name == "moody":
        return [(random.random((rows, 3)) * sign).astype("float32") for rows in (2, 3) for sign in (1, -1)]
    return [random.normal(size=shape).astype("float32") for shape in ((2, 3, 8, 12), (1, 3, 9, 7))]


def flat(outputs):
    if isinstance(outputs, dict):
        outputs = [outputs[key] for key in sorted(outputs)]
    return [y.numpy() for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def answers(paddle, name, layer):
    return [flat(layer(paddle.to_tensor(x))) for x in requests(name)]


def save(paddle, folder):
    """Saves each model while it is in training mode, and gives its answers in evaluation mode."""
    found = {}
    for name, (layer, shape, dtype) in models(paddle).items():
        paddle.jit.save(layer, str(folder / name), [paddle.static.InputSpec(shape, dtype, "x")])
        layer.eval()
        found[name] = answers(paddle, name, layer)
    return found


def fine_tuned(paddle, prefix):
    """The losses of a few steps."""
    layer, x = paddle.jit.load(str(prefix)), paddle.to_tensor(requests("segmenter")[0])
    layer.train()
    losses = []
    for _ in range(3):
        loss = sum(((y - 1) ** 2).mean() for y in layer(x))
        loss.backward()
        for weight in layer.parameters():
            if weight.grad is not None:
                weight.set_value(weight - 0.1 * weight.grad)
        layer.clear_gradients()
        losses.append(float(loss))
    return losses


def static_answers(paddle, name, prefix):
    paddle.enable_static()
    try:
        executor = paddle.static.Executor(paddle.CPUPlace())
        program, (feed,), fetched = paddle.static.load_inference_model(str(prefix), executor)
        return [executor.run(program, {feed: x}, fetched) for x in requests(name)]
    finally:
        paddle.disable_static()


if __name__ == "__main__":
    import paddle

    from tests.oracle.predict import predict

    folder = Path(sys.argv[1])
    found = {"eager": save(paddle, folder / "theirs")}
    ours = {name: folder / "ours" / name for name in found["eager"]}
    found["jit.load"] = {name: answers(paddle, name, paddle.jit.load(str(at))) for name, at in ours.items()}
    found["predictor"] = {
        name: predict(f"{at}.json", [{"x": x} for x in requests(name)]) for name, at in ours.items()
    }
    found["losses"] = fine_tuned(paddle, ours["segmenter"])
    found["static"] = {name: static_answers(paddle, name, at) for name, at in ours.items()}
    (folder / "answers").write_bytes(pickle.dumps(found))
