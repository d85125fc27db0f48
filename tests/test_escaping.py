"""Control characters from models and file names never reach the terminal."""

import json
import unicodedata
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oarlock
from oarlock import paddle
from oarlock.errors import FallbackWarning
from oarlock.escaping import escape_control_characters
from tests.test_cli import command

NAME = "x\x1b]0;title\x07\x9b2J\r\n\u202e"
ESCAPED_NAME = r"x\x1b]0;title\x07\x9b2J\r\n\u202e"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("escaping") / NAME
    paddle.jit.save(
        paddle.nn.Linear(2, 2), str(directory / "model"), [paddle.static.InputSpec([2], name=NAME)]
    )
    program = (directory / "model.json").read_text()
    assert '"fetch_name_0"' in program
    (directory / "model.json").write_text(program.replace('"fetch_name_0"', json.dumps(f"{NAME}y")))
    return directory


@given(st.text(st.characters()))
def test_escaped_text_has_no_control_characters(text):
    escaped_text = escape_control_characters(text)
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, escaped_text))
    assert escape_control_characters(escaped_text) == escaped_text


def test_printable_text_is_unchanged():
    text = "C:\\猫\u3000é می\u200cرود"
    assert escape_control_characters(text) == text


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        (["inspect"], 0),
        (["run", "--shape", "2"], 0),
        (["check", "--shape", "2", "--against", "reference"], 0),
        (["run"], 1),
        (["run", "--input", NAME], 1),
        (["profile"], 1),
        (["bench"], 1),
        (["eval", "."], 1),
        (["warm", "--input", NAME], 1),
        (["inspect", NAME], 2),
    ],
)
def test_command_escapes_names(model_directory, arguments, exit_code):
    result = command(arguments[0], model_directory, *arguments[1:])
    assert result.exit_code == exit_code and ESCAPED_NAME in result.output
    assert result.output.replace("\n", "").isprintable()


def test_json_output_preserves_names(model_directory):
    output = command("inspect", model_directory, "--json").stdout
    assert output.strip().isprintable() and json.loads(output)["inputs"][0]["name"] == NAME


def test_library_error_escapes_names(model_directory):
    with pytest.raises(FileNotFoundError) as error:
        oarlock.load(model_directory / "missing")
    assert r"x\x1b]0;title\x07\x9b2J\r" in str(error.value)


def test_fallback_warning_escapes_names():
    with pytest.warns(FallbackWarning, match=r"^x\\x1b\]0;title\\x07"):
        warnings.warn(NAME, FallbackWarning, stacklevel=1)


def test_model_repr_escapes_names(model_directory):
    assert f"({ESCAPED_NAME}: " in repr(oarlock.load(model_directory))
