"""Reading profiler traces as people really have them: old, damaged, incomplete, or mixed with others."""

import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer import InputError, analyze
from timeline_analyzer.readers.pytorch import events

from .synthetic import RECORDINGS, alarms, finding, own_step_ms
from .synthetic_traces import GpuJob, write_traces

LATE = GpuJob(ranks=2, steps=8, layers=3, late_rank=1, late_ms={"backward": 40})


def is_the_late_job(analysis):
    late = analysis.findings[0]
    return (late.id, late.ranks) == ("negotiation-delay", [1]) and late.cost_ms_per_step == approx(40, abs=3)


def written(folder, change, job=LATE):
    """`change` edits the text of rank 1's trace."""
    first, second = (json.dumps(trace, indent=1).encode() for trace in job.traces())
    (folder / "a.json").write_bytes(first)
    (folder / "b.json").write_bytes(change(second))
    return folder


def test_a_trace_from_before_2024_gives_its_sizes_by_shapes(tmp_path):
    analysis = analyze(replace(LATE, is_old=True).write(tmp_path))
    assert is_the_late_job(analysis) and analysis.steps.bytes == 3 * LATE.layer_bytes


@pytest.mark.parametrize("clock_ms", [0, 3_600_000])
def test_windows_that_began_at_different_steps_are_matched_with_no_marks(tmp_path, clock_ms):
    job = replace(LATE, steps=12, marks=False, first_step={1: 3}, clock_ms={1: clock_ms})
    analysis = analyze(job.write(tmp_path))
    assert is_the_late_job(analysis) and analysis.profile.ranks[1].clock_offset_ms == approx(clock_ms, abs=0.01)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent="\t").encode(),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.replace(b'"Group size"', b'"Process Group Description": ,\n"Group size"'),
        lambda text: text.replace(b'"Group size"', b'"Rank": N/A,\n"Group size"'),
        lambda text: text.replace(b'"traceEvents"', b'"INFO": [INFO: a "raw" line\n],\n"traceEvents"'),
        lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    ],
    ids=["compact", "sorted", "windows", "utf-16", "blank-value", "n/a", "raw-log", "rank-at-the-end"],
)
def test_other_forms_read_like_the_clean_one(tmp_path, monkeypatch, change):
    monkeypatch.setattr(events, "PIECE_BYTES", 5000)
    analysis = analyze(written(tmp_path, change))
    assert is_the_late_job(analysis) and (analysis.profile.skipped_events, analysis.timeline.cut_off) == (0, False)
    assert analysis.steps.measured == LATE.steps - 1


@pytest.mark.parametrize("name", [b'a "quoted" name', b"C:\\Users\\x", b"\x01\xff"])
def test_a_bad_event_is_skipped_and_counted(tmp_path, name):
    analysis = analyze(written(tmp_path, lambda text: text.replace(b"aten::mm", name, 3)))
    assert is_the_late_job(analysis) and analysis.timeline.damaged_records == 3
    assert "3 events" in finding(analysis, "damaged-timeline").summary


def test_a_bad_correlation_costs_only_its_own_event(tmp_path):
    damaged = written(tmp_path, lambda text: text.replace(b'"correlation": ', b'"correlation": [], "was": ', 1))
    analysis = analyze(damaged)
    assert is_the_late_job(analysis) and analysis.timeline.damaged_records == 1


def test_gradients_stay_in_their_step_although_their_span_ends_after_the_next_call_began():
    analysis = analyze(RECORDINGS / "ddp-metrics")
    assert alarms(analysis) == [] and finding(analysis, "compute-bound")
    assert analysis.steps.median_ms == approx(own_step_ms("ddp-metrics"), rel=0.01)


def test_a_lost_kernel_spoils_only_its_own_step_and_the_next(tmp_path):
    traces = LATE.traces()
    traces[1]["traceEvents"].remove([e for e in traces[1]["traceEvents"] if e["name"].startswith("ncclDev")][10])
    analysis = analyze(write_traces(tmp_path, traces))
    assert is_the_late_job(analysis) and analysis.steps.measured == LATE.steps - 3


def test_traces_with_no_gpu_events_say_so_and_give_no_all_clear(cli, tmp_path):
    traces = LATE.traces()
    for trace in traces:
        trace["traceEvents"] = [e for e in trace["traceEvents"] if e["cat"] in ("cpu_op", "user_annotation")]
    out = cli("analyze", write_traces(tmp_path, traces)).out
    assert out.startswith("No diagnosis") and "ProfilerActivity.CUDA" in out


def test_a_trace_that_is_cut_off(tmp_path):
    analysis = analyze(written(tmp_path, lambda text: text[: len(text) * 7 // 8]))
    assert is_the_late_job(analysis) and "cut off" in finding(analysis, "damaged-timeline").summary


def test_a_rank_whose_trace_is_of_other_steps_is_left_out(tmp_path):
    early, late = replace(LATE, steps=4).traces(), replace(LATE, first_step={1: 5}).traces()
    analysis = analyze(write_traces(tmp_path, [early[0], late[1]]))
    assert "rank 1 is left out" in finding(analysis, "traces-left-out").summary
    assert analysis.profile.missing_ranks == [1] and finding(analysis, "missing-ranks")


def test_of_several_windows_the_latest_whole_one_is_read(tmp_path):
    healthy = replace(LATE, late_rank=None)
    windows = {"a": healthy, "b": replace(LATE, steps=17, first_step={0: 9, 1: 9})}
    for name, job in windows.items():
        for rank, trace in enumerate(job.traces()):
            (tmp_path / f"{name}{rank}.pt.trace.json").write_text(json.dumps(trace))
    unfinished = replace(healthy, steps=25, first_step={0: 20}).traces()[0]
    (tmp_path / "c0.pt.trace.json").write_text(json.dumps(unfinished))
    analysis = analyze(tmp_path)
    assert is_the_late_job(analysis) and "3 files left out" in finding(analysis, "traces-left-out").summary


def test_traces_that_do_not_give_their_ranks(tmp_path):
    traces = LATE.traces()
    for trace in traces:
        del trace["distributedInfo"]
    assert is_the_late_job(analyze(write_traces(tmp_path, traces)))


def test_files_folders_and_logs_can_be_given_together(cli, tmp_path):
    LATE.write(tmp_path / "a", only=[0])
    LATE.write(tmp_path / "b", only=[1])
    (tmp_path / "a" / "config.json").write_text('{"lr": 1}')
    (tmp_path / "job.out").write_text("total images/sec: 12.5\n")
    report = cli("analyze", tmp_path / "a", tmp_path / "b/rank1.json.gz", tmp_path / "job.out", "--format", "json").json
    assert (report["findings"][0]["ranks"], report["throughput"]["value"]) == ([1], 12.5)
    assert is_the_late_job(analyze(tmp_path))


def test_a_hosts_name_stays_text(cli, tmp_path):
    written(tmp_path, lambda text: text.replace(b"node-0", b"<b>$\\\\frac$\\u001b[2J"))
    result = cli("analyze", tmp_path, "--html", tmp_path / "r.html")
    assert result.code == 0 and "\x1b" not in result.out and "<b>$" not in (tmp_path / "r.html").read_text()


ODD_VALUES = [None, -1, 0, 1e300, 2**70, "", "x", [], [[None]], {}, True]


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6))
def test_odd_values_and_lost_events_never_crash(tmp_path_factory, seed):
    draw = random.Random(seed)
    traces = replace(LATE, steps=draw.randint(1, 4), layers=2, is_old=seed % 2, marks=seed % 3).traces()
    for trace in traces:
        lost = draw.choice([0, 0.02, 0.5, 0.98])
        trace["traceEvents"] = [event for event in trace["traceEvents"] if draw.random() >= lost]
        rare = [event for event in trace["traceEvents"] if event["name"] not in ("gemm", "aten::mm")]
        for event in draw.sample(rare, min(len(rare), 8)):
            holder = draw.choice([event, event["args"] or event])
            holder[draw.choice(list(holder))] = draw.choice(ODD_VALUES)
    try:
        analysis = analyze(write_traces(tmp_path_factory.mktemp("odd"), traces))
    except InputError:
        return
    assert "critical" not in [found.severity for found in analysis.findings], alarms(analysis)


def test_analysis_never_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')")
    code = "import sys, timeline_analyzer as t; print(t.analyze(sys.argv[1]).findings[0].id)"
    done = subprocess.run([sys.executable, "-c", code, LATE.write(tmp_path / "t")], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"negotiation-delay\n"
