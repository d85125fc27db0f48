"""The errors that Oarlock raises for a user's mistake."""

from oarlock.escaping import escape_control_characters


class _EscapedMessage(Exception):
    """Messages quote names from model files, and tracebacks and warnings print them in a terminal."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__(), allowed="\n")


class OarlockError(_EscapedMessage):
    """The base of them all."""


class ModelError(OarlockError, ValueError):
    """A model's files are damaged or do not belong together."""


class MissingFileError(ModelError, FileNotFoundError):
    """A model's file is not there."""


class InputError(OarlockError, ValueError):
    """The arguments of a call do not fit the model."""


class OperatorError(InputError):
    """An operator's rule does not hold for its inputs or attributes."""


class OperandTypeError(OperatorError, TypeError):
    """An operator does not take that type."""


class OutOfRangeError(OperatorError, IndexError):
    """An index points outside its tensor."""


class AssertedError(OperatorError, AssertionError):
    """A rule that Paddle checks with `assert`, and that its users therefore catch as such."""


class ShapeError(OperatorError, RuntimeError):
    """A rule of shapes for which Paddle raises `RuntimeError`."""


class GradientError(OarlockError, RuntimeError):
    """What a gradient needs has been freed or overwritten."""


class UnsupportedError(OarlockError, NotImplementedError):
    """Paddle can do this and Oarlock cannot."""


class MissingPlaceError(UnsupportedError):
    """A place's extra, driver or device is not on this machine."""


class FallbackWarning(_EscapedMessage, UserWarning):
    """A place hands part of a model to another."""


def of_call(name: str, error: OarlockError) -> OarlockError:
    """The error as a call of Paddle's API raises it. Programs look in the message for Paddle's word for its kind."""
    kinds = (
        (OperandTypeError, "InvalidType"),
        (OutOfRangeError, "OutOfRange"),
        (OperatorError, "InvalidArgument"),
    )
    text, tag = (
        str(error).removeprefix(": "),
        next((f" ({word})" for kind, word in kinds if isinstance(error, kind)), ""),
    )
    return type(error)(f"{name}: {text.removesuffix(tag)}{tag}")
