"""Reads a user's file in blocks of UTF-8, whether it is plain, compressed, UTF-16 or standard input."""

from __future__ import annotations

import codecs
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .core.errors import InputError

# Called with the bytes read so far and the file's size, where that is known.
Progress = Callable[[int, int | None], None]

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_LARGEST_WHOLE_BYTES = 4 << 20
# A compressed stream is read in parts of this size, because the part in which it breaks is lost.
_UNPACKED_BYTES = 2048
# No line that we write comes near this length.
_LONGEST_LINE_BYTES = 1 << 20
# Our lines of figures shrink about 10 times when compressed. A file that unpacks to far more is none of ours.
_LARGEST_EXPANSION, _ALWAYS_READ_BYTES = 200, 4 << 20
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOKS, _IN_A_WORKBOOK = (".xlsx", ".xlsm", ".ods", ".numbers"), (b"[Content_Types].xml", b"opendocument", b"xl/")
_WORKBOOK = "a workbook, which cannot be read: save its sheet as CSV"
# It stands for each byte that is not UTF-8.
UNREADABLE = "\ufffd"


def text_of(data: bytes) -> str:
    """The one way in which the bytes of users' files and programs become text."""
    return data.decode(errors="replace")


def plain_name(path: str | os.PathLike[str]) -> str:
    """The file's name, without the ending that a compression tool has added."""
    name = Path(path)
    return name.stem if name.suffix in COMPRESSED_SUFFIXES else name.name


def plain_or_compressed(path: Path) -> Path | None:
    """The file, or what a compression tool has made of it."""
    names = (path.with_name(path.name + suffix) for suffix in ("", *COMPRESSED_SUFFIXES))
    return next((name for name in names if name.is_file()), None)


@dataclass(frozen=True)
class Pieces(os.PathLike[str]):
    """The files of a folder that make one text, in the order of their names. They may change while they are read."""

    folder: Path
    pattern: str

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __str__(self) -> str:
        return os.fspath(self.folder)

    def blocks(self, size: int) -> Iterator[bytes]:
        """All are opened first, so that what is read belongs to one moment."""
        with ExitStack() as stack:
            files = []
            for path in sorted(self.folder.glob(self.pattern)):
                with suppress(FileNotFoundError):
                    files.append(stack.enter_context(path.open("rb")))
            for file in files:
                yield from iter(partial(file.read, size), b"")


class Source:
    """One file, or standard input for `-`."""

    def __init__(self, path: str | os.PathLike[str], progress: Progress | None = None) -> None:
        self._path = os.fspath(path)
        self._pieces = path if isinstance(path, Pieces) else None
        self._progress = progress
        self.name = "standard input" if self._path == "-" else self._path
        self.broken_archive = False  # the compressed stream ended early or was corrupt; what came before was read

    def blocks(self, size: int) -> Iterator[bytes]:
        """The text without a byte-order mark, in blocks of about `size` bytes."""
        blocks = self._pieces.blocks(size) if self._pieces else self._stored_blocks(size)
        first = b""
        while len(first) < len(_ZIP) and (block := next(blocks, b"")):
            first += block
        if first.startswith(_ZIP):
            is_workbook = self._path.lower().endswith(_WORKBOOKS) or any(part in first for part in _IN_A_WORKBOOK)
            raise InputError(f"{self.name} is {_WORKBOOK if is_workbook else 'a zip archive: unpack it first'}")
        if first.startswith(_OLD_WORKBOOK):
            raise InputError(f"{self.name} is {_WORKBOOK}")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
            yield decoder.decode(first).encode()
            yield from (decoder.decode(block).encode() for block in blocks)
        else:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from blocks

    def text(self) -> str:
        """All of a file that people write by hand."""
        content = b""
        for block in self.blocks(1 << 16):
            content += block
            if len(content) > _LARGEST_WHOLE_BYTES:
                raise InputError(f"{self.name} is too large: a table or a file of settings has 4 MiB at most")
        return text_of(content)

    def lines(self) -> Iterator[bytes]:
        """The lines of a file that we wrote, with their endings. Memory holds only one block of them.

        A line of over 1 MiB is damage, such as the zeros that a crash leaves, and is skipped.
        """
        unfinished, is_checked = b"", False
        for block in self.blocks(_LONGEST_LINE_BYTES):
            if not is_checked and len(block) >= _LONGEST_LINE_BYTES // 2:  # a short file needs no second pass
                _require_usual_expansion(self._path)
                is_checked = True
            lines = io.BytesIO(unfinished + block).readlines()
            is_open = bool(lines) and not lines[-1].endswith(b"\n")
            unfinished = lines.pop()[: _LONGEST_LINE_BYTES + 1] if is_open else b""
            yield from (line for line in lines if len(line) <= _LONGEST_LINE_BYTES)
        if 0 < len(unfinished) <= _LONGEST_LINE_BYTES:
            yield unfinished

    def _stored_blocks(self, size: int) -> Iterator[bytes]:
        from xopen import xopen

        try:
            with ExitStack() as stack:
                if self._path == "-":
                    file, total = sys.stdin.buffer, None
                else:
                    # A file that is opened by its descriptor has no name. Then its content decides its format.
                    named = stack.enter_context(open(self._path, "rb", buffering=0))
                    file = stack.enter_context(open(named.fileno(), "rb", closefd=False))
                    total = _size_of(named.fileno())
                content, count = xopen(file, "rb", threads=0), 0
                blocks = iter(lambda: file.read(size), b"") if content is file else self._unpacked(content, size)
                for block in blocks:
                    count += len(block)
                    if self._progress:
                        self._progress(file.tell() if total else count, total)
                    yield block
        except FileNotFoundError as error:
            raise InputError(f"{self.name}: no such file; check the path") from error
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}") from error

    def _unpacked(self, file: Any, size: int) -> Iterator[bytes]:
        parts: list[bytes] = []
        held = 0
        try:
            while part := file.read1(min(size - held, _UNPACKED_BYTES)):
                parts.append(part)
                held += len(part)
                if held == size:
                    yield b"".join(parts)
                    parts, held = [], 0
        except Exception as error:  # each format's library has an error class of its own
            if isinstance(error, OSError) and error.errno:
                raise
            self.broken_archive = True
        if parts:
            yield b"".join(parts)


def _require_usual_expansion(path: str) -> None:
    """It only counts bytes, so a refusal comes before time and memory are spent on the lines."""
    stored_bytes = unpacked_bytes = 0

    def keep_position(position: int, _: int | None) -> None:
        nonlocal stored_bytes
        stored_bytes = position

    for block in Source(path, keep_position).blocks(_LONGEST_LINE_BYTES):
        unpacked_bytes += len(block)
        if unpacked_bytes > max(_LARGEST_EXPANSION * stored_bytes, _ALWAYS_READ_BYTES):
            raise InputError(
                f"{path} is damaged (it unpacks to over {_LARGEST_EXPANSION} times its size): "
                "restore it from a copy, or remove it"
            )


def _size_of(descriptor: int) -> int | None:
    status = os.fstat(descriptor)
    return status.st_size if stat.S_ISREG(status.st_mode) else None
