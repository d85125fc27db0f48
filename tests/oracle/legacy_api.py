"""Paddle 3.3 runs legacy programs, but many of its Python functions can no longer write them. These can."""

from tests.oracle.cases import raw

UNARY = "abs ceil cos exp floor log rsqrt sigmoid sin sqrt tanh logical_not"
BINARY = {"multiply": "elementwise_mul", "maximum": "elementwise_max", "minimum": "elementwise_min"}
BINARY |= {name: name for name in ("bmm", "greater_than", "logical_and", "logical_or")}


def restore(p):
    def axes(axis):
        return (
            {"dim": [0], "reduce_all": True}
            if axis is None
            else {"dim": [axis] if isinstance(axis, int) else axis}
        )

    def reduction(name):
        def function(x, axis=None, dtype=None, keepdim=False):
            typed = {"in_dtype": 5, "out_dtype": {"float64": 6}[dtype]} if dtype else {}
            return raw(
                p, name, {"X": x}, {**axes(axis), "keep_dim": keepdim, **typed}, dtype=dtype or x.dtype
            )

        return function

    def position(name):
        def function(x, axis=None, keepdim=False, dtype="int64"):
            attrs = {"axis": axis or 0, "flatten": axis is None, "keepdims": keepdim}
            return raw(p, name, {"X": x}, {**attrs, "dtype": {"int32": 2, "int64": 3}[dtype]}, dtype=dtype)

        return function

    for name in UNARY.split():
        setattr(p, name, lambda x, name=name: raw(p, name, {"X": x}, {}, dtype=x.dtype))
    for name, op in BINARY.items():
        setattr(p, name, lambda x, y, op=op: raw(p, op, {"X": x, "Y": y}, {}, dtype=x.dtype))
    p.sum, p.any, p.all = map(reduction, ("reduce_sum", "reduce_any", "reduce_all"))
    p.argmax, p.argmin = position("arg_max"), position("arg_min")
    p.expand_as = lambda x, y: raw(p, "expand_as_v2", {"X": x, "Y": y}, {"target_shape": y.shape})
    p.matmul = lambda x, y, transpose_x=False, transpose_y=False: raw(
        p, "matmul_v2", {"X": x, "Y": y}, {"trans_x": transpose_x, "trans_y": transpose_y}
    )
    p.nn.functional.sigmoid = p.sigmoid
    p.nn.functional.gelu = lambda x, approximate=False: raw(p, "gelu", {"X": x}, {"approximate": approximate})
