"""Faults that begin while a real Horovod job runs on two hosts. The job's own clock gives the truth."""

import os
import signal
import subprocess
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze

from .long_job import cpu_hogs, long_job, watching
from .real_hosts import TOOL, wait_until
from .synthetic import alarms, finding

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("stack")]


def disk_bytes(path):
    return int(subprocess.run(["du", "-sB1", path], capture_output=True, text=True).stdout.split()[0])


def with_link_state(analysis, state):
    in_state = [found for found in analysis.findings if found.link_state == state]
    return max(in_state, key=lambda found: found.cost_ms_per_step)


def test_a_link_that_is_limited_in_mid_run(hosts):
    with long_job(hosts, rank_0_is_remote=True) as job, watching("run") as watch:
        onset = job.go_on(40)
        hosts.limit("50mbit")
        told = watch.finding(id="slow-transfer", link_state="full", severity="critical")
        stop = job.go_on(10)
        so_far = analyze("run")
        job.stop()
        assert watch.wait_for("end")["analysis"]["steps"]["count"] == approx(job.step, abs=1)
        assert watch.process.wait() == 0
    assert told["from_step"] == approx(onset, abs=2)
    assert datetime.fromisoformat(told["from_time"]).timestamp() == approx(job.clock()[told["from_step"] - 1][0], abs=2)
    assert [host.host for host in so_far.host_load if host.ranks[0].rank == 0] == [hosts.b]
    for analysis in (so_far, analyze("run")):
        found = with_link_state(analysis, "full")
        assert found.from_step == approx(onset, abs=2)
        assert found.cost_ms_per_step == approx(job.mean_ms(onset + 1, stop) - job.mean_ms(5, onset), rel=0.25)
    assert hosts.leftover_files() == []


def test_a_hang_is_told_before_horovod_warns_of_it(hosts):
    with long_job(hosts, env={"HOROVOD_STALL_CHECK_DISABLE": "1"}) as job:
        job.go_on(20)
        Path("hang-1").touch()
        with watching("run") as watch, watching("run", "--fail-on", "critical", name="alarm.out") as alarm:
            assert watch.finding(id="stalled-rank")["from_step"] == job.step
            assert alarm.process.wait() == 1
            assert finding(analyze("run"), "stalled-rank").severity == "critical"
            Path("hang-1").unlink()
            watch.finding("cleared", id="stalled-rank")
        job.stop()


def test_a_cpu_hog_on_the_second_host(hosts):
    with hosts.own_cores(), long_job(hosts, "products=150", "sleep_ms=50") as job, watching("run") as watch:
        onset = job.go_on(60)
        with cpu_hogs(hosts, hosts.b, 4):
            told = watch.wait_for("finding", lambda event: _names_a_hog(event["finding"], hosts.b))["finding"]
            stop = job.go_on(30)
            job.stop()
    under_load = analyze("run", steps=(onset + 5, stop))
    assert alarms(under_load) == ["cpu-starved"] and _names_a_hog(asdict(under_load.findings[0]), hosts.b)
    before = analyze("run", steps=(5, onset - 5)).host_load
    if max(host.others_cores + host.stolen_share for host in before) < 0.1:  # else the hog is not the only load
        found = finding(analyze("run"), "cpu-starved")
        assert (told["from_step"], found.from_step) == approx((onset, onset), abs=5)
        assert found.cost_ms_per_step == approx(job.mean_ms(onset + 5, stop) - job.mean_ms(5, onset), rel=0.35)


def _names_a_hog(found, host):
    return (found["id"], found["cause"]) == ("cpu-starved", "other-processes") and host in found["hosts"]


def test_packet_loss(hosts):
    with long_job(hosts) as job, watching("run") as watch:
        onset = job.go_on(60)
        hosts.lose_packets(15)
        watch.finding(link_state="lossy")
        stop = job.go_on(30)
        job.stop()
    assert onset - 2 <= with_link_state(analyze("run"), "lossy").from_step < stop  # only some steps stall
    for steps, lost_share in (((5, onset - 10), approx(0, abs=0.004)), ((onset + 10, stop), approx(0.15, abs=0.06))):
        links = [link for host in analyze("run", steps=steps).host_load for link in host.links if link.name == "slow0"]
        assert [link.lost_share for link in links] == [lost_share] * 2


@pytest.mark.parametrize("rank_0_is_remote", [False, True])
def test_a_job_that_writes_twenty_times_the_bound(hosts, rank_0_is_remote):
    bound, most_bytes = 2_000_000, 0
    scratch = hosts.folder / f"disk-{hosts.b if rank_0_is_remote else hosts.a}"

    def has_written(bounds):
        nonlocal most_bytes
        most_bytes = max(most_bytes, disk_bytes("run"), disk_bytes(scratch))
        return sum(path.stat().st_size for path in scratch.glob("*/timeline.json")) >= bounds * bound

    flags = ["--max-timeline", "2MB"]
    with long_job(hosts, "tensors=60", "sleep_ms=20", flags=flags, rank_0_is_remote=rank_0_is_remote) as job:
        job.go_on(1)
        wait_until(lambda: has_written(8), 300)
        onset = job.step
        hosts.limit("100mbit")
        stop = job.go_on(30)
        hosts.limit("20gbit")
        wait_until(lambda: has_written(20), 300)
        job.stop()
    assert max(most_bytes, disk_bytes("run")) <= 1.1 * bound  # du counts whole blocks, and the log
    analysis = analyze("run")
    found = with_link_state(analysis, "full")
    assert analysis.steps.count == approx(job.step, abs=1) and finding(analysis, "timeline-dropped")
    assert (found.from_step, found.until_step) == approx((onset, stop), abs=3)
    assert found.cost_ms_per_step == approx(job.mean_ms(onset + 2, stop) - job.mean_ms(5, onset), rel=0.3)


def test_a_timeline_of_the_users_own_stays_whole(hosts, tmp_path):
    own = tmp_path / "own.json"
    options = {"flags": ["--max-timeline", "1MB"], "env": {"HOROVOD_TIMELINE": str(own)}}
    with long_job(hosts, "tensors=60", "sleep_ms=20", **options) as job:
        job.go_on(150)
        job.stop()
    analysis = analyze(own)
    assert analysis.steps.count == approx(job.step, abs=1) and not analysis.timeline.damaged_records
    assert disk_bytes("run") < 1_100_000 < own.stat().st_size / 3


def test_a_full_disk_cuts_the_timeline_and_not_the_job(hosts):
    disk = hosts.folder / f"disk-{hosts.a}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", disk], check=True)
    try:
        with long_job(hosts, "tensors=20", "sleep_ms=50") as job, watching("run") as watch:
            watch.finding(id="timeline-cut")
            job.go_on(20)
            job.stop()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert {"stalled-rank", "no-progress", "job-failed"}.isdisjoint(alarms(analyze("run")))
    assert finding(analyze("run"), "timeline-cut").severity == "warning"


def test_the_samples_name_a_rank_that_the_response_cache_hides(hosts):
    with long_job(hosts) as job, watching("run") as watch:
        job.go_on(20)
        rank_1 = next(pid for pid in hosts.processes(hosts.b) if b"COMM_WORLD_RANK=1" in _environment(pid))
        os.kill(rank_1, signal.SIGSTOP)
        try:
            told = watch.finding(cause="stopped")
        finally:
            os.kill(rank_1, signal.SIGCONT)
        job.stop()
    assert (told["ranks"], told["hosts"]) == ([1], [hosts.b])


def _environment(pid):
    is_the_job = b"train_long.py" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return Path(f"/proc/{pid}/environ").read_bytes() * is_the_job


def test_a_bare_timeline_is_watched_to_its_end(hosts, tmp_path):
    path = tmp_path / "timeline.json"
    with long_job(hosts, wrapped=False, env={"HOROVOD_TIMELINE": str(path)}) as job:
        onset = job.go_on(30)
        plain = subprocess.Popen([TOOL, "watch", path], stdout=subprocess.PIPE, text=True)
        with watching(path) as watch:
            Path("sleep-1").touch()
            assert watch.finding(id="negotiation-delay", severity="critical")["from_step"] == approx(onset, abs=2)
            job.go_on(10)
            job.stop()
            assert "closed" in watch.wait_for("end")["reason"]
    out = plain.communicate()[0]
    assert "CRITICAL From step" in out and "\x1b" not in out
