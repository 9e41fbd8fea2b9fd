"""Real jobs on four test hosts, of which some are bad. `make accuracy` records many more."""

import json
import subprocess
from dataclasses import replace

import pytest
from pytest import approx

from benchmarks.accuracy.bad_host_jobs import HostJob, record_on_hosts
from benchmarks.accuracy.record import folder_of, light_record_of, own_step_ms, run_of
from timeline_analyzer import analyze

from .real_hosts import TOOL, need_horovod, need_torch

pytestmark = pytest.mark.timing
HEALTHY = HostJob(
    framework="tensorflow",
    steps=16,
    sizes=[900_000, 300_000, 800_000],
    layer_work=[0.3, 0.3, 0.4],
    forward_ms=80,
    backward_ms=100,
    hosts=4,
    link_mbit_s=2000,
    slow_mbit_s=80,
)


def named(analysis):
    return {found.id: found.hosts for found in analysis.findings if found.severity != "note" and found.hosts}


def test_horovods_slow_link_is_placed_and_no_rank_behind_it_is_late(four_hosts, tmp_path):
    need_horovod()
    job = replace(HEALTHY, slow_cables=[3])
    record_on_hosts(job, tmp_path, four_hosts)
    analysis, page = analyze(run_of(job, tmp_path)), tmp_path / "report.html"
    assert named(analysis) == {"slow-transfer": [four_hosts.names[3]]}
    assert "negotiation-delay" not in [found.id for found in analysis.findings if found.severity != "note"]
    computed_ms = json.loads((folder_of(job, tmp_path) / "computed-0.json").read_text())[-1]
    assert analysis.findings[0].cost_ms_per_step == approx(own_step_ms(job, tmp_path) - computed_ms, rel=0.25)
    subprocess.run([TOOL, "analyze", run_of(job, tmp_path), "--html", page], check=True, capture_output=True)
    assert "The rate of each path" in page.read_text()


def test_pytorchs_slow_link_and_slow_host_are_both_named(four_hosts, tmp_path):
    need_torch()
    job = replace(HEALTHY, framework="ddp", steps=32, slow_cables=[0], slow_hosts=[2], slow_ranks=[2], slowdown=2)
    record_on_hosts(job, tmp_path, four_hosts)
    for run in (run_of(job, tmp_path), light_record_of(job, tmp_path)):
        hosts = named(analyze(run))
        assert (hosts["slow-transfer"], hosts["slow-host"]) == ([four_hosts.names[0]], [four_hosts.names[2]])
