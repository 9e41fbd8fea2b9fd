"""The logs of real jobs on two hosts: Horovod under mpirun, and PyTorch under torchrun."""

import re
import statistics
import sys
from pathlib import Path

import pytest

from timeline_analyzer import analyze

from .real_hosts import EXCHANGE, JOBS, STACK, TOOL, conda, further, wait_until
from .synthetic import alarms, finding

pytestmark = pytest.mark.real


def keras_job(fault):
    return [STACK / "python", JOBS / "fail_horovod.py", fault]


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("exception", None, "KeyError: 'label'"),
        ("SIGKILL", "killed", "signal 9"),
        further("SIGSEGV", "crash", "Segmentation fault"),
    ],
)
def test_a_horovod_rank_that_dies_is_named(hosts, stack, fault, cause, words):
    done = hosts.run(TOOL, "run", "--out", "run", "--", *hosts.mpirun(), "--tag-output", *keras_job(fault))
    found = analyze("run").findings[0]
    assert done.returncode != 0 and "The job died" in done.stdout + done.stderr
    assert (found.id, found.cause, found.ranks, found.hosts) == ("job-failed", cause, [1], [hosts.b])
    assert words in found.evidence[0]


def test_a_handled_exception_is_no_death(hosts):
    program = "import traceback\ntry:\n    import apex\nexcept ImportError:\n    traceback.print_exc()"
    done = hosts.run(TOOL, "run", "--out", "run", "--no-timeline", "--", *hosts.mpirun(), sys.executable, "-c", program)
    assert done.returncode == 0 and alarms(analyze("run")) == []
    assert finding(analyze("run/job.log"), "job-failed").severity == "warning"  # the log alone has no exit status


def test_ranks_that_disagree_in_a_folder_of_open_mpis_files(hosts, stack):
    hosts.run(*hosts.mpirun(), "--output-filename", "logs", *keras_job("shapes"))
    assert analyze("logs").findings[0].cause == "ranks-differ"


def test_a_sound_keras_job_raises_no_alarm_and_gives_its_rate(hosts, stack):
    done = hosts.run(*hosts.mpirun(), *keras_job("none"))
    Path("job.out").write_text(done.stderr + done.stdout)
    analysis = analyze("job.out")
    true_rate = statistics.median(map(float, re.findall(r"by the clock: ([\d.]+)", done.stdout)))
    assert [found.id for found in analysis.findings] == ["transport-unknown"]
    assert analysis.throughput.value == pytest.approx(true_rate, rel=0.25)


def test_the_cm_pml_on_libfabrics_tcp_provider(hosts, stack):
    cm = ["--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "mtl_ofi_provider_include", "tcp;ofi_rxm"]
    done = hosts.run(TOOL, "run", "--out", "run", "--", *hosts.mpirun(), *cm, "-x", "FI_TCP_IFACE=fast0", *EXCHANGE)
    assert done.returncode == 0
    assert hosts.open_mpis_lines(done.stderr) == []
    by_the_log = analyze(logs=["run/job.log"], link_gbit_s=100)
    assert by_the_log.transport.hosts == dict.fromkeys(hosts.names, "tcp")
    assert finding(by_the_log, "tcp-fallback").cause == "provider-on-tcp"


@pytest.mark.launchers
@pytest.mark.parametrize(
    ("fault", "interface", "cause", "ranks"),
    [
        ("exception", "fast0", None, [1]),
        ("SIGKILL", "fast0", "killed", [1]),
        ("hang", "fast0", "collective-timeout", []),
        ("none", "lo", "cannot-connect", None),
        further("none", "eth9", "gloo-interface", None),
        ("none", "fast0", None, None),
    ],
)
def test_torchrun_with_one_log_for_each_host(hosts, fault, interface, cause, ranks):
    Path("logs").mkdir()
    agents = []
    for number, host in enumerate(hosts.names):
        torchrun = [conda("mpich") / "torchrun", "--nnodes=2", f"--node-rank={number}", f"--master-addr={hosts.a}"]
        with open(f"logs/{host}.out", "w") as log:
            options = {"host": host, "env": {"GLOO_SOCKET_IFNAME": interface}, "stdout": log, "stderr": log}
            agents.append(hosts.start(*torchrun, JOBS / "fail_ddp.py", fault, **options))
    try:
        wait_until(lambda: any(agent.poll() is not None for agent in agents))
        if cause in (None, "killed"):
            wait_until(lambda: all(agent.poll() is not None for agent in agents))
        analysis = analyze("logs")
    finally:
        for agent in agents:
            agent.terminate()
            agent.wait()
    if (fault, interface) == ("none", "fast0"):
        assert alarms(analysis) == []
    else:
        found = analysis.findings[0]
        assert (found.id, found.cause) == ("job-failed", cause) and ranks in (None, found.ranks)
