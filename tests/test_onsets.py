"""Faults that begin in mid-run. The step times and the timelines are synthetic."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.onsets import STEADY, false_onsets, true_onsets
from timeline_analyzer import analyze
from timeline_analyzer.recording.levels import LevelTracker, find_changes
from timeline_analyzer.recording.steps import Steps

from .synthetic import Job, alarms, finding, jitter


@pytest.mark.simulation
def test_under_one_steady_run_in_100_gets_an_onset():
    runs = 100
    assert sum(false_onsets(noise, runs, seed=7) for noise in STEADY.values()) < len(STEADY) * runs / 100


@pytest.mark.parametrize("noise", STEADY)
def test_steps_that_take_three_times_as_long_are_found_in_any_noise(noise):
    assert true_onsets(STEADY[noise], factor=3, runs=30, seed=7) >= 28


@pytest.mark.parametrize("share", [0.2, 0.35, 0.6])
def test_a_stretch_in_which_only_some_steps_stall(share):
    draw = np.random.default_rng(7)
    length_us = draw.normal(160_000, 4_000, 400)
    stalls = 200 + np.flatnonzero(draw.random(100) < share)
    length_us[stalls] += 200_000
    changes = find_changes(length_us)
    assert (changes[0], changes[-1]) == approx((stalls[0], stalls[-1]), abs=3)


def slow_link(is_slow):
    """At 1 Gbit/s."""
    return lambda step, index: is_slow(step) * Job.sizes[index] * 8e-6


def twins_cost_ms(folder, **fault):
    faulty, healthy = (analyze(job.write(folder)).steps.mean_ms for job in (Job(**fault), Job()))
    return faulty - healthy


def test_a_fault_is_priced_in_its_own_stretch(tmp_path):
    analysis = analyze(Job(steps=87, stall_ms=slow_link(lambda step: step >= 60)).write(tmp_path))
    found = finding(analysis, "slow-transfer")
    assert alarms(analysis) == ["slow-transfer"] and (found.from_step, found.until_step) == (60, None)
    assert found.cost_ms_per_step == approx(twins_cost_ms(tmp_path, stall_ms=slow_link(lambda _: True)), rel=0.05)
    assert [(stretch.from_step, stretch.until_step) for stretch in analysis.stretches] == [(3, 60), (60, 87)]


def test_two_faults_one_after_the_other(tmp_path):
    job = Job(
        steps=120,
        ticks=True,
        stall_ms=slow_link(lambda step: 20 <= step < 50),
        late=lambda step: {1: 90} if step >= 80 else {},
    )
    findings = [found for found in analyze(job.write(tmp_path)).findings if found.severity != "note"]
    assert {(found.id, found.from_step, found.until_step) for found in findings} == {
        ("slow-transfer", 20, 50),
        ("negotiation-delay", 80, None),
    }


def test_a_fault_from_the_start_has_no_onset(tmp_path):
    job = Job(steps=80, stall_ms=slow_link(lambda _: True), pause_ms=lambda step: 100 * (step >= 40))
    analysis = analyze(job.write(tmp_path))
    assert finding(analysis, "slow-transfer").from_step is None
    assert (finding(analysis, "slowdown").from_step, finding(analysis, "slowdown").cost_ms_per_step) == (
        40,
        approx(100, abs=2),
    )


def test_slower_compute_is_no_all_clear(tmp_path):
    analysis = analyze(Job(steps=60, stall_ms=jitter(0.3), pause_ms=lambda step: 83.7 * (step >= 30)).write(tmp_path))
    assert alarms(analysis) == ["slowdown"] and "compute-bound" not in [found.id for found in analysis.findings]


def test_one_stretch_alone(cli, tmp_path):
    path = Job(steps=87, stall_ms=slow_link(lambda step: step >= 60)).write(tmp_path)
    before, after = (cli("analyze", path, "--steps", steps, "--format", "json").json for steps in ("10:50", "60:"))
    assert (before["steps"]["measured"], after["steps"]["measured"]) == (40, 27)
    assert {found["severity"] for found in before["findings"]} == {"note"}
    assert (after["findings"][0]["id"], after["findings"][0]["from_step"]) == ("slow-transfer", None)


@pytest.mark.parametrize(("steps", "cause"), [("500:", "steps 0 to 13"), ("0:2", "warm-up"), ("9:4", "A below B")])
def test_steps_that_are_not_there(cli, tmp_path, steps, cause):
    result = cli("analyze", Job().write(tmp_path), "--steps", steps)
    assert result.code == 2 and cause in result.err


def test_a_wait_in_one_step_is_priced_in_that_step(tmp_path):
    job = Job(steps=200, ticks=True, late=lambda step: {1: 20_000} if step == 120 else {})
    job.pause_ms = lambda step: 50 * (step < 40)
    found = finding(analyze(job.write(tmp_path)), "negotiation-delay")
    assert (found.from_step, found.until_step, found.cost_ms_per_step) == (120, 121, approx(20_000, rel=0.01))


def test_a_stray_slow_step_does_not_take_the_onset_of_a_level_that_follows_it():
    length_us = np.random.default_rng(7).normal(42_000, 3_000, 540)
    length_us[[450]] *= 3.5
    length_us[456:486] *= 9
    is_measured, nothing = np.ones(540, bool), np.zeros(540, np.int64)
    end_us = np.cumsum(length_us).astype(np.int64)
    begin_us = np.append(0, end_us[:-1])
    steps = Steps(np.arange(540), begin_us, end_us, nothing, is_measured, ~is_measured, np.zeros((540, 6)), nothing)
    tracker = LevelTracker()
    assert [change.step for n in range(540) for change in tracker.add(steps[n : n + 1])] == [456, 486]
