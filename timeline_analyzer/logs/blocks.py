"""A log's bytes in blocks of whole lines, without what terminals, web pages and damaged disks have added."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator

import numpy as np

from ..options.secrets import known_secrets
from ..streams import Source, plain_name
from .prefixes import LONGEST_LINE

_BLOCK_BYTES = 1 << 17
_ANSI = re.compile(rb"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\))")
# A log that is copied from a web page has it in place of spaces.
_NO_BREAK_SPACE = "\xa0".encode()

# Text has hardly any of these bytes. Of random bytes, a tenth are.
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_BINARY_SHARE, _FEWEST_CONTROL_BYTES = 0.03, 4

_TERMINAL_WIDTHS = range(40, 260)
_START_OF_A_MESSAGE = re.compile(rb":\d+:\d+ \[\d+\] |\[[\w.-]+:\d+(?: *:\w+)?\] ")
_FEWEST_WRAPPED_LINES = 2


def is_binary(head: bytes) -> bool:
    """NULs do not count. A crash leaves them in a text file, and UTF-16 has one beside each letter."""
    head = head.replace(b"\0", b"")
    controls = len(head) - len(head.translate(None, _CONTROL_BYTES))
    return controls >= max(_FEWEST_CONTROL_BYTES, _BINARY_SHARE * len(head))


class LineCutter:
    """Takes a log's bytes as they come. The middle of a very long line is dropped."""

    def __init__(self) -> None:
        self._held, self._is_first = b"", True
        self._width: int | None = None

    def whole_lines(self, block: bytes) -> bytes:
        held = self._held + block.replace(b"\0", b"")
        cut = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1
        lines, held = _as_printed(held[:cut]), held[cut:]
        is_long = len(held) > 4 * LONGEST_LINE
        self._held = held[: 2 * LONGEST_LINE] + b" " + held[-2 * LONGEST_LINE :] if is_long else held
        if cut and self._is_first:
            self._width, self._is_first = _wrapping_width(lines), False
        return known_secrets().log(_unwrapped(lines, self._width) if self._width else lines, _without_case)

    def rest(self) -> bytes:
        return known_secrets().log(_as_printed(self._held))


def line_blocks(source: Source) -> Iterator[bytes]:
    """Only the last block can end inside a line."""
    cutter = LineCutter()
    yield from filter(None, map(cutter.whole_lines, source.blocks(_BLOCK_BYTES)))
    if rest := cutter.rest():
        yield rest


def count_blocks(path: str) -> int | None:
    """None where the file's size does not tell."""
    is_plain = os.path.isfile(path) and plain_name(path) == os.path.basename(path)
    return os.path.getsize(path) // _BLOCK_BYTES + 1 if is_plain else None


def _without_case(block: bytes) -> bytes:
    """It sets the bit that tells a letter's cases apart. That is seven times as fast as `lower()`."""
    return (np.frombuffer(block, np.uint8) | 0x20).tobytes()


def _as_printed(block: bytes) -> bytes:
    """Without colours, and with plain spaces. A search for one byte is far quicker than either change."""
    block = _ANSI.sub(b"", block) if b"\x1b" in block else block
    return block.replace(_NO_BREAK_SPACE, b" ") if _NO_BREAK_SPACE[:1] in block else block


def _wrapping_width(block: bytes) -> int | None:
    """The width of the terminal that the log was copied from, if that terminal has wrapped its lines.

    Then the longest lines are all equally long, and what follows them is the rest of a message, not a new one.
    Nor is it a line that the job also prints by itself, such as a trainer's step.
    """
    rows = block.splitlines()
    width = max(map(len, rows), default=0)
    if width not in _TERMINAL_WIDTHS:
        return None
    after_full = [after for row, after in itertools.pairwise(rows) if _is_full_message(row, width)]
    whole = {_without_digits(after) for row, after in itertools.pairwise(rows) if len(row) < width - 1}
    no_messages = (after for after in after_full if after and not _START_OF_A_MESSAGE.search(after))
    rests = [after for after in no_messages if _without_digits(after) not in whole]
    return width if len(rests) >= max(_FEWEST_WRAPPED_LINES, 0.6 * len(after_full)) else None


def _without_digits(row: bytes) -> bytes:
    return row.translate(None, b"0123456789")


def _is_full_message(row: bytes, width: int) -> bool:
    return len(row) == width and bool(_START_OF_A_MESSAGE.search(row))


def _unwrapped(block: bytes, width: int) -> bytes:
    """Empty lines take the place of the rows that are joined, so that line numbers stay true."""
    lines: list[list[bytes]] = []
    is_open = False
    for row in block.splitlines():
        if not is_open or _START_OF_A_MESSAGE.search(row):
            lines.append([])
        # A terminal's copy lacks the space that a wrapped row ends with.
        is_open = len(row) in (width - 1, width)
        lines[-1].append(row.ljust(width) if is_open else row)
    return b"".join(b"".join(rows) + b"\n" * len(rows) for rows in lines)
