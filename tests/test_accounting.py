"""Every millisecond of a step is compute, a priced fault, or reported as unexplained. The timelines are synthetic."""

import random
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.store.run import RunRecord, write_run

from .synthetic import MB, SAMPLES, Job, alarms, finding, write_records

STORED_RUN = Path(__file__).parent / "stored" / "format-1" / "run"
ON_TCP = "[a:1] mca: bml: Using tcp btl for send to [[1,1],1] on node b\n"


def step_ms(folder, **job):
    return analyze(Job(**job).write(folder, "twin.json")).steps.mean_ms


def test_small_faults_add_up_in_the_headline(cli, tmp_path):
    job = Job(style="nccl", fuse=3, gbit_s=5, late=lambda step: {1: 17}, sizes=(MB, MB, MB, 2 * MB, 4 * MB, 3 * MB))
    path = job.write(tmp_path)
    analysis = analyze(path)
    assert alarms(analysis) == []
    assert analysis.steps.lost_ms == approx(analysis.steps.mean_ms - step_ms(tmp_path, style="nccl", fuse=3), abs=3)
    assert cli("analyze", path).out.startswith("There is no large fault. Small losses add up to 3")


def test_a_wait_that_no_fault_explains_is_reported(tmp_path):
    analysis = analyze(Job(fuse=6, idle_ms=22).write(tmp_path))
    assert [found.id for found in analysis.findings] == ["unexplained-wait", "transport-unknown"]
    assert alarms(analysis) == ["unexplained-wait"]
    assert analysis.steps.unexplained_ms == approx(analysis.steps.mean_ms - step_ms(tmp_path, fuse=6), abs=3)


def test_costs_are_withheld_when_the_replay_misses_the_step(cli, tmp_path):
    path = Job(fuse=6, idle_ms=200, late=lambda step: {1: 100}).write(tmp_path)
    analysis = analyze(path)
    assert analysis.steps.replay_error == approx(200 / analysis.steps.mean_ms, rel=0.05)
    assert alarms(analysis) == ["unexplained-wait", "negotiation-delay"]
    assert (analysis.steps.lost_ms, finding(analysis, "negotiation-delay").cost_ms_per_step) == (None, None)
    refused = cli("forecast", path)
    assert refused.code == 2 and "is off by" in refused.err


@pytest.mark.parametrize(("was_wrapped", "expected"), [(False, "cycle-unknown"), (True, "compute-bound")])
def test_no_all_clear_while_a_long_cycle_could_hide_in_uneven_steps(tmp_path, was_wrapped, expected):
    draw = random.Random(1)
    Job(fuse=6, pause_ms=lambda step: draw.uniform(0, 30)).write(tmp_path)
    if was_wrapped:
        write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi"))
    assert [found.id for found in analyze(tmp_path).findings] == ["transport-unknown", expected]


def test_a_late_rank_is_found_at_a_barrier(tmp_path):
    """Every rank but the first comes 60 ms late to a barrier in the forward pass."""
    records = list(Job(fuse=6, ticks=True).records())
    barrier = [{"name": "process_name", "ph": "M", "pid": 99, "args": {"name": "barrier.noname"}}]
    for end_us in [record["ts"] for record in records if record["pid"] == 1 and "dtype" in record.get("args", {})][:-1]:
        first, last = ({"ts": end_us + delay_us, "pid": 99} for delay_us in (10_000, 70_000))
        barrier += [{"ph": "B", "name": "NEGOTIATE_BARRIER", **first}, {"ph": "X", "name": "0", **first, "dur": 0}]
        barrier += [{"ph": "X", "name": "1", **last, "dur": 0}, {"ph": "E", **last}, {"ph": "E", **last}]
    analysis = analyze(write_records(tmp_path / "t.json", sorted(records + barrier, key=lambda r: r.get("ts", 0))))
    assert (alarms(analysis), analysis.findings[0].ranks) == (["negotiation-delay"], [1])
    assert analysis.findings[0].cost_ms_per_step == approx(60, abs=3)


def test_a_process_sets_member_is_not_named_as_a_rank(tmp_path):
    Job(ranks=4, ticks=True, fuse=6, gbit_s=10, late=lambda step: {3: 80}).write(tmp_path)
    whole_job = analyze(tmp_path)
    write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi", ranks=8))
    in_a_set = analyze(tmp_path)
    assert (whole_job.findings[0].ranks, in_a_set.findings[0].ranks) == ([3], [])
    assert in_a_set.findings[0].summary.startswith("Member 3 of a process set of 4 ranks")
    assert in_a_set.bandwidth == whole_job.bandwidth and in_a_set.rank_lateness is None


@pytest.mark.parametrize("rate", ["1GbE", "1Gb/s", "100GbE", "100Gb/s"])
def test_a_rate_is_no_sign_of_rdma_on_hosts_that_have_no_card(cli, rate):
    report = cli("analyze", STORED_RUN, "--link", rate, "--format", "json").json
    assert report["transport"]["fallback"] is False
    assert "tcp-fallback" not in [found["id"] for found in report["findings"]]


@pytest.mark.parametrize(("rate", "expected"), [("1Gb/s", []), ("25GbE", []), ("100Gb/s", ["warning"])])
def test_a_rate_alone_proves_no_fallback(cli, tmp_path, rate, expected):
    Job(gbit_s=0.5).write(tmp_path)
    (tmp_path / "job.log").write_text(ON_TCP)
    findings = cli("analyze", tmp_path, "--link", rate, "--format", "json").json["findings"]
    assert [found["severity"] for found in findings if found["id"] == "tcp-fallback"] == expected


def test_fail_on_critical_agrees_with_what_is_shown(cli):
    result = cli("analyze", SAMPLES / "queue-stall-emulated", "--link", "100Gb/s", "--fail-on", "critical")
    assert (result.code, result.out.startswith("CRITICAL")) == (1, True)


def test_a_run_with_an_unusable_timeline_says_so(tmp_path):
    (tmp_path / "timeline.json").touch()
    write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi"))
    assert "timeline.json" in finding(analyze(tmp_path), "incomplete-run").summary
