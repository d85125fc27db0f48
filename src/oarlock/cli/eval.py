"""`oarlock eval`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np

from oarlock.backends.cpu.pool import usable_cores
from oarlock.cli import labelled, options
from oarlock.cli.labelled import Example
from oarlock.errors import InputError, UnsupportedError
from oarlock.formats.files import find_program
from oarlock.ir.dtypes import Array
from oarlock.runtime.model import Model


@click.command("eval")
@click.argument("model")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--images",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where a label list's paths start. Default: the list's own folder.",
)
@click.option("--config", type=options.EXISTING_FILE, help="Default: the inference.yml beside MODEL.")
@click.option(
    "--top", "tops", type=click.IntRange(1), multiple=True, default=(1, 5), show_default=True, metavar="K"
)
@click.option(
    "--batch", type=click.IntRange(1), default=16, show_default=True, help="Unless the model fixes it."
)
@click.option(
    "--sorted-classes",
    is_flag=True,
    help="Number the class directories in sorted order, ignoring the labels.",
)
@options.place
@options.threads
@options.as_json
def eval(
    model: str,
    data: Path,
    images: Path | None,
    config: Path | None,
    tops: tuple[int, ...],
    batch: int,
    sorted_classes: bool,
    place: str,
    threads: int | None,
    as_json: bool,
) -> None:
    """Measures the top-k accuracy of a classifier.

    DATA is a folder that holds a folder of images for each class, or a label list with an image's path and its
    class's number on each line. An image that cannot be read is named and left out.
    """
    try:
        from oarlock.cli.images import Preprocessing
    except ImportError as error:
        raise UnsupportedError(f"eval needs Oarlock's extra `images` ({error})") from None
    if images and data.is_dir():
        raise click.UsageError("--images goes with a label list, and DATA is a folder")
    if sorted_classes and not data.is_dir():
        raise click.UsageError("--sorted-classes requires DATA to be a directory, not a label list")
    file = find_program(model)
    preprocess = Preprocessing(config or file.with_name("inference.yml"))
    if data.is_dir():
        examples, classes = labelled.from_folders(data, preprocess.labels, sorted_classes)
    else:
        examples, classes = labelled.from_list(data, images or data.parent), None
    if not examples:
        raise InputError(f"{data} has no images; give a label list, or a folder with a folder for each class")
    classifier, ranks = Model.open(file, place, threads), list[int]()
    if len(classifier.inputs) != 1 or len(classifier.inputs[0].shape) != 4:
        raise InputError(f"a classifier takes one batch of images, and this is {classifier!r}")
    batch, bad = classifier.inputs[0].shape[0] or batch, list[dict[str, str]]()
    for group, inputs in _batches(examples, preprocess, batch, threads, bad):
        scores = _scores(classifier, inputs)
        if not ranks:
            _need_classes(scores.shape[1], examples, classes, data)
        order = np.argsort(-scores.astype(float), 1, kind="stable")
        ranks += np.argmax(order == np.array([[example.label] for example in group]), 1).tolist()
    if not ranks:
        raise InputError(
            f"none of the {len(bad)} images can be read, such as {bad[0]['file']}: {bad[0]['reason']}"
        )
    accuracy = {f"top{k}": float(np.mean(np.array(ranks) < k)) for k in sorted(tops)}
    options.show({"images": len(ranks), "accuracy": accuracy, "unreadable": bad}, as_json, _lines)


def _batches(
    examples: Sequence[Example],
    preprocess: Callable[[Path], Array],
    size: int,
    threads: int | None,
    bad: list[dict[str, str]],
) -> Iterator[tuple[Sequence[Example], Array]]:
    with (
        ThreadPoolExecutor(threads or usable_cores()) as readers,
        options.progress("Evaluating", len(examples)) as advance,
    ):
        for start in range(0, len(examples), size):
            jobs, ready = (
                [(each, readers.submit(preprocess, each.file)) for each in examples[start : start + size]],
                [],
            )
            for example, job in jobs:
                try:
                    ready.append((example, job.result()))
                except InputError as error:
                    bad.append({"file": str(example.file), "reason": str(error)})
            for _, alike in itertools.groupby(ready, lambda pair: pair[1].shape):
                group, inputs = zip(*alike, strict=True)
                yield group, np.stack(inputs)
            advance(len(jobs))


def _scores(classifier: Model, inputs: Array) -> Array:
    """Of the first output, with a row for each image."""
    (spec,) = classifier.inputs
    padded = np.resize(inputs, (spec.shape[0], *inputs.shape[1:])) if spec.shape[0] else inputs
    scores = classifier.run({spec.name: padded.astype(spec.dtype, copy=False)})[classifier.output_names[0]]
    if scores.ndim < 2 or scores.size != len(padded) * scores.shape[1] or len(scores) != len(padded):
        raise InputError(
            f"a classifier gives a score for each image and class, got shape {list(scores.shape)}"
        )
    return scores.reshape(len(padded), -1)[: len(inputs)]


def _need_classes(count: int, examples: Sequence[Example], classes: int | None, data: Path) -> None:
    if classes not in (None, count):
        raise InputError(
            f"{data} has {classes} folders and the model {count} classes, so their order does not tell which is "
            "which; name the folders by the model's labels or by number"
        )
    if (last := max(examples, key=lambda example: example.label)).label >= count:
        raise InputError(f"{last.file} has class {last.label}, and the model's go from 0 to {count - 1}")


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from ("Left out {file}: {reason}".format(**each) for each in report["unreadable"])
    yield from (f"top-{name.removeprefix('top')}: {share:.2%}" for name, share in report["accuracy"].items())
    yield f"{report['images']:,} images" + f", and {len(report['unreadable']):,} left out" * bool(
        report["unreadable"]
    )
