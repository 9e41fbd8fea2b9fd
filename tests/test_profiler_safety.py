"""The recorder's profiler in real PyTorch ranks: each way in which it can end, and its memory."""

import pytest

from .real_hosts import JOBS
from .recorded_directly import record

pytestmark = [pytest.mark.real, pytest.mark.everyday]

TRAIN = JOBS / "train_ddp.py"
MB = 10**6


@pytest.mark.parametrize("reason", ["own-profiler", "no-steps", "exit"])
def test_a_receive_that_is_open_when_the_profiler_must_end(hosts, tmp_path, reason):
    order = {"patience_s": 1} if reason == "no-steps" else {}
    done = record(hosts, tmp_path, JOBS / "open_at_the_end.py", reason, **order)
    assert done.printed("changed") == "0"
    assert "rank-0" not in [path.name[:6] for path in done.traces]
    assert ["still open" in problem for problem in done.counted.problems] == [True]


def test_no_thread_of_ours_is_left_when_a_job_ends_inside_the_window(hosts, tmp_path):
    """With a thread that still wants the GIL then, Python 3.9 hangs for ever."""
    done = record(hosts, tmp_path, TRAIN, "steps=9", "threads", ranks=1)
    assert (done.printed("threads-before"), done.printed("threads-after")) == ("1", "0")


def test_a_span_that_ends_under_the_scripts_own_profiler(hosts, tmp_path):
    done = record(hosts, tmp_path, JOBS / "open_at_the_end.py", "span", ranks=1)
    assert (done.printed("changed"), len(done.traces)) == ("0", 1)


@pytest.mark.parametrize("option", ["threaded-profiler", "profiler-in-backward"])
def test_the_scripts_own_profiler_where_ours_cannot_be_written(hosts, tmp_path, option):
    done = record(hosts, tmp_path, TRAIN, option, "profiler=16", ranks=1)
    assert "Traceback" not in done.out and (tmp_path / "own-0.json").exists()
    assert (done.traces, done.counted.steps) == ([], 22)
    assert ["on another thread or in the backward pass" in problem for problem in done.counted.problems] == [True]


def test_the_window_is_cut_to_its_memory_budget(hosts, tmp_path):
    """All twelve steps would take about 270 MB."""
    done = record(hosts, tmp_path, TRAIN, "operators=6000", ranks=1, budget_bytes=100 * MB)
    assert int(done.printed("growth")) <= 100 * MB
    assert len(done.traces) == 1 and ["within 100 MB" in problem for problem in done.counted.problems] == [True]


def test_the_budget_holds_inside_one_step(hosts, tmp_path):
    """That step's events alone would take 400 MB."""
    done = record(hosts, tmp_path, TRAIN, "burst=1000000", "steps=30", ranks=1, budget_bytes=100 * MB)
    assert int(done.printed("growth")) <= 100 * MB and done.counted.steps == 30
    assert ["100 MB" in problem for problem in done.counted.problems] == [True]


def test_a_job_whose_own_memory_swings_by_more_than_the_budget_keeps_its_window(hosts, tmp_path):
    done = record(hosts, tmp_path, TRAIN, "swing=200", ranks=1, budget_bytes=100 * MB)
    assert (len(done.traces), done.counted.profiled_steps, done.counted.problems) == (1, 11, [])


def test_an_update_that_the_scaler_skips_still_ends_a_step(hosts, tmp_path):
    assert record(hosts, tmp_path, TRAIN, "overflow", ranks=1).counted.steps == 22


def test_under_nsight_systems_steps_are_only_counted(hosts, tmp_path):
    done = record(hosts, tmp_path, TRAIN, ranks=1, env={"NSYS_PROFILING_SESSION_ID": "1012345"})
    assert (done.traces, done.counted.steps) == ([], 22) and "Nsight Systems" in done.counted.problems[0]
