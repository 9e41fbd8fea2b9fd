"""Real PyTorch jobs of four ranks that hang, one for each cause, and jobs that only pause."""

import json
import subprocess

import pytest

from .hanging_jobs import (
    findings_of,
    hangs_in,
    marked_line,
    own_line,
    stopped_when_hung,
    stored_verdict,
    under_torchrun,
    wait_for_a_verdict,
    wrapped_job,
)
from .real_hosts import TOOL, need_torch, wait_until

pytestmark = pytest.mark.real
PROGRAM = "hang_ddp.py"
# For each fault: its cause, its culprits, and a word of its cure.
HANGS = {
    "never-joined": ("never-joined", [2], "host list"),
    "stopped": ("stopped", [2], "kill -CONT"),
    "chain": ("blocked", [2], "timeout"),
    "loader": ("blocked", [2], "num_workers=0"),
    "gil": ("blocked", [2], "timeout"),
    "spinning": ("spinning", [2], "loop"),
    "exited": ("exited", [2], "Join"),
    "different-collectives": ("different-collectives", [2], "drop_last"),
    "deadlock": ("deadlock", [1, 2], "batch_isend_irecv"),
}


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    need_torch()
    return stopped_when_hung(tmp_path_factory.mktemp("hung"), {fault: under_torchrun(fault) for fault in HANGS})


@pytest.mark.parametrize("fault", HANGS)
def test_a_hang_gets_its_ranks_its_cause_its_line_and_its_cure(hung, fault):
    job, (cause, ranks, cure) = hung[fault], HANGS[fault]
    [found] = hangs_in(findings_of(job.run))
    assert (found["id"], found["severity"], found["cause"], found["ranks"]) == (
        "stalled-rank",
        "critical",
        cause,
        ranks,
    )
    assert own_line(found["stacks"][0], PROGRAM) == marked_line(PROGRAM, fault)
    assert "{}:{}".format(*marked_line(PROGRAM, fault)) in found["summary"] and cure in found["advice"]
    assert (job.code, stored_verdict(job.run)["ranks"]) == (124, ranks)


def test_pauses_are_told_and_withdrawn_and_never_end_the_job(tmp_path):
    need_torch()
    run = tmp_path / "run"
    with wrapped_job(tmp_path, under_torchrun("pauses"), "--stop-if-hung", "1s") as job:
        checkpoint = wait_for_a_verdict(run, ranks=[2])
        wait_until(lambda: "has stopped moving" in (tmp_path / "out").read_text())
        asked = subprocess.run([TOOL, "stacks", run, "--format", "json"], capture_output=True, check=True)
        (tmp_path / "saved").touch()
        evaluation = wait_for_a_verdict(run, ranks=[1])
        (tmp_path / "scored").touch()
        assert job.wait() == 0
    assert [(told["id"], told["severity"]) for told in (checkpoint, evaluation)] == [("no-progress", "warning")] * 2
    assert checkpoint["cause"] == "checkpoint"
    assert own_line(checkpoint["stacks"][0], PROGRAM) == marked_line(PROGRAM, "checkpoint")
    stacks = json.loads(asked.stdout)["stacks"]
    assert [stack["ranks"] for stack in stacks] == [[2], [0, 1, 3]]
    assert own_line(stacks[1], PROGRAM) == marked_line(PROGRAM, "none")
    assert hangs_in(findings_of(run)) == [] and not (run / "hang.json").exists()
