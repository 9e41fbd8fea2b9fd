"""The bounded copy of a growing timeline, against the whole one. The timelines are synthetic."""

import json
import os
import random

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.hosts.samples import read_samples
from timeline_analyzer.jobs.archive import Archive
from timeline_analyzer.payloads.sampler.tail import Puncher, Tail
from timeline_analyzer.store.live import LIVE
from timeline_analyzer.store.samples import SampleLog

from .mock_launcher import HERE, run, wrapped
from .real_hosts import wait_until
from .synthetic import Job, finding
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
        archive.add(1, offset, data)  # a courier that starts anew sends some bytes again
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


def test_a_timeline_that_begins_anew(whole, folder, tmp_path):
    archive, second = Archive(folder, LIMIT), Job(steps=9).write(tmp_path).read_bytes()
    for stamp, content in enumerate((whole.read_bytes()[: 3 * LIMIT], second)):
        for offset, data in pieces(content):
            archive.add(stamp, offset, data)
    archive.finish(b"")
    assert (folder / "timeline.json").read_bytes() == second and analyze(folder).steps.count == 9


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
