"""The replay on recorded jobs, and the statistics that it rests on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer.analysis import study
from timeline_analyzer.readers.horovod.inference import tabulate
from timeline_analyzer.recording.grouped import group_quantile, running_max, running_sum
from timeline_analyzer.replay.scenario import Loss, Scenario, without

from .synthetic import Job, recording

TIMES = st.integers(0, 1000)
GROUPED = st.lists(st.tuples(st.integers(0, 4), TIMES), min_size=1, max_size=40)


def replay_of(path):
    return study(path).diagnosis.evidence.replay


@given(pairs=GROUPED, share=st.sampled_from([0, 0.2, 0.5, 1]))
def test_statistics_by_group(pairs, share):
    groups, values = np.array(pairs).T
    assert group_quantile(groups, values, share) == approx([np.quantile(values[groups == g], share) for g in groups])
    groups, values = np.array(sorted(pairs, key=lambda pair: pair[0])).T
    so_far = [values[: row + 1][groups[: row + 1] == group] for row, group in enumerate(groups)]
    assert running_sum(groups, values).tolist() == [sum(seen) for seen in so_far]
    assert running_max(groups, values).tolist() == [max(seen) for seen in so_far]


@pytest.mark.parametrize("style", ["mpi", "nccl"])
def test_latency_and_bandwidth_are_fitted(tmp_path, style):
    sizes = (400, 4_000_000, 800, 1_000_000, 400, 8_000_000)
    link = replay_of(Job(style=style, sizes=sizes, gbit_s=2, call_us=700, backward_ms=300).write(tmp_path)).link
    assert (link.usual_latency_us, link.gbit_s) == (approx(700, rel=0.02), approx(2, rel=0.02))


def test_a_long_run_that_is_filled_in_blocks_gives_the_same_costs(monkeypatch):
    whole = study(recording("slow-rank")).analysis
    monkeypatch.setattr(tabulate, "_BLOCK_ROWS", 100)
    in_blocks = study(recording("slow-rank")).analysis
    assert in_blocks.steps.lost_ms == approx(whole.steps.lost_ms, rel=0.02)
    assert [(row.rank, row.late_steps) for row in in_blocks.rank_lateness] == [(1, 21), (0, 0)]


@pytest.mark.parametrize("name", ["plain", "gan-60m", "late-60m", "metrics-cycle", "emulated-gpu-slow-gpu-on-rank1"])
def test_leaving_more_out_never_lengthens_a_step(name):
    replay = replay_of(recording(name))
    everything = replay.saved_us(without(*Loss))
    for part in Loss:
        saved = replay.saved_us(without(part))
        assert (saved >= -1).all() and (saved <= everything + 1).all()
    savings = [replay.saved_ms(Scenario(bandwidth_factor=factor)) for factor in (0.1, 0.5, 1, 2, 10)]
    assert savings == sorted(savings) and savings[2] == 0
