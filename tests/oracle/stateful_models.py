"""Saves stateful models and models with a training mode, with real Paddle's results.

Usage: `save DIRECTORY`, or `run DIRECTORY` for models that Oarlock exported.
FLAGS_enable_pir_api selects the format. The expected results of a stateful model come from Paddle's Executor,
because its predictor constant-folds the reads of a persistable variable in a PIR program. They need
FLAGS_pir_apply_inplace_pass=0, because that pass reuses a persistable variable's memory for temporaries.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

INPUTS = [np.float32([[1, 2, 3, 4], [2, -1, 5, 1]]) * factor for factor in (1, -0.5, 2, 3)]
SEQUENCES = [np.random.default_rng(seed).normal(size=(3, 2, 4)).astype("float32") for seed in range(5)]
MODE_SCHEDULE = ("eval", "train", "no_grad", "eval", "train")
LOADED_LAYERS = []
"""Never freed, because Paddle caches compiled programs by `id`."""


def create_variable(paddle, shape, value=1, dtype="float32"):
    variable = paddle.static.create_parameter(
        shape, dtype, default_initializer=paddle.nn.initializer.Constant(value)
    )
    variable.stop_gradient = True
    return variable


def assign_sum(paddle, x, total):
    paddle.assign(total + x, total)
    return total * 2


def assign_input(paddle, x, total):
    output = total + x
    paddle.assign(x, total)
    return output


def return_state(paddle, x, total):
    paddle.assign(total + x, total)
    return total


def assign_constant(paddle, x, total):
    output = total + x
    paddle.assign(np.full((2, 4), 7, "float32"), total)
    return output


def fill_state(paddle, x, total):
    output = total + x
    paddle.tensor.fill_constant([2, 4], "float32", 3.0, out=total)
    return output


def increment_counter(paddle, x, total):
    counter = create_variable(paddle, [1], 0, "int64")
    paddle.increment(counter)
    return x * paddle.cast(counter, "float32")


def grow_state(paddle, x, total):
    paddle.assign(paddle.concat([total, x]), total)
    return paddle.scale(total, 2.0)


def change_rank(paddle, x, total):
    output = paddle.scale(total, 2.0)
    paddle.assign(paddle.reshape(x, [8]), total)
    return output


def write_in_branch(paddle, x, total):
    paddle.static.nn.cond(paddle.mean(x) > 0, lambda: paddle.assign(total + x, total), lambda: x * 2)
    return total + x


def write_in_loop(paddle, x, total):
    def run_body(index):
        paddle.assign(total + x, total)
        return [index + 1]

    paddle.static.nn.while_loop(lambda index: index < 3, run_body, [paddle.zeros([1], "int64")])
    return total + x


def write_to_reshaped(paddle, x, total):
    """In a saved program `reshape` copies, so the write does not reach `total`."""
    flat = paddle.reshape(total, [8])
    paddle.assign(flat + paddle.reshape(x, [8]), flat)
    return total + x


def look_up_after_write(paddle, x, total):
    """Fails if an element of `x` is not a valid index."""
    paddle.assign(total + x, total)
    return paddle.gather(paddle.reshape(total, [8]), paddle.cast(paddle.abs(x[0][:1]), "int64"))


def add_in_place(paddle, x, total):
    return paddle._C_ops.add_(total, x) + x


def write_through_view(paddle, x, total):
    flat = paddle._C_ops.add_(paddle._C_ops.reshape_(total, [8]), paddle.reshape(x, [8]))
    return paddle._C_ops.reshape_(flat, [2, 4]) + x


def write_cache_row(paddle, x, total):
    cache, index = create_variable(paddle, [64, 4]), create_variable(paddle, [], 0, "int64")
    cache = paddle.static.setitem(cache, slice(index, index + 1), x[:1])
    paddle.increment(index)
    return paddle.scale(cache, 2.0)


def set_persistable_value(paddle, x, total):
    paddle._pir_ops.set_persistable_value(updated := total + x, total.name)
    return updated + x


def update_batch_statistics(paddle, x, total):
    mean, variance, scale, bias = (create_variable(paddle, [4], value) for value in (0, 1, 2, 3))
    previous = x + mean + variance
    return previous + paddle.nn.functional.batch_norm(
        previous, mean, variance, scale, bias, use_global_stats=False
    )


BOTH_FORMATS = [
    *(assign_sum, assign_input, return_state, assign_constant, fill_state, increment_counter, grow_state),
    *(change_rank, write_in_branch, write_in_loop, write_to_reshaped),
]
PIR_ONLY = [
    look_up_after_write,
    add_in_place,
    write_through_view,
    write_cache_row,
    set_persistable_value,
    update_batch_statistics,
]
STATEFUL_MODELS = {"legacy": BOTH_FORMATS, "pir": BOTH_FORMATS + PIR_ONLY}


def apply_dropout(paddle, layer, x):
    paddle.static.default_main_program().random_seed = 0
    return paddle.nn.functional.dropout(paddle.nn.functional.dropout(x, 0.5), 0.25, mode="downscale_in_infer")


def apply_seeded_dropout(paddle, layer, x):
    paddle.static.default_main_program().random_seed = 5
    return paddle.nn.functional.dropout(x, 0.5)


def apply_batch_norm(paddle, layer, x):
    return layer.norm(paddle.reshape(x, [6, 4]))


def apply_batch_norm_to_one_sample(paddle, layer, x):
    return layer.norm(paddle.reshape(x, [6, 4])[:1])


def apply_rrelu(paddle, layer, x):
    helper = paddle.base.layer_helper.LayerHelper("rrelu")
    output, noise = map(helper.create_variable_for_type_inference, ("float32", "float32"))
    attrs = {"lower": 0.1, "upper": 0.6, "is_test": True}
    helper.append_op(
        type="rrelu", inputs={"X": -(x * x) - 1}, outputs={"Out": output, "Noise": noise}, attrs=attrs
    )
    return output


def apply_rnn(paddle, layer, x):
    """Paddle 3.3 cannot save `nn.LSTM` with dropout in the legacy format, so this appends the operator itself."""
    helper, zeros = paddle.base.layer_helper.LayerHelper("rnn"), paddle.zeros([6, 2, 3])
    output, reserve, dropout_state, *states = map(
        helper.create_variable_for_type_inference, ("float32", "uint8", "uint8", "float32", "float32")
    )
    helper.append_op(
        type="rnn",
        inputs={"Input": x, "PreState": [zeros, zeros + 1], "WeightList": list(layer.rnn_weights)},
        outputs={"Out": output, "Reserve": reserve, "DropoutState": dropout_state, "State": states},
        attrs={
            "dropout_prob": 0.5,
            "is_bidirec": True,
            "input_size": 4,
            "hidden_size": 3,
            "num_layers": 3,
            "mode": "LSTM",
            "is_test": True,
        },
    )
    return output


TRAINABLE_MODELS = {
    "pir": [apply_dropout, apply_batch_norm],
    "legacy": [
        apply_dropout,
        apply_seeded_dropout,
        apply_batch_norm,
        apply_batch_norm_to_one_sample,
        apply_rrelu,
        apply_rnn,
    ],
}


def save_trainable_model(paddle, path, function):
    class Network(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.weight = self.create_parameter([4])
            self.norm = paddle.nn.BatchNorm1D(4)
            matrices = [[12, size] for width in (4, 4, 6, 6, 6, 6) for size in (width, 3)]
            self.rnn_weights = paddle.nn.ParameterList(map(self.create_parameter, matrices + [[12]] * 12))

        def forward(self, x):
            return paddle.jit.not_to_static(function)(paddle, self, x * self.weight)

    specs = [paddle.static.InputSpec([3, 2, 4], name="x")]
    paddle.jit.save(Network(), str(path), specs, clip_extra=function is not apply_rrelu)


def run_mode_schedule(paddle, path):
    """Paddle 3.3 crashes if one legacy layer is toggled repeatedly, so each call uses a new one with the same state."""
    layers, outputs = [paddle.jit.load(str(path)) for _ in MODE_SCHEDULE], []
    LOADED_LAYERS.extend(layers)
    paddle.seed(3)
    for index, (layer, mode, array) in enumerate(zip(layers, MODE_SCHEDULE, SEQUENCES, strict=True)):
        for target, source in zip(layer.parameters(), layers[max(index - 1, 0)].parameters(), strict=True):
            target.set_value(source.numpy())
        (layer.eval if mode == "eval" else layer.train)()
        outputs.append(layer(paddle.to_tensor(array)).numpy())
    return outputs


def create_config(paddle, path):
    config = paddle.inference.Config(str(path.parent), path.name)
    config.disable_mkldnn()
    config.disable_glog_info()
    return config


def create_predictor(paddle, path):
    return paddle.inference.create_predictor(create_config(paddle, path))


def predict(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def run_executor(paddle, path):
    executor = paddle.static.Executor()
    program, names, outputs = paddle.static.load_inference_model(str(path), executor)
    return [executor.run(program, dict.fromkeys(names, x), outputs)[0] for x in INPUTS]


def save_stateful_model(paddle, path, function):
    executor = paddle.static.Executor()
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        x = paddle.static.data("x", [2, 4])
        output = function(paddle, x, create_variable(paddle, [2, 4]))
        executor.run(paddle.static.default_startup_program())
        paddle.static.save_inference_model(str(path), [x], [output], executor, skip_prune_program=True)


def run_exported_models(directory):
    """Runs each model in real Paddle's predictor, with its default optimizations, and in its Executor."""
    import paddle

    paddle.enable_static()
    results = {}
    for program_file in directory.glob("*.json"):
        path = program_file.with_suffix("")
        predictor = create_predictor(paddle, path)
        results[path.name] = [[predict(predictor, x) for x in INPUTS], run_executor(paddle, path)]
    (directory / "results.pickle").write_bytes(pickle.dumps(results))


def save_models(output_directory):
    import paddle

    from tests.oracle import legacy_api

    model_format, expected = "pir" if paddle.framework.use_pir_api() else "legacy", {}
    if model_format == "legacy":
        legacy_api.restore(paddle)
    for function in TRAINABLE_MODELS[model_format]:
        save_trainable_model(paddle, path := output_directory / function.__name__, function)
        expected[path.name] = run_mode_schedule(paddle, path)
    paddle.enable_static()
    for function in STATEFUL_MODELS[model_format]:
        save_stateful_model(paddle, path := output_directory / function.__name__, function)
        expected[path.name] = run_executor(paddle, path)
    (output_directory / "expected.pickle").write_bytes(pickle.dumps(expected))


if __name__ == "__main__":
    {"save": save_models, "run": run_exported_models}[sys.argv[1]](Path(sys.argv[2]))
