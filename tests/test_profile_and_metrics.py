"""`profile`, the profiles of a slowdown, and `--prometheus`, where no real job is needed."""

from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from timeline_analyzer.commands.printing.metrics import MetricsFile
from timeline_analyzer.core.findings import Finding
from timeline_analyzer.readers.pytorch.windows import one_window
from timeline_analyzer.watching.next_steps import SlowdownProfiler
from timeline_analyzer.watching.watcher import State

from .mock_launcher import program
from .real_hosts import ROOT

SLOWDOWN = Finding(id="slowdown", severity="warning", summary="", evidence=[], advice="", from_step=200)


def samples_in(path):
    return [sample for family in text_string_to_metric_families(path.read_text()) for sample in family.samples]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([ROOT / "tests/stored/format-1/run"], "is not running"),
        ([ROOT / "docs"], "is no run folder"),
        ([ROOT / "tests/stored/format-1/run", "--steps=1"], "takes 2 to"),
    ],
)
def test_what_cannot_be_profiled(cli, arguments, cause):
    result = cli("profile", *arguments)
    assert result.code == 2 and cause in result.err


def test_only_a_lasting_slowdown_of_unknown_cause_is_profiled_and_only_three_times():
    def due_times(*findings):
        """Each stands for a minute."""
        profiler = SlowdownProfiler()
        states = [State(groups=[[found]]) for found in findings for _ in range(60)]
        return [now for now, state in enumerate(states) if profiler.is_due(state, now)]

    assert due_times(SLOWDOWN, SLOWDOWN) == [10]
    assert due_times(replace(SLOWDOWN, cause="disk"), replace(SLOWDOWN, id="gc-pauses")) == []
    assert due_times(*(replace(SLOWDOWN, from_step=step) for step in range(100, 600, 100))) == [10, 70, 130]


@pytest.mark.parametrize(("steps", "first"), [(None, "500"), ((8, 12), ""), ((505, 508), "500"), ((900, 912), "900")])
def test_the_latest_whole_profile_is_read_or_the_one_with_the_chosen_steps(steps, first):
    def traces(first, ranks):
        return [f"rank-{rank}.a.1{first and '.from-'}{first}.json.gz" for rank in range(ranks)]

    chosen = one_window([*traces("", 4), *traces("500", 4), *traces("900", 3)], steps)
    assert chosen == traces(first, 3 if first == "900" else 4)


def test_labels_do_not_grow_with_the_ranks_and_a_name_stays_text(tmp_path):
    path, name = tmp_path / "job.prom", 'a"b\\c}'
    late = [[replace(SLOWDOWN, id="negotiation-delay", ranks=[rank], cost_ms_per_step=1)] for rank in range(1000)]
    MetricsFile(path, tmp_path / name, False).write(State(step=9, step_ms=100, groups=late))
    samples = samples_in(path)
    assert len(samples) < 10 and {sample.labels["run"] for sample in samples} == {name}
    MetricsFile(path, tmp_path / "secret-project", True).write(State())
    assert "secret" not in path.read_text()


def test_no_other_file_is_replaced(cli, tmp_path):
    (tmp_path / "train.py").write_text("print()")
    for name, cause in (("train.py", "holds no metrics"), ("missing/job.prom", "is no folder")):
        result = cli("run", f"--prometheus={tmp_path / name}", "--dry-run", "--", "true")
        assert result.code == 2 and cause in result.err
    assert (tmp_path / "train.py").read_text() == "print()"


def test_a_job_goes_on_when_its_metrics_cannot_be_written(cli, mock_launcher):
    Path("metrics").mkdir()
    job = program("job", "rm -r metrics || rm -r metrics; echo trained")
    result = cli("run", "--out=run", "--prometheus=metrics/job.prom", "--", "mpirun", job)
    assert result.code == 0 and "could not be written" in result.err and "trained" in Path("run/job.log").read_text()
