"""Puts mutated models through the readers, the compiler and a run, under caps on memory and time.

    python -m tests.fuzz FOLDER... [--files 100000] [--seed 0] [--findings build/fuzz]

The folders hold the models to start from. A mutant must work or get one of Oarlock's errors. The first of each
other outcome is kept under the findings, and `current` there is the mutant at fault if the process dies.
"""

import argparse
import copy
import faulthandler
import gc
import json
import marshal
import random
import resource
import shutil
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import hypothesis
import numpy as np
from google.protobuf import json_format
from hypothesis import strategies as st

import oarlock
from oarlock.backends.cpu import quotas
from oarlock.formats import proto

MEMORY, RUN_MEMORY = 4 << 30, 256 << 20
LOAD_SECONDS, RUN_SECONDS, STUCK_SECONDS = 10, 0.2, 900
BATCH = 500

EXTREMES = [sign * 2**bits + by for sign in (1, -1) for bits in (6, 10, 16, 31, 40, 63) for by in (-1, 0)]
VALUES = st.one_of(
    st.integers(0, 4),
    st.integers(-3, 17),
    st.sampled_from(EXTREMES),
    st.floats(width=32),
    st.sampled_from([None, True, "", "x", [], [1], [[]], {}]),
)
# Keys under which the formats keep what an operator reads. Most of the rest is ignored when a model is read.
MEANINGFUL = {"A", "I", "attrs", "inputs", "dims"}


class Original(NamedTuple):
    suffix: str
    program: bytes
    weights: bytes
    tree: bytes
    """Marshalled, which makes for the quickest copy."""
    places: list
    """The path to each part of the tree, with the meaningful numbers several times over."""
    words: list

    @classmethod
    def of(cls, file):
        program, weights = file.read_bytes(), file.with_suffix(".pdiparams")
        if file.suffix == ".json":
            tree = json.loads(program)
        else:
            tree = json_format.MessageToDict(proto.parse("Program", program))
            for op in (op for block in tree["blocks"] for op in block["ops"]):
                op["attrs"] = [attr for attr in op.get("attrs", ()) if not attr["name"].startswith("op_")]
        parts = list(_parts(tree, ()))
        numbers = [path for path, part in parts if _is_number(part) and MEANINGFUL.intersection(path)]
        places = [path for path, _ in parts[1:]] + numbers * (len(parts) // max(len(numbers), 1))
        words = sorted({part for _, part in parts if isinstance(part, str)})
        return cls(
            file.suffix,
            program,
            weights.read_bytes() if weights.exists() else b"",
            marshal.dumps(tree),
            places,
            words,
        )


def _parts(part, path):
    yield path, part
    for key, child in (
        part.items() if isinstance(part, dict) else enumerate(part) if isinstance(part, list) else ()
    ):
        yield from _parts(child, (*path, key))


def _is_number(part):
    """Protobuf's 64-bit integers come as text."""
    return isinstance(part, int | float) or (isinstance(part, str) and part.lstrip("-").isdigit())


def _edit_tree(chooser, original, tree, value):
    *way, key = chooser.choice(original.places)
    owner = tree
    for step in way:
        owner = owner[step]
    old = owner[key]
    if isinstance(old, bool) and isinstance(value, int):
        owner[key] = not old
    elif _is_number(old) or not isinstance(value, int):
        owner[key] = copy.deepcopy(value)
    elif isinstance(old, str):
        owner[key] = chooser.choice(original.words)
    elif isinstance(owner, list) and chooser.random() < 0.5:
        owner.insert(key, copy.deepcopy(chooser.choice(owner)))
    else:
        del owner[key]


def _edit_bytes(chooser, data, new):
    at = chooser.randint(0, min(len(data), chooser.choice([40, len(data), len(data)])))
    return data[:at] + new + data[at + chooser.choice([len(new), len(new), 0, 1, len(data)]) :]


def mutated(chooser, original, values, new_bytes):
    """Hypothesis gives the values. It would favour the first places, so `chooser` picks those."""
    program, weights, kind = original.program, original.weights, chooser.random()
    if kind > 0.8 and weights:
        return original.suffix, program, _edit_bytes(chooser, weights, new_bytes)
    if kind < 0.75:
        tree = marshal.loads(original.tree)
        try:
            for value in values:
                _edit_tree(chooser, original, tree, value)
            if original.suffix == ".json":
                return original.suffix, json.dumps(tree).encode(), weights
            message = json_format.ParseDict(tree, proto.parse("Program", b""))
            return original.suffix, message.SerializeToString(), weights
        except (LookupError, TypeError, AttributeError, json_format.ParseError):
            pass  # The edits clash, or protobuf cannot hold them.
    return original.suffix, _edit_bytes(chooser, program, new_bytes), weights


class OutOfTime(BaseException):
    pass


@contextmanager
def _limited(seconds):
    """CPU time, so that a busy machine changes no outcome."""

    def expire(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def outcome(file):
    try:
        with _limited(LOAD_SECONDS):
            model = oarlock.load(file, threads=1)
    except oarlock.OarlockError as error:
        assert str(file.parent) in str(error), f"the error names no file: {error}"
        return "refused when loaded"
    shapes = [[6 if size is None else size for size in spec.shape] for spec in model.inputs]
    if any(np.prod(np.maximum(shape, 1), dtype=float) > 1e6 for shape in shapes):
        return "compiled"
    feeds = {spec.name: np.ones(shape, spec.dtype) for spec, shape in zip(model.inputs, shapes, strict=True)}
    try:
        with _limited(RUN_SECONDS):
            model.run(feeds)
    except (oarlock.OarlockError, MemoryError):
        return "refused when run"
    except OutOfTime:
        return "interrupted in a long run"
    return "ran"


def fuzz(originals, files, seed, findings):
    outcomes, failures, current = Counter(), Counter(), findings / "current"
    seen = {hash((original.suffix, original.program, original.weights)) for original in originals}
    current.mkdir(parents=True, exist_ok=True)
    chooser = random.Random(seed)
    gc.freeze()

    def attempt(values, new_bytes):
        mutant = mutated(chooser, chooser.choice(originals), values, new_bytes)
        if hash(mutant) in seen or outcomes.total() >= files:
            return
        seen.add(hash(mutant))
        suffix, program, weights = mutant
        for old in current.iterdir():
            old.unlink()
        (current / f"m{suffix}").write_bytes(program)
        (current / "m.pdiparams").write_bytes(weights)
        try:
            outcomes[outcome(current / f"m{suffix}")] += 1
        except (Exception, OutOfTime) as error:
            outcomes["failed"] += 1
            frame = traceback.extract_tb(error.__traceback__)[-2 if isinstance(error, OutOfTime) else -1]
            kind = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.name}"
            failures[kind] += 1
            if failures[kind] == 1:
                shutil.copytree(current, findings / kind, dirs_exist_ok=True)
                (findings / kind / "trace.txt").write_text(traceback.format_exc())
                print(kind, repr(error)[:200], file=sys.stderr)

    settings = hypothesis.settings(
        max_examples=min(BATCH, files),
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    while outcomes.total() < files:
        faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
        given = hypothesis.given(st.lists(VALUES, min_size=1, max_size=2), st.binary(max_size=8))
        search = given(lambda values, new_bytes: attempt(values, new_bytes))
        hypothesis.seed(f"{seed} {outcomes.total()}")(settings(search))()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(json.dumps({"files": outcomes.total(), "peak MB": peak, **outcomes}), flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--findings", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    quotas.memory = lambda: RUN_MEMORY
    faulthandler.enable()
    warnings.simplefilter("ignore")
    found = [file for folder in options.folders for file in sorted(folder.iterdir())]
    originals = [Original.of(file) for file in found if file.suffix in (".json", ".pdmodel")]
    if failures := fuzz(originals, options.files, options.seed, options.findings):
        sys.exit(f"see {options.findings} for {dict(failures)}")


if __name__ == "__main__":
    main()
