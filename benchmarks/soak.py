"""Runs the recogniser on ever new shapes from many threads that share one predictor, and watches its memory.

Every answer must equal, bit for bit, the one that a lone thread gets later, and one in 200 is checked against the
NumPy reference. Usage: python -m benchmarks.soak [--runs 10000] [--threads 8]
"""

import argparse
import itertools
import mmap
import random
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.workloads import agrees, make_input, paddle_files
from oarlock.formats.files import read_model
from oarlock.paddle import inference
from oarlock.runtime.session import Session

MOST_GROWTH = 20
"""MB."""
WARM_UP, ROUND = 400, 500
SHAPES = list(itertools.product((1, 2), [3], range(48, 60), range(16, 516)))


def resident():
    """MB."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    files, page = paddle_files("ocr_rec"), make_input("ocr_rec", SHAPES[-1])
    predictor = inference.create_predictor(inference.Config(*files))
    feed = predictor.get_input_handle("x")
    result = predictor.get_output_handle(predictor.get_output_names()[0])

    def image(shape):
        return page[tuple(map(slice, shape))]

    def answer(shape):
        feed.copy_from_cpu(image(shape))
        predictor.run()
        return result.copy_to_cpu()

    def checksum(shape):
        return zlib.crc32(answer(shape))

    shapes = random.Random(0).sample(SHAPES, WARM_UP + options.runs)
    warm_up, shapes, checksums, sizes = shapes[:WARM_UP], shapes[WARM_UP:], [], []
    with ThreadPoolExecutor(options.threads) as threads:
        list(threads.map(checksum, warm_up))
        before, start = resident(), time.process_time()
        for first in range(0, len(shapes), ROUND):
            checksums += threads.map(checksum, shapes[first : first + ROUND])
            sizes.append(resident())
            print(f"{len(checksums):6} runs {sizes[-1]:7.1f} MB", flush=True)
    together, start = time.process_time() - start, time.process_time()
    config = inference.Config(*files)
    config.set_cpu_math_library_num_threads(1)
    lone = inference.create_predictor(config)
    wrong = sum(
        zlib.crc32(lone.run([image(shape)])[0].numpy()) != expected
        for shape, expected in zip(shapes, checksums, strict=True)
    )
    alone = time.process_time() - start
    reference = Session(read_model(*files), "reference", strict=False)
    wrong += sum(not agrees(answer(s), reference.run({"x": image(s)}, 1)[0]) for s in shapes[::200])
    growth = np.max(sizes) - before
    print(f"{before:.1f} MB after warm-up, and at most {growth:+.1f} MB since; {wrong} wrong answers")
    print(f"CPU time: {together:.0f} s on {options.threads} threads, {alone:.0f} s on one")
    sys.exit(bool(wrong or growth > MOST_GROWTH))


if __name__ == "__main__":
    main()
