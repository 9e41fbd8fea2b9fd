"""A long cycle is found from its period, and a steady program's own rhythm is not taken for one."""

import random

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.core.context import JobContext
from timeline_analyzer.readers.horovod.job import read_recording

from .synthetic import Job, alarms, jitter, recording

SMALL_TENSORS = (40_000,) * 6
OVERSLEEP_MS = 0.07  # as in real recordings


def cycle_of(job, folder):
    return read_recording(job.write(folder), JobContext()).table.cycle


def test_a_healthy_jobs_own_step_is_no_cycle():
    assert alarms(analyze(recording("healthy-3-hosts"))) == []


def test_a_step_that_happens_to_be_a_multiple_of_a_gap_inside_it_is_no_cycle(tmp_path):
    """Its two collectives are 20 ms apart, and the next step's first one follows after 15 times that."""
    job = Job(sizes=SMALL_TENSORS, fuse=3, forward_ms=280, backward_ms=40, stall_ms=jitter(1))
    assert cycle_of(job, tmp_path).source == "default"


@pytest.mark.parametrize("cycle_ms", [40, 60, 100, 275])
def test_a_true_cycle_is_found_in_a_short_run(tmp_path, cycle_ms):
    draw = random.Random(1)
    varying = {"stall_ms": jitter(4), "pause_ms": lambda _: draw.uniform(0, 2 * cycle_ms)}
    job = Job(steps=14, sizes=SMALL_TENSORS, fuse=6, cycle_ms=cycle_ms + OVERSLEEP_MS, **varying)
    cycle = cycle_of(job, tmp_path)
    assert (cycle.source, round(cycle.length_us / 1e3)) == ("period", cycle_ms)


@pytest.mark.parametrize(
    ("name", "cycle_ms"),
    [
        ("gan-cycle-busy", 132),  # late wake-ups fit half of the period as well
        ("by-hand-cycle-steady", 132),  # only the waits show that its steady gaps are no compute
        ("accumulate-cycle-busy", 120),  # the two ranks poll 22 ms apart
        ("plain-cycle-two-levels", 125),  # its steps take four cycles at first, and then three
        ("by-hand-cycle-exact", 77),  # all steps are equal, and the two ranks poll close together
        ("gan-cycle-exact", 45),  # all steps are equal
    ],
)
def test_a_real_jobs_setting_is_found_and_no_rank_is_blamed(name, cycle_ms):
    assert read_recording(recording(name), JobContext()).table.cycle.length_us == pytest.approx(cycle_ms * 1e3, abs=500)
    assert "negotiation-delay" not in alarms(analyze(recording(name)))


def test_gaps_that_all_last_one_cycle_get_no_all_clear():
    """Its cycle is 120 ms. Equal layers of 120 ms would look the same."""
    found = {found.id for found in analyze(recording("syncbn-cycle-exact")).findings}
    assert "compute-bound" not in found and found & {"cycle-unknown", "long-cycle"}
