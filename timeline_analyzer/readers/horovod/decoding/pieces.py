"""Cuts a timeline into pieces of whole records. Since Horovod 0.20.1 a line can be gigabytes long."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from ....core.errors import InputError
from ....streams import Source

# Large enough to spread NumPy's cost per call and the threads' hand-overs, small enough to stay in the cache.
PIECE_BYTES = 4 << 20
# Horovod's longest record is a tensor's name.
LONGEST_RECORD_BYTES = 1 << 20

_BETWEEN_RECORDS = re.compile(rb'\}\s{0,200},\s{0,200}(?=\{\s{0,200}")')
_OPENING = re.compile(rb'\s*\[|\s*(?P<bare>(?=\{"ph": ))|\s*\{.*?(?P<wrapped>"traceEvents")\s*:\s*\[', re.DOTALL)
_END_OF_WRAPPED = re.compile(rb"\}[\s,]{0,200}\]\s{0,200}[,}]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


class Piece(Struct, frozen=True):
    data: bytes
    offset: int
    last: bool = False


def empty_timeline(name: str) -> InputError:
    return InputError(
        f"{name} holds no events. Horovod opens its timeline at hvd.init() and fills it only once a collective "
        "runs: the job ended or hung before that, the file is another host's (only rank 0 writes, on its own "
        "host), or a later hvd.init() emptied it. Check the job's log, and record again"
    )


def not_a_timeline(name: str, what: str) -> InputError:
    return InputError(f"{name} is {what}, not a Horovod timeline: give the file that HOROVOD_TIMELINE names")


def read_pieces(source: Source, piece_bytes: int = PIECE_BYTES) -> Iterator[Piece]:
    blocks = source.blocks(piece_bytes)
    held, offset, wrapped = _open(source, blocks)
    while True:
        if wrapped and (end := _END_OF_WRAPPED.search(held)):
            held = held[: end.start() + 1]
            break
        if cut := last_boundary(held):
            yield Piece(held[:cut], offset)
            held, offset = held[cut:], offset + cut
        if len(held) > LONGEST_RECORD_BYTES:
            raise InputError(
                f"{source.name}: the record at byte {offset:,} is longer than the limit of 1 MiB. Horovod writes "
                f"none like it; `head -c {offset}` of the file keeps what comes before"
            )
        block = next(blocks, None)
        if block is None:
            break
        if not wrapped and (cut := last_boundary(block)):  # this copies the block once, not twice
            yield Piece(b"".join([held, memoryview(block)[:cut]]), offset)
            held, offset = block[cut:], offset + len(held) + cut
        else:
            held += block
    yield Piece(held, offset, last=True)


def _open(source: Source, blocks: Iterator[bytes]) -> tuple[bytes, int, bool]:
    """The bytes read past the opening bracket, their offset, and whether a viewer's object wraps the list."""
    head = b""
    for block in blocks:
        head += block
        if opening := _OPENING.match(head):
            return head[opening.end() :], opening.end(), bool(opening["wrapped"])
        if len(head) > LONGEST_RECORD_BYTES:
            break
    if head.startswith(b"\0") and re.search(rb'\{"ph": "[BE]", ', head):
        return head, 0, False  # the damage took the opening bracket with it
    if not head.strip():
        if source.broken_archive:
            raise InputError(f"{source.name} is a damaged compressed file with nothing readable in it: copy it again")
        raise empty_timeline(source.name)
    if _CONTROL.search(head[:4096]):
        raise not_a_timeline(source.name, "a binary file")
    if head.lstrip().startswith(b"{"):
        raise not_a_timeline(source.name, "a JSON object with no traceEvents list")
    raise not_a_timeline(source.name, "text (a job's log goes after --log)")


def last_boundary(data: bytes) -> int:
    """Where the last record begins that follows another. 0 if there is none."""
    window = 4096
    while True:
        start = max(0, len(data) - window)
        if found := [match.end() for match in _BETWEEN_RECORDS.finditer(data, start)]:
            cut = found[-1]
            break
        if not start:
            cut = 0
            break
        window *= 16
    # A block of NULs can be any length, and is damage rather than one long record.
    return max(cut, data.rfind(b"\0", cut) + 1) if len(data) - cut > LONGEST_RECORD_BYTES // 2 else cut
