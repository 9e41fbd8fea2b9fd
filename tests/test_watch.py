"""`watch`, beside a mock launcher and a synthetic timeline that is played at its own pace."""

import gzip
import itertools
import json
import os
import pty
import select
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

from timeline_analyzer.core.context import JobContext
from timeline_analyzer.core.findings import Finding
from timeline_analyzer.readers.horovod.follower import Follower
from timeline_analyzer.readers.horovod.job import read_recording
from timeline_analyzer.recording.levels import Change
from timeline_analyzer.watching.alarms import Alarms, News
from timeline_analyzer.watching.sources import LogSource, TimelineSource
from timeline_analyzer.watching.watcher import Watcher

from .long_job import watching
from .mock_launcher import HERE, LIMIT_S, finish, program, start, wrapped
from .real_hosts import JOBS, TOOL
from .synthetic import SAMPLES, Job, recording
from .synthetic_logs import log_of

pytestmark = pytest.mark.usefixtures("mock_launcher")
STORED_RUN = Path(__file__).parent / "stored" / "format-1" / "run"


def player(**job):
    Path("stay").touch()
    return [sys.executable, JOBS / "play_timeline.py", Job(**job).write(".", "recorded.json")]


def ended(job):
    Path("stay").unlink()
    return finish(job)


@pytest.mark.parametrize("name", ["plain", "gan", "accumulate", "validation", "cpu-fusion", "emulated-gpu-sporadic"])
def test_steps_that_are_read_as_they_come_equal_those_of_the_whole_file(name):
    data, follower, ends_us = gzip.decompress(recording(name).read_bytes()), Follower(), []
    size = len(data) // 23
    for offset in range(0, len(data), size):
        follower.add(data[offset : offset + size])
        if look := follower.look(is_last=offset + size >= len(data)):
            ends_us += look.new_steps.end_us.tolist()
    assert ends_us == read_recording(recording(name), JobContext(), None).steps.end_us.tolist()


def test_a_follower_holds_only_the_latest_steps():
    data, follower = Job(steps=1000).write(".").read_bytes(), Follower(kept_steps=20)
    for offset in range(0, len(data), 20_000):
        follower.add(data[offset : offset + 20_000])
        steps = follower.look().division.steps
        assert len(steps) < 35
    assert steps.number[-1] == 999


@pytest.mark.smoke
def test_a_fault_of_a_scripts_job_is_told_once_and_so_is_its_end():
    late = {"steps": 130, "ticks": True, "late": lambda step: {1: 150} if 20 <= step < 60 else {}}
    script = program("train.sh", f"mpirun -np 1 {' '.join(map(str, player(**late)))}")
    job = start(wrapped(script))
    with watching("run") as watch:
        told = watch.finding(id="negotiation-delay")
        watch.finding("cleared", id="negotiation-delay")
        ended(job)
        end = watch.wait_for("end")
    assert (told["from_step"], told["ranks"], told["cost_ms_per_step"]) == (20, [1], approx(150, abs=3))
    assert [level["from_step"] for level in watch.events("level")] == [20, 60]
    assert [event["finding"]["id"] for event in watch.events("finding")].count("negotiation-delay") == 1
    assert end["analysis"]["findings"][0]["until_step"] == 60


def test_a_job_that_falls_silent_on_all_ranks():
    job = start(wrapped(*HERE, *player(steps=15)))
    with watching("run", "--fail-on", "warning") as watch:
        assert watch.process.wait(LIMIT_S) == 1
    assert watch.finding(id="no-progress")["from_step"] == 15
    assert ended(job).returncode == 0


STARVED = Finding(id="cpu-starved", severity="critical", summary="", evidence=[], advice="", cost_ms_per_step=190)
RISE = Change(step=60, at_us=0, old_us=100_000, new_us=300_000)


def onsets_told(alarms, findings, seconds, **state):
    news = [news for now in seconds for news in alarms.update(findings, now, has_steps=True, **state)]
    return [one.group[0].from_step for one in news]


@pytest.mark.parametrize(("cost_ms", "onset"), [(190, 60), (30, None)])
def test_a_fault_that_shows_long_after_a_rise_has_its_onset_if_it_explains_the_rise(cost_ms, onset):
    alarms = Alarms()
    alarms.change_level(RISE, None, before=[])
    assert onsets_told(alarms, [], range(1, 10)) == []
    assert onsets_told(alarms, [replace(STARVED, cost_ms_per_step=cost_ms)], range(10, 20)) == [onset]


def test_a_fault_that_shows_before_its_rise_is_proved_waits_for_its_onset():
    alarms = Alarms()
    assert onsets_told(alarms, [STARVED], range(1, 8), may_be_rising=True) == []
    alarms.change_level(RISE, None, before=[])
    assert onsets_told(alarms, [STARVED], range(8, 20)) == [60]


@pytest.mark.parametrize("before_the_last_rise", [None, [replace(STARVED, cost_ms_per_step=140)]])
def test_a_fault_that_wobbles_before_it_is_judged_has_the_onset_of_its_first_rise(before_the_last_rise):
    """The levels are those of a real job beside a CPU hog, which began at step 40."""
    alarms = Alarms()
    alarms.change_level(Change(40, 0, 150_000, 359_000), None, before=[])
    alarms.change_level(Change(45, 0, 371_000, 294_000), None, before=None)
    alarms.change_level(Change(53, 0, 296_000, 372_000), None, before=before_the_last_rise)
    assert onsets_told(alarms, [replace(STARVED, cost_ms_per_step=180)], range(10, 20)) == [40]


@pytest.mark.parametrize("shows_at_s", [1, 10])
def test_a_slight_earlier_rise_is_not_the_onset_of_a_fault_whose_own_rise_is_not_yet_proved(shows_at_s):
    alarms = Alarms()
    alarms.change_level(Change(14, 0, 100_000, 115_000), None, before=[])
    assert onsets_told(alarms, [], range(1, shows_at_s)) == []
    assert onsets_told(alarms, [STARVED], range(shows_at_s, 14), may_be_rising=True) == []
    alarms.change_level(RISE, None, before=[])
    assert onsets_told(alarms, [STARVED], range(14, 30)) == [60]


def test_a_fault_that_costs_more_than_any_rise_came_with_the_largest():
    alarms = Alarms()
    alarms.change_level(Change(14, 0, 100_000, 115_000), None, before=[])
    alarms.change_level(Change(40, 0, 115_000, 200_000), None, before=[])
    assert onsets_told(alarms, [STARVED], range(1, 10)) == [40]


def test_a_rise_that_is_never_proved_does_not_hide_a_fault():
    assert onsets_told(Alarms(), [STARVED], range(1, 20), may_be_rising=True) == [None]


def test_a_loss_that_begins_small_is_told_once_at_its_full_size():
    """Packet loss first makes each step a little longer. The stalls count once there are three."""
    alarms, small = Alarms(), replace(STARVED, severity="note", cost_ms_per_step=7)
    assert onsets_told(alarms, [small], range(1, 6)) == []
    assert [news.group[0].severity for news in alarms.update([STARVED], 6, has_steps=True)] == ["critical"]


def test_a_small_loss_that_stays_is_told():
    assert onsets_told(Alarms(), [replace(STARVED, severity="note", cost_ms_per_step=7)], range(1, 20)) == [None]


def test_a_fault_that_makes_no_new_level_is_priced_in_its_own_steps(monkeypatch):
    """Three stalls in 12 steps prove no level. The healthy steps before them must not thin out their cost."""
    path = Job(steps=53, stall_ms=lambda step, index: 200 * (step in (40, 44, 49) and index == 5)).write(".")
    watcher, seconds = Watcher(TimelineSource(path, []), JobContext()), itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(seconds))
    news = [news for _ in range(20) for news in watcher.look().news]
    [told] = [one.group[0] for one in news if one.group[0].cost_ms_per_step]
    assert (told.from_step, told.cost_ms_per_step) == (40, approx(3 * 200 / 13, rel=0.15))


def test_the_live_view_on_a_terminal():
    job, (ours, its) = start(wrapped(*HERE, *player(steps=60, gbit_s=1))), pty.openpty()
    watch, shown = subprocess.Popen([TOOL, "watch", "run"], stdout=its, env=os.environ | {"TERM": "xterm"}), b""
    deadline = time.monotonic() + LIMIT_S
    while not (b"A step takes" in shown and b"The link is too slow" in shown):
        assert time.monotonic() < deadline, shown
        shown += os.read(ours, 1 << 16) if select.select([ours], [], [], 1)[0] else b""
    watch.kill()
    watch.wait()
    job.terminate()
    finish(job)
    assert b"\x1b[1A" in shown and b"Watching run" in shown  # it draws over itself


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--fail-on", "critical"], 1)])
def test_a_finished_run_gets_its_report(cli, flags, code):
    result = cli("watch", STORED_RUN, *flags)
    assert result.code == code and "Watching has ended" in result.out and "CRITICAL" in result.out


def test_a_run_whose_wrapper_is_gone_is_no_all_clear(cli):
    finish(start(wrapped(*HERE, "true")))
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"outcome": {"status": "running", "reason": "it runs"}}))
    Path("run/live").mkdir()
    Path("run/live/pulse.json").write_text(json.dumps({"time": time.time() - 3600, "silent_s": 0}))
    result = cli("watch", "run", "--fail-on", "critical")
    assert result.code == 1 and "has stopped writing" in " ".join(result.out.split())


def test_an_archive_is_nothing_to_watch(cli):
    Path("job.log.gz").write_bytes(gzip.compress((SAMPLES / "tcp-fallback" / "job.log").read_bytes()))
    result = cli("watch", "job.log.gz")
    assert result.code == 2 and "in a plain file" in result.err


def test_a_log_is_followed_through_a_slowdown_and_a_silence(monkeypatch):
    path, now = Path("job.log"), SimpleNamespace(s=0.0)
    lines = log_of("megatron", [1.0] * 300 + [2.0] * 100, every=10).splitlines(keepends=True)
    monkeypatch.setattr(time, "monotonic", lambda: now.s)
    path.touch()
    source = LogSource(path, [])
    watcher = Watcher(source, JobContext())

    def told_after(seconds):
        now.s += seconds
        source.refresh()
        return [news.group[0] for news in watcher.look().news if isinstance(news, News) and news.kind == "finding"]

    told = []
    for number, line in enumerate(lines):
        with path.open("a") as log:
            log.write(line)
        told += [*told_after(1), *told_after(9 if number < 30 else 19)]
    [slowdown] = [found for found in told if found.severity != "note"]
    assert (slowdown.id, slowdown.from_step, slowdown.cost_ms_per_step) == ("slowdown", 310, approx(1000))
    assert told_after(30) == [] and source.ending is None  # that is no longer than three of its intervals
    assert [found.id for found in [*told_after(30), *told_after(2)]] == ["no-progress"]
