"""`--fail-on` passes only a run that could be judged. The launcher is a mock."""

import shutil
from pathlib import Path

import pytest

from .mock_launcher import HERE, program, run, wrapped
from .real_hosts import ROOT
from .synthetic import Job, sample

pytestmark = pytest.mark.usefixtures("mock_launcher")
GATE = ["--fail-on", "critical"]


def gates(cli, *command, flags=()):
    """The status and the last message of each command that has the flag."""
    done = run(wrapped(*command, flags=[*GATE, *flags]))
    later = [cli(name, "run", *GATE) for name in ("analyze", "watch")]
    return [(done.returncode, done.stderr), *((result.code, result.err) for result in later)]


def all_fail(results, reason):
    return [(code, f"--fail-on critical fails, because {reason}" in err) for code, err in results] == [(1, True)] * 3


@pytest.mark.parametrize("launcher", [HERE, ["torchrun", "--nproc-per-node=2"], ["bash"]], ids=lambda words: words[0])
def test_a_run_that_recorded_nothing_fails(cli, launcher):
    program("mock/torchrun", "echo training")
    assert all_fail(gates(cli, *launcher, program("job", "echo training")), "the run recorded no training step")
    assert cli("analyze", "run").code == 0


def test_a_timeline_without_a_measured_step_fails(cli):
    timeline = Job(steps=1).write(".", "short.json").absolute()
    job = program("job", f"cp {timeline} $HOROVOD_TIMELINE")
    assert all_fail(gates(cli, *HERE, job), "the timeline holds no step that could be measured")
    assert cli("analyze", timeline, *GATE).code == 1


def test_pytorchs_step_times_without_a_trace_fail(cli):
    shutil.copytree(ROOT / "tests/stored/format-1-pytorch/run", "run")
    assert "fails, because" not in cli("analyze", "run", *GATE).err
    for trace in Path("run").glob("*/traces/*.json*"):
        trace.unlink()
    result = cli("analyze", "run", *GATE)
    assert result.code == 1 and "no step was profiled" in result.err


def test_a_healthy_run_passes(cli):
    job = program("job", f"cp {sample('healthy')} $HOROVOD_TIMELINE")
    assert [code for code, _ in gates(cli, *HERE, job)] == [0, 0, 0]


@pytest.mark.parametrize("launcher", [HERE, ["bash"]], ids=lambda words: words[0])
def test_with_no_timeline_the_log_is_judged(cli, launcher):
    results = gates(cli, *launcher, program("job", "echo training"), flags=["--no-timeline"])
    assert [code for code, _ in results] == [0, 0, 0]


@pytest.mark.parametrize(("text", "code"), [("training\n", 0), ("", 1), ("Segmentation fault\n", 1)])
def test_a_log_alone_is_judged_unless_it_is_empty(cli, text, code):
    Path("job.log").write_text(text)
    assert cli("analyze", "job.log", *GATE).code == code


def test_a_failed_job_keeps_its_own_status():
    assert run(wrapped(*HERE, program("job", "exit 7"), flags=GATE)).returncode == 7
