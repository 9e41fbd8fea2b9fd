"""A wrapped job under real Open MPI 5, MPICH, horovodrun and Slurm, each on two hosts."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.launchers.detect import parse_launch

from .real_hosts import (
    CACHE,
    JOBS,
    ROOT,
    STACK,
    TOOL,
    TORCH,
    TRAIN,
    conda,
    found_all,
    further,
    need,
    need_torch,
    profiled_steps,
    wait_until,
)

pytestmark = pytest.mark.launchers

WAITING = ["sh", "-c", "touch up-$(hostname); sleep 600"]
NO_TIMELINE = "the job wrote no timeline: it did not reach hvd.init(), or does not use Horovod"
SLURM_CONF = """
ClusterName=test
SlurmctldHost={a}
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
JobRequeue=0
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={spool}/%n
NodeName={a},{b} CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


def wrapped(hosts, *command, before=(), **options):
    done = hosts.run(*before, TOOL, "run", "--out", "run", "--", *command, **options)
    assert done.returncode == 0 and "hvd-timeline: warning:" not in done.stderr, done.stderr
    assert hosts.leftover_files() == []
    return done


def is_ended_whole(hosts, *launcher):
    before = set(hosts.processes())
    job = hosts.start(TOOL, "run", "--out", "ended", "--", *launcher, *WAITING, path=[STACK])
    wait_until(lambda: len(list(Path().glob("up-*"))) == 2)
    job.send_signal(signal.SIGTERM)
    job.communicate()
    wait_until(lambda: set(hosts.processes()) <= before)
    notes = json.loads(Path("ended/run.json").read_text())["notes"]
    return job.returncode == 143 and [note[: len(NO_TIMELINE)] for note in notes] == [NO_TIMELINE]


def test_open_mpi_5(hosts):
    tools = conda("openmpi5")
    source = "#include <mpi.h>\nint main() { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }"
    Path("barrier.c").write_text(source)
    assert hosts.run(tools / "mpicc", "barrier.c", "-o", "barrier", env={"OMPI_CC": "gcc"}).returncode == 0
    mpirun = [
        *(tools / "mpirun", "-np", "2", "-H", f"{hosts.b},{hosts.a}", "--bind-to", "none"),
        *("--prtemca", "plm_ssh_agent", hosts.ssh, "--mca", "pml", "ob1", "--mca", "btl_tcp_if_include", "fast0"),
    ]
    job = 'echo "$(hostname) $NCCL_DEBUG"; ./barrier; [ $OMPI_COMM_WORLD_RANK = 1 ] || echo "[" >$HOROVOD_TIMELINE'
    done = wrapped(hosts, *mpirun, "-x", "NCCL_DEBUG=WARN", "sh", "-c", job)
    assert f"{hosts.b} INFO" in done.stdout and Path("run/timeline.json").read_text() == "[\n"
    assert hosts.open_mpis_lines(done.stderr) == []
    assert analyze("run").transport.hosts == dict.fromkeys(hosts.names, "tcp")
    assert is_ended_whole(hosts, *mpirun)


def test_mpich_with_pytorch(hosts):
    tools = conda("mpich")
    mpiexec = [
        *(tools / "mpiexec", "-n", "2", "-hosts", f"{hosts.b},{hosts.a}", "-iface", "fast0"),
        *("-launcher", "rsh", "-launcher-exec", hosts.ssh),
    ]
    network = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "fast0", "FI_PROVIDER": "tcp"}
    wrapped(hosts, *mpiexec, tools / "python", JOBS / "train_torch.py", env=network)
    analysis = analyze("run")
    assert found_all(analysis, 12) and analysis.steps.bytes == 4 * (257 * 512 + 513 * 64)
    assert is_ended_whole(hosts, *mpiexec)


def test_horovodrun(hosts, stack):
    horovodrun = [STACK / "horovodrun", "-np", "2", "-H", f"{hosts.b}:1,{hosts.a}:1", "--network-interface", "fast0"]
    horovodrun.append("--disable-cache")  # its record of reachable hosts, in the home folder
    wrapped(hosts, *horovodrun, "--mpi-args=--mca mpi_yield_when_idle 1", *TRAIN, path=[STACK])
    analysis = analyze("run")
    assert found_all(analysis, 16) and analysis.transport.verdict == "tcp"
    assert is_ended_whole(hosts, *horovodrun)


def test_swept_values_reach_the_ranks_past_horovodruns_interfaces_and_config_file(hosts, stack):
    Path("c.yaml").write_text("params:\n  cycle_time_ms: 7\n")
    horovodrun = [STACK / "horovodrun", "-np", "2", "-H", f"{hosts.b}:1,{hosts.a}:1", "--disable-cache"]
    show = ["sh", "-c", "echo sees $HOROVOD_CYCLE_TIME $NCCL_SOCKET_IFNAME $OMPI_MCA_btl_tcp_if_include"]
    swept = Settings({"btl_tcp_if_include": "ib7"}, {"HOROVOD_CYCLE_TIME": "3", "NCCL_SOCKET_IFNAME": "ib8"})
    launch = parse_launch([*map(str, horovodrun), "--config-file", "c.yaml", *show]).with_settings(swept)
    done = hosts.run("env", *launch.command.words, path=[STACK])
    assert done.stdout.count("sees 3 ib8 ib7") == 2, done.stderr


@pytest.fixture
def spool():
    """slurmd keeps sockets here, and under tmp_path their paths can pass the limit of 107 bytes."""
    with tempfile.TemporaryDirectory(prefix="hvd-", dir="/tmp") as name:
        yield name


@pytest.fixture
def slurm(hosts, tmp_path, spool):
    need(shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"), "Slurm is not installed")
    folder = tmp_path / "slurm"
    (folder / "state").mkdir(parents=True)
    (folder / "slurm.conf").write_text(SLURM_CONF.format(a=hosts.a, b=hosts.b, folder=folder, spool=spool))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    env = {"SLURM_CONF": str(folder / "slurm.conf")}
    with (folder / "log").open("w") as log:
        daemons = [
            hosts.start(name, "-D", host=host, env=env, path=["/usr/sbin"], stdout=log, stderr=log)
            for name, host in (("slurmctld", hosts.a), ("slurmd", hosts.a), ("slurmd", hosts.b))
        ]
    try:
        wait_until(lambda: hosts.run("sinfo", "-h", "-t", "idle", "-o", "%D", env=env).stdout.strip() == "2")
        yield env
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


def test_srun_in_an_allocation(hosts, slurm):
    job = 'echo "$(hostname) $NCCL_DEBUG"; [ $SLURM_PROCID = 0 ] || echo "[" >$HOROVOD_TIMELINE'
    srun = ["srun", "--mpi=none", "--export=PATH", "-n2", "sh", "-c", job]
    done = wrapped(hosts, *srun, before=["salloc", "-N2"], env=slurm)
    assert all(f"{host} INFO" in done.stdout for host in hosts.names)
    assert Path("run/timeline.json").read_text() == "[\n"


def test_doctor_under_srun_needs_no_mpi4py(hosts, slurm):
    done = hosts.run(TOOL, "doctor", "--format", "json", "--", "srun", "--mpi=none", "-N2", env=slurm)
    report = json.loads(done.stdout)
    assert [(link["from"], link["interfaces"]) for link in report["links"]] == [
        (name, ["slow0"]) for name in hosts.names
    ]
    assert report["carrier"] == "tcp" and "not-checked" not in done.stdout


def test_the_batch_script_runs_the_benchmark(hosts, slurm, stack):
    env = slurm | {"OUT": "run", "MPIRUN_OPTIONS": "--mca btl_tcp_if_include fast0 --mca mpi_yield_when_idle 1"}
    flags = ["--model=small", "--batch_size=8", "--num_batches=10", "--num_warmup_batches=2"]
    done = hosts.run("sbatch", "--wait", "-o", "out", ROOT / "launch/benchmark.sbatch", *flags, env=env, path=[STACK])
    assert done.returncode == 0, Path("out").read_text()
    analysis = analyze("run")
    assert found_all(analysis, 12) and analysis.transport.hosts == dict.fromkeys(hosts.names, "tcp")
    assert hosts.leftover_files() == []


@pytest.mark.parametrize(
    ("in_an_allocation", "through_torchrun"), [(True, True), (False, False), further(True, False), further(False, True)]
)
def test_srun_starting_pytorch(hosts, slurm, in_an_allocation, through_torchrun):
    need_torch()
    before = ["salloc", "-N2"] if in_an_allocation else []
    torchrun = [TORCH / "torchrun", "--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint={hosts.a}:29555"]
    program = [*(torchrun if through_torchrun else [TORCH / "python"]), JOBS / "train_ddp.py", f"master={hosts.a}"]
    wrapped(hosts, "srun", "--mpi=none", "-N2", *program, before=before, env=slurm | {"GLOO_SOCKET_IFNAME": "fast0"})
    analysis = analyze("run")
    assert sorted(rank.host for rank in analysis.profile.ranks) == list(hosts.names) and profiled_steps(analysis) == 11
    notes = [found.summary for found in analysis.findings if found.id == "incomplete-run"]
    if not before:  # outside an allocation no sampler can start, and a job of over 10 s is told so
        notes = [note for note in notes if not note.startswith("The hosts were not sampled")]
    assert not Path("run/recorder").exists() and notes == []


@pytest.mark.further
def test_srun_starting_jax(hosts, slurm):
    need((CACHE / "jax" / "ready").exists(), "JAX is not installed (tools/setup-stack all)")
    program = [CACHE / "jax/bin/python", JOBS / "train_jax.py", f"coordinator={hosts.a}:29562", "devices=2", "width=32"]
    wrapped(hosts, "srun", "--mpi=none", "-N2", *program, before=["salloc", "-N2"], env=slurm)
    analysis = analyze("run")
    assert [entry.host for entry in analysis.profile.ranks] == [hosts.a, hosts.a, hosts.b, hosts.b]
    assert analysis.recorder.steps == 20 and "incomplete-run" not in [found.id for found in analysis.findings]
