"""Recorded runs, against what the jobs themselves measured and the faults that were injected."""

import pytest
from pytest import approx

import timeline_analyzer
from timeline_analyzer import analyze, load_timeline

from .synthetic import SAMPLES, alarms, finding, sample


@pytest.mark.parametrize(
    ("name", "ranks", "steps", "mean_ms", "size", "expected"),
    [
        ("healthy", 2, 30, 168.68, 3168296, []),
        ("slow-link", 2, 30, 588.81, 3168296, ["slow-transfer"]),
        ("late-rank", 4, 30, 460.61, 1589288, ["negotiation-delay"]),
        ("queue-stall-emulated", 2, 18, 611.14, 87190688, ["slow-transfer", "queue-stall"]),
        ("old-format", 2, 23, 1177.3, 1079148, ["slow-transfer"]),
    ],
)
def test_figures_and_findings(name, ranks, steps, mean_ms, size, expected):
    analysis = analyze(sample(name))
    assert (analysis.timeline.ranks, analysis.steps.count, analysis.steps.bytes) == (ranks, steps, size)
    assert analysis.steps.mean_ms == approx(mean_ms, rel=0.02)
    assert alarms(analysis) == expected
    assert (analysis.timeline.damaged_records, analysis.transport.verdict) == (0, "unknown")


def test_a_backlog_is_measured_although_queue_spans_are_empty():
    analysis = analyze(sample("queue-stall-emulated"))
    assert analysis.activities["QUEUE"].busy_ms / analysis.steps.count < 2
    assert analysis.queue.wait_ms_per_step == approx(520.16, rel=0.01)
    assert analysis.timeline.collectives == 705
    assert analysis.bandwidth.bus_gbit_s == approx(1.35, rel=0.02)
    stall = finding(analysis, "queue-stall")
    assert (stall.cause, stall.caused_by) == ("link", "slow-transfer")
    assert stall.cost_ms_per_step == approx(611.14 - 240, rel=0.02)


def test_the_late_rank_is_named_with_its_cost():
    analysis = analyze(sample("late-rank"))
    assert analysis.findings[0].ranks == [2]
    assert analysis.findings[0].cost_ms_per_step == approx(200, rel=0.05)
    assert [row.late_steps for row in analysis.rank_lateness] == [27, 0, 0, 0]


def test_timeline_and_log_tell_one_story():
    analysis = analyze(SAMPLES / "tcp-fallback")
    fallback, slow = analysis.findings[:2]
    assert (fallback.id, fallback.severity, fallback.cause) == ("tcp-fallback", "critical", "no-device")
    assert slow.caused_by == "tcp-fallback"
    assert fallback.cost_ms_per_step == slow.cost_ms_per_step == approx(372.71 - 168.68, rel=0.1)
    assert analysis.throughput.value == 171.71


def test_bandwidth_alone_gives_only_a_suspicion():
    analysis = analyze(sample("queue-stall-emulated"), link_gbit_s=100)
    assert (analysis.transport.verdict, analysis.transport.basis) == ("tcp", "bandwidth")
    assert (analysis.findings[0].id, analysis.findings[0].severity) == ("tcp-fallback", "warning")
    assert analyze(sample("queue-stall-emulated"), link_gbit_s=1.5).transport.fallback is None
    assert analyze(sample("healthy"), link_gbit_s=100).transport.fallback is None


def test_a_log_overrides_bandwidth(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA\n")
    analysis = analyze(sample("queue-stall-emulated"), logs=[log], link_gbit_s=100)
    assert (analysis.transport.verdict, analysis.transport.fallback) == ("rdma", False)
    assert "tcp-fallback" not in alarms(analysis)


def test_frames():
    timeline = load_timeline(sample("queue-stall-emulated"), spans=True)
    activities = analyze(sample("queue-stall-emulated")).activities
    assert timeline.spans["name"].value_counts().to_dict() == {name: row.count for name, row in activities.items()}
    assert timeline.spans["tensor"].nunique() == 110
    assert set(timeline.collectives.groupby("step")["bytes"].sum()) == {87190688}
    assert set(timeline.collectives["library"]) == {"nccl"}
    assert timeline.steps.query("measured")["duration_ms"].mean() == approx(611.14, rel=0.001)
    assert load_timeline(sample("healthy")).spans is None


def test_the_public_api():
    classes = ["Analysis", "Finding", "Forecast", "InputError", "Ranking", "Scaling", "Timeline"]
    names = [*classes, "analyze", "forecast", "hosts", "load_timeline", "rank", "scale"]
    assert timeline_analyzer.__all__ == [getattr(timeline_analyzer, name).__name__ for name in names]
