"""`oarlock build`, as C calls its result."""

import os
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import workloads
from benchmarks.c_library import CLibrary, Refused
from oarlock import InputError
from oarlock.backends.library.building import Build, target_for
from oarlock.backends.library.interface import Status
from oarlock.cli.main import main
from oarlock.ops.conv import conv2d
from oarlock.ops.elementwise import tanh
from oarlock.ops.indexing import take
from tests.conftest import ROOT, need_place, need_program
from tests.graphs import assert_close, model, noise, program, weights

IMAGES = (None, 8, None, None)


def layers(x):
    return conv2d(tanh(conv2d(x, weights(24, 8, 3, 3))), weights(5, 24, 1, 1))


def built(folder, source, target="native", name="model"):
    need_program("cc", "gcc")
    Build(source.trace(), target_for(target), name).write(folder, [name for name, _ in source.outputs])
    return folder


def status_of(call):
    with pytest.raises(Refused) as caught:
        call()
    return caught.value.args[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return built(tmp_path_factory.mktemp("a library"), program(layers, IMAGES))


@pytest.mark.parametrize("threads", [1, 2, 0, 5000])
def test_any_shape_on_any_threads(folder, threads):
    library, expected = CLibrary(folder, ["float32"], threads), model(layers, IMAGES, place="reference")
    for shape in (1, 8, 3, 3), (1, 8, 90, 71), (2, 8, 9, 9), (7, 8, 80, 60), (0, 8, 5, 5), (3, 8, 4, 11):
        assert_close(library(noise(*shape))[0], expected(noise(*shape)))
    library.close()


def test_closing_gives_back_threads_and_memory(folder):
    def held():
        with open("/proc/self/statm") as sizes:
            return len(os.listdir("/proc/self/task")), int(sizes.read().split()[0])

    x, seen = noise(1, 8, 100, 100), []
    for _ in range(40):
        library = CLibrary(folder, ["float32"])
        library(x)
        library.close()
        seen.append(held())
    assert seen[-1][0] <= seen[2][0] + 1 and seen[-1][1] - seen[2][1] < 1000


def test_bad_calls_return_a_status(folder):
    library, x = CLibrary(folder, ["float32"]), noise(1, 8, 5, 5)
    assert status_of(lambda: library(noise(1, 7, 5, 5))) == Status.BAD_SHAPE
    assert status_of(lambda: library(noise(1, 8, 2, 5))) == Status.BAD_SHAPE
    room = np.empty((1, 5, 3, 3), np.float32)

    def run(inputs, outputs):
        return status_of(
            lambda: library.call("run", library.model, np.int64(inputs).ctypes, np.int64(outputs).ctypes)
        )

    given, out = [x.ctypes.data, *x.shape], [room.ctypes.data, *room.shape]
    assert run(given, [*out[:-1], 2]) == Status.BAD_SHAPE
    assert run([given[0], -1, 8, 5, 5], out) == Status.BAD_SHAPE
    assert run([given[0], 1 << 40, 8, 1 << 40, 5], out) == Status.BAD_SHAPE
    assert run([0, *x.shape], out) == Status.BAD_ARGUMENT
    assert status_of(lambda: library.call("run", None, None, None)) == Status.BAD_ARGUMENT
    assert np.isfinite(library(x)[0]).all()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data + b"x", lambda data: b"x" + data[1:], None]
)
def test_weights_of_another_build_are_refused(folder, tmp_path, damage):
    for name in "libmodel.so", "model.h":
        (tmp_path / name).symlink_to(folder / name)
    if damage:
        (tmp_path / "model.weights").write_bytes(damage((folder / "model.weights").read_bytes()))
    assert status_of(lambda: CLibrary(tmp_path, ["float32"])) == Status.BAD_WEIGHTS


def test_what_kernels_find_is_a_status(tmp_path):
    source = program(lambda i, n: (take(weights(4, 3), i, 0), i / n), *[((None,), "int64")] * 2, results=2)
    library = CLibrary(built(tmp_path, source, "x86-64", "find"), ["float32", "int64"], name="find")
    assert status_of(lambda: library(np.int64([1, 4]), np.int64([1, 1]))) == Status.BAD_INDEX
    assert status_of(lambda: library(np.int64([1, 3]), np.int64([1, 0]))) == Status.ZERO_DIVISOR
    assert library(np.int64([1, 3]), np.int64([1, 2]))[1].ravel().tolist() == [1, 1]


def test_names_stay_text(tmp_path):
    source = program(tanh, (None,))
    source.outputs = [('*/ #error "??/\n输出', "y0")]
    subprocess.run(
        ["cc", "-fsyntax-only", "-Wall", "-Werror", "-pedantic", built(tmp_path, source) / "model.h"],
        check=True,
    )
    with pytest.raises(InputError, match="a library's name"):
        built(tmp_path, source, name="../x")


def test_the_example_reads_a_line_as_aarch64_code(oracle, tmp_path):
    need_place("arm")
    recogniser, _ = workloads.paddle_files("ocr_rec")
    done = CliRunner().invoke(
        main, ["build", str(recogniser), "--target", "aarch64-linux-gnu", "-o", str(tmp_path)]
    )
    assert done.exit_code == 0, done.output
    assert (tmp_path / "libmodel.so").stat().st_size < 1_000_000
    needs = subprocess.check_output(["readelf", "-d", tmp_path / "libmodel.so"], text=True).split(
        "Shared library: ["
    )
    assert {text.partition(".")[0] for text in needs[1:]} <= {"libc", "libm", "libpthread"}
    options = "-std=c99 -Wall -Wextra -Werror -I. -L. -lmodel -Wl,-rpath,$ORIGIN -o recognise"
    subprocess.run(
        ["aarch64-linux-gnu-gcc", ROOT / "examples/c/recognise.c", *options.split()], cwd=tmp_path, check=True
    )
    lines = [workloads.make_input("ocr_rec", (1, 3, 48, width)) for width in (120, 333)]
    np.savez(tmp_path / "inputs.npz", *lines)
    oracle("tests.oracle.predict", recogniser, tmp_path / "inputs.npz", tmp_path / "answers.npz")
    for line, expected in zip(lines, np.load(tmp_path / "answers.npz").values(), strict=True):
        command = f"qemu-aarch64 -L /usr/aarch64-linux-gnu recognise model.weights {line.shape[3]} scores"
        printed = subprocess.check_output(command.split(), input=line.tobytes(), cwd=tmp_path)
        assert workloads.agrees(
            np.fromfile(tmp_path / "scores", np.float32).reshape(expected.shape), expected
        )
        best = expected[0].argmax(1)
        assert list(map(int, printed.split())) == best[(best != 0) & (np.diff(best, prepend=0) != 0)].tolist()
