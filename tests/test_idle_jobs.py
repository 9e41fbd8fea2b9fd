"""What counts as idle. The wrapper examines a job without steps when all its processes are."""

import os
import subprocess
import sys
import time

import pytest

from timeline_analyzer.payloads.sampler.activity import Activity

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
