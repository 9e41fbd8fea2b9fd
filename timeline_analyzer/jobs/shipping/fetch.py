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
from typing import BinaryIO, NamedTuple

from ...store.files import new_file
from ..remote.helpers import Remote, shell_script

# Login banners and tags can mix with the data, so each line is marked by its sender, and gzip's trailer gives a
# length and a checksum. A file older than the job is left from an earlier one.
_SEND = r"""
[ -f "$1" ] && [ "$(date -r "$1" +%s)" -ge "$2" ] || exit 0
gzip -1 -c <"$1" | base64 | sed "s/^/@$$@/"
"""
_DATA_LINE = re.compile(rb"@(\d+)@([A-Za-z0-9+/=]+)")
# Hosts' clocks, and a file server's, may differ by this much.
_CLOCK_SLACK_S = 5
_NONE_WRITTEN = "the job wrote no timeline: it did not reach hvd.init(), or does not use Horovod"


class Unfetched(NamedTuple):
    reason: str
    may_be_left: bool = True  # False if the hosts have answered that there is no timeline


def fetch_timeline(remote: Remote, source: str, target: Path, *, is_ours: bool, since: float) -> Unfetched | None:
    """None means that the run folder has all of it. The original stays, unless it is ours and on the same disk."""
    if Path(source).absolute() == target:
        return None if target.exists() else Unfetched(f"{_NONE_WRITTEN}, or rank 0 cannot see the run folder", False)
    not_before = oldest_believed(is_ours, since)
    try:
        if is_here(source, is_ours, not_before):
            _bring_here(source, target, may_move=is_ours)
            return None
        with contextlib.suppress(_NotWhole), new_file(target) as partial, partial.open("wb") as file:
            receiver = _Receiver(file)
            problem = remote.run(shell_script(_SEND, source, str(not_before)), receiver.take, is_transfer=True)
            if not receiver.whole:
                raise _NotWhole
    except OSError as error:
        return Unfetched(f"the timeline could not be copied from {source} on rank 0's host: {error.strerror}")
    if receiver.whole:
        return None
    if receiver.sender or problem:
        cause = problem or "its copy arrived damaged"
        return Unfetched(f"the timeline, if any, is still at {source} on rank 0's host: {cause}")
    return Unfetched(_why_there_is_none(source, is_ours, remote.launch.uses_containers), may_be_left=False)


def _why_there_is_none(source: str, is_ours: bool, uses_containers: bool) -> str:
    if uses_containers and not is_ours:
        return f"there is no timeline at {source} outside the container: mount that folder, or leave the variable out"
    if uses_containers:
        return _NONE_WRITTEN
    return f"{_NONE_WRITTEN}, or a script starts it in a container with a /tmp of its own"


def _bring_here(source: str, target: Path, may_move: bool) -> None:
    if may_move:
        with contextlib.suppress(OSError):  # it is on another disk
            os.replace(source, target)
            return
    with new_file(target) as partial:
        shutil.copyfile(source, partial)


class _NotWhole(Exception):
    """What has arrived is no file to keep."""


def oldest_believed(is_ours: bool, since: float) -> int:
    """A timeline that was last changed before this time is an earlier job's. Our own folder is new for each run."""
    return 0 if is_ours else int(since) - _CLOCK_SLACK_S


def is_here(source: str, is_ours: bool, not_before: int) -> bool:
    """If the job does not run on this host, another user may have made a folder of our name here."""
    if not os.path.isfile(source) or os.path.getmtime(source) < not_before:
        return False
    return not is_ours or os.lstat(os.path.dirname(source)).st_uid == os.geteuid()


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
