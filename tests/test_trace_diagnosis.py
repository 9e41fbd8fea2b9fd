"""Diagnoses of synthetic GPU traces. A true cost is the simulated job's step minus that of its twin."""

from dataclasses import replace

import pytest
from pytest import approx

from timeline_analyzer import analyze

from .synthetic import alarms, finding
from .synthetic_traces import GpuJob

STYLES = ["ddp", "fsdp", "alltoall", "pairs"]
FAST = 1e5  # Gbit/s


def holds(found, job, twin):
    return found.cost_ms_per_step == approx(job.own_step_ms() - twin.own_step_ms(), abs=0.05 * job.own_step_ms())


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("waits_for_loss", [True, False])
def test_a_healthy_job_gets_no_alarm(tmp_path, style, waits_for_loss):
    job = GpuJob(style=style, waits_for_loss=waits_for_loss)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == [] and finding(analysis, "compute-bound")
    assert analysis.steps.mean_ms == approx(job.own_step_ms(), rel=0.01)
    assert analysis.steps.bytes == job.layers * job.layer_bytes
    assert analysis.bandwidth.bus_gbit_s == approx(job.gbit_s, rel=0.15)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("gbit_s", [8, 16])
@pytest.mark.parametrize("waits_for_loss", [True, False])
def test_a_slow_link(tmp_path, style, gbit_s, waits_for_loss):
    job = GpuJob(style=style, gbit_s=gbit_s, waits_for_loss=waits_for_loss)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) in (["slow-transfer"], ["slow-transfer", "queue-stall"])
    assert holds(analysis.findings[0], job, replace(job, gbit_s=FAST))
    assert style != "ddp" or all(word in analysis.findings[0].advice for word in ("no_sync()", "fp16_compress_hook"))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("phase", ["input", "forward", "backward", "optimizer"])
def test_a_late_rank_is_named_with_its_host_and_its_phase(tmp_path, style, phase):
    job = GpuJob(style=style, late_rank=3, late_ms={phase: 40}, clock_ms={2: 7_200_000, 3: -25})
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["negotiation-delay"]
    late = analysis.findings[0]
    assert (late.ranks, late.hosts, late.cause) == ([3], ["node-1"], phase)
    assert holds(late, job, replace(job, late_rank=None))
    assert analysis.bandwidth.bus_gbit_s == approx(job.gbit_s, rel=0.15)
    assert [rank.clock_offset_ms for rank in analysis.profile.ranks] == approx([0, 0, 7_200_000, -25], abs=0.01)


def test_each_of_two_late_ranks_costs_what_its_cure_gains(tmp_path):
    job = GpuJob(ranks=8, pause_ms={(step, 5): 40 for step in range(9)}, late_rank=2, late_ms={"forward": 100})
    first, second = (found for found in analyze(job.write(tmp_path)).findings if found.id == "negotiation-delay")
    assert [(found.ranks, found.cause) for found in (first, second)] == [([2], "forward"), ([5], "input")]
    without_first = replace(job, late_rank=None)
    assert holds(first, job, without_first) and holds(second, without_first, replace(without_first, pause_ms={}))


def test_a_late_rank_is_not_charged_with_the_turns_that_the_others_take(tmp_path):
    turns = {(step, step % 4): 30 for step in range(9)}
    job = GpuJob(ranks=6, pause_ms=turns, late_rank=4, late_ms={"forward": 80})
    late, rest = (found for found in analyze(job.write(tmp_path)).findings if found.id == "negotiation-delay")
    assert (late.ranks, rest.ranks) == ([4], []) and "changes from step to step" in rest.summary
    assert holds(late, job, replace(job, late_rank=None))


def test_a_late_rank_beside_a_slow_link(tmp_path):
    job = GpuJob(gbit_s=10, late_rank=1, late_ms={"input": 60})
    analysis = analyze(job.write(tmp_path))
    assert holds(finding(analysis, "negotiation-delay"), job, replace(job, late_rank=None))
    assert holds(finding(analysis, "slow-transfer"), job, replace(job, gbit_s=FAST))


def test_a_late_rank_that_a_slow_link_hides_is_still_named(tmp_path):
    job = GpuJob(gbit_s=5, late_rank=1, late_ms={"backward": 40})
    late = finding(analyze(job.write(tmp_path)), "negotiation-delay")
    assert (late.severity, late.ranks) == ("note", [1]) and holds(late, job, replace(job, late_rank=None))


@pytest.mark.parametrize("waits_for_loss", [True, False])
def test_input_bound(tmp_path, waits_for_loss):
    job = GpuJob(loader_ms=150, waits_for_loss=waits_for_loss)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["input-bound"] and holds(analysis.findings[0], job, replace(job, loader_ms=0))


@pytest.mark.parametrize(("passes", "waits_for_loss"), [(1, True), (1, False), (2, True)])
def test_a_wait_for_a_loader_that_is_no_dataloader(tmp_path, passes, waits_for_loss):
    job = GpuJob(ranks=2, loader_ms=150, marks_loader=False, passes=passes, waits_for_loss=waits_for_loss)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["input-bound"] and holds(analysis.findings[0], job, replace(job, loader_ms=0))
    assert "num_workers" not in analysis.findings[0].advice


@pytest.mark.parametrize("phase", ["input", "forward", "backward", "optimizer"])
def test_the_phases_of_a_step_with_a_closure(tmp_path, phase):
    job = GpuJob(ranks=2, uses_closure=True, late_rank=1, late_ms={phase: 50})
    late = finding(analyze(job.write(tmp_path)), "negotiation-delay")
    assert (late.ranks, late.cause) == ([1], phase)


def test_a_transfer_costs_nothing_while_the_gpu_also_waits_for_its_loader(tmp_path):
    job = GpuJob(loader_ms=250, gbit_s=10, waits_for_loss=False)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["input-bound"] and holds(analysis.findings[0], job, replace(job, loader_ms=0))
    link, fed = finding(analysis, "slow-transfer"), replace(job, loader_ms=0)
    assert holds(link, job, replace(job, gbit_s=FAST))
    cost_once_fed_ms = fed.own_step_ms() - replace(fed, gbit_s=FAST).own_step_ms()
    assert link.cost_range_ms[0] < cost_once_fed_ms <= link.cost_range_ms[1]


def test_long_transfers_beside_compute_get_a_range_and_no_all_clear(cli, tmp_path):
    job = GpuJob(gbit_s=30, layers=24, layer_bytes=5_000_000)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == [] and "compute-bound" not in [found.id for found in analysis.findings]
    assert holds(finding(analysis, "slow-transfer"), job, replace(job, gbit_s=FAST))
    assert cli("analyze", tmp_path).out.startswith("The profile does not show the exact cost of communication.")


def test_a_loader_that_runs_while_the_gpu_is_busy_costs_nothing(tmp_path):
    assert alarms(analyze(GpuJob(loader_ms=60, waits_for_loss=False).write(tmp_path))) == []


def test_launch_bound_is_only_a_suspicion_since_the_profiler_slows_the_cpu(tmp_path):
    job = GpuJob(launch_us=1500)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["launch-bound"] and analysis.findings[0].severity == "warning"
    assert holds(analysis.findings[0], job, replace(job, launch_us=5))


def test_passes_under_no_sync_are_part_of_one_step(tmp_path):
    job = GpuJob(passes=3, gbit_s=8)
    analysis = analyze(job.write(tmp_path))
    assert analysis.steps.mean_ms == approx(job.own_step_ms(), rel=0.01)
    assert holds(finding(analysis, "slow-transfer"), job, replace(job, gbit_s=FAST))


@pytest.mark.parametrize("style", ["ddp", "fsdp"])
def test_a_forgotten_no_sync_is_no_slow_link(tmp_path, style):
    twin = GpuJob(style=style, passes=4, gbit_s=16)
    job = replace(twin, forgets_no_sync=True)
    analysis = analyze(job.write(tmp_path / "job"))
    found = finding(analysis, "repeated-reduction")
    assert style == "fsdp" or found is analysis.findings[0]  # FSDP's weights cost more than its gradients
    assert holds(found, job, twin) and "120 MB" in found.summary
    assert "4 times" in found.summary and ("set_requires_gradient_sync" in found.advice) == (style == "fsdp")
    assert holds(finding(analysis, "slow-transfer"), twin, replace(twin, gbit_s=FAST))
    assert "repeated-reduction" not in [found.id for found in analyze(twin.write(tmp_path / "twin")).findings]


def test_a_closure_may_reduce_after_each_pass(tmp_path):
    job = GpuJob(passes=3, forgets_no_sync=True, uses_closure=True, gbit_s=8)
    assert alarms(analyze(job.write(tmp_path)))[0] == "slow-transfer"


def test_one_large_bucket_is_no_slow_link(tmp_path):
    twin = GpuJob(layers=24, layer_bytes=5_000_000, gbit_s=30)
    job = replace(twin, bucket_layers=24)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["no-overlap"] and holds(analysis.findings[0], job, twin)


def test_a_link_that_small_buckets_cannot_hide_stays_a_slow_link(tmp_path):
    analysis = analyze(GpuJob(layers=24, layer_bytes=5_000_000, gbit_s=5, bucket_layers=24).write(tmp_path))
    assert alarms(analysis) == ["slow-transfer"] and "bucket_cap_mb" in analysis.findings[0].advice


@pytest.mark.parametrize("fault", [{"gbit_s": 8}, {"late_rank": 3, "late_ms": {"backward": 60}}])
def test_with_one_rank_a_slow_link_and_a_late_rank_are_not_told_apart(tmp_path, fault):
    analysis = analyze(GpuJob(**fault).write(tmp_path, only=[0]))
    found = analysis.findings[0]
    assert found.severity != "note" and found.cause is None and "does not show whether" in found.summary
    assert analysis.profile.missing_ranks == [1, 2, 3] and "ranks 1, 2, 3" in finding(analysis, "missing-ranks").summary


def test_the_late_ranks_own_trace_gives_no_all_clear(cli, tmp_path):
    GpuJob(late_rank=3, late_ms={"backward": 60}).write(tmp_path, only=[3])
    assert "compute-bound" not in [found.id for found in analyze(tmp_path).findings]
    assert "other ranks may be waiting for them" in cli("analyze", tmp_path).out


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_few_steps_give_a_suspicion(tmp_path, steps):
    job = GpuJob(steps=steps, gbit_s=8)
    analysis = analyze(job.write(tmp_path))
    assert (analysis.findings[0].id, analysis.findings[0].severity) == ("slow-transfer", "warning")
    assert analysis.steps.mean_ms == approx(replace(job, steps=9).own_step_ms(), rel=0.03)
    assert "suspicion" in finding(analysis, "too-few-steps").summary


CHANGES = {
    "--bandwidth=2x": {"gbit_s": 20},
    "--bandwidth=0.5x": {"gbit_s": 5},
    "--accumulate=2": {"passes": 2},
    "--hosts=8": {"ranks": 16},
}
# The replay counts only what leaves a host in an alltoall. The simulator sends all of it over one link.
INEXACT = [("alltoall", "--hosts=8")]


@pytest.mark.parametrize("style", STYLES)
def test_forecasts_against_the_changed_job(cli, tmp_path, style):
    job = GpuJob(style=style, gbit_s=10, pair_gbit_s=100)
    job.write(tmp_path)
    for flag, change in CHANGES.items():
        [answer] = cli("forecast", tmp_path, flag, "--format", "json").json["scenarios"]
        tolerance = 0.05 if (style, flag) in INEXACT else 0.02
        assert answer["step_ms"] == approx(replace(job, **change).own_step_ms(), rel=tolerance), flag


def test_a_forecast_has_no_cycle_to_change(cli, tmp_path):
    GpuJob().write(tmp_path)
    assert "only Horovod has a cycle" in cli("forecast", tmp_path, "--cycle-time", "5").err
    assert "cycle" not in cli("forecast", tmp_path).out


def test_the_page_has_every_picture(cli, tmp_path):
    traces = GpuJob(late_rank=3, late_ms={"input": 40}).write(tmp_path / "traces")
    assert cli("analyze", traces, "--html", tmp_path / "r.html", "--plots", tmp_path / "plots").code == 0
    names = {path.stem for path in (tmp_path / "plots").iterdir()}
    assert names == {"lost-time", "steps", "typical-step", "worst-step", "bandwidth", "lateness", "phases"}
    assert "Horovod" not in (tmp_path / "r.html").read_text()
