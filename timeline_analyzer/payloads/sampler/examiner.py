"""Follows whether this host's ranks move. While they do not, or while the wrapper asks, it reports where they are.

It only gathers. `core/snapshot.py` describes its reports, and `jobs/hangs/channel.py` asks for them.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
import time
from typing import Any

from ..probe import emit, host_name
from .flight import reduce_entries
from .observation import Observation
from .processes import read_bytes, status_of
from .responders import Responder, Responders, ask_all, find_py_spy, spy_on
from .sockets import ask_ras, stuck_connections
from .source import functions_on, mpi_call_on, names_on

_POLL_S, _STATUS_EVERY_S, _ANSWER_S = 0.1, 1.0, 0.5
# Stacks cost a rank some milliseconds. The first few readings come sooner, so that `stacks` is quick.
_READING_EVERY_S, _FIRST_READINGS_EVERY_S, _FIRST_READINGS = 1.5, 0.3, 2
# A rank that has been in one call for this long starts the reports without an ask, which a dead link would not deliver.
_STILL_S = 8.0
_RAS_EVERY_S = 30.0
_MOST_WORKERS, _FAILURES = 64, 3


class Examiner(threading.Thread):
    def __init__(self, folder: str, unheard_folder: str, spy: str | None) -> None:
        """`folder` is the responders'. The wrapper makes a folder in `unheard_folder` if it misses our reports."""
        super().__init__(daemon=True)
        self._folder, self._unheard_folder = folder, unheard_folder
        self._responders, self._spy = Responders(folder), find_py_spy(spy)
        self._pids: list[int] = []
        self._ranks: dict[int, list[int]] = {}
        self._last_pids: dict[int, int] = {}  # of every rank that has been seen here
        self._ends: dict[str, dict[str, Any]] = {}
        self._ends_lock = threading.Lock()
        self._observations: dict[int, Observation] = {}
        self._collectives: dict[int, tuple[object, dict[str, Any]]] = {}
        self._ask, self._asked_until, self._readings = "", 0.0, 0
        self._ras, self._ras_at = "", -_RAS_EVERY_S
        self.motion: dict[str, Any] = {}  # for the next sample
        self.ranks_by_torch: dict[int, int] = {}
        self.own_threads: dict[int, int | None] = {}  # of each process, its responder's

    def follow(self, pids: list[int], ranks: dict[int, list[int]]) -> None:
        self._pids, self._ranks = pids, ranks

    def run(self) -> None:
        next_round, failures = 0.0, 0
        while True:
            if self._has_a_new_ask() or time.monotonic() >= next_round:
                began = time.monotonic()
                try:
                    next_round, failures = began + self._round(), 0
                except Exception as error:  # a process can end in the middle of a round
                    next_round, failures = began + _STATUS_EVERY_S, failures + 1
                    if failures >= _FAILURES:  # then the wrapper judges a silence without us
                        self.motion = {"problem": repr(error)}
            time.sleep(_POLL_S)

    def _has_a_new_ask(self) -> bool:
        """An ask is its name, and the seconds for which it holds."""
        name, _, seconds = read_bytes(os.path.join(self._folder, "ask")).decode().strip().partition(" ")
        if name == self._ask or not seconds.isdecimal():
            return False
        self._ask, self._asked_until = name, time.monotonic() + int(seconds)
        return True

    def _round(self) -> float:
        """Returns the time until the next one."""
        self._responders.refresh()
        self._report_errors()
        responders = dict(self._responders.by_pid)
        ask_all(list(responders.values()), "status", _ANSWER_S)
        statuses = {pid: responder.status for pid, responder in responders.items()}
        self.ranks_by_torch = {pid: found["rank"] for pid, found in statuses.items() if found.get("rank") is not None}
        self.own_threads = {pid: responder.own_thread() for pid, responder in responders.items()}
        mains = {rank: _main_process(pids, responders) for rank, pids in self._ranks.items()}
        self._last_pids.update(mains)
        own = [responders[pid] for pid in mains.values() or self._pids if pid in responders]
        still_s = max(map(_still_s, own), default=0)
        counts = [responder.status.get("count", 0) for responder in own]
        self.motion = {"count": sum(counts), "still_s": still_s, "sees_processes": bool(own or (mains and self._spy))}
        if still_s < _STILL_S and time.monotonic() >= self._asked_until:
            self._observations, self._readings = {}, 0
            return _STATUS_EVERY_S
        self._send(self._report(mains, responders))
        self._readings += 1
        return _FIRST_READINGS_EVERY_S if self._readings <= _FIRST_READINGS else _READING_EVERY_S

    def _report_errors(self) -> None:
        with self._ends_lock, contextlib.suppress(OSError):
            for end in self._responders.new_ends():
                self._ends[end["name"]] = end
                if end["error"] and end["rank"] is not None:
                    emit({"kind": "raised", **end, "frames": _frames(end["frames"])}, pause_s=0)

    def _report(self, mains: dict[int, int], responders: dict[int, Responder]) -> dict[str, Any]:
        ask = self._ask
        # Without ranks, only a launcher is there to look at.
        subjects: list[tuple[int | None, int]] = [*mains.items()] or [
            (None, pid) for pid in self._pids if pid in responders
        ]
        workers = {pid: _descendants(pid, self._pids)[:_MOST_WORKERS] for _, pid in subjects}
        self._observe([*workers, *(pid for own in workers.values() for pid in own)], responders, set(mains.values()))
        ranks = [self._rank_report(rank, pid, workers[pid], responders.get(pid)) for rank, pid in subjects]
        if 0 in mains and time.monotonic() - self._ras_at >= _RAS_EVERY_S and self._readings > _FIRST_READINGS:
            self._ras_at = time.monotonic()
            threading.Thread(target=self._ask_ras, args=[list(mains.values())], daemon=True).start()
        worlds = [responder.status.get("world") for responder in responders.values()]
        worlds = worlds if any(worlds) else list(map(_world_of, mains.values()))
        report = {
            **self._heading(ask),
            "world": max(filter(None, worlds), default=None),
            "ranks": ranks + self._ended_ranks(mains),
            "groups": {name: members for rank in ranks for name, members in rank.pop("groups", {}).items()},
            "stuck_connections": stuck_connections(list(mains.values()))[:100],
            "ras": self._ras if self._readings > _FIRST_READINGS else "",
        }
        return _with_a_table_of_stacks(report)

    def _heading(self, ask: str) -> dict[str, Any]:
        sender = {"kind": "ranks", "host": host_name(), "sampler": os.getpid()}
        return {**sender, "ask": ask, "readings": self._readings + 1, "has_left": False, "ras": ""}

    def report_the_end(self) -> None:
        """The job has left this host. Without this word, the wrapper would take the host to be down."""
        self._report_errors()
        report = {**self._heading(self._ask), "has_left": True, "ranks": self._ended_ranks({})}
        emit(_with_a_table_of_stacks(report), pause_s=0)

    def _ask_ras(self, pids: list[int]) -> None:
        self._ras = ask_ras(pids)

    def _observe(self, pids: list[int], responders: dict[int, Responder], mains: set[int]) -> None:
        self._observations = {pid: self._observations.get(pid) or Observation(pid) for pid in pids}
        answered = ask_all([responders[pid] for pid in pids if pid in responders], "stacks", _ANSWER_S)
        for pid, observation in self._observations.items():
            responder, status = responders.get(pid), status_of(pid)
            is_stopped = bool(status and status.state in "Tt")
            if responder and not is_stopped:
                threads = responder.take_threads() if responder in answered or responder.dump_by_signal() else []
            else:
                threads = spy_on(pid, self._spy) if self._spy and (pid in mains or is_stopped) else []
            observation.add(threads, responder.own_thread() if responder else None)

    def _rank_report(
        self, rank: int | None, pid: int, workers: list[int], responder: Responder | None
    ) -> dict[str, Any]:
        process = self._observations[pid].report()
        report: dict[str, Any] = {
            "rank": rank,
            "process": process,
            "workers": [self._observations[own].report() for own in workers],
        }
        if responder is None:
            end = next((end for end in self._ends.values() if end["rank"] == rank), None)
            return {**report, "process": {**process, **_of_an_end(end)}} if end and rank is not None else report
        status = responder.status
        process.update(
            still_s=round(_still_s(responder), 1), wakes_in_s=None if responder.connection else status.get("wakes_in_s")
        )
        process["holds_gil"] = responder.unanswered_s > _STILL_S / 2 and process["state"] != "stopped"
        if responder.name in self._ends or _is_leaving(self._observations[pid].frames):
            process.update(_of_an_end(self._ends.get(responder.name) or {"frames": status.get("exit_frames")}))
        report["uses"] = status.get("uses", [])
        if status.get("world"):
            report.update(self._of_pytorch(responder))
        if "mpi4py" in report["uses"] and rank is not None and _still_s(responder) > 0:
            report.update(self._of_mpi(responder, rank))
        if "jax" in report["uses"] and _still_s(responder) > 0 and self._is_in_a_jitted_function(responder):
            process["methods"] = [*process.get("methods", []), "jit"]
        return report

    def _is_in_a_jitted_function(self, responder: Responder) -> bool:
        """Such a call has no frame."""
        observation = self._observations[responder.pid]
        if not observation.frames:
            return False
        path, line, _ = observation.frames[-1]
        names = functions_on(observation.source(path), line)
        if not names or not ask_all([responder], " ".join(["values", *names]), _ANSWER_S):
            return False
        return "jit" in responder.status.pop("values").values()

    def _of_pytorch(self, responder: Responder) -> dict[str, Any]:
        """Entries are read anew only when the counters have changed. A stale list is worse than none."""
        transfers, count = responder.status.get("transfers", []), responder.status["count"]
        known_count, known = self._collectives.get(responder.pid, (None, {}))
        if known_count != count and self._readings and ask_all([responder], "collectives", 2 * _ANSWER_S):
            dumps = [json.loads(dump) for dump in responder.status.pop("dumps")]
            entries = [entry for dump in dumps for entry in dump.get("entries", [])]
            known = {**(reduce_entries(entries) if entries else {}), "groups": responder.status["groups"]}
            known_count = count = responder.status["count"]
            self._collectives[responder.pid] = count, known
        if known_count != count or responder.connection:
            return {"groups": known.get("groups", {})}
        sent = [{"kind": kind, "group": group, "peer": peer} for kind, group, peer in transfers]
        return {**known, "operations": [*known.get("operations", []), *sent]}

    def _of_mpi(self, responder: Responder, rank: int) -> dict[str, Any]:
        observation = self._observations[responder.pid]
        if not observation.frames:
            return {}
        path, line, _ = observation.frames[-1]
        tree = observation.source(path)
        names = names_on(tree, line)
        if not names or not ask_all([responder], " ".join(["values", *names]), _ANSWER_S):
            return {}
        call = mpi_call_on(tree, line, responder.status.pop("values"), rank)
        return {"mpi_call": {"kind": call.method, "peer": call.peer}} if call else {}

    def _ended_ranks(self, mains: dict[int, int]) -> list[dict[str, Any]]:
        ends = {end["rank"]: end for end in self._ends.values() if end["rank"] in self._last_pids}
        return [
            {"rank": rank, "process": {"pid": pid, **_of_an_end(ends.get(rank, {}))}}
            for rank, pid in self._last_pids.items()
            if rank not in mains and not status_of(pid)
        ]

    def _send(self, report: dict[str, Any]) -> None:
        path = os.path.join(self._unheard_folder, re.sub(r"[^\w.-]", "_", f"{host_name()}.{os.getpid()}"))
        if os.path.isdir(path):
            threading.Thread(target=_write, args=(path, report), daemon=True).start()  # a file server can hang too
        emit(report, pause_s=0)


def _write(folder: str, report: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        with open(os.path.join(folder, ".new"), "w") as file:
            json.dump(report, file)
        os.replace(file.name, os.path.join(folder, "report.json"))


def _still_s(responder: Responder) -> float:
    return float(responder.status.get("still_s", 0)) + responder.unanswered_s


def _parent_of(pid: int) -> int:
    status = status_of(pid)
    return status.parent if status else 0


def _descendants(pid: int, pids: list[int]) -> list[int]:
    parents, found = {own: _parent_of(own) for own in pids}, [pid]
    for ancestor in found:
        found += [own for own, parent in parents.items() if parent == ancestor]
    return found[1:]


def _main_process(pids: list[int], responders: dict[int, Responder]) -> int:
    """Of a rank's processes, the one that trains. A shell may stand above it, and its loader's workers below it."""

    def claim(pid: int) -> tuple[bool, bool, bool, int]:
        status = responders[pid].status if pid in responders else {}
        is_python = pid in responders or b"python" in read_bytes(f"/proc/{pid}/comm")
        depth, parent = 0, _parent_of(pid)
        while parent in pids:
            depth, parent = depth + 1, _parent_of(parent)
        return status.get("rank") is not None, bool(status.get("uses")), is_python, -depth

    return max(pids, key=claim) if len(pids) > 1 else pids[0]


def _world_of(pid: int) -> int | None:
    entries = read_bytes(f"/proc/{pid}/environ", 1 << 20).split(b"\0")
    environment = dict(entry.partition(b"=")[::2] for entry in entries)
    names = (b"WORLD_SIZE", b"HOROVOD_SIZE", b"OMPI_COMM_WORLD_SIZE", b"PMI_SIZE", b"SLURM_STEP_NUM_TASKS")
    return next((int(environment[name]) for name in names if environment.get(name, b"").isdigit()), None)


def _is_leaving(frames: list[tuple[str, int, str]]) -> bool:
    """Its script has ended, and Python waits for its other threads or runs its exit handlers."""
    return bool(frames) and frames[0][2] in ("_shutdown", "_exit_function")


def _of_an_end(end: dict[str, Any]) -> dict[str, Any]:
    frames = tuple(end.get("frames") or [])
    return {"state": "ended", "error": end.get("error"), "stacks": [frames] if frames else []}


def _frames(stack: Any) -> list[dict[str, Any]]:
    return [{"file": file, "line": line or 0, "function": function} for file, line, function in stack]


def _with_a_table_of_stacks(report: dict[str, Any]) -> dict[str, Any]:
    """Most ranks have the same stacks. So each is sent once, and processes give its place in the table."""
    table: dict[Any, int] = {}
    for process in (process for rank in report["ranks"] for process in (rank["process"], *rank.get("workers", []))):
        for field in ("stacks", "threads"):
            process[field] = [table.setdefault(stack, len(table)) for stack in process.get(field, [])]
    return {**report, "table": list(map(_frames, table))}
