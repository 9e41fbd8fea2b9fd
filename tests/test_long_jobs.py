"""Faults that begin while a real Horovod job runs on two hosts. The job's own clock gives the truth.

A job takes seconds to start, so each is recorded once, and several tests look at it.
Figures that vary from one run to the next are checked on stored runs, in test_long_runs.py.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.diagnosis import silence
from timeline_analyzer.diagnosis.kinds import kind_of

from .long_job import SHORTEST_SILENCE_MS, cpu_hogs, long_job, small_disk, watching
from .real_hosts import TOOL, need_horovod, wait_until
from .synthetic import alarms, finding

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("stack")]
# Such a step writes about 25 kB to the timeline.
WORDY = ("tensors=60", "sleep_ms=10")


def disk_bytes(path):
    return int(subprocess.run(["du", "-sB1", path], capture_output=True, text=True).stdout.split()[0])


def with_link_state(analysis, state):
    in_state = [found for found in analysis.findings if found.link_state == state]
    return max(in_state, key=lambda found: found.cost_ms_per_step)


@contextlib.contextmanager
def in_a_new_folder(hosts, tmp_path_factory):
    """Gives an object on which a shared job's fixture notes what it has seen."""
    need_horovod()
    for path in hosts.leftover_files():  # of an earlier test
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("job"))
        patch.setattr(silence, "SHORTEST_MS", SHORTEST_SILENCE_MS)
        yield SimpleNamespace(run=Path("run").absolute())


@pytest.fixture(scope="module")
def bad_link(two_hosts, tmp_path_factory):
    """Its link is limited for a while, and later loses packets. Rank 0 is not on the wrapper's host."""
    hosts = two_hosts
    with (
        in_a_new_folder(two_hosts, tmp_path_factory) as seen,
        long_job(hosts, "sleep_ms=100", rank_0_is_remote=True) as job,
        watching("run") as watch,
    ):
        seen.job, seen.limited = job, job.go_on(30)
        hosts.limit("80mbit")
        seen.told = watch.finding(id="slow-transfer", link_state="full", severity="critical")
        seen.so_far, seen.freed = analyze("run"), job.step
        hosts.limit("20gbit")
        seen.lossy = job.go_on(30)
        hosts.lose_packets(15)
        seen.told_of_loss = watch.finding(link_state="lossy")
        job.go_on(max(seen.lossy + 15 - job.step, 0))
        job.stop()
        seen.end, seen.watch_code = watch.wait_for("end"), watch.process.wait()
        seen.leftovers = hosts.leftover_files()
    return seen


@pytest.mark.timing
def test_a_link_that_is_limited_in_mid_run(bad_link, two_hosts):
    job, told, onset = bad_link.job, bad_link.told, bad_link.limited
    assert told["from_step"] == approx(onset, abs=2)
    assert datetime.fromisoformat(told["from_time"]).timestamp() == approx(job.clock()[told["from_step"] - 1][0], abs=2)
    assert [host.host for host in bad_link.so_far.host_load if host.ranks[0].rank == 0] == [two_hosts.b]
    true_cost_ms = job.mean_ms(onset + 1, bad_link.freed) - job.mean_ms(5, onset)
    for analysis in (bad_link.so_far, analyze(bad_link.run)):
        found = with_link_state(analysis, "full")
        assert (found.from_step, found.cost_ms_per_step) == (approx(onset, abs=2), approx(true_cost_ms, rel=0.25))


@pytest.mark.timing
def test_watch_ends_with_the_report_of_the_whole_run(bad_link):
    assert bad_link.end["analysis"]["steps"]["count"] == approx(bad_link.job.step, abs=1)
    assert (bad_link.watch_code, bad_link.leftovers) == (0, [])


@pytest.mark.timing
def test_packet_loss(bad_link):
    assert bad_link.told_of_loss["severity"] != "note"
    before, during = (5, bad_link.limited - 5), (bad_link.lossy + 2, bad_link.job.step)
    for steps, lost_share in ((before, approx(0, abs=0.004)), (during, approx(0.15, abs=0.06))):
        load = analyze(bad_link.run, steps=steps).host_load
        assert [link.lost_share for host in load for link in host.links if link.name == "slow0"] == [lost_share] * 2


@pytest.fixture(scope="module")
def troubled(two_hosts, tmp_path_factory):
    """Rank 1 hangs, and later is stopped. Then rank 0's disk fills up. The job outlives all three."""
    hosts, disk = two_hosts, two_hosts.folder / f"disk-{two_hosts.a}"
    with in_a_new_folder(two_hosts, tmp_path_factory) as seen, small_disk(disk):
        options = {"env": {"HOROVOD_STALL_CHECK_DISABLE": "1"}}
        with long_job(hosts, "sleep_ms=50", **options) as job, watching("run", is_impatient=True) as watch:
            job.go_on(20)
            with watching("run", "--fail-on", "critical", name="alarm.out", is_impatient=True) as alarm:
                Path("hang-1").touch()
                seen.told_of_hang, seen.hung_step = watch.finding(id="stalled-rank"), job.step
                seen.alarm_code, seen.while_hung = alarm.process.wait(), analyze("run")
            Path("hang-1").unlink()
            watch.finding("cleared", id="stalled-rank")

            rank_1 = next(pid for pid in hosts.processes(hosts.b) if b"COMM_WORLD_RANK=1" in _environment(pid))
            os.kill(rank_1, signal.SIGSTOP)
            try:
                seen.told_of_stop = watch.finding(cause="stopped")
            finally:
                os.kill(rank_1, signal.SIGCONT)

            subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=64k"], capture_output=True)
            seen.told_of_cut = watch.finding(id="timeline-cut")
            job.go_on(10)
            job.stop()
    return seen


def _environment(pid):
    if b"train_long.py" not in Path(f"/proc/{pid}/cmdline").read_bytes():
        return b""
    return Path(f"/proc/{pid}/environ").read_bytes()


def test_a_hang_is_told_before_horovod_warns_of_it(troubled):
    assert (troubled.told_of_hang["from_step"], troubled.alarm_code) == (troubled.hung_step, 1)
    assert finding(troubled.while_hung, "stalled-rank").severity == "critical"


def test_the_samples_name_a_rank_that_the_response_cache_hides(troubled, two_hosts):
    assert (troubled.told_of_stop["ranks"], troubled.told_of_stop["hosts"]) == ([1], [two_hosts.b])


def test_a_full_disk_cuts_the_timeline_and_not_the_job(troubled):
    analysis = analyze(troubled.run)
    assert finding(analysis, "timeline-cut").severity == troubled.told_of_cut["severity"] == "warning"
    assert [found.id for found in analysis.findings if kind_of(found).is_fatal] == []


@pytest.mark.timing
def test_a_cpu_hog_on_the_second_host(hosts):
    with hosts.own_cores(), long_job(hosts, "products=150", "sleep_ms=50") as job, watching("run") as watch:
        onset = job.go_on(40)
        earlier = watch.events("finding")
        with cpu_hogs(hosts, hosts.b, 4):
            told = watch.wait_for("finding", lambda new: new not in earlier and _names_a_hog(new["finding"], hosts.b))
            stop = job.go_on(max(onset + 25 - job.step, 0))
            job.stop()
    under_load, found = analyze("run", steps=(onset + 5, stop)), finding(analyze("run"), "cpu-starved")
    assert alarms(under_load) == ["cpu-starved"] and _names_a_hog(asdict(under_load.findings[0]), hosts.b)
    assert (told["finding"]["from_step"], found.from_step) == approx((onset, onset), abs=5)
    assert found.cost_ms_per_step == approx(job.mean_ms(onset + 5, stop) - job.mean_ms(5, onset), rel=0.35)


def _names_a_hog(found, host):
    return (found["id"], found["cause"]) == ("cpu-starved", "other-processes") and host in found["hosts"]


class DiskUse:
    """The most that the run folder or a host's own disk has held."""

    def __init__(self, scratch):
        self._scratch, self.most_bytes = scratch, 0

    def wait_until_written(self, size):
        def has_written():
            self.most_bytes = max(self.most_bytes, disk_bytes("run"), disk_bytes(self._scratch))
            return sum(path.stat().st_size for path in self._scratch.glob("*/timeline.json")) >= size

        wait_until(has_written, 300)


@pytest.mark.timing
def test_a_fault_in_the_middle_of_a_job_that_writes_five_times_the_bound(hosts):
    bound, use = 2_000_000, DiskUse(hosts.folder / f"disk-{hosts.b}")
    with long_job(hosts, *WORDY, flags=["--max-timeline", "2MB"], rank_0_is_remote=True) as job:
        job.go_on(1)
        use.wait_until_written(2 * bound)
        onset = job.step
        hosts.limit("100mbit")
        stop = job.go_on(20)
        hosts.limit("20gbit")
        use.wait_until_written(5 * bound)
        job.stop()
    assert max(use.most_bytes, disk_bytes("run")) <= 1.1 * bound  # du counts whole blocks, and the log
    analysis = analyze("run")
    found = with_link_state(analysis, "full")
    assert analysis.steps.count == approx(job.step, abs=1) and finding(analysis, "timeline-dropped")
    assert (found.from_step, found.until_step) == approx((onset, stop), abs=3)
    assert found.cost_ms_per_step == approx(job.mean_ms(onset + 2, stop) - job.mean_ms(5, onset), rel=0.3)


def test_a_second_init_after_more_than_the_bound(hosts):
    """Rank 0 is on the wrapper's host. The shipper looks four times a second, and can miss the steps in between."""
    bound, use = 2_000_000, DiskUse(hosts.folder / f"disk-{hosts.a}")
    with long_job(hosts, "tensors=60", "sleep_ms=30", "again=12", flags=["--max-timeline", "2MB"]) as job:
        job.go_on(1)
        use.wait_until_written(1.5 * bound)
        job.stop()
    assert max(use.most_bytes, disk_bytes("run")) <= 1.1 * bound
    first, last = analyze("run/attempt-1"), analyze("run")
    assert job.step - 10 <= first.steps.count <= job.step and finding(first, "timeline-dropped")
    assert last.steps.count in (11, 12)
    assert f"attempt-1 has {first.steps.count} steps" in finding(last, "earlier-attempts").evidence[0]
    assert hosts.leftover_files() == []


@pytest.fixture(scope="module")
def own_timeline(two_hosts, tmp_path_factory):
    """The user has named the timeline, and watches that file alone. Rank 1 becomes late."""
    with in_a_new_folder(two_hosts, tmp_path_factory) as seen:
        seen.path = Path("own.json").absolute()
        options = {"flags": ["--max-timeline", "1MB"], "env": {"HOROVOD_TIMELINE": str(seen.path)}}
        with long_job(two_hosts, *WORDY, **options) as job:
            job.go_on(1)
            plain = subprocess.Popen([TOOL, "watch", seen.path], stdout=subprocess.PIPE, text=True)
            with watching(seen.path) as watch:
                seen.job, seen.onset = job, job.go_on(130)
                Path("sleep-1").touch()
                seen.told = watch.finding(id="negotiation-delay", severity="critical")
                job.go_on(10)
                job.stop()
                seen.end = watch.wait_for("end")
        seen.plain_text = plain.communicate()[0]
    return seen


@pytest.mark.timing
def test_a_timeline_of_the_users_own_stays_whole(own_timeline):
    analysis = analyze(own_timeline.path)
    assert analysis.steps.count == approx(own_timeline.job.step, abs=1) and not analysis.timeline.damaged_records
    assert disk_bytes(own_timeline.run) < 1_100_000 < own_timeline.path.stat().st_size / 3


@pytest.mark.timing
def test_a_bare_timeline_is_watched_to_its_end(own_timeline):
    assert own_timeline.told["from_step"] == approx(own_timeline.onset, abs=2)
    assert "closed" in own_timeline.end["reason"]
    assert "CRITICAL From step" in own_timeline.plain_text and "\x1b" not in own_timeline.plain_text
