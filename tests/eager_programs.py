"""Compares random eager programs with real Paddle: values, gradients, flags, hook calls and errors.

    python -m tests.eager_programs --count 5000 [--first-seed 0]

`tests/oracle/eager_programs.py` generates each program while it runs on Paddle, and states what it excludes.
This module replays the statements on Oarlock and compares the state of every tensor after each one.
"""

import argparse
import collections
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from oarlock import paddle
from tests.oracle.eager_programs import EXCLUSION_RULES, Interpreter
from tests.parity import ORACLE, ROOT

UNREAD_SAVED_TENSOR = (
    "Paddle rejects a modified saved tensor, and Oarlock gives the gradient of the unmodified one"
)


def generate_programs(first_seed, program_count):
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory, "programs.pickle")
        command = [ORACLE, "-m", "tests.oracle.eager_programs", str(first_seed), str(program_count), path]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-4000:]
        with path.open("rb") as file:
            for _ in range(program_count):
                yield pickle.load(file)


def is_equal(actual, expected):
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return False
        # Paddle's optimizers and `scale` hold their constants in float32, whatever the tensor's dtype.
        return np.allclose(actual, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(is_equal, actual, expected))
    return type(actual) is type(expected) and actual == expected


def find_difference(actual_state, expected_state):
    for key in {"error", *expected_state}:
        actual, expected = actual_state.get(key), expected_state.get(key)
        if not is_equal(actual, expected) and (
            key == "error" or "error" not in actual_state | expected_state
        ):
            return f"{key} is {actual!r}, and Paddle's is {expected!r}"
    return None


def replay_program(program, rule_counts):
    """Returns a description of the first difference from Paddle, or None."""
    interpreter = Interpreter(paddle)
    for index, (statement, expected_state) in enumerate(program["steps"]):
        actual_state = interpreter.execute(statement)
        if "error" not in actual_state and (unchecked_state := expected_state.get("without_version_check")):
            expected_state = unchecked_state
            rule_counts[UNREAD_SAVED_TENSOR] += 1
        if difference := find_difference(actual_state, expected_state):
            source = "\n".join(statement for statement, _ in program["steps"][: index + 1])
            return f"# seed {program['seed']}\n{source}\n# {difference}"
    return None


def compare_programs(first_seed, program_count):
    """Returns the differences, and a counter of statements, errors and programs that each exclusion rule affected."""
    differences, counts = (
        [],
        collections.Counter(dict.fromkeys([*EXCLUSION_RULES.values(), UNREAD_SAVED_TENSOR], 0)),
    )
    for program in generate_programs(first_seed, program_count):
        counts.update(EXCLUSION_RULES[rule] for rule in program["exclusions"])
        counts["statements compared"] += len(program["steps"])
        counts["programs that end in an error"] += any("error" in state for _, state in program["steps"])
        if difference := replay_program(program, counts):
            differences.append(difference)
    return differences, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=5000, help="the number of programs")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    differences, counts = compare_programs(options.first_seed, options.count)
    print(*sorted(differences, key=len), sep="\n\n")
    for description, count in counts.items():
        print(f"{count:7} {description}")
    print(f"{len(differences)} of {options.count} programs differ")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())
