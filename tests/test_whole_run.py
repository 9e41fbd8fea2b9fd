"""What the times of all steps add to a few profiled ones. Traces, step logs and timelines are synthetic.

A true cost is the mean of the step times that a test makes, minus that of the same times without the fault.
"""

import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.core.context import JobContext
from timeline_analyzer.core.findings import Finding
from timeline_analyzer.diagnosis.diagnose import diagnose
from timeline_analyzer.diagnosis.history.onsets import key_of
from timeline_analyzer.logs.facts import LogFacts
from timeline_analyzer.readers.horovod.job import read_recording
from timeline_analyzer.recording.history import StepHistory

from .real_hosts import ROOT
from .synthetic import Job, alarms, finding, recording
from .synthetic_traces import EPOCH_NS, GpuJob

HEALTHY = GpuJob(steps=18, layers=2, first_step=dict.fromkeys(range(4), 6))
WINDOW = range(6, 18)


@cache
def healthy_traces():
    return HEALTHY.traces()


@cache
def usual_s():
    return HEALTHY.own_step_ms() / 1e3


def steady(steps=300, noise=0.02, seed=1):
    return usual_s() * np.random.default_rng(seed).lognormal(0, noise, steps)


def with_pauses(lengths_s, steps, pause_s):
    return lengths_s + pause_s * np.isin(np.arange(len(lengths_s)), steps)


def log_lines(rank, lengths_s, window=WINDOW, began_s=0, problem=None, grouped_from=10_000):
    """As the recorder writes them. From `grouped_from` on, a line stands for the steps of two seconds."""
    now = EPOCH_NS / 1e9 + began_s
    yield {"is": "header", "rank": rank, "world": 4, "host": "a", "backend": "nccl", "torch": "2.5", "time": now}
    held = []
    for number, seconds in list(enumerate(lengths_s))[1:]:
        now, held = now + seconds, [*held, seconds]
        is_before_a_pause = number + 1 == len(lengths_s) or lengths_s[number + 1] >= 2
        if number < grouped_from or sum(held) >= 2 or is_before_a_pause:
            is_edge = window and number in (window.start, window.stop)
            state = "disturbed" if is_edge else "profiled" if number in window else "plain"
            figures = {"last": number + 1, "count": len(held), "seconds": sum(held)}
            yield {"is": "steps", **figures, "state": state, "time": now}
            held = []
    if problem:
        yield {"is": "problem", "text": problem}


def write_run(folder, lengths_s, traces=None, traced=range(4), pid=1, by_rank=None, **log):
    """`by_rank` has other arguments of `log_lines` for single ranks."""
    (folder / "job.log").write_text("started\n")
    for rank, trace in enumerate(traces or healthy_traces()):
        lines = log_lines(rank, lengths_s, **log | (by_rank or {}).get(rank, {}))
        (folder / f"rank-{rank}.a.{pid}.steps").write_text("".join(json.dumps(line) + "\n" for line in lines))
        if rank in traced:
            (folder / f"rank-{rank}.a.{pid}.json").write_text(json.dumps(trace))
    return folder


def ids(analysis):
    return [found.id for found in analysis.findings]


def true_cost(lengths_s, twin_s):
    return approx(1e3 * (lengths_s.mean() - twin_s.mean()), rel=0.07)


def words(result):
    return " ".join(result.out.split())


@pytest.mark.parametrize("noise", [0.02, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_a_steady_job_is_cleared(tmp_path, noise, seed):
    analysis = analyze(write_run(tmp_path, steady(noise=noise, seed=seed)))
    assert alarms(analysis) == [] and "compute-bound" in ids(analysis)


@pytest.mark.parametrize(("period", "pause_s", "severity"), [(25, 3, "critical"), (20, 0.3, "warning")])
def test_pauses_outside_the_profiled_steps(cli, tmp_path, period, pause_s, severity):
    lengths_s = with_pauses(steady(), range(period, 300, period), pause_s)
    analysis = analyze(write_run(tmp_path, lengths_s))
    pauses = analysis.findings[0]
    assert alarms(analysis) == ["slow-steps"] and "compute-bound" not in ids(analysis)
    assert (pauses.severity, pauses.cost_ms_per_step) == (severity, true_cost(lengths_s, steady()))
    assert f"every {period} steps" in pauses.summary
    result = cli("analyze", tmp_path, "--fail-on", "warning")
    assert result.code == 1 and "in the median" in words(result)


def test_pauses_by_the_clock_have_a_rough_rhythm(tmp_path):
    lengths_s = with_pauses(steady(), [50, 99, 150, 198, 249], 4)
    assert "about every 50 steps" in finding(analyze(write_run(tmp_path, lengths_s)), "slow-steps").summary


def test_one_pause_at_the_edge_of_the_window(tmp_path):
    lengths_s = with_pauses(steady(), [WINDOW.stop], 30)
    found = finding(analyze(write_run(tmp_path, lengths_s)), "slow-steps")
    assert found.cost_ms_per_step == true_cost(lengths_s, steady())


@pytest.mark.parametrize("pause_s", [1.2, 5])
def test_pauses_where_a_line_stands_for_many_steps(tmp_path, pause_s):
    lengths_s = with_pauses(steady(3000), range(100, 3000, 100), pause_s)
    analysis = analyze(write_run(tmp_path, lengths_s, grouped_from=500))
    assert alarms(analysis) == ["slow-steps"] and "every 100 steps" in analysis.findings[0].summary
    assert analysis.findings[0].cost_ms_per_step == true_cost(lengths_s, steady(3000))


def test_pauses_and_a_slowdown_each_get_their_own_cost(tmp_path):
    slower_s = steady() + 0.05 * (np.arange(300) >= 160)
    lengths_s = with_pauses(slower_s, range(25, 300, 25), 2)
    analysis = analyze(write_run(tmp_path, lengths_s))
    slowdown = finding(analysis, "slowdown")
    assert finding(analysis, "slow-steps").cost_ms_per_step == true_cost(lengths_s, slower_s)
    assert (slowdown.from_step, slowdown.cost_ms_per_step) == (160, approx(50, rel=0.05))


def test_stalls_that_begin_in_mid_run_keep_their_onset(tmp_path):
    stalls = 200 + np.flatnonzero(np.random.default_rng(3).random(100) < 0.3)
    analysis = analyze(write_run(tmp_path, with_pauses(steady(), stalls, 0.3)))
    assert alarms(analysis) == ["slowdown"] and analysis.findings[0].from_step == approx(stalls[0], abs=3)


@pytest.mark.parametrize(("steps", "expected"), [(60, ["slow-steps"]), (1000, [])])
def test_one_checkpoint_inside_the_window_is_priced_against_the_run(tmp_path, steps, expected):
    traces = replace(HEALTHY, pause_ms={(12, 0): 1600}).traces()
    lengths_s = with_pauses(steady(steps), [12], 1.6)
    analysis = analyze(write_run(tmp_path, lengths_s, traces))
    assert alarms(analysis) == expected and analysis.steps.mean_ms == approx(1e3 * usual_s(), rel=0.02)
    [pause] = analysis.profile.pauses
    assert (pause.step, pause.ms, pause.ranks, pause.phase) == (12, approx(1600, rel=0.01), [0], "input")
    if expected:
        found = analysis.findings[0]
        assert "once" in found.summary and found.ranks == [0]
        timed_steps = steps - 6  # three of warm-up, and three at the window's edges, are left out
        assert found.cost_ms_per_step == approx(1600 / timed_steps, rel=0.01)


def test_a_checkpoint_in_traces_alone_does_not_hide_the_late_rank(tmp_path):
    job = GpuJob(ranks=2, layers=2, late_rank=1, late_ms={"backward": 40}, pause_ms={(4, 0): 1600})
    analysis = analyze(job.write(tmp_path))
    late = finding(analysis, "negotiation-delay")
    assert finding(analysis, "slow-steps").ranks == [0]
    assert (late.ranks, late.cause, late.cost_ms_per_step) == ([1], "backward", approx(40, abs=3))


def test_frequent_pauses_are_priced_once(tmp_path):
    traces = replace(HEALTHY, pause_ms={(step, 1): 300 for step in range(0, 18, 3)}).traces()
    analysis = analyze(write_run(tmp_path, with_pauses(steady(), range(0, 300, 3), 0.3), traces))
    assert alarms(analysis) == ["negotiation-delay"] and analysis.findings[0].ranks == [1]


def test_a_cpu_that_runs_ahead_of_its_gpu_makes_no_pause(tmp_path):
    """The CPU needs a fifth of a step, and waits for the GPU in every tenth step."""
    lengths_s = with_pauses(steady() / 5, range(0, 300, 10), 8 * usual_s())
    analysis = analyze(write_run(tmp_path, lengths_s))
    assert alarms(analysis) == [] and "compute-bound" in ids(analysis)


def test_a_job_that_is_slower_after_the_window(tmp_path):
    lengths_s = steady() * np.where(np.arange(300) > WINDOW.stop, 1.5, 1)
    analysis = analyze(write_run(tmp_path, lengths_s))
    assert alarms(analysis) == ["slowdown", "profiler-attached"] and "compute-bound" not in ids(analysis)
    assert analysis.findings[0].cost_ms_per_step == true_cost(lengths_s, steady())


def test_a_profiler_that_stays_attached(cli, tmp_path):
    number = np.arange(300)
    lengths_s = steady() / 1.3 * np.select([number < WINDOW.start, number < WINDOW.stop], [1, 1.3], 1.2)
    analysis = analyze(write_run(tmp_path, lengths_s))
    assert alarms(analysis) == ["profiler-attached"] and "compute-bound" not in ids(analysis)
    assert analysis.recorder.overhead == approx(0.3, abs=0.04)
    assert "ithout the profiler" not in words(cli("analyze", tmp_path))


def test_transfers_that_only_the_profiler_hides(tmp_path):
    bare = replace(HEALTHY, layers=6, gbit_s=16)
    profiled = replace(bare, launch_us=2500)
    lengths_s = np.where(np.isin(np.arange(100), WINDOW), profiled.own_step_ms(), bare.own_step_ms()) / 1e3
    analysis = analyze(write_run(tmp_path, lengths_s, profiled.traces()))
    true_ms, link = bare.own_step_ms() - replace(bare, gbit_s=1e5).own_step_ms(), finding(analysis, "slow-transfer")
    assert link.cost_ms_per_step < true_ms / 2 and link.cost_range_ms[0] <= true_ms <= link.cost_range_ms[1]
    assert "compute-bound" not in ids(analysis)


def test_another_ranks_later_window_is_no_pause_of_the_job(tmp_path):
    """Rank 2 writes its trace in step 40, and the others wait for it."""
    by_rank = {2: {"window": range(28, 40)}}
    lengths_s = with_pauses(steady(60), [40], 0.9)
    analysis = analyze(write_run(tmp_path, lengths_s, traced=[0, 1, 3], by_rank=by_rank))
    assert alarms(analysis) == [] and "compute-bound" not in ids(analysis)


def test_a_rank_with_no_trace_is_named_with_its_reason(tmp_path):
    by_rank = {0: {"window": (), "problem": "Work was open."}}
    analysis = analyze(write_run(tmp_path, steady(), traced=[1, 2, 3], by_rank=by_rank))
    assert finding(analysis, "not-profiled").summary == "On rank 0: Work was open."
    assert analysis.profile.missing_ranks == [0] and "compute-bound" not in ids(analysis)
    assert analysis.recorder.profiled_steps == 11


def test_with_no_trace_at_all_the_steps_are_still_reported(cli, tmp_path):
    write_run(tmp_path, steady(), traced=[], window=(), problem="Work was open.")
    shutil.copy(ROOT / "tests/stored/format-1-pytorch/run/host-node-a/run.json", tmp_path)
    (tmp_path / "traces").mkdir()
    for path in list(tmp_path.glob("*.steps")):
        path.rename(tmp_path / "traces" / path.name)
    text = words(cli("analyze", tmp_path))
    assert text.startswith("No diagnosis: the steps were timed") and "ran 300 steps" in text and "Work was open" in text


def between_steps(trace, first, stop):
    """The trace of a window that has the recorder's marks. It can end in the middle of a step."""
    marks = {int(e["name"].partition("#")[2]): e for e in trace["traceEvents"] if e["name"].startswith("ProfilerStep")}
    last = marks[int(stop)]
    begin_us, end_us = marks[first]["ts"], last["ts"] + stop % 1 * last["dur"] + 1
    own = [{**mark, "name": f"hvd-timeline step#{number}", "dur": 0} for number, mark in marks.items()]
    events = [event for event in trace["traceEvents"] if not event["name"].startswith("ProfilerStep")] + own
    return {**trace, "traceEvents": [e for e in events if begin_us <= e["ts"] and e["ts"] + e["dur"] <= end_us]}


@pytest.mark.parametrize(
    ("windows", "measured", "missing"),
    [
        ({0: (6, 9.5)}, 2, []),
        ({2: (9, 17)}, 7, []),
        ({0: (6, 6.5)}, 10, [0]),
        ({3: (6, 6.01)}, 10, [3]),
        (dict.fromkeys(range(4), (6, 6.9)), 0, []),
        (dict.fromkeys(range(4), (6, 7.5)), 1, []),
        ({1: (6, 9), 2: (12, 17)}, 0, []),
    ],
)
def test_windows_that_differ_between_the_ranks(tmp_path, windows, measured, missing):
    traces = [between_steps(trace, *windows.get(rank, (6, 17))) for rank, trace in enumerate(healthy_traces())]
    analysis = analyze(write_run(tmp_path, steady(), traces))
    assert alarms(analysis) == [] and analysis.profile.missing_ranks == missing
    assert (analysis.steps.measured if analysis.steps else 0) == measured
    assert ("compute-bound" in ids(analysis)) == (measured >= 5 and not missing)


def test_windows_that_ended_before_any_collective(tmp_path):
    traces = [between_steps(trace, 6, 6.0001) for trace in healthy_traces()]
    analysis = analyze(write_run(tmp_path, steady(), traces))
    assert "before one whole step" in finding(analysis, "too-few-steps").summary
    assert analysis.recorder.steps == 300 and "compute-bound" not in ids(analysis)


def test_step_logs_that_cannot_be_read_clear_only_the_profiled_steps(cli, tmp_path):
    for path in write_run(tmp_path, steady()).glob("*.steps"):
        path.write_text("{")
    text = words(cli("analyze", tmp_path))
    assert "The job's other steps were not timed" in text and "is damaged, so pauses are not judged" in text


def later_attempt():
    """Ten minutes later, and rank 3 is late."""
    job = replace(HEALTHY, late_rank=3, late_ms={"input": 80}, clock_ms=dict.fromkeys(range(4), 600_000))
    return job.traces()


def attempts_read(analysis):
    return {entry.file.split(".")[-2] for entry in analysis.profile.ranks}


@pytest.mark.parametrize("first_traced", [range(4), [3]])
@pytest.mark.parametrize("has_logs", [True, False])
def test_traces_of_two_attempts_are_never_mixed(tmp_path, first_traced, has_logs):
    write_run(tmp_path, steady(), traced=first_traced)
    write_run(tmp_path, steady() + 0.08, later_attempt(), traced=[0, 1, 2], pid=2, began_s=600)
    for path in [] if has_logs else list(tmp_path.glob("*.steps")):
        path.unlink()
    analysis = analyze(tmp_path)
    # With no step logs to tell them apart, the attempt with the most ranks is read.
    assert attempts_read(analysis) == ({"2"} if has_logs or len(first_traced) == 1 else {"1"})
    assert "traces-left-out" in ids(analysis) and "link" not in [found.cause for found in analysis.findings]


def test_a_last_attempt_that_died_at_once_gives_way(tmp_path):
    write_run(tmp_path, steady())
    write_run(tmp_path, steady(3), traced=[], pid=2, began_s=600)
    analysis = analyze(tmp_path)
    assert attempts_read(analysis) == {"1"} and analysis.recorder.steps == 300


def test_one_kind_of_fault_on_two_hosts_has_two_keys():
    def fault(host, ranks=()):
        return [
            Finding(id="rdma-port-down", severity="note", summary="", evidence=[], advice="", hosts=host, ranks=ranks)
        ]

    assert key_of(fault(["a"])) != key_of(fault(["b"]))
    assert key_of(fault([], ranks=[1])) == key_of(fault(["a"], ranks=[1]))


def test_horovod_pauses_in_steps_of_which_only_a_summary_was_kept(tmp_path):
    job = Job(steps=110, pause_ms=lambda step: 3000 * (step % 25 == 24))
    whole = read_recording(job.write(tmp_path), JobContext(), None)
    kept = replace(whole.between(0, 20), dropped_bytes=1)
    found = diagnose(kept, LogFacts(), JobContext(ranks=2), history=StepHistory(whole.steps, None)).findings
    assert (found[0].id, found[0].cost_ms_per_step) == ("slow-steps", approx(4 * 3000 / 107, rel=0.02))
    assert "every 25 steps" in found[0].summary and "compute-bound" not in [one.id for one in found]


def test_horovod_pauses_with_a_collective_of_their_own(tmp_path):
    """After each checkpoint, the ranks meet in an allreduce."""
    job = Job(steps=110, pause_ms=lambda step: 3000 * (step % 25 == 24))
    exchange = job.collective

    def collective(names, sizes, step, ready_us, extra_us=0):
        if job.pause_ms(step) and names == [job.name(step, 0)]:
            exchange(["allreduce.barrier"], [4], step, ready_us - 50_000)
        return exchange(names, sizes, step, ready_us, extra_us)

    job.collective = collective
    analysis = analyze(job.write(tmp_path))
    found = analysis.findings[0]
    assert (found.id, found.severity) == ("slow-steps", "warning") and "Every 25 steps" in found.summary
    assert found.cost_ms_per_step == approx(4 * 3000 / 107, rel=0.02) and "compute-bound" not in ids(analysis)


def test_horovod_validation_that_takes_a_quarter_of_the_run_gets_no_all_clear():
    assert "compute-bound" not in ids(analyze(recording("validation")))
