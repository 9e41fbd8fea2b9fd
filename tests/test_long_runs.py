"""Stored runs of real Horovod, in which a fault begins. long_runs/record.py made them, and each has its own clock."""

from pathlib import Path

from pytest import approx

from timeline_analyzer import analyze

from .long_job import Clock
from .synthetic import alarms

RUNS = Path(__file__).with_name("long_runs")


def stored(name):
    """The analysis, the job's own clock, and the step in which the fault was made."""
    return analyze(RUNS / name), Clock(RUNS / name), int((RUNS / name / "onset.txt").read_text())


def test_packet_loss_begins_with_one_of_the_first_steps_that_stall():
    """Only some steps stall. Here two do, and then none for seven steps, so the onset is the third."""
    analysis, clock, onset = stored("packet-loss")
    usual_ms = clock.mean_ms(5, onset)
    stalls = [step for step, (_, ms) in enumerate(clock.clock()) if step >= onset and ms > 1.5 * usual_ms]
    [found] = [found for found in analysis.findings if found.link_state == "lossy" and not found.caused_by]
    assert found.from_step == stalls[2]


def test_a_full_disk_is_the_only_alarm():
    analysis, clock, onset = stored("full-disk")
    assert alarms(analysis) == ["timeline-cut"]
    assert analysis.steps.count == approx(onset, abs=3) and clock.step >= onset + 30
