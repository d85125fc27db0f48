"""`paddle.distributed`, on two MPI ranks and alone."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from oarlock import paddle
from oarlock.errors import UnsupportedError
from tests import ranks
from tests.conftest import ROOT, need_program
from tests.scripts import write_script

dist = paddle.distributed


@pytest.fixture(scope="module")
def mpi():
    """Open MPI, on this machine alone and by shared memory, whoever runs it and on however few cores."""
    need_program("mpiexec", "openmpi-bin")
    settings = {
        "ALLOW_RUN_AS_ROOT": "1",
        "ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "MCA_rmaps_base_oversubscribe": "1",
    }
    settings |= {
        "MCA_btl": "self,vader",
        "MCA_pml": "ob1",
        "MCA_plm": "isolated",
        "MCA_oob_tcp_if_include": "lo",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(f"OMPI_{name}", value)
        yield


@pytest.fixture(scope="module")
def findings(mpi, tmp_path_factory):
    path = tmp_path_factory.mktemp("ranks") / "findings"
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "tests.ranks", path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-4000:]
    return paddle.load(path, return_numpy=True)


def test_two_ranks_train_to_the_weights_of_one_process_on_the_joined_batch(findings):
    paddle.seed(0)
    first, alone = ranks.Net().state_dict(), ranks.trained(8)
    for name, wanted in alone.items():
        np.testing.assert_array_equal(*(found["weights"][name] for found in findings))
        np.testing.assert_allclose(findings[0]["weights"][name], wanted, rtol=0, atol=1e-5)
        assert (np.abs(wanted - first[name].numpy()).max() > 0.01) == name.startswith("body")


EXPECTED = {
    "all_reduce": [[[12, 14], [11, 12], [1, 2], [11, 24], [6, 7]]] * 2,
    "types": [[[12, 14]] * 3 + [[1, 1]]] * 2,
    "view": [[12, 12]] * 2,
    "reduce": [[1, 2], [12, 14]],
    "broadcast": [[11, 12]] * 2,
    "all_gather": [([[1, 2], [11, 12]], [1, 2, 11, 12])] * 2,
    "scatter": [[11, 12], [-11, -12]],
    "reduce_scatter": [[12, 14], [-12, -14]],
    "alltoall": [([[1, 2], [11, 12]], [1, 11]), ([[-1, -2], [-11, -12]], [2, 12])],
    "gather": [[], [[1, 2], [11, 12]]],
    "send": [[1, 2]] * 2,
    "swap": [[11, 12], [1, 2]],
    "objects": [([1, "a"], ["0a"]), ([1, "a"], ["0b"])],
    "groups": [(-1, [[1, 2], [12, 14]]), (0, [[11, 12], [12, 14]])],
    "by hand": [([1, 2], [6, 7]), ([11, 12], [6, 7])],
    "skipped": [1.5, 1.5],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_what_each_rank_gets(findings, name):
    assert [found[name] for found in findings] == EXPECTED[name]


def test_an_error_on_one_spawned_rank_ends_them_all(mpi, capfd):
    with pytest.raises(RuntimeError, match="status"):
        dist.spawn(ranks.fail_on_one, nprocs=2, join=False).join(100)
    assert "rank 1 gives up" in capfd.readouterr().err


def test_the_launcher_runs_a_script_that_imports_paddle(mpi, tmp_path):
    (script := tmp_path / "a script.py").write_text(
        "import sys, paddle; open(f'{sys.argv[2]}/{paddle.distributed.get_rank()}', 'w').write(sys.argv[1])"
    )
    launch = ["-m", "paddle.distributed.launch", "--nproc_per_node", "2", script, "--flag", tmp_path]
    subprocess.run([sys.executable, "-m", "oarlock", "python", *launch], check=True, timeout=100)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["--flag"] * 2


def test_one_process_needs_no_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    dist.all_reduce(x := paddle.ones([2]))
    dist.all_gather(parts := [], x)
    assert [part.tolist() for part in parts] == [[1, 1]]
    optimizer = paddle.optimizer.SGD(0.1, [x])
    assert dist.fleet.Fleet().init().distributed_optimizer(optimizer) is optimizer
    with pytest.raises(ValueError, match="the rank must be one of 0, got 1"):
        dist.broadcast(x, 1)
    dist.destroy_process_group()
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(UnsupportedError, match=r"oarlock\[mpi\]"):
        dist.init_parallel_env()


def test_other_kinds_of_parallelism_are_refused():
    strategy = dist.fleet.DistributedStrategy()
    strategy.hybrid_configs = {"mp_degree": 2}
    with pytest.raises(UnsupportedError, match="mp_degree"):
        dist.fleet.init(is_collective=True, strategy=strategy)


SLURM_JOB = "SLURM_JOB_ID=9 SLURM_NTASKS=4"
SLURM_TASK = f"{SLURM_JOB} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2"


@pytest.fixture
def set_variables(monkeypatch):
    """Takes `NAME=value` words. MPI is a mock in which each process is alone, as with a mismatched library."""
    mpi_module = SimpleNamespace(COMM_WORLD=SimpleNamespace(rank=0, size=1))
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=mpi_module, run=None))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    dist.destroy_process_group()
    yield lambda words: [monkeypatch.setenv(*word.split("=")) for word in words.split()]
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (f"{SLURM_TASK} SLURM_PROCID=1 SLURM_LOCALID=1", (1, 2, 1)),
        (f"{SLURM_TASK} SLURM_PROCID=0 PMIX_RANK=0", (0, 2, 0)),
        ("SLURM_PROCID=0 SLURM_NTASKS=2", (0, 2, 0)),
        (f"{SLURM_TASK} SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", (5, 8, 0)),
        ("PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=1", (2, 3, 1)),
        ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2", (1, 2, 0)),
        ("PMI_RANK=0 PMI_SIZE=1 PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=2", (1, 2, 0)),
        ("PADDLE_GLOBAL_RANK=3 PADDLE_GLOBAL_SIZE=4 PADDLE_LOCAL_RANK=1", (3, 4, 1)),
    ],
)
def test_rank_of_any_launcher_does_not_train_alone(set_variables, variables, expected):
    set_variables(variables)
    environment = dist.ParallelEnv()
    assert (environment.rank, environment.world_size, environment.device_id) == expected
    for start_training in (lambda: paddle.DataParallel(paddle.nn.Linear(1, 1)), dist.init_parallel_env):
        with pytest.raises(RuntimeError, match=f"={expected[1]}, but MPI reports rank 0 of 1"):
            start_training()
    with pytest.raises(UnsupportedError, match="already one of several ranks"):
        dist.spawn(print, nprocs=2)


@pytest.mark.parametrize("name", ["PMIX_RANK", "PMI_ID"])
def test_rank_without_world_size_does_not_train_alone(set_variables, name):
    set_variables(f"{name}=1")
    with pytest.raises(RuntimeError, match=f"{name}=1, but MPI reports rank 0 of 1"):
        dist.get_world_size()


@pytest.mark.parametrize(
    "variables",
    [
        f"{SLURM_JOB} SLURM_PROCID=0",
        f"{SLURM_JOB} SLURM_PROCID=0 SLURM_STEP_ID=4294967290",
        f"{SLURM_JOB} SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
        f"{SLURM_TASK} SLURM_PROCID=1 PMIX_RANK=1 PADDLE_TRAINERS_NUM=1",
    ],
)
def test_independent_process_under_slurm_needs_no_mpi(set_variables, monkeypatch, variables):
    set_variables(variables)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert (dist.get_rank(), dist.get_world_size(), dist.init_parallel_env().nranks) == (0, 1, 1)


def test_ranks_with_only_pmix_variables_join(mpi, tmp_path):
    source = """
        import os, pathlib, sys
        from oarlock import paddle

        for name in "RANK", "SIZE":
            del os.environ[f"OMPI_COMM_WORLD_{name}"]
        world_size, rank = paddle.distributed.get_world_size(), paddle.distributed.get_rank()
        paddle.distributed.all_reduce(total := paddle.to_tensor(rank + 1))
        pathlib.Path(sys.argv[1], str(rank)).write_text(f"{world_size} {int(total)}")
    """
    subprocess.run(["mpiexec", "-n", "2", *write_script(tmp_path, source), tmp_path], check=True, timeout=100)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["2 3"] * 2
