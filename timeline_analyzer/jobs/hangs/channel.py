"""How the wrapper asks the ranks where they are. It opens no port.

An ask is a file in the job's private folder on each host, which the job's own launcher carries there.
`payloads/sampler/examiner.py` reads it, asks the ranks, and answers in the sampler's stream.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.snapshot import Snapshot, joined
from ...store.hang import unpack
from ...store.live import LIVE, UNHEARD
from ..planning.plan import Plan
from ..remote.helpers import Remote, shell_script
from ..remote.recorder import ANSWERS

_WRITE_THE_ASK = '[ -O "$1" ] && echo "$2 $3" >"$1/.ask.$$" && mv -- "$1/.ask.$$" "$1/ask"; exit 0'
_DELIVERY_S = 20.0
# A sampler speaks about once a second. After the first figure it may write to the run folder instead.
_UNHEARD_S, _SILENT_S = 4.0, 10.0
# A report comes every 1.5 s, or later on a crowded host.
_FRESH_S = 8.0


@dataclass(frozen=True)
class Report:
    snapshot: Snapshot
    ask: str  # the latest that had reached its host
    readings: int
    ras: str
    heard: float


@dataclass
class _Host:
    name: str
    heard: float
    ranks: list[int]
    report: Report | None = None
    has_left: bool = False  # the job has no process there any more


class Channel:
    """Any thread may call it."""

    def __init__(self, plan: Plan, should_stop: Callable[[], bool]) -> None:
        self._plan, self._should_stop = plan, should_stop
        self._hosts: dict[str, _Host] = {}
        self._delivery: threading.Thread | None = None
        self.unheard_folder = Path(plan.folder, LIVE, UNHEARD)

    @property
    def ranks_folder(self) -> str | None:
        recorder = self._plan.recorder
        return os.path.join(recorder.folder, ANSWERS) if recorder and recorder.answers else None

    def ask(self, seconds: int) -> str | None:
        """The samplers then report for that long. Returns the ask's name, or None while another is on its way."""
        if not self.ranks_folder or (self._delivery and self._delivery.is_alive()):
            return None
        name = secrets.token_hex(4)
        program = shell_script(_WRITE_THE_ASK, self.ranks_folder, name, str(seconds))
        remote = Remote(self._plan.user_launch(), _DELIVERY_S, self._should_stop)
        run = remote.run_here if remote.launch.runs_only_here() else remote.run
        self._delivery = threading.Thread(target=run, args=(program, lambda _: None), daemon=True)
        self._delivery.start()
        return name

    def close(self) -> None:
        if self._delivery:
            self._delivery.join()

    def forget_the_samplers(self) -> None:
        """They have ended together, as when their launcher fails. That shows nothing about their hosts."""
        self._hosts = {}

    def take_sample(self, sample: dict[str, Any]) -> None:
        host = self._host_of(sample)
        host.ranks = sorted({*host.ranks, *map(int, sample["ranks"])})

    def take_report(self, report: dict[str, Any]) -> None:
        host, snapshot = self._host_of(report), unpack(report)
        snapshot = replace(
            snapshot,
            ranks=[replace(state, host=host.name) for state in snapshot.ranks],
            stuck_connections=[replace(stuck, host=host.name) for stuck in snapshot.stuck_connections],
        )
        host.report = Report(snapshot, report["ask"], report["readings"], report["ras"], host.heard)
        host.has_left = report["has_left"]

    def _host_of(self, message: dict[str, Any]) -> _Host:
        """Containers on different hosts often have one name."""
        key = re.sub(r"[^\w.-]", "_", f"{message['host']}.{message['sampler']}")
        host = self._hosts.setdefault(key, _Host(message["host"], 0, []))
        host.heard = time.monotonic()
        return host

    def reports(self) -> list[Report | None]:
        """One for each host that speaks. It is None if that host does not report on its ranks now."""
        now, reports = time.monotonic(), list[Report | None]()
        for key, host in list(self._hosts.items()):
            if now - host.heard > _UNHEARD_S and not host.has_left:
                self._read_from_the_run_folder(key)
            is_fresh = host.report and (host.has_left or now - host.report.heard < _FRESH_S)
            if is_fresh or now - host.heard < _SILENT_S:
                reports.append(host.report if is_fresh else None)
        return reports

    def _read_from_the_run_folder(self, key: str) -> None:
        """A dead link also cuts a sampler's stream. If its host still reaches the run folder, that host is not down."""
        with contextlib.suppress(OSError, ValueError):
            (self.unheard_folder / key).mkdir(0o700, parents=True, exist_ok=True)
            path = self.unheard_folder / key / "report.json"
            content = path.read_bytes()
            path.unlink()
            self.take_report(json.loads(content))

    def snapshot(self, reports: list[Report]) -> Snapshot:
        now = time.monotonic()
        silent = [host for host in self._hosts.copy().values() if now - host.heard >= _SILENT_S and not host.has_left]
        whole = joined([report.snapshot for report in reports])
        return replace(whole, silent_hosts={host.name: host.ranks for host in silent if host.ranks})
