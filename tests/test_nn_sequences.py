"""Recurrent networks and transformers, against real Paddle, and their kernels against the reference."""

import os
import subprocess

import numpy as np
import pytest

import oarlock
from oarlock.ops import alignment
from oarlock.ops.cells import CELLS
from oarlock.ops.recurrent import recur
from tests import graphs, parity

RECURRENT = parity.snippets_in(
    """
    nn.LSTM(3, 5, 2, "bidirect")(f(2, 4, 3), (f(4, 2, 5), f(4, 2, 5)))  # eager, static, compiled
    nn.GRU(3, 5, 2, "bidirectional", True)(f(4, 3, 3), f(4, 3, 5))  # eager, static, compiled
    nn.GRU(3, 5, 2, "bidirect")(f(3, 4, 3), f(4, 3, 5), t([4, 1, 2]))  # nograd
    nn.LSTM(3, 4, direction="bidirect")(f(3, 4, 3), sequence_length=t([2, 4, 3], "int32"))
    nn.SimpleRNN(3, 4, 2)(f(2, 5, 3)), nn.SimpleRNN(3, 4, 1, "bidirect", False, 0.0, "relu")(f(2, 5, 3))
    m = nn.LSTM(2, 3, direction="bidirect"); m(c(2, 4, 2))[0].square().sum().backward(); {k: v.grad for k, v in m.state_dict().items()}  # eager
    m = nn.GRU(2, 3, 2); m(c(2, 4, 2))[0].square().sum().backward(); [[k, v.grad] for k, v in m.named_parameters()], str(m)  # eager
    nn.LSTM(3, 5, 2, "bidirect", proj_size=2)(f(2, 3, 3)), list(nn.LSTM(3, 5, 2, proj_size=2).state_dict())
    nn.LSTMCell(3, 4)(f(2, 3)), nn.GRUCell(3, 4, bias_hh_attr=False)(f(2, 3), f(2, 4)), nn.SimpleRNNCell(3, 4, "relu")(f(2, 3))
    nn.RNN(nn.LSTMCell(3, 4), True)(f(2, 4, 3)), nn.RNN(nn.GRUCell(3, 4), time_major=True)(f(4, 2, 3), None, t([4, 2]))
    nn.BiRNN(nn.GRUCell(3, 4), nn.GRUCell(3, 4))(f(2, 4, 3), sequence_length=t([3, 4]))
    nn.LSTMCell(3, 4).get_initial_states(c(5, 3), init_value=2.0)
    d = nn.BeamSearchDecoder(nn.LSTMCell(4, 5), 0, 1, 3, nn.Embedding(6, 4), nn.Linear(5, 6)); nn.dynamic_decode(d, (c(2, 5), c(2, 5)), 4, return_length=True)  # eager
    nn.LSTM(3, 4, direction="backward")  # raises
    nn.LSTMCell(3, 0)  # raises
    nn.GRU(3, 4)(c(2, 5, 3), c(2, 2, 4))  # raises
    """,
)

ATTENTION = parity.snippets_in(
    """
    nn.MultiHeadAttention(8, 2, kdim=3, vdim=5, need_weights=True)(f(2, 3, 8), f(2, 4, 3), f(2, 4, 5), t([[1, 1, 0, 1]] * 3, "bool"))
    m = nn.MultiHeadAttention(4, 2); x = f(2, 1, 4); _, k = m(x, cache=m.gen_cache(x)); m(f(2, 1, 4), cache=k)
    m = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 6, 0.0, "gelu", normalize_before=True), 2); m(f(2, 3, 8), c(3, 3)), list(m.state_dict())
    nn.TransformerEncoderLayer(8, 2, 6, 0.3)(f(2, 3, 8))  # eager
    m = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, 0.0), 2); x = f(2, 3, 4); m(f(2, 1, 4), x, cache=m.gen_cache(x))
    m = nn.Transformer(4, 2, 1, 2, 6, 0.0, bias_attr=[None, False]); m(f(2, 3, 4), f(2, 2, 4), tgt_mask=m.generate_square_subsequent_mask(2)), list(m.state_dict())
    F.scaled_dot_product_attention(f(2, 3, 4, 2), f(2, 5, 2, 2), f(2, 5, 2, 3), c(3, 5), scale=0.3)
    x = f(3, 2, 4); F.scaled_dot_product_attention(x, x, x, is_causal=True), F.scaled_dot_product_attention(x, x, x, t([1, 0, 1], "bool"))
    nn.layer.transformer._convert_attention_mask(b(2, 3), paddle.float32)
    F.flash_attn_qkvpacked(f(1, 3, 3, 2, 4), 0.0, True, True)
    nn.MultiHeadAttention(5, 2)  # raises
    """,
)


EXPORT = """
import sys, numpy as np, paddle
from paddle import nn

class Reader(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(5, 19, 2, "bidirect", dropout=0.5), nn.GRU(38, 7)
    def forward(self, x, lengths):
        y, (h, c) = self.lstm(x)
        return *self.gru(y, sequence_length=lengths), h, c

legacy, random = not paddle.framework.use_pir_api(), np.random.default_rng(0)
specs = [([None, None, 5], "float32", "x"), ([None], "int32", "lengths")]
if legacy:
    paddle.enable_static()
    inputs, executor = [paddle.static.data(name, *rest) for *rest, name in specs], paddle.static.Executor()
model = Reader().eval()
if legacy:
    outputs = list(model(*inputs))
    executor.run(paddle.static.default_startup_program())
    paddle.static.save_inference_model(sys.argv[1] + "/model", inputs, outputs, executor)
else:
    paddle.jit.save(model, sys.argv[1] + "/model", [paddle.static.InputSpec(*spec) for spec in specs])
for lengths in ([9], [3, 1, 2, 3, 3]):
    x, lengths = random.standard_normal((len(lengths), max(lengths), 5), np.float32), np.int32(lengths)
    if legacy:
        results = executor.run(feed={"x": x, "lengths": lengths}, fetch_list=outputs)
    else:
        results = [y.numpy() for y in model(paddle.to_tensor(x), paddle.to_tensor(lengths))]
    np.savez(f"{sys.argv[1]}/run{len(lengths)}", x, lengths, *results)
"""


@pytest.mark.parametrize("pir", "01", ids=["legacy", "pir"])
def test_a_saved_network_takes_any_length_and_compiles_once(oracle_python, tmp_path, pir, compilations):
    (tmp_path / "export.py").write_text(EXPORT)
    environment = {**os.environ, "FLAGS_enable_pir_api": pir}
    subprocess.run([oracle_python, tmp_path / "export.py", tmp_path], env=environment, check=True)
    model, counts = oarlock.load(tmp_path / "model"), []
    for run in sorted(tmp_path.glob("*.npz")):
        x, lengths, *expected = np.load(run).values()
        for result, wanted in zip(model(x=x, lengths=lengths), expected, strict=True):
            graphs.assert_close(result, wanted)
        counts.append(len(compilations))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(("mode", "hidden"), [("LSTM", 17), ("GRU", 32), ("RNN_RELU", 70), ("LSTM_grad", 3)])
def test_the_recurrence_stays_inside_its_buffers(target, mode, hidden):
    cell = CELLS[mode]
    inputs = 12 if mode == "LSTM_grad" else cell.gates
    weight = graphs.weights(2, cell.carried * hidden, cell.gates * hidden)

    def network(x, first):
        return recur(
            x, weight, graphs.weights(2, cell.gates * hidden), first, mode=mode, backwards=(False, True)
        )

    shapes = (2, inputs * hidden), (2, cell.blocks * hidden)
    feeds = [
        [graphs.noise(t, n, *shapes[0]), graphs.noise(n, *shapes[1])]
        for t, n in ((1, 1), (5, 4), (3, 7), (2, 0))
    ]
    assert "Recurrence" in graphs.check(
        network, [(None, None, *shapes[0]), (None, *shapes[1])], feeds, target
    )


def test_summing_paths_stays_inside_its_buffers(target):
    sizes = (1, 1, 1), (4, 2, 16), (6, 7, 17), (3, 9, 3)
    feeds = [
        [graphs.noise(t, s, n), np.where(graphs.noise(s, n) > 0, 0, -np.inf).astype("float32")]
        for t, s, n in sizes
    ]
    assert "Paths" in graphs.check(alignment.paths, [(None,) * 3, (None,) * 2], feeds, target)


test_a_snippet_matches_paddle = parity.test_of(RECURRENT + ATTENTION, modes="eager static")
