"""`paddle.io`, `metric`, `amp`, `utils` and `framework`."""

import functools
import hashlib
import http.server
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock import paddle
from tests import parity

START = """
import io as streams, random
io, U = paddle.io, paddle.utils
np.random.seed(0)
class Rows(io.Dataset):
    def __init__(self, make=lambda at: (np.full(2, at, "float32"), at)): self.make = make
    def __len__(self): return 7
    def __getitem__(self, at): return self.make(at)
class Stream(io.IterableDataset):
    def __iter__(self):
        info = io.get_worker_info()
        return (np.array([at, info.num_workers if info else 0]) for at in range(7 if not info or info.id else 3))
every = lambda source: [item for item in source]
rows = lambda dataset: [dataset[at] for at in range(len(dataset))]
both = lambda source: [len(source), every(source), every(source)]
def fed(metric, *batches):
    shown = [metric.update(*batch) for batch in batches], np.array(metric.accumulate()), metric.name()
    return [np.array(shown[0], float), shown[1:], metric.reset(), metric.accumulate()]
"""
TABLE = """
    both(io.DataLoader(Rows(), batch_size=3, shuffle=True))
    both(io.DataLoader(Rows(), batch_size=3, drop_last=True, num_workers=2))
    both(io.DataLoader(Rows(), batch_size=2, num_workers=2, use_shared_memory=False))
    both(io.DataLoader(Rows(), batch_sampler=io.BatchSampler(Rows(), batch_size=4), collate_fn=lambda x: (x[0][0], 1)))
    both(io.DataLoader(Rows(), batch_size=None))
    both(io.DataLoader(Rows(lambda at: {"a": [at / 2, np.int32(at), True], "b": f"x{at}"}), batch_size=4))
    both(io.DataLoader(Rows(lambda at: np.ones((2, 1), "uint8")), batch_size=4))
    both(io.DataLoader(io.TensorDataset([c(5, 2), i(5)]), batch_size=2))
    every(io.DataLoader(Rows(lambda at: np.array([np.random.rand(), random.random()])), batch_size=2, num_workers=2))
    every(io.DataLoader(Rows(lambda at: np.array(U.n)), num_workers=2, worker_init_fn=lambda n: setattr(U, "n", n)))
    every(io.DataLoader(Stream(), batch_size=2)()), every(io.DataLoader(Stream(), batch_size=2, drop_last=True))
    sorted(x.tolist() for x in io.DataLoader(Stream(), batch_size=2, num_workers=2))
    every(io.ChainDataset([Stream(), Stream()])), io.get_worker_info()
    rows(io.ComposeDataset([Rows(), Rows(int)])), rows(io.Subset(Rows(), [4, 1]))
    d = io.ConcatDataset([Rows(), Rows(str)]); rows(d), d[-8]
    [rows(part) for lengths in ([2, 5], [0.3, 0.3, 0.4]) for part in io.random_split(Rows(int), lengths)]
    both(io.SequenceSampler(Rows())), both(io.RandomSampler(Rows())), both(io.RandomSampler(Rows(), True, 9))
    both(io.RandomSampler(Rows(), num_samples=2, generator=iter([5, 3, 1]))), both(io.SubsetRandomSampler([2, 4, 6, 8]))
    both(io.WeightedRandomSampler(pos(6).numpy(), 4)), every(io.WeightedRandomSampler([1, 0, 3, 2], 3, False))
    both(io.BatchSampler(sampler=range(5), batch_size=2, drop_last=True))
    [both(io.DistributedBatchSampler(Rows(), 2, n, n - 1, s, not s)) for n in (1, 2, 3, 16) for s in (True, False)]
    s = io.DistributedBatchSampler(Rows(), 3, shuffle=True); s.set_epoch(5); both(s)
    len(io.DataLoader(Stream()))  # raises
    io.DataLoader(Stream(), shuffle=True)  # raises
    io.DataLoader(Rows(), batch_size=0)  # raises
    io.DataLoader(Rows(), batch_size=2, batch_sampler=[[0]])  # raises
    io.DataLoader(Rows(), num_workers=-1)  # raises
    io.Dataset()[0]  # raises
    Stream()[0]  # raises
    io.TensorDataset([c(2), c(3)])  # raises
    io.ConcatDataset([Rows()])[7]  # raises
    io.ConcatDataset([Rows()])[-8]  # raises
    io.ChainDataset([Rows()])  # raises
    io.random_split(Rows(), [2, 2])  # raises
    io.RandomSampler(Rows(), num_samples=8)  # raises
    io.RandomSampler(Rows(), 1)  # raises
    io.BatchSampler()  # raises
    every(io.WeightedRandomSampler([1, -1], 1))  # raises
    iter(io.Sampler())  # raises
    m = paddle.metric.Accuracy((1, 2)); fed(m, [m.compute(c(9, 4), i(9, 1, high=4))], [m.compute(c(3, 4), c(3, 4))])
    [fed(m(), (c(20, 1, low=0, high=1), i(20, 1, high=2)), (np.array([0.5]), np.array([1])))
        for m in (paddle.metric.Precision, paddle.metric.Recall)]
    fed(paddle.metric.Auc(num_thresholds=9), (c(30, 2, low=0, high=1), i(30, 1, high=2)))
    paddle.metric.accuracy(c(9, 4), i(9, 1, high=4), 2)
    paddle.metric.Metric()  # raises
    paddle.metric.Recall().update([1], [1])  # raises
    net, scaler = nn.Linear(3, 2), paddle.amp.GradScaler(init_loss_scaling=8)
        ; net, opt = paddle.amp.decorate(net, paddle.optimizer.SGD(0.1, net.parameters()), "O2")
        ; y = paddle.amp.auto_cast(level="O2")(lambda: [net(c(2, 3)), paddle.amp.is_autocast_enabled()])()
        ; scaler.scale(y[0].sum()).backward(); scaler.unscale_(opt); scaler.step(opt); scaler.update()
        ; [y, net.weight, scaler.is_enable(), scaler.state_dict(), scaler.get_init_loss_scaling()]
    paddle.amp.is_float16_supported(), paddle.amp.get_autocast_dtype()
    paddle.amp.auto_cast(level="O3").__enter__()  # raises
    paddle.amp.auto_cast(dtype="float32").__enter__()  # raises
    paddle.amp.auto_cast(True, ["exp"], ["exp"]).__enter__()  # raises
    paddle.amp.decorate(nn.ReLU(), level="O0")  # raises
    U.try_import("math").pi, U.require_version("2.1", "99"), U.deprecated(level=1)(lambda x: x)(-1), U.run_check
        and U.download._get_unique_endpoints(["b:2", "a:2", "b:1"]) == {"a:2", "b:1"}
    U.unique_name.guard("p_")(lambda: [U.unique_name.generate("a") for _ in "12"])()
    nest = {"b": [1, (2, "xy")], "a": 3}; U.flatten(nest), U.map_structure(lambda x, y: x + y, nest, nest)
    U.assert_same_structure([1, [2]], [[1], 2])  # raises
    U.dlpack.from_dlpack(U.dlpack.to_dlpack(c(2, 3))), io.dataloader.collate.default_collate_fn([(1, "a"), (2, "b")])
    B = paddle.base.framework; p = B.EagerParamBase.from_tensor(c(2), name="p"); p, p.name, B.in_dygraph_mode()
    paddle.base.framework._stride_in_no_check_dy2st_diff()(lambda: c(2, 3).T)()
    U.try_import("no_such_module")  # raises
    U.require_version("99")  # raises
    U.require_version("1.x")  # raises
    U.require_version(2)  # raises
    U.deprecated(level=2)(lambda x: x)(1)  # raises
    U.download.get_weights_path_from_url("file.pdparams")  # raises
    paddle.save(c(1), "folder/")  # raises
    paddle.save(c(1), streams.BytesIO(), 5)  # raises
    paddle.save(c(1), streams.BytesIO(), unknown=1)  # raises
    paddle.save(c(1), streams.BytesIO(), use_binary_format=1)  # raises
    paddle.save(nn.ReLU(), streams.BytesIO())  # raises
    paddle.load("no such file")  # raises
    W = paddle.framework; W.get_default_dtype(), W.in_dynamic_or_pir_mode(), W.use_pir_api(), W.ParamAttr(name="a").name
    fix = paddle.framework._no_check_dy2st_diff()(paddle.framework.random._manual_program_seed)
        ; fix(3), nn.Linear(2, 2).weight, nn.Linear(2, 2).weight
    D = paddle.distributed; e = D.ParallelEnv(); e.rank, e.nranks,
        D.get_rank(), D.get_world_size(), D.is_available()
"""


test_like_paddle = parity.test_of(parity.after(START, TABLE))


class Rows(paddle.io.Dataset):
    def __init__(self, make, count=6):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, at):
        return self.make(at)


@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_ranks_share_all_samples_in_equal_batches(count, size, ranks, shuffle):
    samplers = [
        paddle.io.DistributedBatchSampler(range(count), size, ranks, rank, shuffle) for rank in range(ranks)
    ]
    epochs = list(map(list, samplers))
    assert len({tuple(map(len, epoch)) for epoch in epochs}) == 1 and len(epochs[0]) == len(samplers[0])
    drawn = [at for epoch in epochs for batch in epoch for at in batch]
    assert set(drawn) == set(range(count)) and len(drawn) < count + ranks


def test_a_batch_is_not_the_datasets_own_memory():
    held = np.zeros(2, "float32")
    next(iter(paddle.io.DataLoader(Rows(lambda at: held), batch_size=None)))[:] = 1
    assert not held.any()


def test_a_loader_feeds_a_static_program():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.static.data("x", [None], "int64")
            loader, total = paddle.io.DataLoader(Rows(int), [x], return_list=False, batch_size=4), x.sum()
            assert [paddle.static.Executor("reference").run(None, feed, [total])[0] for feed in loader] == [
                6,
                9,
            ]
    finally:
        paddle.disable_static()


def test_the_install_check(capsys):
    paddle.utils.run_check()
    assert "works" in capsys.readouterr().out


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_downloads_are_checked_kept_and_unpacked(served, tmp_path, monkeypatch):
    (site, url), download, home = served, paddle.utils.download, tmp_path / "home"
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(home))
    (file := site / "w.pdparams").write_bytes(b"weights")
    with tarfile.open(site / "model.tar", "w") as tar, tarfile.open(site / "bad.tar", "w") as bad:
        tar.add(file, "top/w"), bad.add(file, "../outside")
    with zipfile.ZipFile(site / "loose.zip", "w") as zipped:
        zipped.write(file, "a"), zipped.write(file, "b")
    for name, md5sum in (("w.pdparams", "0" * 32), ("absent", None)):
        with pytest.raises(RuntimeError, match=name):
            download.get_weights_path_from_url(f"{url}/{name}", md5sum)
    assert not list(home.iterdir())
    for _ in range(2):
        found = download.get_weights_path_from_url(f"{url}/w.pdparams", hashlib.md5(b"weights").hexdigest())
        assert Path(found).read_bytes() == b"weights"
        file.unlink(missing_ok=True)
    assert Path(download.get_path_from_url(f"{url}/model.tar", home), "w").read_bytes() == b"weights"
    assert (
        download.get_path_from_url(f"{url}/loose.zip", home) == str(home / "loose")
        and (home / "loose/b").exists()
    )
    with pytest.raises(ValueError, match="stay inside"):
        download.get_path_from_url(f"{url}/bad.tar", home)
    assert not (tmp_path / "outside").exists()
