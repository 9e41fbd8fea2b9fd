"""Real mpi4py jobs of four ranks that hang. They record no step, and print nothing."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from .hanging_jobs import (
    findings_of,
    hangs_in,
    marked_line,
    own_line,
    stopped_when_hung,
    stored_verdict,
    under_mpirun,
    wait_for_a_verdict,
    wrapped_job,
)
from .real_hosts import TOOL, need_horovod, wait_until

pytestmark = pytest.mark.real
PROGRAM = "hang_mpi.py"
HANGS = {"never-joined": [2], "blocked": [2], "exited": [2], "different-collectives": [2], "deadlock": [1, 2]}


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    need_horovod()
    return stopped_when_hung(tmp_path_factory.mktemp("hung"), {fault: under_mpirun(fault) for fault in HANGS})


@pytest.mark.parametrize("cause", HANGS)
def test_a_hang_gets_its_ranks_its_cause_and_its_line(hung, cause):
    [found] = hangs_in(findings_of(hung[cause].run))
    assert (found["severity"], found["cause"], found["ranks"]) == ("critical", cause, HANGS[cause])
    assert own_line(found["stacks"][0], PROGRAM) == marked_line(PROGRAM, cause)
    assert hung[cause].code == 124


def test_stacks_shows_what_was_stored_once_the_job_has_ended(hung):
    shown = subprocess.run([TOOL, "stacks", hung["blocked"].run], capture_output=True, text=True, check=True).stdout
    assert "not running" in shown and "Ranks 0-1, 3, on " in shown
    assert "{}:{} in make_trouble".format(*marked_line(PROGRAM, "blocked")) in shown


@pytest.mark.everyday
def test_the_verdict_is_printed_and_survives_kill_9(tmp_path, stack):
    with wrapped_job(tmp_path, under_mpirun("blocked")) as job:
        wait_for_a_verdict(tmp_path / "run", severity="critical")
        wait_until(lambda: "{}:{}".format(*marked_line(PROGRAM, "blocked")) in (tmp_path / "out").read_text())
        for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
            if process.is_running():
                os.kill(process.pid, signal.SIGKILL)
    [found] = hangs_in(findings_of(tmp_path / "run"))
    assert (found["severity"], found["ranks"]) == ("critical", [2])


def test_a_signal_gets_a_last_look_before_any_verdict_is_due(tmp_path, stack):
    with wrapped_job(tmp_path, under_mpirun("never-joined")) as job:
        wait_until((tmp_path / "troubled").exists)
        run = tmp_path / "run"
        wait_until(lambda: (run / "samples.jsonl").exists() and (run / "samples.jsonl").read_text().count("\n") >= 14)
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
    [found] = hangs_in(findings_of(run))
    assert (found["cause"], found["ranks"]) == ("never-joined", [2])


def test_ranks_that_are_nearly_always_in_a_collective_do_not_hang(tmp_path, stack):
    """`stacks` keeps the ranks under examination all the time."""
    with wrapped_job(tmp_path, under_mpirun("none"), "--stop-if-hung", "1s") as job:
        wait_until((tmp_path / "troubled").exists)
        until = time.monotonic() + 25
        while time.monotonic() < until:
            asked = subprocess.run([TOOL, "stacks", tmp_path / "run", "--format=json"], capture_output=True, check=True)
            time.sleep(5)
        assert job.poll() is None and stored_verdict(tmp_path / "run") is None
    assert sorted(rank for stack in json.loads(asked.stdout)["stacks"] for rank in stack["ranks"]) == [0, 1, 2, 3]
    assert hangs_in(findings_of(tmp_path / "run")) == []
