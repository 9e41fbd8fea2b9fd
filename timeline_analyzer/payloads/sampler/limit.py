"""For how long a CPU limit, such as a container's, holds the job back."""

from __future__ import annotations

import os
from typing import NamedTuple

from .processes import read_bytes


class Throttling(NamedTuple):
    """A control group's counters, and its limit: `quota_s` of CPU time in each period."""

    periods: int  # in which it was held back
    core_s: float  # Linux adds this up over all cores
    quota_s: float
    period_s: float


def limited_s(before: Throttling, now: Throttling) -> float:
    """The time of the clock for which the group was held back.

    In a throttled period, each busy core first runs and is then held. So the quota and the held time give their number.
    With a quota of 200 ms in 100 ms, and 1,400 ms held, 16 cores were busy, and each was held for 87.5 ms.
    """
    periods, core_s = now.periods - before.periods, now.core_s - before.core_s
    if periods <= 0 or core_s <= 0:
        return 0
    busy_cores = (core_s + periods * now.quota_s) / (periods * now.period_s)
    return core_s / max(busy_cores, 1)


def throttling_of(pid: int) -> Throttling | None:
    """None if the process's control group has no limit."""
    for line in os.fsdecode(read_bytes(f"/proc/{pid}/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            root = os.path.join("/sys/fs/cgroup", controllers)
            is_mounted_whole = os.path.exists(f"{root}{path}/cpu.stat")  # a container sees its own group at the root
            found = read_throttling(f"{root}{path}" if is_mounted_whole else root)
            if found:
                return found
    return None


def read_throttling(folder: str) -> Throttling | None:
    """Of either version of control groups."""
    limit_us = read_bytes(f"{folder}/cpu.max").split()
    if not limit_us:
        limit_us = [read_bytes(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    if len(limit_us) != 2 or not all(word.isdigit() for word in limit_us):  # "max" and -1 mean none
        return None
    words = read_bytes(f"{folder}/cpu.stat").split()
    counts = {words[place]: int(words[place + 1]) for place in range(0, len(words) - 1, 2)}
    core_s = counts.get(b"throttled_usec", 0) / 1e6 or counts.get(b"throttled_time", 0) / 1e9
    return Throttling(counts.get(b"nr_throttled", 0), core_s, int(limit_us[0]) / 1e6, int(limit_us[1]) / 1e6)
