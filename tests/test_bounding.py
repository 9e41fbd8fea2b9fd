"""The bounded copy of a growing timeline, against the whole one. The timelines are synthetic."""

import json
import os
import random
import time
from dataclasses import replace

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.core.context import JobContext
from timeline_analyzer.diagnosis.diagnose import diagnose
from timeline_analyzer.host_state.samples import read_samples
from timeline_analyzer.jobs.shipping.archive import Archive
from timeline_analyzer.logs.facts import LogFacts
from timeline_analyzer.payloads.sampler.tail import Puncher, Tail
from timeline_analyzer.readers.horovod.job import read_recording
from timeline_analyzer.recording.history import StepHistory
from timeline_analyzer.recording.summary import read_summary
from timeline_analyzer.reports.watch import news_json, status_json
from timeline_analyzer.store.live import LIVE, Heartbeat, write_heartbeat
from timeline_analyzer.store.run import Outcome, read_run, write_run
from timeline_analyzer.store.samples import SampleLog
from timeline_analyzer.watching.sources import RunSource
from timeline_analyzer.watching.watcher import Watcher

from .mock_launcher import HERE, run, wrapped
from .real_hosts import wait_until
from .synthetic import Job, alarms, finding, write_records
from .test_onsets import slow_link

LIMIT = 300_000


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    job = Job(steps=3000, stall_ms=slow_link(lambda step: 1200 <= step < 2000))
    return job.write(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def folder(mock_launcher, tmp_path):
    """A run folder that has no timeline yet."""
    run(wrapped(*HERE, "true", flags=["--no-timeline"]))
    (tmp_path / "run" / LIVE).mkdir(exist_ok=True)
    return tmp_path / "run"


def pieces(data, seed=1):
    draw, offset = random.Random(seed), 0
    while offset < len(data):
        size = draw.randrange(1, 20_000)
        yield offset, data[offset : offset + size]
        offset += size


def test_a_cost_from_unusually_slow_kept_steps_is_set_against_those_steps(tmp_path_factory):
    slow = Job(steps=20, stall_ms=slow_link(lambda step: True)).write(tmp_path_factory.mktemp("slow"))
    usual = Job(steps=200).write(tmp_path_factory.mktemp("usual"))
    kept, all_steps = (read_recording(path, JobContext(), None) for path in (slow, usual))
    kept.dropped_bytes = 1
    diagnosis = diagnose(kept, LogFacts(), JobContext(), history=StepHistory(all_steps.steps, None))
    assert finding(diagnosis, "slow-transfer").step_ms == approx(analyze(slow).steps.mean_ms)


def test_twenty_times_the_limit(whole, folder):
    assert whole.stat().st_size > 20 * LIMIT
    archive, before = Archive(folder, LIMIT), size_of(folder)
    for offset, data in pieces(whole.read_bytes()):
        archive.add(1, offset, data)
        assert size_of(folder) - before <= LIMIT
    archive.finish(b"")
    bounded, twin = analyze(folder), analyze(whole)
    assert (bounded.steps.count, bounded.steps.mean_ms) == (twin.steps.count, approx(twin.steps.mean_ms, rel=1e-3))
    found, expected = (finding(analysis, "slow-transfer") for analysis in (bounded, twin))
    assert (found.from_step, found.until_step) == (1200, 2000)
    assert found.cost_ms_per_step == approx(expected.cost_ms_per_step, rel=0.02)
    assert "timeline-dropped" in [note.id for note in bounded.findings] and not bounded.timeline.damaged_records
    for steps in ((3, 10), (1195, 1205), (1995, 2005), (2980, 3000)):  # the start, both changes and the end
        assert analyze(folder, steps=steps).steps.lost_ms is not None


def test_a_timeline_that_fits_is_copied_as_it_is(whole, folder):
    archive = Archive(folder, int(1.5 * whole.stat().st_size))
    for offset, data in pieces(whole.read_bytes()):
        archive.add(1, offset, data)
        archive.add(1, offset, data)  # a shipper that starts anew sends some bytes again
    archive.finish(b"")
    assert (folder / "timeline.json").read_bytes() == whole.read_bytes()
    assert not (folder / "steps.csv.gz").exists()


def test_bytes_that_never_arrive_make_no_false_step(whole, folder):
    archive = Archive(folder, None)
    for offset, data in pieces(whole.read_bytes()[:1_000_000]):
        if not 400_000 < offset < 600_000:
            archive.add(1, offset, data)
    archive.finish(b"")
    analysis = analyze(folder)
    assert archive.lost_bytes == approx(200_000, abs=25_000) and not analysis.timeline.damaged_records
    assert analysis.steps.mean_ms == approx(analyze(whole, steps=(3, 400)).steps.mean_ms, rel=1e-3)


def test_the_steps_after_lost_bytes_get_a_time_and_no_number(cli, folder, tmp_path):
    start = {"name": "process_name", "ph": "M", "pid": 0, "args": {"start_time_since_epoch_in_micros": 18 * 10**14}}
    job = Job(steps=400, stall_ms=slow_link(lambda step: 250 <= step < 350))
    write_records(tmp_path / "twin.json", [start, *job.records()])
    content, archive = (tmp_path / "twin.json").read_bytes(), Archive(folder, None)
    archive.add(1, 0, content[: len(content) // 4])
    archive.add(1, len(content) // 2, content[len(content) // 2 :])
    archive.finish(b"")
    analysis, twin = analyze(folder), finding(analyze(tmp_path / "twin.json"), "slow-transfer")
    found = finding(analysis, "slow-transfer")
    assert (twin.from_step, twin.until_step) == (250, 350)
    assert (found.from_step, found.until_step, found.from_time) == (None, None, twin.from_time)
    assert analysis.timeline.first_unknown_step == approx(100, abs=1) and "It ended at" in found.summary
    assert "(step unknown)" in " ".join(cli("analyze", folder).out.split())


def test_watch_gives_no_step_number_after_lost_bytes(folder, tmp_path):
    content = Job(steps=200, stall_ms=slow_link(lambda step: step >= 150)).write(tmp_path).read_bytes()
    archive, source = Archive(folder, None), RunSource(folder, [])
    watcher = Watcher(source, JobContext())
    write_run(folder, replace(read_run(folder), outcome=Outcome()))
    write_heartbeat(folder, Heartbeat(time.time(), 0))
    states = []
    for start, stop in ((0, len(content) // 4), (len(content) // 2, len(content))):
        archive.add(1, start, content[start:stop])
        source.refresh()
        states.append(watcher.look())
    assert [status_json(state)["step"] for state in states] == [approx(49, abs=1), None]
    events = [event for news in states[1].news for event in news_json(news)]
    assert [event["from_step"] for event in events if event["event"] == "level"] == [None]


def add_each(archive, contents, stamps):
    for stamp, content in zip(stamps, contents, strict=True):
        for offset, data in pieces(content):
            archive.add(stamp, offset, data)
            yield


@pytest.mark.parametrize("stamps", [(1, 2), (1, 1)], ids=["another stamp", "one stamp, as before Horovod 0.20"])
def test_a_second_init_keeps_the_first_timeline_and_its_fault(cli, folder, tmp_path, stamps):
    first = Job(steps=60, gbit_s=1).write(tmp_path, "first.json")
    second = Job(steps=9).write(tmp_path).read_bytes()
    archive = Archive(folder, 10**9)
    list(add_each(archive, (first.read_bytes(), second), stamps))
    archive.finish(b"")
    assert (folder / "timeline.json").read_bytes() == second
    kept, twin, last = analyze(folder / "attempt-1"), analyze(first), analyze(folder)
    assert (kept.steps, kept.timeline.cut_off, last.steps.count) == (twin.steps, False, 9)
    assert alarms(last) == ["earlier-attempts"]
    assert finding(last, "earlier-attempts").severity == finding(twin, "slow-transfer").severity
    assert "attempt-1 has 60 steps" in cli("analyze", folder).out


def test_two_long_attempts_share_the_limit_and_keep_every_steps_row(folder, tmp_path):
    content = Job(steps=400, stall_ms=slow_link(lambda step: 200 <= step < 300)).write(tmp_path).read_bytes()
    archive, before = Archive(folder, 2 * LIMIT), size_of(folder)
    for _ in add_each(archive, [content] * 2, (1, 2)):
        assert size_of(folder) - before <= 2 * LIMIT
    archive.finish(b"")
    for path in (folder / "attempt-1", folder):
        analysis = analyze(path)
        found = finding(analysis, "slow-transfer")
        assert (analysis.steps.count, found.from_step, found.until_step) == (
            400,
            200,
            300,
        ) and analysis.timeline.dropped_bytes


def test_many_attempts_stay_within_the_limit(cli, folder, tmp_path):
    archive, before = Archive(folder, LIMIT), size_of(folder)
    for _ in add_each(archive, [Job(steps=20).write(tmp_path).read_bytes()] * 25, range(1, 26)):
        assert size_of(folder) - before <= LIMIT
    archive.finish(b"")
    assert [analyze(path).steps.count for path in (folder / "attempt-24", folder)] == [20, 20]
    assert len(read_summary(folder / "attempt-1" / "steps.csv.gz")) == 20
    assert "only steps.csv.gz could be kept" in cli("analyze", folder / "attempt-1").err


def test_the_disk_is_freed_even_if_nothing_reads(whole, tmp_path):
    path = tmp_path / "timeline.json"
    path.write_bytes(whole.read_bytes())
    tail = Tail(str(path))
    Puncher(str(path), tail, LIMIT).start()
    wait_until(lambda: os.stat(path).st_blocks * 512 <= LIMIT)
    while tail.offset < path.stat().st_size - 1:
        offset, data = tail.read()
        assert data == whole.read_bytes()[offset : offset + len(data)]
    assert len(data) > LIMIT / 2


def test_thinned_samples_keep_their_totals(tmp_path):
    path, limit = tmp_path / "samples.jsonl", 50_000
    log = SampleLog(path, limit)
    for second in range(5_000):
        for host, rank in (("a", 0), ("b", 1)):
            ranks = {rank: {"cpu_s": second * (rank + 1) / 4}}
            log.add({"host": host, "sampler": 1, "time": second, "heard": second, "ranks": ranks})
        assert path.stat().st_size <= limit
    assert json.loads(path.read_text().splitlines()[0])["time"] == 0
    for span in ((0, 500), (4_990, 5_000)):
        assert [host.ranks[0].cpu_cores for host in read_samples([path]).load([span])] == approx([0.25, 0.5])


@pytest.mark.parametrize("size", ["10", "500kB", "1XB", "-1GB"])
def test_a_size_that_cannot_be_meant(cli, size):
    result = cli("run", f"--max-timeline={size}", "--", "true")
    assert result.code == 2 and "200MB" in result.err
