"""Reads the stacks that faulthandler and py-spy print. Lines of local variables are passed over."""

from __future__ import annotations

import re
from typing import NamedTuple

WORDS = ("(most recent call first):", "(idle", "(active")

_FAULTHANDLERS_THREAD = re.compile(
    r"(?:(?:Current thread|Thread) 0x([0-9a-f]+)(?: \[.*\])?|^Stack) \(most recent call first\):"
)
_FAULTHANDLERS_FRAME = re.compile(r'\s*File "(.*)", line (\d{1,9}|\?+) in (.*?)\s*$')
_SPYS_THREAD = re.compile(r'\s*Thread (?:0x[0-9A-Fa-f]+|\d+) \((idle|active)(\+gil)?\)(?:: "(.*)")?\s*$')
_SPYS_FRAME = re.compile(r"\s*([^\s:]+) \((.+\.py|<[^>]*>):(\d{1,9})\)\s*$")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
_MOST_FRAMES = 200


class Thread(NamedTuple):
    ident: str  # in hexadecimal; only faulthandler's
    name: str  # only py-spy's
    is_active: bool | None  # only py-spy knows
    frames: list[tuple[str, int, str]]  # each one's file, line and function; the innermost is last


def thread_in(text: str) -> Thread | None:
    """A thread without frames, if this line begins one."""
    if found := _FAULTHANDLERS_THREAD.search(text):
        return Thread((found[1] or "").lstrip("0"), "", None, [])
    if found := _SPYS_THREAD.match(text):
        return Thread("", found[3] or "", found[1] == "active", [])
    return None


def add_frame(thread: Thread, text: str) -> bool:
    """Returns whether the line is a frame of that thread."""
    if thread.is_active is None and (found := _FAULTHANDLERS_FRAME.match(text)):
        frame = _unescaped(found[1]), int(found[2]) if found[2].isdecimal() else 0, _unescaped(found[3])
    elif thread.is_active is not None and (found := _SPYS_FRAME.match(text)):
        frame = found[2], int(found[3]), found[1].rpartition(".")[2]
    else:
        return False
    if len(thread.frames) < _MOST_FRAMES:
        thread.frames.insert(0, frame)
    return True


def threads_of(dump: str) -> list[Thread]:
    threads: list[Thread] = []
    for text in dump.splitlines():
        if thread := thread_in(text):
            threads.append(thread)
        elif threads:
            add_frame(threads[-1], text)
    return threads


def _unescaped(text: str) -> str:
    """faulthandler writes only ASCII."""
    return _ESCAPE.sub(lambda found: chr(int(found[1][1:], 16)), text)
