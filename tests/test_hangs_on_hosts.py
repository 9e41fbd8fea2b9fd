"""Real jobs of four ranks on two hosts that hang or die."""

import contextlib
import signal
import subprocess
from pathlib import Path

import pytest

from .hanging_jobs import LIMIT_S, findings_of, hangs_in, marked_line, own_line, wait_for_a_verdict
from .real_hosts import JOBS, STACK, TOOL, TORCH, further, need_torch, wait_until

pytestmark = pytest.mark.real


def wrapper(*flags):
    return [TOOL, "run", "--out", "run", "--timeout", LIMIT_S, *flags, "--"]


def on_both(hosts, program, fault, *flags, options=()):
    command = [*wrapper(*flags), *hosts.mpirun(slots=2), *options, STACK / "python", JOBS / program, fault]
    return hosts.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("cause", ["blocked", further("spinning"), "different-tensors"])
def test_horovods_last_rank_hangs_on_the_second_host(hosts, stack, cause):
    assert on_both(hosts, "hang_horovod.py", cause, "--stop-if-hung", "1s").wait() == 124
    [found] = hangs_in(findings_of("run"))
    assert (found["severity"], found["cause"], found["ranks"], found["hosts"]) == ("critical", cause, [3], [hosts.b])
    assert own_line(found["stacks"][0], "hang_horovod.py") == marked_line("hang_horovod.py", cause)
    assert hosts.processes() == [] and hosts.leftover_files() == []


def test_horovod_names_the_rank_that_raised_although_no_line_has_a_tag(hosts, stack):
    assert on_both(hosts, "hang_horovod.py", "raises").wait() == 1
    found = findings_of("run")[0]
    assert (found["id"], found["ranks"], found["hosts"]) == ("job-failed", [3], [hosts.b])
    assert "{}:{}".format(*marked_line("hang_horovod.py", "raises")) in found["summary"]


@contextlib.contextmanager
def dropping_all_packets(hosts, *links):
    rule = f"iifname {{ {', '.join(links)} }} drop"
    table = f"table ip t {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}"
    try:
        for host in hosts.names:
            subprocess.run(["ip", "netns", "exec", host, "nft", table], check=True)
        yield
    finally:
        hosts.lose_packets(0)


def test_links_that_drop_all_packets_name_no_rank(hosts, stack):
    """They also carry the launcher's own traffic, so the second host's reports come through the run folder."""
    job = on_both(hosts, "hang_mpi.py", "none")
    try:
        wait_until(Path("troubled").exists)
        with dropping_all_packets(hosts, "fast0", "slow0"):
            found = wait_for_a_verdict("run", severity="critical")
    finally:
        job.terminate()
        job.wait()
    assert (found["id"], found["ranks"]) == ("no-progress", [])
    assert "network" in found["advice"] and any("TCP from" in line for line in found["evidence"])


def test_a_host_whose_processes_all_freeze_is_silent(hosts, stack):
    job, frozen = on_both(hosts, "hang_mpi.py", "none"), []
    try:
        wait_until(lambda: Path("troubled").exists() and hosts.b in Path("run/samples.jsonl").read_text())
        frozen = list(map(str, hosts.processes(hosts.b)))
        subprocess.run(["kill", f"-{signal.SIGSTOP}", *frozen], capture_output=True)
        found = wait_for_a_verdict("run")
    finally:
        subprocess.run(["kill", f"-{signal.SIGCONT}", *frozen], capture_output=True)
        job.terminate()
        job.wait()
    assert (found["cause"], found["ranks"], found["hosts"]) == ("stopped", [2, 3], [hosts.b])


def test_a_wrapper_on_each_host_names_the_rank_on_the_other_one(hosts):
    need_torch()
    before = wrapper("--stop-if-hung", "1s")
    agents = hosts.torchrun_on_each("--nproc-per-node=2", JOBS / "hang_ddp.py", "blocked", before=before)
    [found] = hangs_in(findings_of("run"))
    assert (found["cause"], found["ranks"], found["hosts"]) == ("blocked", [2], [hosts.b])
    assert [agent.returncode for agent in agents] == [124, 124]


def test_torchrun_waits_for_a_host_that_never_starts(hosts):
    need_torch()
    torchrun = [TORCH / "torchrun", "--nnodes=2", "--node_rank=0", "--master_addr=10.78.1.1", JOBS / "hang_ddp.py"]
    job = hosts.start(*wrapper(), *torchrun, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        found = wait_for_a_verdict(f"run/host-{hosts.a}")
    finally:
        job.terminate()
        job.wait()
    assert (found["id"], found["ranks"]) == ("no-progress", []) and "every host" in found["advice"]
