"""How the ranks get on with their cores and their disk, and who else uses those cores."""

from __future__ import annotations

import collections
import contextlib
import os
import time
from typing import Any

from ..probe import listing
from .limit import Throttling, limited_s, throttling_of
from .processes import TICK_S, Status, all_pids, read_bytes, status_of

# Most of a framework's threads sleep. One that did is read only in every so many samples.
_SLEEPER_EVERY = 5
# A thread whose turns on a core are shorter than this only yields, as the timeline's writer does.
_YIELDING_TURN_S = 20e-6
# From this load of other processes, in cores, the busiest one is looked for. That reads all of them, so it is rare.
_NAMED_LOAD, _NAMING_EVERY_S = 0.2, 10
_CLOCK_FILE = "/sys/devices/system/cpu/cpu{}/cpufreq/scaling_cur_freq"


class _Threads:
    """A process's threads, by their schedstat: the time on a core, the wait for one, and the number of turns."""

    def __init__(self, pid: int) -> None:
        self._pid, self._count = pid, 0
        self._last: dict[str, list[int]] = {}
        self._awake: set[str] = set()

    def sample(self) -> dict[str, float]:
        """Since the last call. A library's polling thread waits whenever it shares a core, so it is counted apart."""
        is_full, main = self._count % _SLEEPER_EVERY == 0, str(self._pid)
        names = listing(f"/proc/{self._pid}/task") or [] if is_full else list(self._awake)
        last, waits, main_cpu_s = self._last, {}, 0.0
        self._awake, self._last = {main}, {} if is_full else last
        for name in names:
            figures = [int(word) for word in read_bytes(f"/proc/{self._pid}/task/{name}/schedstat").split()]
            if len(figures) == 3:
                ran_ns, waited_ns, turns = (figures[n] - last.get(name, figures)[n] for n in range(3))
                if turns or name not in last:
                    self._awake.add(name)
                if ran_ns / 1e9 >= _YIELDING_TURN_S * turns:
                    waits[name] = waited_ns / 1e9, turns
                if name == main:
                    main_cpu_s = ran_ns / 1e9
                self._last[name] = figures
        self._count += 1
        longest, second = sorted([*waits.values(), (0, 0), (0, 0)], reverse=True)[:2]
        work_wait_s = max(second, waits.get(main, second))[0]
        return {"main_cpu_s": main_cpu_s, "wait_s": longest[0], "turns": longest[1], "work_wait_s": work_wait_s}


class Cores:
    def __init__(self) -> None:
        self._statuses: dict[int, Status] = {}
        self._threads: dict[int, _Threads] = {}
        self._ticks: dict[int, tuple[int, int]] = {}
        self._throttling: Throttling | None = None
        self._ranks: dict[int, Any] = collections.defaultdict(collections.Counter)
        self._host: Any = collections.Counter()
        self._busiest = _Busiest()

    def sample(self, pids: list[int], ranks: dict[int, list[int]], elapsed_s: float) -> dict[str, Any]:
        statuses = {pid: status for pid, status in ((pid, status_of(pid)) for pid in pids) if status}
        used_s = self._used_s(statuses)
        ranks = {rank: [pid for pid in own if pid in statuses] for rank, own in ranks.items()}
        self._threads = {pid: self._threads.get(pid) or _Threads(pid) for own in ranks.values() for pid in own}
        for rank, own in ranks.items():
            if own:
                self._ranks[rank]["cpu_s"] += sum(used_s[pid] for pid in own)
                self._count_waits(self._ranks[rank], {pid: statuses[pid] for pid in own}, elapsed_s)
        cores = set().union(*map(_cores_of, self._threads))
        busy_s, stolen_s = self._busy_s(cores)
        others_s = busy_s - sum(seconds for pid, seconds in used_s.items() if seconds and _cores_of(pid) & cores)
        self._host["others_s"] += others_s if self._statuses else 0
        self._host["stolen_s"] += stolen_s / max(len(cores), 1)
        self._count_throttling(next(iter(self._threads), None))
        self._count_the_clock([statuses[pid] for pid in self._threads], elapsed_s)
        self._statuses = statuses
        return {
            "cores": len(cores),
            "load": dict(self._host),
            "ranks": {str(rank): dict(self._ranks[rank]) for rank, own in ranks.items() if own},
            "busiest": self._busiest.name(others_s > _NAMED_LOAD * elapsed_s, set(pids), cores),
        }

    def _used_s(self, statuses: dict[int, Status]) -> dict[int, float]:
        """Each process's CPU time since the last sample. A child that has ended hands all of its time to its parent."""
        used_s = {pid: status.own_s + status.children_s for pid, status in statuses.items()}
        for pid, before in self._statuses.items():
            heir = pid if pid in statuses else before.parent
            if heir in used_s:
                used_s[heir] -= before.own_s + before.children_s
        return {pid: max(seconds, 0) if self._statuses else 0 for pid, seconds in used_s.items()}

    def _count_waits(self, totals: Any, statuses: dict[int, Status], elapsed_s: float) -> None:
        """A rank's processes wait side by side, so the longest wait counts, and not their sum."""
        threads = [self._threads[pid].sample() for pid in statuses]
        longest = max(threads, key=lambda figures: figures["wait_s"])
        totals.update(wait_s=longest["wait_s"], turns=longest["turns"])
        totals["work_wait_s"] += max(figures["work_wait_s"] for figures in threads)
        totals["main_cpu_s"] += sum(figures["main_cpu_s"] for figures in threads)
        states = {status.state for status in statuses.values()}
        if any(status.disk_s for status in statuses.values()):
            totals["disk_s"] += max(now.disk_s - self._statuses.get(pid, now).disk_s for pid, now in statuses.items())
        else:  # this also sees a wait for a file server
            totals["disk_s"] += elapsed_s if "D" in states else 0
        totals["stopped_s"] += elapsed_s * bool(states & {"T", "t"})

    def _busy_s(self, cores: set[int]) -> tuple[float, float]:
        """Their time in processes, and what the hypervisor took. Niced processes give way, and are left out."""
        rows = [line.split() for line in read_bytes("/proc/stat", 1 << 17).splitlines()[1:] if line.startswith(b"cpu")]
        ticks = {int(row[0][3:]): (int(row[1]) + int(row[3]), int(row[8])) for row in rows}
        known = cores & ticks.keys() & self._ticks.keys()
        busy_s, stolen_s = (sum(ticks[core][n] - self._ticks[core][n] for core in known) * TICK_S for n in (0, 1))
        self._ticks = ticks
        return busy_s, stolen_s

    def _count_the_clock(self, statuses: list[Status], elapsed_s: float) -> None:
        """An idle core lowers its clock, so only that of a running rank counts. A virtual machine shows none."""
        core = next((status.core for status in statuses if status.state == "R"), None)
        khz = b"" if core is None else read_bytes(_CLOCK_FILE.format(core)).strip()
        if khz.isdigit():
            self._host.update(mhz_s=int(khz) / 1e3 * elapsed_s, clocked_s=elapsed_s)

    def _count_throttling(self, pid: int | None) -> None:
        now = throttling_of(pid) if pid else None
        if now and self._throttling:
            self._host["limited_s"] += limited_s(self._throttling, now)
        self._throttling = now


def _cores_of(pid: int) -> set[int]:
    with contextlib.suppress(OSError):
        return os.sched_getaffinity(pid)
    return set()


class _Busiest:
    """Finds the busiest other process from two readings of all of them, one sample apart."""

    def __init__(self) -> None:
        self._first: dict[int, Status] = {}
        self._name, self._named = "", time.monotonic() - _NAMING_EVERY_S

    def name(self, is_loaded: bool, own: set[int], cores: set[int]) -> str:
        if not is_loaded:
            self._first, self._name = {}, ""
        elif time.monotonic() - self._named >= _NAMING_EVERY_S:
            readings = ((pid, status_of(pid)) for pid in all_pids() if pid not in own)
            now = {pid: status for pid, status in readings if status}
            used_s = {pid: now[pid].own_s - before.own_s for pid, before in self._first.items() if pid in now}
            rivals = [pid for pid, seconds in used_s.items() if seconds >= _NAMED_LOAD / 2 and _cores_of(pid) & cores]
            if self._first:
                pid = max(rivals, key=used_s.__getitem__, default=None)
                self._name, self._named = f"{now[pid].name} (pid {pid})" if pid else "", time.monotonic()
            self._first = {} if self._first else now
        return self._name
