"""Real PyTorch over Gloo on the two test hosts. A true cost is the job's own step time minus that of its twin."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.accuracy.judge import TOLERANCE, judge
from benchmarks.accuracy.pairs import Job, Pair
from benchmarks.accuracy.record import folder_of, own_step_ms, record
from timeline_analyzer import analyze

from .long_job import watching
from .real_hosts import JOBS, TOOL, TORCH, further, need, need_torch, profiled_steps
from .synthetic import alarms, finding

pytestmark = pytest.mark.real

# Sleeps and few bytes, so that the machine's own speed changes a step by only a small share.
HEALTHY = Job(
    framework="ddp",
    steps=20,
    sizes=[300_000] * 4,
    layer_work=[0.25] * 4,
    forward_ms=120,
    backward_ms=180,
    extra_bytes=8,
)
TRAIN = JOBS / "train_ddp.py"


@pytest.fixture(scope="module")
def root(two_hosts, tmp_path_factory):
    """It holds the healthy job's run."""
    need_torch()
    root = tmp_path_factory.mktemp("ddp")
    record(HEALTHY, root, two_hosts)
    return root


@pytest.mark.timing
def test_a_healthy_job_gets_no_alarm(cli, root, hosts):
    run = folder_of(HEALTHY, root) / "run"
    analysis = analyze(run)
    assert alarms(analysis) == [] and analysis.steps.mean_ms == pytest.approx(own_step_ms(HEALTHY, root), rel=0.05)
    assert (analysis.transport.verdict, analysis.transport.basis) == ("tcp", "counters")
    assert analysis.recorder.hosts == dict(enumerate(hosts.names))
    assert "Without the profiler, a step took" in cli("analyze", run).out


@pytest.mark.timing
@pytest.mark.parametrize(
    ("fault", "change"),
    [
        ("slow-link", {"link_mbit_s": 20}),
        ("late-input", {"late_rank": 1, "late_ms": 240}),
        further("late-backward", {"late_rank": 1, "late_in": "backward", "slowdown": 2.3}),
        further("slow-input", {"loader_ms": 240}),
    ],
)
def test_a_fault_gets_its_cause_and_its_cost(hosts, root, fault, change):
    pair = Pair("", fault, replace(HEALTHY, **change), HEALTHY)
    record(pair.faulty, root, hosts)
    verdict = judge(pair, root)
    assert verdict.has_right_cause and verdict.alarms and verdict.error <= TOLERANCE
    if "late" in fault:
        late = analyze(folder_of(pair.faulty, root) / "run").findings[0]
        assert (late.ranks, late.hosts, late.cause) == ([1], [hosts.b], fault.removeprefix("late-"))


@pytest.mark.timing
def test_each_hosts_own_folder_and_the_pasted_cure(cli, hosts):
    need_torch()
    hosts.limit("40mbit")
    for done in hosts.torchrun_on_each(TRAIN, before=[TOOL, "run", "--out", "{host}", "--"], link="slow0"):
        assert done.returncode == 0 and "give `analyze` all together" in done.stderr
    assert finding(analyze(hosts.a), "missing-ranks") and analyze(hosts.a).transport.verdict == "unknown"
    slow = analyze(hosts.names)
    cure = finding(slow, "faster-interface").settings.env
    assert f"GLOO_SOCKET_IFNAME={cure['GLOO_SOCKET_IFNAME']} torchrun" in cli("analyze", *hosts.names).out
    hosts.torchrun_on_each(TRAIN, before=[TOOL, "run", "--out", "cured", "--"], link=cure["GLOO_SOCKET_IFNAME"])
    assert analyze("cured").recorder.step_ms < slow.recorder.step_ms / 2 and hosts.leftover_files() == []


def through_mpirun(hosts):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={hosts.a}:29544"]
    torchrun = [TORCH / "torchrun", "--nnodes=2", "--nproc-per-node=1", *meeting]
    return [*hosts.mpirun(), "-x", "GLOO_SOCKET_IFNAME=slow0", *torchrun, TRAIN]


def is_whole(hosts, folder):
    analysis = analyze(folder)
    assert hosts.leftover_files() == [] and "incomplete-run" not in [found.id for found in analysis.findings]
    return sorted(rank.host for rank in analysis.profile.ranks) == list(hosts.names) and profiled_steps(analysis) == 11


def test_deepspeed_over_pdsh(hosts):
    need_torch()
    Path("hostfile").write_text("".join(f"{host} slots=1\n" for host in hosts.names))
    Path(".deepspeed_env").write_text("GLOO_SOCKET_IFNAME=fast0\n")
    command = ["deepspeed", "-H", "hostfile", f"--master_addr={hosts.a}", TRAIN]
    done = hosts.run(TOOL, "run", "--out", "run", "--", *command, path=[TORCH])
    assert done.returncode == 0 and is_whole(hosts, "run"), done.stderr


def test_a_sweep_needs_no_throughput_line_and_profiles_only_its_diagnosed_runs(hosts):
    need_torch()
    hosts.limit("40mbit")
    flags = ["--env", "GLOO_SOCKET_IFNAME=fast0", "--repeats", "3", "--out", "sweep", "--format", "json"]
    job = [*hosts.mpirun(), "-x", "GLOO_SOCKET_IFNAME=slow0", TORCH / "python", TRAIN, f"master={hosts.a}"]
    done = hosts.run(TOOL, "sweep", *flags, "--", *job)
    report = json.loads(done.stdout)
    best = report["configurations"][0]
    assert (report["metric"], best["name"]) == ("step-rate", "GLOO_SOCKET_IFNAME=fast0"), done.stderr
    profiled = {path.parents[1] for path in Path("sweep/runs").glob("*/traces/*.json.gz")}
    assert len(profiled) == 2 and all(is_whole(hosts, folder) for folder in profiled)
    assert hosts.run(*shlex.split(best["command"])).returncode == 0


@pytest.mark.timing
def test_a_ladder_of_mpirun_starting_torchrun(hosts):
    need_torch()
    hosts.limit("40mbit")
    done = hosts.run(TOOL, "scale", "--out", "ladder", "--format", "json", "--", *through_mpirun(hosts), "sleep=0.05")
    report = json.loads(done.stdout)
    assert [(point["hosts"], point["ranks"]) for point in report["points"]] == [(1, 1), (1, 1), (2, 2)], done.stderr
    assert report["points"][-1]["efficiency"] < 0.6
    assert "slow-transfer" in [found["id"] for found in report["diagnosis"]["findings"]]
    [profiled] = {path.parents[1] for path in Path("ladder/runs").glob("*/traces/*.json.gz")}
    assert is_whole(hosts, profiled)


def test_mpirun_starting_the_script_in_a_container_with_a_run_folder_that_the_other_host_cannot_see(hosts):
    """The container has its own /tmp and its own PYTHONPATH."""
    need_torch()
    need(shutil.which("bwrap"), "bubblewrap is not installed")
    container = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/tmp", "--chdir", "/", "--setenv", "PYTHONPATH", "/image"]
    job = shlex.join([str(TORCH / "python"), str(TRAIN), f"master={hosts.a}"])
    command = [*hosts.mpirun(), "-x", "GLOO_SOCKET_IFNAME=fast0", *container, "sh", "-c", f"echo $PYTHONPATH; {job}"]
    done = hosts.run(TOOL, "run", "--out", hosts.scratch / "run", "--", *command)
    assert done.returncode == 0, done.stderr
    (hosts.folder / f"disk-{hosts.a}" / "run").rename("run")
    assert done.stdout.count("/recorder:/image") == 2 and is_whole(hosts, "run"), done.stderr


def test_another_framework_is_wrapped_on_each_host_for_its_counters(hosts):
    """Collectives with no optimizer stand for a program that the recorder knows nothing of.

    PyTorch often aborts while such a program exits. The verdict must not depend on that.
    """
    need_torch()
    code = "import torch, torch.distributed as d; d.init_process_group('gloo'); d.all_reduce(torch.ones(5_000_000))"
    meeting = {"MASTER_ADDR": hosts.a, "MASTER_PORT": "29566", "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "fast0"}
    wrapper = [TOOL, "run", "--per-host", "--out", "run", "--", TORCH / "python", "-c", code]
    jobs = [hosts.start(*wrapper, host=host, env=meeting | {"RANK": str(n)}) for n, host in enumerate(hosts.names)]
    first, second = (job.communicate()[1] for job in jobs)
    assert "over TCP" in first and f"host-{hosts.a} prints the report" in second and "over TCP" not in second
    transport = analyze("run").transport
    assert (transport.basis, transport.hosts) == ("counters", dict.fromkeys(hosts.names, "tcp"))


@pytest.mark.timing
def test_a_slowdown_after_the_profiled_steps_is_told_while_the_job_runs(hosts):
    need_torch()
    Path("run").mkdir()
    with watching("run") as watch:
        wrapper = [TOOL, "run", "--out", "run", "--"]
        hosts.torchrun_on_each(TRAIN, "--steps=100", "--sleep=0.1", "--slower=60", before=wrapper)
        told, end = watch.finding(id="slowdown"), watch.wait_for("end")
    assert (told["from_step"], told["cost_ms_per_step"]) == (pytest.approx(60, abs=1), pytest.approx(200, rel=0.2))
    assert [found["from_step"] for found in end["analysis"]["findings"] if found["id"] == "slowdown"] == [60]
    assert [host["host"] for host in end["analysis"]["host_load"]] == list(hosts.names)
