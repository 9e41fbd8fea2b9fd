"""A job that lacked cores before its first step. The run folders are built."""

import json

import pytest

from timeline_analyzer import analyze

from .real_hosts import ROOT
from .synthetic import Job, alarms, finding, write_records

STOPPED, FAILED, ENDED_WELL = ("timeout", 124), ("exited", 1), ("exited", 0)
# All that a job has done before its first step.
BROADCASTS = json.loads(json.dumps(list(Job(steps=1).records())).replace("ALLREDUCE", "BROADCAST"))


@pytest.fixture
def run_without_steps(tmp_path):
    def analyse(outcome, seconds, waiting_share, has_timeline=True):
        """The ranks wait for a core for a share of the time, the first one only a little."""
        record = json.loads((ROOT / "tests/stored/format-1/run/run.json").read_text())
        record["outcome"] |= dict(zip(("status", "exit_code"), outcome, strict=True))
        (tmp_path / "run.json").write_text(json.dumps(record))
        (tmp_path / "job.log").write_text("starting\n")
        if has_timeline:
            write_records(tmp_path / "timeline.json", BROADCASTS)
        with open(tmp_path / "samples.jsonl", "w") as file:
            for second in range(seconds + 1):
                for rank, share in enumerate([0.05, waiting_share]):
                    waits = {"wait_s": share * second, "work_wait_s": share * second, "turns": 100 * second}
                    host = {"host": f"node-{rank}", "sampler": 1, "cores": 2, "time": second, "heard": second}
                    print(json.dumps(host | {"load": {"others_s": 2 * second}, "ranks": {rank: waits}}), file=file)
        return analyze(tmp_path)

    return analyse


def all_advice(analysis):
    return " ".join(found.advice for found in analysis.findings)


@pytest.mark.parametrize("has_timeline", [True, False])
@pytest.mark.parametrize(("outcome", "seconds"), [(STOPPED, 20), (FAILED, 100)])
def test_the_starved_host_is_named(run_without_steps, outcome, seconds, has_timeline):
    analysis = run_without_steps(outcome, seconds, 0.9, has_timeline)
    starved = finding(analysis, "cpu-starved")
    assert (starved.severity, starved.cause, starved.hosts) == ("warning", "other-processes", ["node-1"])
    assert f"no core for {0.9 * seconds:.0f} s of {seconds} s" in starved.evidence[0]
    assert "is wrapped" not in all_advice(analysis)


@pytest.mark.parametrize(("outcome", "waiting_share"), [(STOPPED, 0.2), (ENDED_WELL, 0.9)])
def test_the_optimizer_is_suspected_where_the_cores_are_not_why(run_without_steps, outcome, waiting_share):
    analysis = run_without_steps(outcome, 100, waiting_share)
    assert alarms(analysis) == [] and "is wrapped" in all_advice(analysis)


def test_a_job_that_soon_died_is_told_only_that(run_without_steps):
    analysis = run_without_steps(FAILED, 20, 0.9)
    assert alarms(analysis) == ["job-failed"] and "is wrapped" not in all_advice(analysis)
