"""`paddle.vision`'s transforms and datasets, beside real Paddle."""

import numpy as np
import pytest
from PIL import Image

from oarlock import paddle
from oarlock.errors import MissingFileError, UnsupportedError
from tests import parity

START = """
import gzip, io, os, pickle, random, tarfile, tempfile
from PIL import Image
V, T = paddle.vision, paddle.vision.transforms
random.seed(0), np.random.seed(0)
array = arr(11, 14, 3, low=0, high=256, dtype="uint8")
picture, tensor = Image.fromarray(array), t(array.transpose(2, 0, 1) / np.float32(255))
def plain(x):
    if isinstance(x, Image.Image): return [x.mode, np.array(x)]
    return list(map(plain, x)) if type(x) in (list, tuple) else x
"""
EVERY_KIND = """
    T.ToTensor("HWC")(x), T.to_tensor(x), T.Transpose()(x), T.hflip(x), T.vflip(x)
    T.Resize(7)(x), T.Resize((5, 20), "nearest")(x), T.resize(x, [13, 9], "bicubic"), T.resize(x, 11)
    T.CenterCrop(4)(x), T.center_crop(x, (6, 9)), T.crop(x, 1, 2, 3, 4)
    T.Pad(2)(x), T.Pad([1, 2], padding_mode="edge")(x), T.pad(x, (1, 2, 3, 4), 0, "reflect"), T.pad(x, 1, 7)
    T.Grayscale()(x), T.to_grayscale(x, 3)
    T.adjust_brightness(x, 1.3), T.adjust_contrast(x, 0.6), T.functional.adjust_saturation(x, 1.4)
    T.adjust_hue(x, -0.3)
    [T.ColorJitter(0.4, 0.4, (0.5, 1.5), 0.2)(x) for _ in range(3)], T.HueTransform(0)(x)
    [T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.7)])(x) for _ in range(4)]
    [T.RandomResizedCrop(6)(x) for _ in range(3)], T.RandomResizedCrop((4, 5), (1, 1), (3, 4))(x)
    T.RandomCrop(5)(x), T.RandomCrop((11, 14))(x), T.RandomCrop((16, 8), 1, True)(x), T.RandomCrop(5)((x, 3))
    T.RandomRotation(70)(x), T.rotate(x, 33, "bilinear", True, fill=(9, 8, 7)), T.rotate(x, -20, center=[3, 4], fill=5)
    T.RandomAffine(40, (0.2, 0.3), (0.8, 1.2), (-9, 9, -5, 5))(x), T.affine(x, 9, [1, 2], 1.1, 7, "bilinear", 0, (3, 4))
    [T.RandomPerspective(0.8, 0.6, "bilinear")(x) for _ in range(3)]
    T.RandomErasing(1)(x), T.RandomErasing(1, value=(1, 2, 3))(x), T.RandomErasing(0)(x)
    T.Normalize([1.0, 2, 3], 2.0, "CHW" if x is tensor else "HWC", True)(x)
    T.functional._is_pil_image(x), T.functional._is_numpy_image(x), T.functional._is_tensor_image(x)
"""
OTHERS = """
    [T.to_tensor(picture.convert(mode)) for mode in ("L", "1", "I", "F", "RGBA")], T.to_tensor(array[..., 0])
    T.pad(picture.convert("P"), 2, 0, "symmetric").convert("RGB"), T.resize(array[..., :1], 5), T.pad(array[..., :1], 1)
    T.RandomErasing(1, value="random")(tensor), T.erase(array, 1, 2, 3, 4, 9)
    T.adjust_hue(paddle.stack([tensor, 1 - tensor]), 0.2), T.adjust_contrast(tensor[:1], 2)
    T.affine(tensor, 30, (0, 0), 1, 0, fill=1), repr(T.transforms.Compose([1, 2]))
    T.resize([[1]], 2)  # raises
    T.resize(array, (1, 2, 3))  # raises
    T.resize(array, 2, "box")  # raises
    T.hflip(tensor[0])  # raises
    T.to_tensor(array, "WHC")  # raises
    T.pad(array, [1, 2, 3])  # raises
    T.pad(tensor, 1, 0, "symmetric")  # raises
    T.Pad(1, 0, "wrap")  # raises
    T.adjust_hue(array, 0.6)  # raises
    T.adjust_brightness(tensor, -1)  # raises
    T.to_grayscale(array, 2)  # raises
    T.affine(array, 0, [0, 0], 0, 0)  # raises
    T.affine(array, "0", [0, 0], 1, 0)  # raises
    T.BrightnessTransform(-1)  # raises
    T.BrightnessTransform("1")  # raises
    T.HueTransform((-1, 0))  # raises
    T.RandomRotation([1, 2, 3])  # raises
    T.RandomAffine(10, translate=(2, 2))  # raises
    T.RandomErasing(value="noise")  # raises
    T.RandomCrop(99)(array)  # raises
    T.RandomHorizontalFlip(2)  # raises
    T.BaseTransform(["sound"])  # raises
    T.Resize(2, keys=["mask"])(array)  # raises
    V.set_image_backend("png")  # raises
    V.datasets.MNIST(download=False)  # raises
    V.datasets.Cifar10(mode="valid")  # raises
"""
DATASETS = """
def shown(dataset):
    return [len(dataset), dataset[0], dataset[len(dataset) - 1]]
with tempfile.TemporaryDirectory() as root:
    for at, name in enumerate(["b/2.png", "b/1.PNG", "a/deep/3.bmp", "a/notes.txt"]):
        os.makedirs(os.path.dirname(path := f"{root}/{name}"), exist_ok=True)
        picture.rotate(at * 9).save(path, "png")
    for name, data in {"x": arr(100, 28, 28, low=0, high=256), "y": arr(100, low=0, high=9)}.items():
        with gzip.open(f"{root}/{name}", "wb") as file:
            file.write(bytes([0, 0, 8, data.ndim]) + np.array(data.shape, ">u4").tobytes() + bytes(data.astype("u1")))
    with tarfile.open(cifar := f"{root}/cifar.tar.gz", "w:gz") as tar:
        for at, name in enumerate(["data_batch_2", "data_batch_1", "train"]):
            labels = b"labels" if at < 2 else b"fine_labels"
            content = pickle.dumps({b"data": arr(2, 3072, low=0, high=256, dtype="uint8"), labels: [at, 5]}, 2)
            (member := tarfile.TarInfo(f"top/{name}")).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    result, D = [], V.datasets
    for backend in ("cv2", "pil"):
        V.set_image_backend(backend)
        classes = D.DatasetFolder(root, transform=T.CenterCrop(3))
        result += [classes.class_to_idx, classes.targets, shown(classes), plain(V.image_load(f"{root}/b/2.png"))]
        result += map(shown, [D.ImageFolder(root), D.ImageFolder(root, os.path.basename, [".txt"])])
        result += map(shown, [D.MNIST(f"{root}/x", f"{root}/y"), D.Cifar10(cifar), D.Cifar100(cifar)])
    result = plain(result)
result
"""


def snippet(line, kind=""):
    code, _, options = line.partition("  # ")
    return f"{kind + code[:50]!r}  # nograd tol=5e-5 {options}{START}x = {kind or None}\nplain([{code}])"


test_like_paddle = parity.test_of(
    [
        snippet(line, kind)
        for line in parity.snippets_in(EVERY_KIND)
        for kind in ("array", "picture", "tensor")
    ]
    + list(map(snippet, parity.snippets_in(OTHERS)))
    + [f"'datasets'{START}{DATASETS}"]
)


def test_arguments_that_paddle_documents_and_drops(tmp_path):
    moved = paddle.vision.transforms.affine(Image.new("RGB", (2, 1)), 0, (1, 0), 1, 0, fill=9)
    assert np.array(moved).tolist() == [[[9, 9, 9], [0, 0, 0]]]
    (tmp_path / "a.raw").touch(), (tmp_path / "b.png").touch()
    chosen = paddle.vision.datasets.ImageFolder(tmp_path, is_valid_file=lambda path: path.endswith("raw"))
    assert chosen.samples == [str(tmp_path / "a.raw")]


def test_a_missing_archive_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(MissingFileError, match="fashion-mnist/t10k-images"):
        paddle.vision.datasets.FashionMNIST(mode="test")


def test_a_static_program_never_bakes_in_one_draw():
    with pytest.raises(UnsupportedError, match="draws in Python"):
        parity.ours("paddle.vision.transforms.RandomHorizontalFlip()(c(3, 4, 4))", "static")
