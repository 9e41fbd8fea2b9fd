"""Reads a timeline while Horovod writes it, and frees the disk behind the reader.

Horovod writes to a plain file, so nothing here can block it or end it. Holes keep the file's offsets as they are.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
import zlib

_BLOCK_BYTES = 1 << 20
# The first record holds the time of hvd.init(), so these bytes tell one timeline from the next at the same path.
_STAMP_BYTES = 128
# A file server can show zeros where data is still on its way. After this long, they are damage.
_ZEROS_S = 5
# Of the limit: what has been read stays for this share, and what has not been read for the second.
_READ_SHARE, _UNREAD_SHARE = 0.25, 0.7
_PAGE_BYTES, _PUNCH_EVERY_S = 4096, 0.1
_KEEP_SIZE_AND_PUNCH = 0x01 | 0x02
_SEEK_DATA = 3  # some of conda's Pythons lack os.SEEK_DATA
_LIBC = ctypes.CDLL(None, use_errno=True)


class Tail:
    def __init__(self, path: str, stamp: int = 0, offset: int = 0) -> None:
        self._path, self._zeros_since = path, 0.0
        self.stamp, self.offset, self.end = stamp, offset, 0
        self.last_byte = b""  # it is held back, since Horovod writes its next record over the closing bracket

    def read(self, is_last: bool = False) -> tuple[int, bytes]:
        """The next bytes, with their offset. That jumps ahead over a hole, and back to 0 for a new timeline."""
        with open(self._path, "rb", buffering=0) as file:  # anew each time, so that NFS shows the present size
            size, stamp = os.fstat(file.fileno()).st_size, zlib.crc32(file.read(_STAMP_BYTES))
            if size <= _STAMP_BYTES and not is_last:
                return self.offset, b""
            self.last_byte = os.pread(file.fileno(), 1, max(size - 1, 0))
            if stamp != self.stamp or size < self.offset:
                self.stamp, self.offset = stamp, 0
            end = self.end = size - 1
            if self.offset >= end:
                return self.offset, b""
            try:
                start = os.lseek(file.fileno(), self.offset, _SEEK_DATA)
            except OSError:
                if os.fstat(file.fileno()).st_size > self.offset:
                    raise
                return self.offset, b""  # another hvd.init() has just emptied it
            data = os.pread(file.fileno(), max(min(end - start, _BLOCK_BYTES), 0), start)
        if data.startswith(b"\0"):
            self._zeros_since = self._zeros_since or time.monotonic()
            if is_last or time.monotonic() - self._zeros_since > _ZEROS_S:
                self.offset = start + len(data) - len(data.lstrip(b"\0"))
                return self.offset, b""
        else:
            self._zeros_since = 0
        data = data.partition(b"\0")[0]
        self.offset = start + len(data)
        return start, data


class Puncher(threading.Thread):
    """It has its own thread, so the disk stays bounded even while the reader is held up."""

    def __init__(self, path: str, tail: Tail, limit_bytes: int, is_copied: bool = True) -> None:
        """Without `is_copied`, what has been read is still the only copy, and stays for as long as the limit allows."""
        super().__init__(daemon=True)
        self._read_share = _READ_SHARE if is_copied else _UNREAD_SHARE
        self._path, self._tail, self._limit_bytes = path, tail, limit_bytes
        self.problem: str | None = None

    def run(self) -> None:
        punched = _PAGE_BYTES
        try:
            while True:
                punched = self._punch(punched)
                time.sleep(_PUNCH_EVERY_S)
        except OSError as error:
            self.problem = error.strerror

    def _punch(self, punched: int) -> int:
        size = os.stat(self._path).st_size
        start = punched if size >= punched else _PAGE_BYTES
        if_read = min(self._tail.offset, size - self._read_share * self._limit_bytes)
        end = int(max(if_read, size - _UNREAD_SHARE * self._limit_bytes)) // _PAGE_BYTES * _PAGE_BYTES
        if end <= start:
            return start
        with open(self._path, "r+b", buffering=0) as file:
            span = ctypes.c_int64(start), ctypes.c_int64(end - start)
            if _LIBC.fallocate(file.fileno(), _KEEP_SIZE_AND_PUNCH, *span):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return end
