"""Real Horovod with the process sets [0, 3] and [1, 2]. `tests/jobs/process_sets.py` made the recordings."""

import pytest
from pytest import approx

from timeline_analyzer import analyze

from .synthetic import alarms, recording

DELAY_MS = 200  # by which that job's late rank sleeps longer


def blamed(analysis):
    return [rank for found in analysis.findings for rank in found.ranks]


@pytest.mark.parametrize("rank", [0, 3])
def test_the_late_rank_of_rank_0s_set_is_named_and_its_partner_is_not(rank):
    analysis = analyze(recording(f"sets-late{rank}"))
    assert (alarms(analysis), blamed(analysis)) == (["negotiation-delay"], [rank])
    assert analysis.findings[0].cost_ms_per_step == approx(DELAY_MS, rel=0.05)
    assert [group.ranks for group in analysis.groups] == [[0, 1, 2, 3], [0, 3]]


@pytest.mark.parametrize("name", ["late2", "link2", "link2-cache"])
def test_a_fault_in_the_other_set_names_nobody_and_says_why(name):
    analysis = analyze(recording(f"sets-{name}"))
    assert blamed(analysis) == [] and "does not show the process sets" in analysis.findings[0].summary


def test_a_slow_link_in_rank_0s_set_makes_no_rank_late():
    slow, healthy = analyze(recording("sets-link3")), analyze(recording("sets-healthy"))
    assert (alarms(slow), blamed(slow)) == (["slow-transfer"], []) and (alarms(healthy), blamed(healthy)) == ([], [])
    true_ms = slow.steps.mean_ms - healthy.steps.mean_ms
    assert slow.findings[0].cost_ms_per_step == approx(true_ms, abs=0.1 * slow.steps.mean_ms)
