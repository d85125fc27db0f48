"""Makes a stored program give other variables as its outputs, so that Paddle too can show a layer's result."""

from __future__ import annotations

import copy
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from oarlock.formats import legacy, proto
from oarlock.formats.files import is_legacy
from oarlock.formats.program import Program


def fetchable(program: Program) -> set[str]:
    """The tensors of the outermost block that one instruction writes and none overwrites."""
    if is_legacy(program.source, program.stored):
        variables = proto.parse("Program", program.stored).blocks[0].vars
        names = {var.name for var in variables if var.type.kind == legacy.DENSE_TENSOR}
    else:
        names = set(_tensors(_outermost(json.loads(program.stored))))
    writes = Counter(name for instruction in program.instructions for name in instruction.writes)
    return {name for name in names if writes[name] == 1}


def fetching(program: Program, names: Sequence[str]) -> bytes:
    """The program's file, with these variables for outputs."""
    return (_legacy if is_legacy(program.source, program.stored) else _pir)(program.stored, names)


def _outermost(document: Any) -> Any:
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def _tensors(ops: Any) -> dict[str, Any]:
    results = (value for op in ops if op["#"] != "p" for value in op.get("O", ()))
    return {f"%{value['%']}": value for value in results if value["TT"]["#"] == "0.t_dtensor"}


def _pir(stored: bytes, names: Sequence[str]) -> bytes:
    document = json.loads(stored)
    ops = _outermost(document)
    tensors, pattern = _tensors(ops), next(op for op in ops if op["#"] == "1.fetch")
    ops[:] = [op for op in ops if op["#"] != "1.fetch"]
    for column, name in enumerate(names):
        op, value = copy.deepcopy(pattern), tensors[name]
        # No program has as many values as its file has bytes.
        op["I"], op["O"] = [{"%": value["%"]}], [{"%": len(stored) + column, "TT": value["TT"]}]
        for attr in op["A"]:
            attr["AT"]["D"] = {"col": column, "name": f"fetched_{column}"}.get(attr["N"], attr["AT"]["D"])
        ops.append(op)
    return json.dumps(document).encode()


def _legacy(stored: bytes, names: Sequence[str]) -> bytes:
    message = proto.parse("Program", stored)
    ops = message.blocks[0].ops
    fetches = [ops.pop(index) for index in reversed(range(len(ops))) if ops[index].type == "fetch"]
    for column, name in enumerate(names):
        ops.append(fetches[0])
        ops[-1].inputs[0].variables[0] = name
        next(attr for attr in ops[-1].attrs if attr.name == "col").int = column
    data: bytes = message.SerializeToString()
    return data
