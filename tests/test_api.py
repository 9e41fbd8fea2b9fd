"""The Python API gives what the commands give."""

import pickle
from dataclasses import asdict

import pytest
from pytest import approx

from timeline_analyzer import Analysis, InputError, analyze, forecast, load_timeline, rank, scale

from .synthetic import SAMPLES, sample
from .test_reports import Page
from .test_stored_formats import FORMAT_1, FORMAT_2


def test_a_forecast(cli):
    result = forecast(sample("slow-link"), bandwidth_factor=10, fp16=True)
    [expected] = cli("forecast", sample("slow-link"), "--bandwidth=10x", "--fp16", "--format=json").json["scenarios"]
    row = result.scenarios.loc[expected["name"]]
    assert [row.step_ms, row.low_ms, row.high_ms] == [expected["step_ms"], *expected["range_ms"]]
    assert len(forecast(SAMPLES / "slow-link").scenarios) > 5


def test_a_ranking():
    result = rank(FORMAT_1 / "sweep")
    assert result.configurations.value[result.recommended] == approx(37.39, abs=0.01)
    assert list(result.configurations.status) == ["ok", "ok", "failed", "skipped"]
    assert result.effects.change.max() == approx(37.39 / 7.098 - 1, abs=0.01)
    two = rank([SAMPLES / "slow-link", SAMPLES / "healthy"])
    assert (two.confirmed, len(two.configurations), len(two.effects)) == (False, 2, 0)


@pytest.mark.parametrize(
    ("path", "throughput"),
    [(SAMPLES / "resnet101-scaling.csv", [195.11, 1188.51, 745.06]), (FORMAT_1 / "ladder", [19.9, 19.92, 5.41])],
)
def test_scaling(path, throughput):
    result = scale(path)
    assert list(result.points.throughput) == approx(throughput, abs=0.01)
    assert result.findings[0].id == "loss-between-hosts"


@pytest.mark.parametrize(
    "path", [FORMAT_1 / "run", SAMPLES / "ddp-late-rank", FORMAT_1.with_name("format-1-pytorch") / "run"]
)
def test_a_run_folder_or_traces_as_frames(path):
    timeline, analysis = load_timeline(path), analyze(path)
    measured = timeline.steps.query("measured")
    assert measured.duration_ms.mean() == approx(analysis.steps.mean_ms)
    assert timeline.collectives.groupby("step").bytes.sum()[measured.index].mean() == approx(analysis.steps.bytes)
    assert list(timeline.collectives) == list(load_timeline(sample("healthy")).collectives)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda: analyze(SAMPLES / "tcp-fallback"), "fell back from RDMA"),
        (lambda: load_timeline(sample("healthy")), "duration_ms"),
        (lambda: forecast(sample("slow-link"), hosts=4), "4 hosts"),
        (lambda: rank(FORMAT_2 / "tuning"), "What fixed it"),
        (lambda: scale(SAMPLES / "resnet101-scaling.csv"), "between hosts"),
    ],
)
def test_a_result_shows_in_a_notebook(result, words):
    page = Page(result()._repr_html_())
    assert words in page.text and not page.tags & {"html", "body", "script"}


def test_an_analysis_is_plain_data(cli):
    analysis = analyze(sample("healthy"))
    assert isinstance(analysis, Analysis) and pickle.loads(pickle.dumps(analysis)) == analysis
    assert {*asdict(analysis), "schema", "run"} == set(cli("analyze", sample("healthy"), "--format=json").json)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: forecast(sample("slow-link"), hosts=1), "hosts is 1"),
        (lambda: forecast(sample("slow-link"), bandwidth_factor=float("nan")), "bandwidth_factor"),
        (lambda: rank([]), "nothing to rank"),
        (lambda: scale(FORMAT_1 / "run"), "no sweep.json"),
        (lambda: load_timeline(FORMAT_1 / "sweep/runs/c001-r01"), "holds no timeline"),
        (lambda: load_timeline(SAMPLES / "tcp-fallback/job.log"), "not a Horovod timeline"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
