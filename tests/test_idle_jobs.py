"""A job that hangs before its first record, against jobs that are only slow to start or that record nothing."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.diagnosis import silence
from timeline_analyzer.payloads.sampler.activity import Activity
from timeline_analyzer.readers.inputs import find_inputs
from timeline_analyzer.store.live import Quiet
from timeline_analyzer.store.run_parts import joined_quiet

from .mock_launcher import TWO_HOSTS, finish, run, start, stored, wrapped
from .real_hosts import JOBS, STACK, TOOL, TORCH, need_torch, wait_until
from .synthetic import alarms, finding

_LOOP = "import os, time\nprint(flush=True)\nwhile True:\n    "
PROGRAMS = {
    "sleeps": ("time.sleep(600)", True),
    "polls for a file": ("os.path.exists('never'); time.sleep(0.01)", True),
    "computes": ("pass", False),
    "reads its data": ("open('/dev/zero', 'rb').read(50_000); time.sleep(0.1)", False),
    "prints its steps": ("os.write(2, b'step 1000\\n'); time.sleep(0.1)", False),
}


def is_idle_for_a_second(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            activity = Activity()
            assert not activity.is_idle([process.pid], 0)  # one reading shows nothing
            time.sleep(1)
            return activity.is_idle([process.pid], 1)
        finally:
            process.kill()


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_counts_as_idle(name):
    loop, is_idle = PROGRAMS[name]
    assert is_idle_for_a_second(sys.executable, "-c", _LOOP + loop) is is_idle


def test_a_program_that_computes_is_not_idle_although_it_hardly_gets_a_core():
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    gives_way = "import os\nprint(flush=True)\nos.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))\n"
    with subprocess.Popen([*on_one_core, "sha256sum", "/dev/zero"]) as hog:
        try:
            assert not is_idle_for_a_second(*on_one_core, sys.executable, "-c", f"{gives_way}while True: pass")
        finally:
            hog.kill()


def test_a_client_that_waits_for_work_elsewhere_is_not_idle():
    assert not is_idle_for_a_second("sh", "-c", "echo; exec sleep 600")


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ([Quiet(90, True), Quiet(0, True)], Quiet(0, True)),  # one host prepares the data, and the other waits
        ([Quiet(90, True), Quiet(70, True)], Quiet(70, True)),
        ([Quiet(90, True), Quiet(None)], Quiet(None)),
        ([Quiet(1), Quiet(90, True)], Quiet(1)),
    ],
)
def test_a_job_is_idle_only_while_all_its_hosts_are(parts, whole):
    assert joined_quiet(parts) == whole


@pytest.mark.parametrize(
    ("status", "idle_s", "severities"),
    [("timeout", 59, []), ("timeout", 61, ["warning"]), ("timeout", 3600, ["critical"]), ("exited", 3600, [])],
)
def test_how_grave_an_idle_start_is(mock_launcher, status, idle_s, severities):
    run(wrapped(*TWO_HOSTS, "true"))
    record = stored()
    record |= {"silent_s": idle_s, "was_idle": True, "outcome": record["outcome"] | {"status": status}}
    Path("run/run.json").write_text(json.dumps(record))
    assert [found.severity for found in analyze("run").findings if found.id == "no-progress"] == severities


def is_told_while_it_runs_and_afterwards(job, monkeypatch):
    monkeypatch.setattr(silence, "WITHOUT_STEPS_MS", 3_000)
    try:
        wait_until(lambda: any(Path("run").rglob("pulse.json")))
        wait_until(lambda: (find_inputs(["run"]).context.idle_s or 0) > 4, 300)
        assert finding(analyze("run"), "no-progress").severity == "warning"
    finally:
        job.terminate()
        finish(job)
    return "no-progress" in alarms(analyze("run"))


def test_a_hang_before_the_first_record(mock_launcher, monkeypatch):
    job = start(wrapped(*TWO_HOSTS, sys.executable, "-c", "import time; time.sleep(600)"))
    assert is_told_while_it_runs_and_afterwards(job, monkeypatch)


def test_a_job_that_only_prints_dots_is_not_idle(mock_launcher):
    code = "import os, time\nfor _ in range(60):\n    os.write(1, b'.\\n')\n    time.sleep(0.1)"
    run(wrapped(*TWO_HOSTS, sys.executable, "-c", code))
    assert (stored()["silent_s"] or 0) < 1.5


@pytest.mark.real
def test_horovod_waits_for_a_rank_that_never_calls_init(hosts, stack, monkeypatch):
    code = "import os, time; import horovod.tensorflow as hvd\n"
    code += "time.sleep(600) if os.environ['OMPI_COMM_WORLD_RANK'] == '1' else hvd.init()"
    job = hosts.start(TOOL, "run", "--out", "run", "--", *hosts.mpirun(), STACK / "python", "-c", code)
    assert is_told_while_it_runs_and_afterwards(job, monkeypatch)


@pytest.mark.real
def test_torchrun_waits_for_a_host_that_never_starts(hosts, monkeypatch):
    need_torch()
    torchrun = [TORCH / "torchrun", "--nnodes=2", "--node_rank=0", "--master_addr=10.78.1.1", JOBS / "train_ddp.py"]
    assert is_told_while_it_runs_and_afterwards(hosts.start(TOOL, "run", "--out", "run", "--", *torchrun), monkeypatch)
