"""Prints the attributes of real Paddle's legacy operators, with their defaults, as JSON.

Usage: .venv-oracle/bin/python -m tests.oracle.legacy_schema > src/oarlock/formats/legacy_schema.json
"""

import json

from paddle.base import core, framework


def get_defaults(proto):
    """None marks an attribute without a default. Paddle adds the `op_` attributes to every operator."""
    defaults = core.get_op_attrs_default_value(proto.type.encode())
    names = [attribute.name for attribute in proto.attrs if not attribute.name.startswith("op_")]
    return {name: defaults.get(name) for name in sorted(names) if name != "with_quant_attr"}


if __name__ == "__main__":
    schema = {proto.type: get_defaults(proto) for proto in framework.get_all_op_protos()}
    rows = [
        f"{json.dumps(name)}: {json.dumps(defaults, default=core.Scalar.value)}"
        for name, defaults in sorted(schema.items())
        if defaults and not name.endswith("_grad")
    ]
    print("{\n" + ",\n".join(rows) + "\n}")
