"""Makes text from a model, a label or a file name safe to print in a terminal."""

import re

# C0 and C1 controls, bidirectional controls, line separators, and the surrogates of undecodable file names.
_CONTROL_CHARACTER = r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_control_characters(text: str, allowed: str = "") -> str:
    """Replaces each control character that is not in `allowed` with its Python escape sequence."""
    return re.sub(
        _CONTROL_CHARACTER, lambda match: match[0] if match[0] in allowed else ascii(match[0])[1:-1], text
    )
