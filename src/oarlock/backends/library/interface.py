"""What the library's code and its header agree on."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from enum import IntEnum

from oarlock.ir.graph import Graph, Value


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    BAD_SHAPE = 2
    BAD_WEIGHTS = 3
    NO_MEMORY = 4
    BAD_INDEX = 5
    ZERO_DIVISOR = 6


MEANINGS = (
    "no error",
    "a pointer is null, or the count of threads is negative",
    "the model, as built, does not take these input shapes, or the outputs' shapes do not follow from them",
    "the weights file cannot be read, is cut short, or comes from another build",
    "there is not enough memory",
    "an index is out of range",
    "an integer is divided by zero",
)
FUNCTIONS = ("open", "shapes", "run", "close", "explain")


def rank_of(graph: Graph) -> int:
    """A tensor is passed as its address and this many sizes."""
    return max(1, *(value.ndim for value in graph.inputs + graph.outputs))


def _listing(values: Sequence[Value], names: Sequence[str]) -> str:
    lines = []
    for index, (value, name) in enumerate(zip(values, names, strict=True)):
        shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in value.shape)
        # Escaped so that no name can end the comment, or form a trigraph.
        quoted = re.sub(r"[*?]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(name))
        lines.append(f" *   {index}: {quoted}, {value.dtype}[{shape}]")
    return "\n".join(lines)


def header(name: str, graph: Graph, outputs: Sequence[str]) -> str:
    upper = name.upper()
    codes = "\n".join(
        f"  {upper}_{status.name} = {status.value}, /* {MEANINGS[status]} */" for status in Status
    )
    return f"""\
/* Made by `oarlock build`.
 *
 * Inputs:
{_listing(graph.inputs, [value.name for value in graph.inputs])}
 * Outputs:
{_listing(graph.outputs, outputs)}
 */
#ifndef {upper}_H
#define {upper}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

enum {{ {upper}_INPUTS = {len(graph.inputs)}, {upper}_OUTPUTS = {len(graph.outputs)} }};
enum {{ {upper}_MAX_RANK = {rank_of(graph)} }};

enum {{
{codes}
}};

/* Dense and row-major, in memory that the caller owns. Sizes past the tensor's rank count as 1. */
typedef struct {{
  void *data;
  int64_t shape[{upper}_MAX_RANK];
}} {name}_tensor;

typedef struct {name}_model {name}_model;

/* `threads` is a ceiling, and 0 means every core that the process may use. */
int {name}_open(const char *weights_path, int threads, {name}_model **model);

/* Fills in the outputs' shapes. It reads and writes no tensor's data. */
int {name}_shapes({name}_model *model, const {name}_tensor *inputs, {name}_tensor *outputs);

/* The outputs must have those shapes, and overlap nothing. Calls on one model take turns. */
int {name}_run({name}_model *model, const {name}_tensor *inputs, const {name}_tensor *outputs);

/* Ends the model's threads and frees its memory. It accepts NULL. */
void {name}_close({name}_model *model);

const char *{name}_explain(int status);

#ifdef __cplusplus
}}
#endif

#endif
"""
