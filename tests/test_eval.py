"""`oarlock eval`, on a model whose three classes are red, green and blue."""

import shutil
import unicodedata

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from oarlock.cli.images import Preprocessing
from tests.test_cli import command
from tests.test_commands import report

LABELS = ["red", "green", "blue"]
STEPS = [
    {"ResizeImage": {"resize_short": 10}},
    {"CropImage": {"size": 8}},
    {"NormalizeImage": {"mean": [0, 0, 0], "std": [1, 1, 1], "scale": "1.0/255.0", "order": ""}},
    {"ToCHWImage": None},
]
# Three have their own colour first, one second and one last.
IMAGES = {
    "red/a.png": (250, 90, 0),
    "red/two words 2.JPG": (90, 250, 0),
    "green/é.png": (0, 250, 90),
    "blue/deep/a.bmp": (0, 90, 250),
    "blue/b.png": (250, 90, 0),
}
EXPECTED = {"images": 5, "accuracy": {"top1": 0.6, "top2": 0.8}, "unreadable": []}
TOPS = "--top", 1, "--top", 2
ROWS = [(name, LABELS.index(name.split("/")[0])) for name in IMAGES]


def settings(file, steps=STEPS, labels=LABELS):
    file.write_text(
        yaml.safe_dump(
            {"PreProcess": {"transform_ops": steps}, "PostProcess": {"Topk": {"label_list": labels}}}
        )
    )
    return file


@pytest.fixture
def model(small_models, tmp_path):
    return settings(shutil.copytree(small_models / "colours", tmp_path / "model") / "inference.yml").parent


@pytest.fixture
def data(tmp_path):
    for index, (name, colour) in enumerate(IMAGES.items()):
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + 7 * index, 30), colour).save(file)
    for litter in (".git/a.png", "red/._a.png", "red/Thumbs.db", "README.txt"):
        (tmp_path / "data" / litter).parent.mkdir(exist_ok=True)
        (tmp_path / "data" / litter).write_text("litter")
    return tmp_path / "data"


@pytest.mark.parametrize("names", [LABELS, ["0", "01", "2"], ["n01", "n02", "n03"]])
def test_folders_by_label_number_or_order(model, data, names):
    rename_class_directories(data, names)
    assert report("eval", model, data, *TOPS, "--batch", 2) == EXPECTED


def rename_class_directories(data, names):
    for label, name in zip(LABELS, names, strict=True):
        (data / label).rename(data / name)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["red light", "green light", "bleu fonc\u00e9"], ["Red_Light", "GREEN-LIGHT", "Bleu_Fonce"]),
        (["\u304c", "\u304b", "\ud30c\ub791"], ["\u304b\u3099", "\u304b", "\u1111\u1161\u1105\u1161\u11bc"]),
        (["red, crimson", "green, lime", "blue/navy"], ["crimson", "green, lime", "blue_navy"]),
        (["a", "A", "0"], ["a", "A", "00"]),
        (["0", "90", "180"], ["0", "1", "2"]),
        ({2: "c", 0: "z", 1: "b"}, ["z", "b", "c"]),
    ],
)
def test_directory_names_match_normalized_labels(model, data, labels, names):
    settings(model / "inference.yml", labels=labels)
    rename_class_directories(data, names)
    assert report("eval", model, data, *TOPS) == EXPECTED


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        (LABELS, ["rouge", "vert", "bleu"], "pass --sorted-classes"),
        (LABELS, ["class8", "class9", "class10"], "pass --sorted-classes"),
        (["red", "crane", "crane"], ["red", "crane", "Crane"], "matches more than one class"),
        (LABELS, ["red", "green", "Red"], "'Red' and 'red' both match label 'red'"),
        (["1", "2", "10"], ["0", "1", "2"], "0 is not named after"),
        ("red green blue", LABELS, "label_list must be a list"),
    ],
)
def test_ambiguous_directory_names_are_rejected(model, data, labels, names, message):
    settings(model / "inference.yml", labels=labels)
    rename_class_directories(data, names)
    result = command("eval", model, data)
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize(("labels", "names"), [(LABELS, ["n01", "n02", "n03"]), (None, ["a", "b", "c"])])
def test_implicit_sort_order_prints_warning(model, data, labels, names):
    settings(model / "inference.yml", labels=labels)
    rename_class_directories(data, names)
    result = command("eval", model, data)
    assert "top-1: 60.00%" in result.stdout and "numbered in sorted order" in result.stderr


def test_sorted_classes_option_ignores_labels(model, data):
    rename_class_directories(data, ["a", "b", "red"])
    result = command("eval", model, data, "--sorted-classes")
    assert "top-1: 60.00%" in result.stdout and not result.stderr


@pytest.mark.parametrize("name", ["a", "a.JPE", "a.png.1", "a.jpg_large", "linked/a.png"])
def test_image_is_decoded_regardless_of_name(model, data, tmp_path, name):
    (tmp_path / "external").mkdir()
    (data / "red" / "linked").symlink_to(tmp_path / "external")
    (data / "red" / "cycle").symlink_to(data)
    (data / "red" / "a.png").rename(data / "red" / name)
    assert report("eval", model, data, *TOPS) == EXPECTED


def test_only_system_and_metadata_files_are_skipped_silently(model, data):
    for name in (
        "red/a.xml",
        "red/Desktop.ini",
        "red/a.png:Zone.Identifier",
        "@eaDir/a.png",
        "red/a.heic",
        "a.png",
    ):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text("not an image")
    result = command("eval", model, data)
    assert f"Left out {data}/red/a.heic" in result.stdout and "5 images, and 1 left out" in result.stdout
    assert "1 file(s) outside the class directories" in result.stderr


def test_label_list_accepts_header_float_indices_and_nfd_paths(model, data):
    rows = "".join(f"{unicodedata.normalize('NFD', name)},{label}.0\n" for name, label in ROWS)
    (data / "val.csv").write_text(f"image_path,label\n{rows}", "utf-8")
    assert report("eval", model, data / "val.csv", *TOPS) == EXPECTED


def test_a_fixed_batch_and_images_of_many_sizes(small_models, model, data, tmp_path):
    fixed = small_models / "colours_by_four"
    assert report("eval", fixed, data, *TOPS, "--config", model / "inference.yml") == EXPECTED
    uncropped = settings(tmp_path / "other.yml", STEPS[2:])
    assert report("eval", model, data, *TOPS, "--config", uncropped) == EXPECTED
    assert "top-1: 60.00%\ntop-5: 100.00%\n5 images" in command("eval", model, data).output


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("{} {}\n", "utf-8"),
        ("{}\t{}\r\n", "utf-8-sig"),
        ("\n  {}   {} \t\n \n", "utf-8"),
        ("{} {}\r", "utf-16"),
        ('"{}","{}",\r\n,,\r\n', "utf-8-sig"),
        ("./{};{}\n", "utf-8"),
    ],
)
@pytest.mark.parametrize("slash", "/\\")
def test_label_lists_as_people_save_them(model, data, tmp_path, line, encoding, slash):
    text = "".join(line.format(name.replace("/", slash), label) for name, label in ROWS)
    (data / "val.txt").write_bytes(text.encode(encoding))
    assert report("eval", model, data / "val.txt", *TOPS) == EXPECTED
    moved = (data / "val.txt").rename(tmp_path / "val.txt")
    assert report("eval", model, moved, "--images", data, *TOPS) == EXPECTED


def test_bad_images_are_named_and_the_run_goes_on(model, data):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    bad = {"empty.png": b"", "text.jpg": b"<html>"}
    bad |= {f"cut{kind}": cv2.imencode(kind, noise)[1].tobytes()[:9000] for kind in (".jpg", ".png")}
    for name, content in bad.items():
        (data / name).write_bytes(content)
    names = [*bad, "missing.png", "red", "nul\0.png"]
    (data / "val.txt").write_text("".join(f"{name} {n}\n" for name, n in [*((x, 0) for x in names), *ROWS]))
    found = report("eval", model, data / "val.txt", *TOPS, "--batch", 3)
    assert [each["file"] for each in found["unreadable"]] == [str(data / name) for name in names]
    assert found | {"unreadable": []} == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"red/a.png 0\nred/a.png\n", "line 2: expected"),
        (b"red/a.png -1", "line 1: expected"),
        (b"red/a.png 3", "has class 3, and the model's go from 0 to 2"),
        (b"caf\xe9.png 0", "save it as UTF-8"),
        (b"\n", "has no images"),
        (b"nowhere.png 0", "none of the 1 images"),
    ],
)
def test_a_bad_list(model, data, text, message):
    (data / "val.txt").write_bytes(text)
    done = command("eval", model, data / "val.txt")
    assert done.exit_code == 1 and message in done.output


def test_folders_that_do_not_tell_their_class(model, data, tmp_path):
    (data / "blue").rename(data / "bleu")
    assert "bleu is not named after" in command("eval", model, data).output
    shutil.rmtree(data / "bleu")
    settings(model / "inference.yml", labels=[])
    assert "has 2 folders and the model 3 classes" in command("eval", model, data).output


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"RandFlipImage": None}], "asks for RandFlipImage"),
        ([{"ResizeImage": {"size": 8, "keep_ratio": True}}], "keep_ratio"),
        ([{"ResizeImage": {"size": 8, "interpolation": "random"}}], "ResizeImage cannot take"),
        ([{"NormalizeImage": {"scale": "__import__('os').getpid()"}}], "NormalizeImage cannot take"),
        ("nothing", "must be YAML with a list"),
    ],
)
def test_bad_settings(model, data, steps, message):
    settings(model / "inference.yml", steps)
    done = command("eval", model, data)
    assert done.exit_code == 1 and message in done.output


def test_preprocessing(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 47, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    steps = [
        {"ResizeImage": {"resize_short": 20}},
        {"CropImage": {"size": [16, 10]}},
        {"NormalizeImage": None},
    ]
    expected = (cv2.resize(pixels, (31, 20))[5:15, 7:23] / 255 - [0.485, 0.456, 0.406]) / [
        0.229,
        0.224,
        0.225,
    ]
    np.testing.assert_allclose(
        Preprocessing(settings(tmp_path / "a.yml", steps))(tmp_path / "a.png"), expected, atol=1e-6
    )
    steps = [
        {"DecodeImage": {"to_rgb": False}},
        {"ResizeImage": {"size": [9, 7], "backend": "pil", "interpolation": "bicubic"}},
        {"ToCHWImage": None},
    ]
    expected = np.asarray(Image.fromarray(pixels).resize((9, 7), Image.Resampling.BICUBIC)).transpose(
        2, 0, 1
    )[::-1]
    np.testing.assert_array_equal(
        Preprocessing(settings(tmp_path / "a.yml", steps))(tmp_path / "a.png"), expected
    )
