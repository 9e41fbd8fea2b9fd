"""Whole reports, word for word. To rewrite them after a change that is meant, run with UPDATE_SNAPSHOTS=1."""

import os
import shlex
import time

import pytest

from .real_hosts import ROOT

TUNED = "tests/stored/format-2/tuning/runs"
REPORTS = {
    "healthy": "analyze sample_timelines/healthy",
    "slow-link": "analyze sample_timelines/slow-link",
    "late-rank": "analyze sample_timelines/late-rank",
    "tcp-fallback": "analyze sample_timelines/tcp-fallback",
    "tcp-fallback-markdown": "analyze sample_timelines/tcp-fallback --format markdown",
    "log-alone": "analyze sample_timelines/tcp-fallback/job.log",
    "queue-stall": "analyze sample_timelines/queue-stall-emulated --link 100Gb/s",
    "pytorch": "analyze tests/stored/format-1-pytorch/run",
    "long-job": "analyze tests/stored/format-1-bounded/run",
    "redacted": "analyze tests/stored/format-1/run --redact --format markdown",
    "forecast": "forecast sample_timelines/slow-link",
    "sweep": "rank tests/stored/format-1/sweep",
    "before-and-after": f"rank {TUNED}/c000-diagnosed {TUNED}/c001-diagnosed",
    "tuning": "rank tests/stored/format-2/tuning",
    "tuning-plan": "tune --dry-run -- ./train.sh",
    "ladder": "scale tests/stored/format-1/ladder",
    "scaling-table": "scale sample_timelines/resnet101-scaling.csv",
}


@pytest.fixture
def in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("name", REPORTS)
def test_a_report(cli, monkeypatch, in_utc, name):
    monkeypatch.chdir(ROOT)
    snapshot, result = ROOT / "tests" / "snapshots" / f"{name}.txt", cli(*shlex.split(REPORTS[name]))
    assert result.code == 0, result.err
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(result.out, encoding="utf-8")
    assert result.out == snapshot.read_text(encoding="utf-8")
