"""Seeded real jobs end with the same bits, wrapped and bare.

They have three ranks. With two, a sum is the same in any order, and so a changed order would not show.
"""

import pytest

from timeline_analyzer import analyze

from .real_hosts import JOBS, STACK, TOOL, TORCH, conda, need_torch
from .synthetic import finding

pytestmark = [pytest.mark.real, pytest.mark.everyday]

RANKS = 3
TORCHRUN = [TORCH / "torchrun", "--standalone", f"--nproc_per_node={RANKS}", JOBS / "seeded_torch.py"]
PROFILED = ["ddp", "fsdp2", "pipeline", "open_receives", "open_allreduces", "deepspeed_zero"]
# With one arena, a stray write of a Gloo thread lands among the job's own tensors.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


def run_in(folder, hosts, *command, **options):
    folder.mkdir(exist_ok=True)
    done = hosts.run(*command, cwd=folder, **options)
    assert done.returncode == 0, done.stderr
    return folder


def hashes(folder, job):
    return [(folder / f"{job}.{rank}").read_text() for rank in range(RANKS)]


def wrapped_torch(folder, hosts, job):
    return run_in(folder, hosts, TOOL, "run", "--out", "run", "--", *TORCHRUN, job, env=ONE_HEAP, path=[TORCH])


@pytest.fixture(scope="module")
def bare(two_hosts, tmp_path_factory):
    need_torch()
    jobs = ["ddp_with_small_buckets", "receives_that_stay_open", *PROFILED]
    return run_in(tmp_path_factory.mktemp("bare"), two_hosts, *TORCHRUN, *jobs, env=ONE_HEAP, path=[TORCH])


def test_the_hash_shows_a_changed_order_of_the_sum(bare):
    assert hashes(bare, "ddp")[0] != hashes(bare, "ddp_with_small_buckets")[0]


@pytest.mark.parametrize("job", PROFILED)
def test_a_profiled_pytorch_job(hosts, tmp_path, bare, job):
    assert hashes(wrapped_torch(tmp_path, hosts, job), job) == hashes(bare, job)
    counted = analyze("run").recorder
    assert (counted.steps, counted.profiled_steps, counted.problems) == (30, 11, [])
    assert len(list(tmp_path.glob("run/traces/*.json.gz"))) == RANKS


def test_work_that_stays_open_costs_its_ranks_trace_and_nothing_else(hosts, tmp_path, bare):
    job = "receives_that_stay_open"
    assert hashes(wrapped_torch(tmp_path, hosts, job), job) == hashes(bare, job)
    assert sorted(path.name[:6] for path in tmp_path.glob("run/traces/*.json.gz")) == ["rank-1", "rank-2"]
    assert "still open" in finding(analyze("run"), "not-profiled").summary


def check_horovod(hosts, tmp_path, launcher, python, job, **options):
    """Horovod fuses what happens to be ready, so with fusion even two bare runs sum in different orders."""
    command = [*launcher, python, JOBS / "seeded_horovod.py", job]
    options["env"] = {"HOROVOD_FUSION_THRESHOLD": "0"}
    bare = run_in(tmp_path / "bare", hosts, *command, **options)
    wrapped = run_in(tmp_path / "wrapped", hosts, TOOL, "run", "--out", "run", "--", *command, **options)
    assert hashes(wrapped, job) == hashes(bare, job)
    assert analyze(wrapped / "run").timeline.ranks == RANKS


def test_horovod_on_tensorflow_and_open_mpi(hosts, tmp_path, stack):
    mpirun = ["mpirun", "-np", RANKS, "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    check_horovod(hosts, tmp_path, mpirun, STACK / "python", "on_tensorflow")


@pytest.mark.launchers
def test_horovod_on_pytorch_and_mpich(hosts, tmp_path):
    programs = conda("mpich")
    check_horovod(hosts, tmp_path, ["mpiexec", "-n", RANKS], programs / "python", "on_pytorch", path=[programs])
