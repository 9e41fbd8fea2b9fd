"""Reads a job's logs into facts, in constant memory."""

from __future__ import annotations

import copy
import glob
import os
from collections.abc import Sequence

from ..core.errors import InputError
from ..streams import Progress, Source
from .blocks import LineCutter, count_blocks, is_binary, line_blocks
from .errors.rules import known_rules
from .facts import Damage, Kind, LogFacts
from .files import find_logs, short_names
from .parser import Parser
from .parsers.errors import ErrorParser
from .parsers.horovod import HorovodParser
from .parsers.intelmpi import IntelMpiParser
from .parsers.launch import LaunchParser
from .parsers.nccl import NcclParser
from .parsers.openmpi import OpenMpiParser
from .parsers.openmpi_help import HelpParser
from .parsers.ras import RasParser
from .parsers.scripts import ScriptParser
from .parsers.stack_dumps import StackDumpParser
from .parsers.throughput.metric import MetricParser, compile_metric
from .parsers.throughput.network import NcclTestsParser, OsuParser, SizeTableParser
from .parsers.throughput.steps import StepsParser
from .parsers.throughput.suggestion import SuggestionParser
from .parsers.throughput.training import TrainingParser
from .parsers.ucx import UcxParser
from .parsers.verbs import VerbsParser
from .parsers.watchdog import WatchdogParser
from .scanner import Scanner
from .search import search_ahead

_PARSERS = (
    OpenMpiParser,
    HelpParser,
    UcxParser,
    VerbsParser,
    IntelMpiParser,
    HorovodParser,
    LaunchParser,
    ScriptParser,
    TrainingParser,
    NcclTestsParser,
    OsuParser,
    SizeTableParser,
    SuggestionParser,
    NcclParser,
    WatchdogParser,
    RasParser,
    StackDumpParser,
    ErrorParser,
)


def read_logs(
    paths: Sequence[str | os.PathLike[str]], metric: str | None = None, progress: Progress | None = None
) -> LogFacts:
    """Each path is a file, a folder or a pattern."""
    facts = LogFacts()
    parsers: list[Parser] = [*(kind(facts) for kind in _PARSERS), StepsParser(facts)]
    if metric is not None:
        parsers.append(MetricParser(facts, compile_metric(metric)))
    files = find_logs(paths)
    facts.files = short_names([Source(file.path).name for file in files])
    for file, name in zip(files, facts.files, strict=True):
        try:
            damage = _read(Source(file.path, progress), Scanner(name, parsers, count_blocks(file.path)))
        except InputError:
            if file.was_named:
                raise
            damage = Damage.UNREADABLE
        if damage:
            facts.damage[name] = damage
    for parser in parsers:
        parser.finish()
    return facts


def redirected_output(facts: LogFacts) -> list[str]:
    """The ranks' files in the folders that torchrun has named, as far as this host has them."""
    folders = sorted(facts.values(Kind.RANK_LOGS))
    patterns = (os.path.join(glob.escape(folder), "attempt_*", "*", "std???.log") for folder in folders)
    return [path for pattern in patterns for path in sorted(glob.glob(pattern)) if os.access(path, os.R_OK)]


class GrowingLogs:
    """Reads a job's logs as they grow. No line is read twice."""

    def __init__(self) -> None:
        self._facts = LogFacts()
        self._parsers: list[Parser] = [kind(self._facts) for kind in _PARSERS]
        self._parsers.append(StepsParser(self._facts, is_growing=True))
        self._files: dict[str, tuple[LineCutter, Scanner]] = {}

    def add(self, name: str, data: bytes) -> None:
        if name not in self._files:
            self._files[name] = LineCutter(), Scanner(name, self._parsers)
            self._facts.files.append(name)
        cutter, scanner = self._files[name]
        if lines := cutter.whole_lines(data):
            scanner.read(lines)

    def facts(self) -> LogFacts:
        """As if the logs ended here. A parser can finish only once, so a copy of each does."""
        same_rules = {id(rule): rule for rule in known_rules().all}
        facts, parsers, files = copy.deepcopy((self._facts, self._parsers, self._files), same_rules)
        for _, scanner in files.values():
            scanner.finish()
        for parser in parsers:
            parser.finish()
        return facts


def _read(source: Source, scanner: Scanner) -> Damage | None:
    last_block = b""
    for block, found in search_ahead(line_blocks(source), scanner.used_words):
        if not last_block and is_binary(block):
            return Damage.BINARY
        scanner.read(block, found)
        last_block = block or last_block
    scanner.finish()
    if source.broken_archive:
        return Damage.BROKEN_ARCHIVE
    if not last_block:
        return Damage.EMPTY
    return None if last_block.endswith((b"\n", b"\r")) else Damage.CUT
