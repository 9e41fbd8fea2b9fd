"""Hosts that share a kernel take turns. The hosts are threads here, and their speeds are synthetic."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from timeline_analyzer.diagnosis.checks.speeds import Speed, best_of_each, speed_findings
from timeline_analyzer.payloads.doctor import main

HOSTS = 8


class ThreadWorld:
    carrier = ""

    def __init__(self, rank, barrier, values):
        self.rank, self._barrier, self._values = rank, barrier, values

    def allgather(self, value):
        self._values[self.rank] = value
        self._barrier.wait()
        values = list(self._values)
        self._barrier.wait()
        return values


def blamed(monkeypatch, slow_turns, slow_host):
    reports, turns, own = [], itertools.count(), threading.local()
    barrier, values = threading.Barrier(HOSTS, timeout=60), [None] * HOSTS

    def measure(_):
        value = 38 * (0.55 if next(turns) in slow_turns else 1) * (0.5 if own.name == slow_host else 1)
        return [{"kind": "speed", "host": own.name, "test": "memory", "gpu": None, "model": "x", "value": value}]

    def check(rank):
        own.name = f"h{rank}"
        main.Check(ThreadWorld(rank, barrier, values), {"pci": [], "interfaces": []}, False).measure_speeds()

    monkeypatch.setattr(main, "measure_speeds", measure)
    monkeypatch.setattr(main, "read", lambda _: "one kernel")
    monkeypatch.setattr(main, "emit", lambda report: reports.append(dict(report)))
    with ThreadPoolExecutor(HOSTS) as threads:
        list(threads.map(check, range(HOSTS)))
    speeds = [Speed(**report) for report in reports if report.pop("kind") == "speed"]
    return [host for found in speed_findings(best_of_each(speeds)) for host in found.hosts]


@pytest.mark.parametrize("slow_host", [None, "h2"])
@pytest.mark.parametrize("slow_turns", [(), range(5, 99), range(6, 10), (8,), (10,)])
def test_a_machine_that_is_slower_for_a_while_neither_blames_nor_clears_a_host(monkeypatch, slow_turns, slow_host):
    assert blamed(monkeypatch, slow_turns, slow_host) == ([slow_host] if slow_host else [])
