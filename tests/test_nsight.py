"""Exports of Nsight Systems. The kernels are synthetic, and each truth is the simulated job's own, or its twin's."""

import contextlib
import gzip
import os
import random
import sqlite3
import subprocess
from dataclasses import replace

import pytest
from pytest import approx

from timeline_analyzer import InputError, analyze

from .real_hosts import CACHE, JOBS, need
from .synthetic import alarms, finding
from .synthetic_exports import CUDA_TABLES, SECRET, write_exports
from .synthetic_traces import GpuJob

HEALTHY = GpuJob(steps=10, layers=3)
LATE = replace(HEALTHY, late_rank=2, late_ms={"backward": 40})
MARKS = [(), ("steps",), ("pytorch",), ("steps", "nccl", "init"), ("pytorch", "nccl")]


def cost_ms(job):
    return job.own_step_ms() - HEALTHY.own_step_ms()


@pytest.mark.parametrize("nvtx", MARKS)
def test_the_late_device_is_named_and_priced_whatever_is_marked(tmp_path, nvtx):
    analysis = analyze(write_exports(LATE, tmp_path, nvtx), ranks=4)
    late = analysis.findings[0]
    assert (late.id, late.ranks, late.hosts) == ("negotiation-delay", [2], ["node-1"])
    assert late.cause == ("backward" if "pytorch" in nvtx else None)
    assert late.cost_ms_per_step == approx(cost_ms(LATE), abs=3)
    assert analysis.steps.mean_ms == approx(LATE.own_step_ms(), rel=0.02)
    assert analysis.profile.ranks[2].device == 0


@pytest.mark.parametrize("nvtx", MARKS)
def test_a_healthy_job_gets_no_alarm(tmp_path, nvtx):
    assert alarms(analyze(write_exports(HEALTHY, tmp_path, nvtx), ranks=4)) == []


@pytest.mark.parametrize("nvtx", MARKS)
def test_a_slow_link_is_no_late_device(tmp_path, nvtx):
    job = replace(HEALTHY, gbit_s=5)
    analysis = analyze(write_exports(job, tmp_path, nvtx), ranks=4)
    assert "negotiation-delay" not in alarms(analysis)
    assert finding(analysis, "slow-transfer").cost_ms_per_step == approx(cost_ms(job), rel=0.1)


@pytest.mark.parametrize("nvtx", [(), ("pytorch",)])
def test_gpus_that_wait_for_input_are_not_called_launch_bound(tmp_path, nvtx):
    job = replace(HEALTHY, loader_ms=60)
    analysis = analyze(write_exports(job, tmp_path, nvtx), ranks=4)
    assert alarms(analysis) == ["input-bound"]
    assert analysis.findings[0].cost_ms_per_step == approx(cost_ms(job), abs=3)


def test_without_phases_a_device_that_waits_for_its_cpu_is_told_from_a_slow_one(tmp_path):
    idle = analyze(write_exports(replace(LATE, late_ms={"input": 40}), tmp_path / "idle"), ranks=4).findings[0]
    slow = analyze(write_exports(LATE, tmp_path / "slow"), ranks=4).findings[0]
    assert "reading data" in idle.advice and "GPU clocks" in slow.advice
    assert "forward" not in idle.summary + slow.summary


def test_captures_that_began_at_different_steps_are_cut_alike(tmp_path):
    job = replace(LATE, steps=14, first_step={2: 3, 3: 3})
    for path in write_exports(job, tmp_path).glob("report0*"):  # these two begin in the middle of a backward pass
        with contextlib.closing(sqlite3.connect(path)) as export, export:
            export.execute("DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE correlationId < 30")
    late = analyze(tmp_path, ranks=4).findings[0]
    assert (late.ranks, late.cost_ms_per_step) == ([2], approx(cost_ms(LATE), abs=3))


@pytest.mark.parametrize("nvtx", [("steps", "nccl"), ("steps", "nccl", "init")])
def test_payloads_give_sizes_and_groups(tmp_path, nvtx):
    job = replace(HEALTHY, style="pairs")
    analysis = analyze(write_exports(job, tmp_path / "pairs", nvtx), ranks=4)
    sent = {tuple(group.ranks): group.bytes_per_step for group in analysis.groups}
    assert sent == {(0, 1): 15e6, (2, 3): 15e6, (0, 1, 2, 3): 60e6}
    sharded = analyze(write_exports(replace(HEALTHY, style="fsdp"), tmp_path / "fsdp", nvtx), ranks=4)
    as_traces = analyze(replace(HEALTHY, style="fsdp").write(tmp_path / "traces"))
    assert sum(group.bytes_per_step for group in sharded.groups) == sum(one.bytes_per_step for one in as_traces.groups)


def test_a_capture_with_no_period_is_judged_whole(cli, tmp_path):
    job = replace(LATE, steps=2)
    result = cli("analyze", write_exports(job, tmp_path), "--ranks", 4, "--format", "json").json
    kernels = [one for one in job.traces()[0]["traceEvents"] if one["name"].startswith("ncclDevKernel")]
    assert result["profile"]["ranks"][0]["communication_ms"] == approx(
        sum(one["dur"] for one in kernels) / 1e3, abs=0.1
    )
    assert (result["findings"][0]["ranks"], result["findings"][0]["severity"]) == ([2], "warning")
    assert "whole capture" in cli("analyze", tmp_path).out


def test_one_hosts_file_of_a_larger_job_gets_no_sure_verdict(tmp_path):
    write_exports(LATE, tmp_path, ("steps",))
    analysis = analyze(tmp_path / "report0.sqlite")
    assert analysis.transport.verdict != "single-host"
    assert "does not show whether the link or another rank is slow" in analysis.findings[0].summary
    assert any("--ranks" in found.summary for found in analysis.findings)


def test_the_authors_environment_is_in_no_report(cli, tmp_path):
    folder = write_exports(LATE, tmp_path / "exports", ("steps",))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = cli("analyze", folder, "--format", "json", "--html", tmp_path / "page.html")
    assert "node-1" in result.out and SECRET not in result.out + result.err + (tmp_path / "page.html").read_text()
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_damaged_export_costs_only_its_rank(tmp_path):
    write_exports(LATE, tmp_path, ("steps", "init"), per_file=1)
    (tmp_path / "report1.sqlite").write_bytes((tmp_path / "report1.sqlite").read_bytes()[:9000])
    analysis = analyze(tmp_path)
    assert (analysis.profile.missing_ranks, analysis.findings[0].ranks) == ([1], [2])
    assert any("report1.sqlite is cut off" in found.summary for found in analysis.findings)


def test_random_damage_gives_a_report_or_a_message(cli, tmp_path):
    path = write_exports(replace(LATE, steps=5), tmp_path, ("steps", "nccl", "init"), per_file=4) / "report0.sqlite"
    whole, draw, codes = path.read_bytes(), random.Random(5), set()
    for _ in range(25):
        damaged = bytearray(whole)
        for _ in range(draw.choice([1, 20])):
            damaged[draw.randrange(100, len(whole))] = draw.randrange(256)
        path.write_bytes(damaged)
        codes.add(cli("analyze", path).code)
    assert codes == {0, 2}


def test_files_that_cannot_be_read_say_what_to_do(tmp_path, monkeypatch):
    with contextlib.closing(sqlite3.connect(tmp_path / "mlflow.sqlite")) as other:
        other.execute("CREATE TABLE runs (name)")
    (tmp_path / "r.sqlite.gz").write_bytes(gzip.compress((tmp_path / "mlflow.sqlite").read_bytes()))
    (tmp_path / "r.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    monkeypatch.setenv("PATH", "")
    wanted = {
        "mlflow.sqlite": "no export of Nsight",
        "r.sqlite.gz": "unpack",
        "r.nsys-rep": "nsys export --type sqlite",
    }
    for name, words in wanted.items():
        with pytest.raises(InputError, match=words):
            analyze(tmp_path / name)


@pytest.mark.real
@pytest.mark.further
def test_ranges_and_payloads_that_the_real_nsys_records(tmp_path, monkeypatch):
    """There is no GPU. So a kernel and its launch are added to the real export, inside each of NCCL's ranges."""
    nsys = next(CACHE.glob("nsight/*/host/target-linux-x64/nsys"), None)
    need(nsys, "Nsight Systems is not installed (tools/setup-stack nsight)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{nsys.parent}:{os.environ['PATH']}")
    subprocess.run(["gcc", JOBS / "nvtx_ranges.c", f"-I{nsys.parent}/nvtx/include", "-ldl", "-o", "job"], check=True)
    recording = ["nsys", "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "-o", "report", "./job"]
    own_step_ms = float(
        subprocess.run(recording, check=True, capture_output=True, text=True).stdout.split("ms=")[1].split()[0]
    )
    with pytest.raises(InputError, match="holds no CUDA kernel"):
        analyze("report.nsys-rep")

    subprocess.run(["nsys", "export", "--type", "sqlite", "--include-blobs=true", "report.nsys-rep"], check=True)
    with contextlib.closing(sqlite3.connect("report.sqlite")) as export:
        calls = (
            "FROM NVTX_EVENTS WHERE coalesce(text, (SELECT value FROM StringIds WHERE id = textId)) = 'ncclAllReduce'"
        )
        export.executescript(f"""{CUDA_TABLES}
            INSERT INTO StringIds VALUES (999999, 'ncclDevKernel_AllReduce');
            INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME SELECT start + 2000, start + 3000, rowid, globalTid {calls};
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL SELECT start + 4000, end, 0, 7, rowid, globalTid, 999999 {calls};""")
    analysis = analyze(".")
    assert (analysis.profile.ranks[0].rank, analysis.timeline.ranks, analysis.steps.bytes) == (5, 8, 3_000_000)
    assert (analysis.steps.count, analysis.steps.mean_ms) == (10, approx(own_step_ms, rel=0.1))
