"""Decodes a trace piece by piece. Kineto often writes invalid JSON, so a bad event is skipped and counted."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from ...core.errors import InputError
from ...streams import Source, text_of

PIECE_BYTES = 1 << 20
# No event is this long. Nor is what comes before the events, although it can hold a log.
_LONGEST_BYTES = 32 << 20
# No job runs for a year under the profiler, and no clock counts more microseconds than this.
_LONGEST_SPAN_US, _LATEST_US = 3e13, 1e17

_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
# Objects outside the list of events, such as a group's or a device's, begin with none of these keys.
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|ts|dur|bp)")')
_CLOSING = re.compile(rb'(?:\A|\})[\s,]*\]\s*(?:,\s*"\w+"\s*:|\}\s*\Z)')
# Some releases leave a value out, or write N/A, in every collective's event.
_NO_VALUE = re.compile(rb'(?<=": )\s*(?:N/A\s*)?(?=[,}])')


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: msgspec.Raw = msgspec.Raw(b"{}")


_decode = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_whole = msgspec.json.Decoder(list[dict[str, Any]]).decode
_Event = TypeVar("_Event")


class TraceFile:
    """The attributes are complete once `spans` has run to its end."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.skipped = 0
        self.cut_off = False
        self._outside = b""  # what stands before and after the events

    def spans(self) -> Iterator[list[Event]]:
        for piece in self._pieces():
            spans = [event for event in self._events(piece, _decode) if event.ph == "X"]
            sound = [span for span in spans if 0 <= span.ts < _LATEST_US and 0 <= span.dur < _LONGEST_SPAN_US]
            self.skipped += len(spans) - len(sound)
            yield sound

    def whole_events(self) -> Iterator[dict[str, Any]]:
        """Of every kind, with all their fields."""
        for piece in self._pieces():
            yield from self._events(piece, _decode_whole)

    def field(self, key: str) -> Any:
        """A top-level value, or None. Each is read alone, since raw log lines can spoil the text around it."""
        found = re.search(rb'"%b"\s*:\s*' % key.encode(), self._outside)
        if not found:
            return None
        try:
            return json.JSONDecoder().raw_decode(text_of(self._outside[found.end() :]))[0]
        except (ValueError, RecursionError):
            return None

    def _pieces(self) -> Iterator[bytes]:
        """Each holds whole events, with commas between them."""
        held, is_open = b"", False
        for block in self.source.blocks(PIECE_BYTES):
            held += block
            if not is_open and (opening := _OPENING.search(held)):
                self._outside, held, is_open = held[: opening.start()], held[opening.end() :], True
            if is_open and (boundary := _last_boundary(held)):
                yield held[: boundary.start() + 1]
                held = held[boundary.end() :]
            if len(held) > _LONGEST_BYTES:
                raise InputError(f"{self.source.name} has 32 MiB of text with no event in it: export the trace again")
        closing = _CLOSING.search(held)
        self.cut_off = not closing or self.source.broken_archive
        if closing:
            self._outside += held[closing.start() :]
            yield held[: closing.start() + closing[0].startswith(b"}")]

    def _events(self, piece: bytes, decode: Callable[[bytes], list[_Event]]) -> list[_Event]:
        if (events := _decoded(piece, decode)) is not None:
            return events
        events = []
        texts = _BETWEEN_EVENTS.split(_NO_VALUE.sub(b"null", piece))
        for text in [text + b"}" for text in texts[:-1]] + texts[-1:]:
            one = _decoded(text, decode)
            self.skipped += one is None
            events += one or []
        return events


def _decoded(text: bytes, decode: Callable[[bytes], list[_Event]]) -> list[_Event] | None:
    try:
        return decode(b"[%b]" % text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _last_boundary(text: bytes) -> re.Match[bytes] | None:
    for start in (max(len(text) - 8192, 0), 0):
        if found := list(_BETWEEN_EVENTS.finditer(text, start)):
            return found[-1]
    return None
