"""The wrapper's examination of a job over time. Its clock and its samplers' messages are synthetic."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from timeline_analyzer.core.snapshot import Snapshot
from timeline_analyzer.jobs.hangs import channel, examination, motion
from timeline_analyzer.readers.inputs import Inputs
from timeline_analyzer.readers.standstill import read_standstill
from timeline_analyzer.store.hang import pack, read_hang

from .test_hang_verdicts import own, process, waiting_for

BLOCKED, WRITES = process(own("load")), process(own("dump"), bytes_per_s=1e7)
ENDED = replace(BLOCKED, state="ended")


class Job:
    """It stands in for the event of the job's end too, so that each wait of the examination moves the clock on."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.now = folder, 1000.0
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now, thread_time=time.thread_time)
        for module in (channel, examination, motion):
            monkeypatch.setattr(module, "time", clock)
        (folder / "job.log").touch()
        self.examination = examination.Examination(SimpleNamespace(folder=folder, recorder=None), lambda: False)

    def go(self, seconds, culprit=None, is_heard=True):
        """Without a culprit, it makes steps."""
        self._began, self._until, self._culprit, self._is_heard = self.now, self.now + seconds, culprit, is_heard
        self.examination.run(self)
        record = read_hang(self.folder)
        return record and record.verdict and (record.verdict.severity, record.verdict.ranks)

    def wait(self, _):
        self.now += 1
        sender, still_s = {"host": "a", "sampler": 1}, self.now - self._began if self._culprit else 0
        if self._is_heard and not self._culprit:
            self.examination.motion.hear_of_a_step()
        if self._is_heard:
            sample = {"ranks": {"0": {}}, "interfaces": {}, "ports": {}, "motion": {"sees_processes": True}}
            self.examination.take_sample(sender | sample, is_idle=False)
        if self._is_heard and self._culprit:
            report = pack(Snapshot(ranks=waiting_for(self._culprit, still_s=still_s), world=3))
            heading = {"kind": "ranks", "ask": "", "readings": 9, "ras": "", "has_left": False}
            self.examination.take(sender | heading | report)
        return self.now > self._until


@pytest.fixture
def job(tmp_path, monkeypatch):
    made = Job(tmp_path, monkeypatch)
    assert made.go(20) is None
    return made


def test_a_hang_is_told_after_its_time_and_withdrawn_when_the_job_goes_on(job):
    assert job.go(8, BLOCKED) is None and job.go(10) is None
    assert job.go(20, BLOCKED) == ("critical", [2]) and job.examination.hung_s == pytest.approx(20, abs=2)
    assert job.go(6) is None and job.examination.hung_s == 0
    assert read_hang(job.folder).went_on_after_s == pytest.approx(20, abs=2)


def test_a_pause_is_told_once_and_a_later_hang_as_soon_as_ever(job):
    assert job.go(40, WRITES) == ("warning", [2]) and job.examination.hung_s == 0
    assert job.go(20) is None and job.go(40, WRITES) is None and job.go(20) is None
    assert job.go(20, BLOCKED) == ("critical", [2])


def test_a_pause_before_a_hang_does_not_count_towards_stopping_the_job(job):
    job.go(300, WRITES)
    assert job.go(20, BLOCKED) == ("critical", [2]) and job.examination.hung_s < 25


def test_without_its_samplers_a_verdict_stays_but_ends_no_job(job):
    job.go(20, BLOCKED)
    assert job.go(120, BLOCKED, is_heard=False) == ("critical", [2]) and job.examination.hung_s == 0


@pytest.fixture
def two_parts(tmp_path, monkeypatch):
    """The second host's wrapper has a verdict, and the first one's has none yet."""
    for name in ("host-a", "host-b"):
        (tmp_path / name).mkdir()
    hung = Job(tmp_path / "host-b", monkeypatch)
    hung.go(20)
    assert hung.go(60, BLOCKED) == ("critical", [2])
    other = Job(tmp_path / "host-a", monkeypatch)
    other.now = hung.now
    assert other.go(20) is None
    return other, hung


def test_another_hosts_wrapper_learns_of_a_stop_before_any_rank_is_ended(two_parts):
    other, hung = two_parts
    assert not other.examination.was_stopped_elsewhere
    hung.examination.take_a_last_look(lambda: False, is_hung=True)
    assert other.examination.was_stopped_elsewhere


def test_ranks_that_fail_of_another_wrappers_stop_are_not_blamed(two_parts):
    other, hung = two_parts
    hung.examination.take_a_last_look(lambda: False, is_hung=True)
    assert other.go(60, ENDED) is None and other.examination.has_seen_a_stop


def test_the_view_of_the_wrapper_that_ended_the_job_counts(two_parts):
    other, hung = two_parts
    assert other.go(60, ENDED) == ("critical", [2])
    hung.examination.take_a_last_look(lambda: False, is_hung=True)
    snapshot = read_standstill(Inputs(run_folders=[other.folder, hung.folder])).snapshot
    assert snapshot.ranks[2].process.state == BLOCKED.state


@pytest.mark.parametrize("has_succeeded", [False, True])
def test_a_short_standstill_counts_only_if_the_job_fails_in_it(job, has_succeeded):
    assert job.go(8, BLOCKED) is None
    job.examination.close(has_succeeded)
    assert (read_hang(job.folder) is None) is has_succeeded
