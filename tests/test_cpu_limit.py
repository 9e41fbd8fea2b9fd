"""The kernel adds a CPU limit's throttled time up over all cores. The report gives the time of the clock."""

import os
import subprocess
import sys

import pytest
from pytest import approx

from timeline_analyzer.host_state.samples import Sample, Samples
from timeline_analyzer.payloads.sampler.limit import limited_s, read_throttling, throttling_of

from .real_hosts import cpu_limit, need

# It spins for two seconds, and prints for how long it stood still.
_SPIN = """
import sys, time
sys.stdin.readline()
began = last = time.monotonic()
still_s = 0
while last - began < 2:
    now = time.monotonic()
    still_s, last = still_s + (now - last) * (now - last > 0.002), now
print(still_s, flush=True)
sys.stdin.readline()
"""


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "200000 100000\n", "cpu.stat": "nr_periods 90\nnr_throttled {0}\nthrottled_usec {1}\n"},
        {
            "cpu.cfs_quota_us": "200000\n",
            "cpu.cfs_period_us": "100000\n",
            "cpu.stat": "nr_periods 90\nnr_throttled {0}\nthrottled_time {1}000\n",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_sixteen_busy_cores_are_held_back_at_the_same_time(tmp_path, files):
    """Built counters. In each of 3 periods, 16 cores use the quota up in 12.5 ms, and stand still for the rest."""
    readings = []
    for periods in (10, 13):
        for name, text in files.items():
            (tmp_path / name).write_text(text.format(periods, periods * 16 * 87_500))
        readings.append(read_throttling(str(tmp_path)))
    assert limited_s(*readings) == approx(3 * 0.0875)


def test_a_group_without_a_limit(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert read_throttling(str(tmp_path)) is None


def test_the_sum_that_an_earlier_release_stored():
    """Built samples, of 16 cores that run for 90% of the time."""
    samples = [
        Sample("a", 1, second, second, load={"throttled_s": 1.6 * second}, ranks={0: {"cpu_s": 14.4 * second}})
        for second in range(10)
    ]
    assert Samples(samples).load([(0, 9)])[0].throttled_share == approx(0.1)


@pytest.fixture
def limited_group():
    """A real control group that may use 10% of one core."""
    with cpu_limit(0.1, f"hvdtest{os.getpid()}") as group:
        yield group


@pytest.mark.real
@pytest.mark.timing
def test_a_real_limit_against_the_processes_own_clocks(limited_group):
    cores = sorted(os.sched_getaffinity(0))[:2]
    need(len(cores) == 2, "it needs two cores")
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    spinners = [subprocess.Popen([sys.executable, "-S", "-c", _SPIN], **streams) for _ in cores]
    try:
        for spinner, core in zip(spinners, cores, strict=True):
            os.sched_setaffinity(spinner.pid, [core])
            (limited_group / "cgroup.procs").write_text(str(spinner.pid))
        before = throttling_of(spinners[0].pid)
        for spinner in spinners:
            spinner.stdin.write("go\n")
        still_s = [float(spinner.stdout.readline()) for spinner in spinners]
        after = throttling_of(spinners[0].pid)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert limited_s(before, after) == approx(sum(still_s) / 2, rel=0.15)
