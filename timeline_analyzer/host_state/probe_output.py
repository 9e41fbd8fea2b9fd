"""Collects the probe's reports from a launcher's output."""

from __future__ import annotations

import base64
import json
import re
import threading
import zlib
from collections.abc import Callable
from typing import Any

from ..streams import text_of

_PART = re.compile(r"hvd-timeline-probe (\w+) (\d+)/(\d+) ([A-Za-z0-9+/=]+);")
_MOST_UNFINISHED = 10_000


class Reports:
    """Joins the lines that a payload's `emit` prints. Any thread may give it lines."""

    def __init__(self, on_report: Callable[[dict[str, Any]], None]) -> None:
        self._on_report, self._lock = on_report, threading.Lock()
        self._parts: dict[str, dict[int, str]] = {}

    def take(self, line: bytes) -> None:
        with self._lock:
            for sender, number, count, text in _PART.findall(text_of(line)):
                parts = self._parts.setdefault(sender, {})
                parts[int(number)] = text
                if len(parts) == int(count):
                    self._finish(self._parts.pop(sender))
                elif len(self._parts) > _MOST_UNFINISHED:
                    del self._parts[next(iter(self._parts))]

    def _finish(self, parts: dict[int, str]) -> None:
        try:
            report = json.loads(zlib.decompress(base64.b64decode("".join(parts[number] for number in sorted(parts)))))
        except (ValueError, zlib.error):  # a launcher has spliced two hosts' lines, and this report is lost
            return
        self._on_report(report)


class ProbeOutput:
    def __init__(self) -> None:
        self.carrier: str | None = None  # of the measured links
        self.cards: dict[str, str] = {}  # each host's kind of network cards, in the job's order
        self.has_ended = False
        self.progress: list[str] = []
        self.speeds: list[dict[str, Any]] = []
        self.hosts: list[dict[str, Any]] = []
        self.links: list[dict[str, Any]] = []
        self.interfaces: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self._counters: dict[str, list[dict[str, Any]]] = {}
        self.take_bytes = Reports(self._file).take

    def take(self, line: str) -> None:
        self.take_bytes(line.encode(errors="replace"))

    def hosts_with_counters(self) -> list[dict[str, Any]]:
        """Each host's report, with its two readings of the counters. Hosts that share a name cannot be told apart."""
        names = [host["name"] for host in self.hosts]
        readings = {name: both for name, both in self._counters.items() if len(both) == 2 and names.count(name) == 1}
        return [host | {"counters": readings.get(host["name"])} for host in self.hosts]

    def _file(self, report: dict[str, Any]) -> None:
        kind = report.pop("kind")
        if kind == "problem":
            self.problems.append(report["text"])
        elif kind == "counters":
            self._counters.setdefault(report.pop("name"), []).append(report)
        elif kind == "progress":
            self.progress.append(report["text"])
        elif kind == "world":
            self.carrier, self.cards = report["carrier"], dict(report["hosts"])
        elif kind == "end":
            self.has_ended = True
        else:
            {"host": self.hosts, "link": self.links, "interface": self.interfaces, "speed": self.speeds}[kind].append(
                report
            )
