"""Runs operators, given in the legacy spelling, forward and backward on real Paddle. Usage: JOBS ANSWERS"""

import multiprocessing
import pickle
import sys
from pathlib import Path

import numpy as np
import paddle

# Slots that Paddle insists on and that hold nothing to compare.
BOOKKEEPING = ("XShape", "Mask", "SavedMean", "SavedVariance", "ReserveSpace", "OutScale")
WITHOUT_GRADIENT = ("accuracy", "fill_any_like", "elementwise_mod")


def run(op, inputs, attrs, slots, feeds, types, upstream):
    with paddle.static.program_guard(program := paddle.static.Program()):
        block = program.global_block()
        xs = {name: paddle.static.data(name, x.shape, x.dtype) for name, x in feeds.items()}
        floats = [name for name, x in feeds.items() if x.dtype.kind == "f"]
        for name in floats:
            xs[name].stop_gradient = False
        ys = {name: block.create_var(name=name, dtype=dtype) for name, dtype in types.items()}
        made = list(ys.values())
        # The slots that hold lists share alike what the others leave.
        lists = sum(slot.startswith("*") for slot in slots)
        each, left = (len(made) - len(slots) + lists) // max(lists, 1), iter(made)
        outputs = {
            slot.lstrip("*"): [next(left) for _ in range(each if slot.startswith("*") else 1)]
            for slot in slots
        }
        declared = [
            slot.name for slot in paddle.base.framework.OpProtoHolder.instance().get_op_proto(op).outputs
        ]
        outputs |= {
            slot: block.create_var(dtype="float32")
            for slot in BOOKKEEPING
            if slot in declared and slot not in outputs
        }
        if op == "strided_slice":
            attrs["infer_flags"] = [1] * len(attrs["axes"])
        if op == "cast":
            attrs["in_dtype"] = xs["x0"].dtype
        if op == "batch_norm":
            outputs |= {"MeanOut": xs["x1"], "VarianceOut": xs["x2"]}
            ys |= {"y1": xs["x1"], "y2": xs["x2"]}
        fed = {
            slot: [xs[n] for (n,) in held] if isinstance(held, list) else xs[held[0]]
            for slot, held in inputs.items()
        }
        block.append_op(type=op, inputs=fed, outputs=outputs, attrs=attrs)
        fetched, feeds = dict(ys), {name: x.copy() for name, x in feeds.items()}
        if upstream and op not in WITHOUT_GRADIENT and paddle.base.core.has_grad_op_maker(op):
            seeds = [paddle.static.data(f"d{name}", ys[name].shape, types[name]) for name in upstream]
            feeds |= {f"d{name}": np.asarray(g, types[name]) for name, g in upstream.items()}
            found = paddle.static.gradients(
                [ys[name] for name in upstream], [xs[name] for name in floats], seeds
            )
            fetched |= {name: g for name, g in zip(floats, found, strict=True) if g is not None}
    tensors = paddle.static.Executor().run(program, feeds, list(fetched.values()), return_numpy=False)
    return dict(zip(fetched, map(np.array, tensors), strict=True))


def attempt(job):
    """In a process of its own: after an error, Paddle's executor can hang. The operator's test reports a failure."""
    with multiprocessing.get_context("fork").Pool(1) as child:
        try:
            return child.apply_async(run, (), job).get(timeout=20)
        except Exception as error:
            return repr(error)[-700:]


if __name__ == "__main__":
    paddle.disable_signal_handler()
    paddle.enable_static()
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(
        pickle.dumps({name: list(map(attempt, each)) for name, each in jobs.items()})
    )
