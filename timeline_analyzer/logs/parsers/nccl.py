"""Splits NCCL's lines into their host, their process and their message."""

from __future__ import annotations

import re

from ..facts import Kind, LogFacts
from ..line import Line
from ..parser import Parser
from . import nccl_messages

# `host:pid:tid [device]`. It is searched from its colon, and anywhere, since ranks' lines get spliced.
_PREFIX = re.compile(r":(\d{1,10}):\d{1,10} \[-?\d{1,3}\] ")
_HOST = re.compile(r"[\w.-]{1,64}\Z")
_LEVEL = re.compile(r"(?:^|\s)(?:NCCL )?(INFO|WARN) ")
_USUAL_START = re.compile(rf"([\w.-]{{1,64}}){_PREFIX.pattern}NCCL INFO ", re.ASCII)
_UNPREFIXED_LEVEL = re.compile(r"NCCL (INFO|WARN) |^(?:\[\d+\] )?(INFO) (?=NET|CUDA Dev|Using \w+ Network)")
_DEVICE_AT_THE_END = re.compile(r" \[\d+\] $")
_VERSION = re.compile(r"([NR]CCL) version\W+(\d+\.\d+\.\d+)")

_TELLING_WORDS = (*nccl_messages.WORDS, "CCL version")
# These are on many more lines. They help with a small job or an excerpt, and so are read only at a log's start.
_COMMON_WORDS = ("NCCL INFO ", "] INFO ")
_LINES_READ_IN_FULL = 10_000
_MOST_CONNECTIONS = _MOST_WRITERS = 20_000
# These facts are also noted with the process that logged them.
_OF_A_PROCESS = frozenset((Kind.NCCL_RANK, Kind.ADDRESS))


class NcclParser(Parser):
    WORDS = (*_TELLING_WORDS, *_COMMON_WORDS)

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._lines_read = 0
        self._writers: set[tuple[str, str, str]] = set()
        self._connections: set[tuple[bytes, bytes, bytes]] = set()

    def can_skip(self, row: bytes) -> bool:
        """A process logs the same connection for each channel of each communicator."""
        before, has_a_path, path = row.partition(b" via NET/")
        if not has_a_path or row.count(b" INFO ") != 1:
            return False
        connection = before.partition(b" INFO ")[0], before[-5:], path
        if connection in self._connections:
            return True
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._connections.clear()
        self._connections.add(connection)
        return False

    def read(self, line: Line) -> None:
        text = line.text
        if "CCL version" in text and (version := _VERSION.search(text)):
            self.facts.note(Kind.VERSION, line, value=f"{version[1].lower()}={version[2]}")
            self.facts.note(Kind.NCCL_SEEN, line, value="VERSION")
        start = _USUAL_START.match(text)
        if start and not _PREFIX.search(text, start.end()):
            self._read_message(line, start[1], start[2], "INFO", text[start.end() :])
        elif "INFO " in text or " WARN " in text:
            self._read_unusual(line)

    def _read_unusual(self, line: Line) -> None:
        text = line.text
        prefixes = list(_PREFIX.finditer(text))
        hosts = [_HOST.search(text, max(0, prefix.start() - 64), prefix.start()) for prefix in prefixes]
        starts = [host.start() if host else prefix.start() for host, prefix in zip(hosts, prefixes, strict=True)]
        self._read_unprefixed(line, text[: starts[0]] if starts else text)
        for prefix, host, stop in zip(prefixes, hosts, [*starts[1:], None], strict=False):
            message = text[prefix.end() : stop]
            if level := _LEVEL.search(message):
                self._read_message(
                    line, host[0] if host else "", prefix[1], level[1], message[level.end() :], stop is None
                )

    def _read_unprefixed(self, line: Line, text: str) -> None:
        """People cut the prefixes off, and some join the lines too."""
        levels = list(_UNPREFIXED_LEVEL.finditer(text))
        for level, stop in zip(levels, [*(after.start() for after in levels[1:]), None], strict=False):
            message = _DEVICE_AT_THE_END.sub("", text[level.end() : stop])
            self._read_message(line, "", "", level[1] or level[2], message)

    def _read_message(self, line: Line, host: str, pid: str, level: str, message: str, is_whole: bool = True) -> None:
        note = self.facts.note
        self._lines_read += 1
        if self._lines_read == _LINES_READ_IN_FULL:
            self.words = _TELLING_WORDS
        if (host, pid, level) not in self._writers:
            if len(self._writers) >= _MOST_WRITERS:
                self._writers.clear()
            self._writers.add((host, pid, level))
            note(Kind.NCCL_SEEN, line, "", level)
            if pid:
                note(Kind.NCCL_PROCESS, line, host, pid)
        for kind, value in nccl_messages.message_facts(message, is_whole):
            note(kind, line, host, value)
            if kind not in _OF_A_PROCESS:
                continue
            if kind is Kind.NCCL_RANK:
                note(Kind.NCCL_PROCESS_RANK, line, host, f"{pid or 0} {value.replace('/', ' ')}")
            else:
                note(Kind.PROCESS_WITH_ADDRESS, line, host, pid)

    def finish(self) -> None:
        """Another rank's unfinished line in front of a prefix makes a host's name look longer."""
        by_pid: dict[str, list[str]] = {}
        for fact in self.facts[Kind.NCCL_PROCESS]:
            by_pid.setdefault(fact.value, []).append(fact.host)
        true_names = {}
        for hosts in by_pid.values():
            known = set(hosts)
            for host in hosts:
                # node-1 and bignode-1 may both exist, but hardly with one pid.
                if shorter := next((host[cut:] for cut in range(len(host) - 1, 0, -1) if host[cut:] in known), None):
                    true_names[host] = shorter
        self.facts.rename_hosts(true_names)
        for fact in self.facts[Kind.NCCL_PROCESS]:
            self.facts.note(Kind.HOST, fact.line, fact.host)
