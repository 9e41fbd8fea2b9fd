"""`tune`, given nothing but a real Horovod command on the two test hosts."""

import json
from pathlib import Path

import pytest

from .long_job import LongJob
from .real_hosts import JOBS, STACK, TOOL

pytestmark = [pytest.mark.real, pytest.mark.timing, pytest.mark.usefixtures("stack")]
STEPS = 9


def tuned(hosts, mpirun, *options):
    job = [STACK / "python", JOBS / "train_long.py", f"steps={STEPS}", *options]
    done = hosts.run(TOOL, "tune", "--out=t", "--runs=10", "--format=json", "--", *mpirun, *job)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def own_step_ms(hosts, command):
    assert hosts.run("bash", "-c", command).returncode == 0
    return LongJob(None).mean_ms(3, STEPS)


def test_it_finds_the_fast_link_and_proves_it(hosts):
    hosts.limit("50mbit")
    report = tuned(hosts, hosts.mpirun("slow0"), "kilobytes=1500", "sleep_ms=60")
    best, baseline = report["configurations"]
    assert report["recommended"] == best["name"] and best["settings"]["mca"] == {"btl_tcp_if_include": "fast0"}
    assert report["tuning"]["faults"][0]["id"] == "faster-interface" and best["change_interval"][1] < 0
    factor = own_step_ms(hosts, report["tuning"]["command"]) / own_step_ms(hosts, baseline["command"])
    assert 1 + best["change"] == pytest.approx(factor, rel=0.35)


def test_on_a_healthy_job_it_recommends_nothing(hosts):
    report = tuned(hosts, hosts.mpirun(), "kilobytes=100", "sleep_ms=400")
    assert (report["recommended"], report["tuning"]["command"]) == ("baseline", None)
    assert len(list(Path("t/runs").iterdir())) == 1
