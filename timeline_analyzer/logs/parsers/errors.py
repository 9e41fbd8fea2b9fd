"""Collects a log's errors, and marks those after which the job went on."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..errors import progress, python
from ..errors.origin import origin_of, process_of
from ..errors.record import LoggedError
from ..errors.rules import Role, Rule, known_rules, signal_in
from ..facts import Kind, LogFacts
from ..line import Line
from ..parser import Parser

# What stands in front of a message that is no error, whatever its words.
_WARNING = re.compile(
    r"WARNING|[Ww]arning\b|\[W\d* |\bW\d{4} |: [WI] \S+:\d+\]|NCCL INFO|UCX +(?:WARN|DIAG|INFO|DEBUG)"
    r"|\[WARN\]|^WARN\b|\d\d:\d\d:\d\d\S* +WARN\b"
)
# Some platforms put this in front of all that a job prints. So it silences only what no rule knows.
_INFORMATION = re.compile(r"\b(?:INFO|DEBUG)\b|\[I\d* |\bI\d{4} |^\++ |^\w+=")
_RETRY = re.compile(r"(?i)\b(?:retrying|will retry|attempting to recover)")
# A process that prints this has got past even a warning that is mostly fatal.
_NCCL_HAS_STARTED = "Init COMPLETE"
# A host that prints one of these has got past its libraries' earlier errors.
_NCCL_GOES_ON = (_NCCL_HAS_STARTED, "Using network", "aws-ofi-nccl initialization failed")
# The process and the GPU in NCCL's prefix.
_NCCL_WRITER = re.compile(r"([\w.-]{1,64}:\d{1,10}):\d{1,10} \[(\d{1,3})\] ")
_LOGGERS_WARNING = "WARNING"
# pdsh's prefix.
_HOST_PREFIX = re.compile(r"([\w.-]{1,64}): (?:\[rank\d+\]: )?")
_ROOT_CAUSE = "Root Cause (first observed failure)"
_ROOT_CAUSE_FIELD = re.compile(r"\b(host|rank) +: (\S+)")

_LINES_AFTER_AN_ERROR, _LINES_AFTER_A_HINT, _LAST_LINES = 3000, 100, 3
_KEPT_CHARACTERS = 400
# Of a longer prefix than the first number, a quote keeps only the second, so that the error itself fits.
_KEPT_BEFORE, _KEPT_OF_MORE = 110, 40
# Past these numbers, only errors of a rule that is new to the file are kept.
_MOST_OPEN, _MOST_IN_ALL, _MOST_SURVIVED = 5000, 50_000, 200

_Key = tuple[Rule, str, int | None, str]


class _Found(NamedTuple):
    rule: Rule
    start: int  # where in its line the error's words start
    is_exception: bool = False


class ErrorParser(Parser):
    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._rules = known_rules()
        self._error_words = (
            *self._rules.words,
            *python.WORDS,
            _ROOT_CAUSE,
            _LOGGERS_WARNING,
            "Avg bus",
            "train_runtime",
            "total images/sec",
            "Total img/sec",
        )
        self._stretch = 0
        self._start_file()

    def _start_file(self) -> None:
        self.words, self.lines_wanted = self._error_words, 0
        self._tracebacks, self._progress = python.Tracebacks(), progress.Progress()
        self._frames = python.TracebackFrames()
        self._open: dict[_Key, LoggedError] = {}
        self._open_rules: set[Rule] = set()
        self._nccl_writers: dict[_Key, set[tuple[str, ...]]] = {}  # who has logged an open error, and not got past it
        self._survived: dict[_Key, LoggedError] = {}
        self._last: LoggedError | None = None
        self._lines_since_last = 0
        self._blamed_host: str | None = None

    def read(self, line: Line) -> None:
        text = line.text
        self._lines_since_last += 1
        if self._tracebacks.is_open or "Traceback" in text:
            self._frames.read(line)
        if _LOGGERS_WARNING in text:
            self._tracebacks.note_warning(line.number)
        if "NCCL INFO" in text and "WARN" not in text:  # most lines of many logs
            self._read_nccls_progress(text)
        elif self._tracebacks.starts(text, line.number):
            self.lines_wanted = _LINES_AFTER_AN_ERROR
        elif python.is_source_code(text):
            return
        elif found := self._rule_of(text):
            self._note(line, found)
            if found.rule.role.is_weak:  # a line of progress can hold such words too
                self._read_progress(line)
        elif _ROOT_CAUSE in text or self._blamed_host is not None:
            self._read_root_cause(line)
        else:
            self._read_progress(line)

    def end_file(self) -> None:
        if self._last and self._lines_since_last < _LAST_LINES and self._last.rule is not python.IGNORED:
            self._last.ends_log = True
        self.facts.errors += sorted([*self._survived.values(), *self._open.values()], key=lambda e: e.line.number)
        self._stretch += 1
        self._start_file()

    def _rule_of(self, text: str) -> _Found | None:
        in_traceback = self._tracebacks.is_open
        raised = self._tracebacks.exception_in(text)
        exception = _Found(*raised, is_exception=True) if raised else None
        if exception and _WARNING.search(text, 0, exception.start):
            return None
        if exception and exception.rule is python.IGNORED:
            return exception
        for rule, start in self._rules.fitting(text):
            if rule.role is Role.HARMLESS:
                return exception if in_traceback else None
            if exception and not rule.name and rule.role is not Role.FOLLOWS:
                break
            if exception or _counts(rule, text, start):
                named = self._rules.of_signal(signal_in(text)) if rule.reads_signal else None
                return exception._replace(rule=named or rule) if exception else _Found(named or rule, start)
        return exception

    def _note(self, line: Line, found: _Found) -> None:
        rule, start, is_exception = found
        origin, frames = origin_of(line), self._frames.take(line.stream) if is_exception else ()
        prefix = _HOST_PREFIX.fullmatch(self._tracebacks.prefix)
        if prefix and not origin.host and (own := _HOST_PREFIX.match(line.text)) and own.end() <= start:
            origin = origin._replace(host=own[1])
        words = line.text[start : start + _KEPT_CHARACTERS]
        key = (rule, origin.host, origin.rank, "" if rule.name else re.sub(r"\d+", "", words[:80]))
        has_room = len(self._open) < _MOST_OPEN and len(self.facts.errors) < _MOST_IN_ALL
        if key not in self._open and (has_room or rule not in self._open_rules):
            quoted = (
                line.text[:_KEPT_CHARACTERS]
                if start <= _KEPT_BEFORE
                else f"... {line.text[start - _KEPT_OF_MORE : start]}{words}"
            )
            shown = line.with_text(quoted)
            self._open[key] = LoggedError(
                rule, shown, words, origin, self._stretch, is_exception=is_exception, frames=frames
            )
            self._open_rules.add(rule)
        if key in self._open and not rule.serious and (writer := _NCCL_WRITER.search(line.text, 0, start)):
            self._nccl_writers.setdefault(key, set()).add(writer.groups())
        if rule.role is not Role.CLUE:
            self._last, self._lines_since_last = self._open.get(key), 0
        if not rule.role.is_weak:
            self._progress.reset()
        wanted = _LINES_AFTER_A_HINT if rule.role.is_weak else _LINES_AFTER_AN_ERROR
        self.lines_wanted = max(self.lines_wanted, wanted)
        self.words = (*self._error_words, *progress.WORDS, *_NCCL_GOES_ON)

    def _read_root_cause(self, line: Line) -> None:
        """torchrun names the rank that failed first, in a table."""
        field = _ROOT_CAUSE_FIELD.search(line.text)
        if _ROOT_CAUSE in line.text:
            self._blamed_host, self.lines_wanted = "", max(self.lines_wanted, _LINES_AFTER_A_HINT)
        elif field and field[1] == "host":
            self._blamed_host = field[2]
        elif field or not self.lines_wanted:
            if field and field[2].isdecimal():
                self.facts.note(Kind.FAILED_FIRST, line, self._blamed_host or "", field[2])
            self._blamed_host = None

    def _read_progress(self, line: Line) -> None:
        if progress.has_finished(line.text):
            self.facts.note(Kind.FINISHED, line)
        if not self._open:
            return
        if self._progress.goes_on(line.text):
            self._survive(list(self._open))
            self._stretch += 1
            self._tracebacks, self._frames = python.Tracebacks(), python.TracebackFrames()
            self.words, self.lines_wanted = self._error_words, 0
        else:
            self._read_nccls_progress(line.text)

    def _read_nccls_progress(self, text: str) -> None:
        if self._open and any(words in text for words in _NCCL_GOES_ON):
            host, _ = process_of(text)
            self._survive([key for key in self._open if key[0].role is Role.ERROR and key[1] == host])
        if self._nccl_writers and _NCCL_HAS_STARTED in text and (writer := _NCCL_WRITER.search(text)):
            for writers in self._nccl_writers.values():
                writers.discard(writer.groups())
            self._survive([key for key, writers in self._nccl_writers.items() if not writers])

    def _survive(self, keys: list[_Key]) -> None:
        for key in keys:
            error = self._open.pop(key)
            self._nccl_writers.pop(key, None)
            error.survived = True
            if error.rule.name or error.rule.role.may_be_fatal:
                self._survived.pop(key, None)
                self._survived[key] = error
        while len(self._survived) > _MOST_SURVIVED:
            del self._survived[next(iter(self._survived))]
        self._open_rules = {key[0] for key in self._open}
        self._progress.reset()


def _counts(rule: Rule, text: str, start: int) -> bool:
    """Whether a line that holds a rule's words is an error."""
    if rule.any_level:
        return "NCCL INFO" not in text[:start]
    if _WARNING.search(text, 0, start + 1) or _RETRY.search(text):
        return False
    return bool(rule.name) or not _INFORMATION.search(text, 0, start + 1)
