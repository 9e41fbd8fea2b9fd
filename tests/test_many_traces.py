"""Traces that are read by many processes give the report that one process gives."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from timeline_analyzer import InputError, analyze
from timeline_analyzer.readers import pool

from .real_hosts import JOBS, STACK, TORCH, need_horovod, need_open_mpi, need_torch
from .synthetic_traces import GpuJob

LATE = GpuJob(ranks=6, steps=8, layers=3, late_rank=4, late_ms={"backward": 40})
ON_HOSTS = [sys.executable, JOBS / "read_on_hosts.py"]


def process_of(path, _):
    if path == "bad":
        raise InputError("it is bad")
    if path == "deadly":
        os._exit(1)
    return os.getpid()


@pytest.fixture
def always_a_pool(monkeypatch):
    monkeypatch.setattr(pool, "_BYTES_FOR_A_POOL", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def test_other_processes_read_the_files_unless_a_job_needs_the_host(always_a_pool):
    first, bad, last = pool.read_each(process_of, ["a", "bad", "b"], None)
    assert os.getpid() not in (first, last) and str(bad) == "it is bad"
    with pool.reading_on("this process"):
        assert pool.read_each(process_of, ["a", "b"], None) == [os.getpid()] * 2


def test_a_worker_that_is_killed_gives_a_message(always_a_pool):
    with pytest.raises(InputError, match="was killed"):
        pool.read_each(process_of, ["a", "deadly"], None)


def test_the_report_is_the_same_on_any_workers(cli, tmp_path, always_a_pool):
    folder, reports = LATE.write(tmp_path), []
    with ThreadPoolExecutor(3) as threads:
        for workers in ("this process", "all cores", threads):
            with pool.reading_on(workers):
                reports.append(cli("analyze", folder, "--format", "json"))
    assert reports[0].json["findings"][0]["ranks"] == [4] and len({report.out for report in reports}) == 1


@pytest.mark.parametrize("workers", ["this process", "all cores"])
def test_progress_counts_all_files_together(tmp_path, always_a_pool, workers):
    from timeline_analyzer.analysis import study

    folder, seen = LATE.write(tmp_path), []
    with pool.reading_on(workers):
        study(folder, progress=lambda *figures: seen.append(figures))
    total = sum(path.stat().st_size for path in folder.iterdir())
    assert seen == sorted(seen) and seen[-1] == (total, total) and len(set(seen)) >= LATE.ranks


def damaged_job(folder):
    LATE.write(folder)
    (folder / "rank1.json.gz").unlink()
    (folder / "rank1.json").write_bytes(b'{"distributedInfo": {}, "traceEvents": [' + b"\0" * (34 << 20))
    return folder


def test_a_file_that_cannot_be_read_costs_only_its_rank(tmp_path):
    analysis = analyze(damaged_job(tmp_path))
    assert (analysis.profile.missing_ranks, analysis.findings[0].ranks) == ([1], [4])
    assert any("rank1.json has 32 MiB" in found.summary for found in analysis.findings)


@pytest.mark.real
def test_the_report_is_the_same_under_mpirun_on_two_hosts(hosts):
    need_horovod()
    damaged_job(Path("traces"))
    command = [STACK / "hvd-timeline", "analyze", "traces", "--format", "json", "--fail-on", "warning"]
    alone, together = hosts.run(*command), hosts.run(*hosts.mpirun(slots=2), *command, "--mpi")
    report = "".join(line for line in together.stdout.splitlines(True) if not line.startswith("Welcome to"))
    assert '"negotiation-delay"' in alone.stdout and (report, together.returncode) == (alone.stdout, alone.returncode)


@pytest.mark.real
@pytest.mark.parametrize(("release", "readers"), [("same-release", "abbaa"), ("another-release", "aaaaa")])
def test_each_host_reads_its_own_traces_and_the_wrapper_the_rest(hosts, release, readers):
    need_open_mpi()
    owners = [hosts.a, hosts.b, hosts.b, hosts.a, f"{hosts.b}.gone"]
    Path("run").mkdir()
    for rank, host in enumerate(owners):
        Path(f"run/rank-{rank}.{host}.77.json.gz").touch()
    done = hosts.run(*ON_HOSTS, release, *hosts.mpirun(), "true")
    assert done.stdout.split() == [hosts.prefix + letter for letter in readers], done.stderr
    assert len(os.listdir("run")) == len(owners)


@pytest.mark.real
def test_the_report_of_run_is_the_same_when_the_hosts_read(cli, hosts):
    need_torch()
    torchrun = [TORCH / "torchrun", "--nnodes=2", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    job = [*torchrun, f"--rdzv-endpoint={hosts.a}:29546", JOBS / "train_ddp.py"]
    done = hosts.run(*ON_HOSTS, "run", *hosts.mpirun(), "-x", "GLOO_SOCKET_IFNAME=fast0", *job)
    assert (done.returncode, done.stdout.count("a host has read a trace")) == (0, 4), done.stderr
    assert " ".join(cli("analyze", "run").out.split()) in " ".join(done.stderr.split())
