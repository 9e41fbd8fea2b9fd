"""Reads rules.toml, and finds the rule that a line fits."""

from __future__ import annotations

import re
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from ahocorasick_rs import AhoCorasick

from ...core.finding_ids import FindingId

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TIMEOUT = "collective-timeout"  # a rule's name

# A pattern's first characters that stand for themselves. The last one does not count if it may be left out.
_PLAIN_START = re.compile(r"(?:(?:[^\\.^$*+?{}\[\]|()]|\\\W)(?![*?{]))+")

_SIGNAL_NUMBER = re.compile(
    r"(?i)signal:? (\d{1,2})\b|(?:exitcode|return code|with code)\W+?-(\d{1,2})\b|(\d+) death signal"
)
# A shell gives 128 plus the signal.
_SHELL_STATUS = re.compile(r"(?i)(?:code|status)\W+(129|1[345]\d)\b")
_SIGNAL_WORDS = {"Segmentation fault": 11, "Bus error": 7, "Illegal instruction": 4, "Floating point": 8, "Killed": 9}
_SIGNAL_WORDS |= {"Terminated": 15, "Hangup": 1}


class Role(Enum):
    """rules.toml says what each one means."""

    CAUSE = "cause"
    END = "end"
    ERROR = "error"
    FOLLOWS = "follows"
    HINT = "hint"
    CLUE = "clue"
    HARMLESS = "harmless"

    @property
    def may_be_fatal(self) -> bool:
        return self in (Role.CAUSE, Role.END, Role.FOLLOWS)

    @property
    def is_weak(self) -> bool:
        return self in (Role.HINT, Role.CLUE)


@dataclass(frozen=True, eq=False)
class Rule:
    role: Role
    name: str = ""
    patterns: list[str] = field(default_factory=list)
    signals: list[int] = field(default_factory=list)
    meaning: str = ""
    cure: str = ""
    env: dict[str, str] = field(default_factory=dict)
    finding: FindingId = FindingId.JOB_FAILED
    unless: str = ""
    from_outside: bool = False
    serious: bool = False
    any_level: bool = False
    often_handled: bool = False
    reads_signal: bool = False


class Rules:
    def __init__(self, rules: list[Rule]) -> None:
        self.all = rules
        self._patterns = [(rule, pattern) for rule in rules for pattern in rule.patterns]
        self.words = tuple(plain_start(pattern) for _, pattern in self._patterns)
        self._searcher = AhoCorasick(self.words)
        self._of_signal = {number: rule for rule in rules for number in rule.signals}

    def __deepcopy__(self, _: object) -> Rules:
        """They never change, and their searcher cannot be copied."""
        return self

    def fitting(self, text: str) -> Iterator[tuple[Rule, int]]:
        """The rules that fit, in the table's order, each with the place in the text where it does."""
        found = self._searcher.find_matches_as_indexes(text, overlapping=True)
        for index in sorted({index for index, _, _ in found}):
            rule, pattern = self._patterns[index]
            if match := _compiled(pattern).search(text):
                yield rule, match.start()

    def of_signal(self, number: int | None) -> Rule | None:
        return self._of_signal.get(number or 0)


@cache
def known_rules() -> Rules:
    table = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
    return Rules([_rule(**row) for row in table["rule"]])


def _rule(role: str, finding: str = FindingId.JOB_FAILED, **fields: Any) -> Rule:
    return Rule(role=Role(role), finding=FindingId(finding), **fields)


def plain_start(pattern: str) -> str:
    start = _PLAIN_START.match(pattern)
    if not start:
        raise ValueError(f"the pattern {pattern!r} must start with plain text")
    return re.sub(r"\\(.)", r"\1", start[0])


def signal_in(text: str) -> int | None:
    """The signal that ended a process, in any launcher's or shell's words."""
    if match := _SIGNAL_NUMBER.search(text):
        return int(match[1] or match[2] or match[3])
    if match := _SHELL_STATUS.search(text):
        return int(match[1]) - 128
    if (match := re.search(r"SIG[A-Z]+", text)) and match[0] in signal.Signals.__members__:
        return signal.Signals[match[0]].value
    return next((number for words, number in _SIGNAL_WORDS.items() if words in text), None)


# A pattern is compiled when a line first needs it, since most never are.
_compiled = cache(re.compile)
