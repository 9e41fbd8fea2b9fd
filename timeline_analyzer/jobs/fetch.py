"""Brings the timeline from rank 0's disk into the run folder."""

from __future__ import annotations

import binascii
import contextlib
import os
import re
import shutil
import threading
import zlib
from pathlib import Path
from typing import BinaryIO

from ..launchers.launch import Launch
from .remote import run_on_each_host, shell_script

# Login banners and tags can mix with the data, so each line is marked by its sender, and gzip's trailer gives a
# length and a checksum. A file older than the job is left from an earlier one.
_SEND = r"""
[ -f "$1" ] && [ "$(date -r "$1" +%s)" -ge "$2" ] || exit 0
gzip -1 -c <"$1" | base64 | sed "s/^/@$$@/"
"""
_DATA_LINE = re.compile(rb"@(\d+)@([A-Za-z0-9+/=]+)")
# Hosts' clocks, and a file server's, may differ by this much.
_CLOCK_SLACK_S = 5


def fetch_timeline(launch: Launch, source: str, target: Path, *, remove: bool, since: float) -> str:
    """Returns what went wrong, or nothing. The original is removed only once the copy is whole."""
    if Path(source).absolute() == target:
        return "" if target.exists() else "the job wrote no timeline"
    not_before = 0 if remove else int(since) - _CLOCK_SLACK_S  # our own file's name is new for each run
    partial = target.with_name(f".{target.name}.partial")
    try:
        if os.path.isfile(source) and os.path.getmtime(source) >= not_before:
            (shutil.move if remove else shutil.copyfile)(source, partial)
            partial.replace(target)
            return ""
        with partial.open("wb") as file:
            receiver = _Receiver(file)
            problem = run_on_each_host(launch, shell_script(_SEND, source, str(not_before)), receiver.take)
        if not receiver.whole:
            if not receiver.sender and not problem:
                return "the job wrote no timeline: it did not reach hvd.init(), or does not use Horovod"
            return f"the timeline is still at {source} on rank 0's host: {problem or 'its copy arrived damaged'}"
        partial.replace(target)
    except OSError as error:
        return f"the timeline could not be copied from {source} on rank 0's host: {error.strerror}"
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    problem = run_on_each_host(launch, ["rm", "-f", source]) if remove else ""
    return problem and f"{source} could not be removed from rank 0's host: {problem}"


class _Receiver:
    """Where hosts share the disk, several send the file; the first to speak is followed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lock = file, threading.Lock()
        self._gzip = zlib.decompressobj(wbits=31)
        self._damaged = False
        self.sender = b""

    @property
    def whole(self) -> bool:
        return self._gzip.eof and not self._damaged

    def take(self, line: bytes) -> None:
        if match := _DATA_LINE.search(line):
            with self._lock:
                self.sender = self.sender or match[1]
                if match[1] == self.sender and not self._damaged:
                    try:
                        self._file.write(self._gzip.decompress(binascii.a2b_base64(match[2])))
                    except (binascii.Error, zlib.error):
                        self._damaged = True
