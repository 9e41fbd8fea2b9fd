"""Recordings of many kinds of training loop. A true cost is the job's own mean step minus its twin's."""

import pytest
from pytest import approx

from timeline_analyzer import analyze

from .synthetic import alarms, finding, own_step_ms, recording

HEALTHY = [
    *("plain", "accumulate", "gan", "groups", "alltoall", "features", "metrics", "validation", "keras"),
    *("critic", "syncbn-tape"),
    *("cpu-torch-overlap", "emulated-gpu-fast", "emulated-gpu-fast-enough"),
]
FAULTS = [
    ("plain-80m", "plain", "slow-transfer"),
    ("plain-40m", "plain", "slow-transfer"),
    ("accumulate-40m", "accumulate", "slow-transfer"),
    ("gan-60m", "gan", "slow-transfer"),
    ("groups-80m", "groups", "slow-transfer"),
    ("alltoall-150m", "alltoall", "slow-transfer"),
    ("keras-80m", "keras", "slow-transfer"),
    ("slow-rank", "plain", "negotiation-delay"),
    ("checkpoint", "plain", "negotiation-delay"),
    ("syncbn-late", "syncbn", "negotiation-delay"),
    ("cycle", "plain", "long-cycle"),
    ("metrics-cycle", "metrics", "long-cycle"),
    ("critic-cycle", "critic", "long-cycle"),
    ("syncbn-tape-cycle", "syncbn-tape", "long-cycle"),
    ("cpu-no-fusion", "cpu-fusion", "unfused"),
    ("emulated-gpu-slow-2streams", "emulated-gpu-fast", "slow-transfer"),
    ("emulated-gpu-slow-gpu-on-rank1", "emulated-gpu-fast", "queue-stall"),
    ("emulated-gpu-sporadic", "emulated-gpu-fast", "queue-stall"),
]


def ids(analysis):
    return [found.id for found in analysis.findings]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_loop_gets_no_alarm(name):
    analysis = analyze(recording(name))
    assert alarms(analysis) == []
    assert analysis.steps.mean_ms == approx(own_step_ms(name), rel=0.04)
    assert analysis.steps.replay_error < 0.03


@pytest.mark.parametrize(("name", "twin", "cause"), FAULTS)
def test_a_fault_is_named_and_priced(name, twin, cause):
    analysis = analyze(recording(name))
    true_ms = own_step_ms(name) - own_step_ms(twin)
    assert alarms(analysis)[0] == cause and "compute-bound" not in ids(analysis)
    assert analysis.findings[0].cost_ms_per_step == approx(true_ms, abs=0.1 * own_step_ms(name))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("slow-2streams", "link"), ("slow-gpu-on-rank1", "peer"), ("sporadic", "sporadic")],
)
def test_the_cause_of_a_queue_stall(name, cause):
    assert finding(analyze(recording(f"emulated-gpu-{name}")), "queue-stall").cause == cause


def test_two_faults_are_both_reported_and_add_up(cli):
    analysis = analyze(recording("late-60m"))
    assert alarms(analysis) == ["slow-transfer", "negotiation-delay"]
    assert finding(analysis, "negotiation-delay").ranks == [1]
    assert finding(analysis, "negotiation-delay").cost_ms_per_step == approx(150, abs=20)
    assert analysis.steps.lost_ms == approx(own_step_ms("late-60m") - own_step_ms("plain"), rel=0.1)
    assert "All faults together cost" in cli("analyze", recording("late-60m")).out


@pytest.mark.parametrize("name", ["cycle", "metrics-cycle", "keras-80m", "cpu-slow-link-fp16"])
def test_a_long_cycle_or_a_slow_link_is_not_a_late_rank(name):
    assert "negotiation-delay" not in alarms(analyze(recording(name)))


def test_a_long_cycle_is_found_although_the_ranks_cycles_are_out_of_phase():
    cycle = finding(analyze(recording("by-hand-cycle-busy")), "long-cycle")
    assert "every 131 ms" in cycle.summary and cycle.severity == "warning"


def test_stalls_in_some_steps_are_no_slow_link():
    analysis = analyze(recording("features-stalls"))
    assert alarms(analysis) == ["slow-steps"] and analysis.findings[0].cause == "sporadic"


def test_a_steady_job_on_a_slow_link_has_no_long_cycle():
    assert alarms(analyze(recording("tape-100m"))) == ["slow-transfer"]


def test_a_slow_alltoall_is_named_although_its_size_is_not_recorded():
    slow = finding(analyze(recording("alltoall-150m")), "slow-transfer")
    assert "alltoall" in slow.summary
    assert "fp16" not in slow.advice and "backward_passes_per_step" not in slow.advice


def test_fp16_is_advised_only_where_it_would_save_time():
    assert "fp16" in finding(analyze(recording("plain-40m")), "slow-transfer").advice
    assert "fp16" not in finding(analyze(recording("cpu-slow-link-fp16")), "slow-transfer").advice


def test_a_slow_link_is_also_priced_against_its_rate():
    slow = finding(analyze(recording("plain-40m"), link_gbit_s=0.076), "slow-transfer")
    assert slow.cost_against_link_ms == approx(own_step_ms("plain-40m") - own_step_ms("plain-80m"), rel=0.1)
    assert slow.cost_ms_per_step > 1.3 * slow.cost_against_link_ms


def test_validation_is_told_apart_from_training():
    analysis = analyze(recording("validation"))
    assert finding(analysis, "between-steps").severity == "note" and "slow-steps" not in ids(analysis)
    assert (analysis.steps.count, analysis.steps.measured) == (30, 25)


def test_a_checkpoint_on_one_rank_is_known_by_its_rhythm():
    assert "every 8 steps" in finding(analyze(recording("checkpoint")), "negotiation-delay").evidence[1]


def test_a_pause_on_all_ranks_beside_a_slow_link():
    analysis = analyze(recording("cpu-torch-pause"))
    assert alarms(analysis) == ["slow-transfer", "slow-steps"]
    assert finding(analysis, "slow-steps").cost_ms_per_step == approx(3000 / 27, rel=0.05)


def test_gathered_features_are_no_sparse_gradient():
    assert "sparse-allgather" not in ids(analyze(recording("features")))
    assert alarms(analyze(recording("cpu-sparse")))[0] == "sparse-allgather"
