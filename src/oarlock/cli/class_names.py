"""Maps the names of a dataset's class directories to a classifier's output indices."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from oarlock.errors import InputError

_INDEX = re.compile("[0-9]{1,9}")
_REMEDY = "name each directory after its label or its class index, or pass a label list"


def _normalize_name(name: str) -> str:
    """Ignores case, diacritics, leading zeros, and separators, including those that a file name cannot contain."""
    name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold())).strip()
    return str(int(name)) if _INDEX.fullmatch(name) else re.sub(r"[\s_/:-]+", " ", name)


_KEY_FUNCTIONS: list[tuple[Callable[[str], str], bool]] = [
    (lambda name: unicodedata.normalize("NFC", name), False),
    (_normalize_name, False),
    (_normalize_name, True),
]
"""From strictest to loosest: a function, and whether it applies to each comma-separated synonym of a label."""


def _match_labels(names: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    matches: dict[str, int] = {}
    for get_key, splits_synonyms in _KEY_FUNCTIONS:
        indices_by_key = defaultdict[str, set[int]](set)
        for index, label in enumerate(labels):
            for synonym in label.split(",") if splits_synonyms else [label]:
                indices_by_key[get_key(synonym)].add(index)
        for name in names:
            if name not in matches and (indices := sorted(indices_by_key[get_key(name)])):
                if len(indices) > 1:
                    candidates = ", ".join(f"{index} ({labels[index]!r})" for index in indices)
                    raise InputError(
                        f"directory {name!r} matches more than one class: {candidates}; {_REMEDY}"
                    )
                matches[name] = indices[0]
    return matches


def find_class_indices(names: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """Returns None if `names` are neither labels nor class indices."""
    matches = _match_labels(names, labels)
    unmatched_names = [name for name in names if name not in matches]
    if not unmatched_names:
        indices = [matches[name] for name in names]
    elif all(map(_INDEX.fullmatch, names)) and all(int(name) == index for name, index in matches.items()):
        return list(map(int, names))
    elif matches:
        raise InputError(
            f"directory {unmatched_names[0]} is not named after a label of the model, but {next(iter(matches))} is; "
            + _REMEDY
        )
    else:
        return None
    names_by_index: dict[int, str] = {}
    for name, index in zip(names, indices, strict=True):
        if (other_name := names_by_index.setdefault(index, name)) != name:
            raise InputError(
                f"directories {other_name!r} and {name!r} both match label {labels[index]!r}; {_REMEDY}"
            )
    return indices


def check_sort_order(names: Sequence[str], labels: Sequence[str]) -> None:
    """Sort order is accepted if the model has no labels, or for fixed-width IDs such as ImageNet's n01440764."""
    id_formats = {re.sub("[0-9]", "0", name) for name in names}
    if labels and len(id_formats) > 1:
        raise InputError(
            f"no directory name, such as {names[0]!r}, matches a label of the model, such as {labels[0]!r}; "
            f"{_REMEDY}. If the sorted names are in class order, pass --sorted-classes"
        )
