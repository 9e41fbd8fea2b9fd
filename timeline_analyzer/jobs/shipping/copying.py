"""Copies whole files from a job's hosts, through its launcher. The hosts need only a POSIX shell and gzip.

A copy counts only if gzip's own length and checksum show that it is whole. The originals stay.
"""

from __future__ import annotations

import binascii
import contextlib
import os
import re
import secrets
import shutil
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from ...store.run import NCCL_DUMP
from ..remote.helpers import Remote, shell_script

# The name under which the timeline travels.
TIMELINE_NAME = "timeline"
_ENDINGS = ("json", "xplane.pb", "steps", "phases", "recent", "output")
RANK_FILES = (*(f"rank-*.{ending}" for ending in _ENDINGS), f"{NCCL_DUMP}*")

# `each` calls its argument with the name and the path of every wanted file on this host.
_EACH = r"""
timeline=$1 not_before=$2 folder=$3
shift 3
each() {
  if [ -f "$timeline" ] && [ "$(date -r "$timeline" +%s)" -ge "$not_before" ]; then "$1" timeline "$timeline"; fi
  [ -O "$folder" ] || return 0
  for path in "$folder"/rank-*.json "$folder"/rank-*.steps "$folder"/rank-*.phases "$folder"/rank-*.recent \
    "$folder"/rank-*.xplane.pb "$folder"/rank-*.output "$folder"/rank-dump-*; do
    if [ -f "$path" ]; then "$1" "${path##*/}" "$path"; fi
  done
}
"""
# A host that sees the folder for arrivals shares the disk, and copies by itself.
_LIST = r"""
arrivals=$1 count=0
offer() {
  count=$((count + 1))
  echo "hvd-timeline-holds $(uname -n) $1;"
  copy=$arrivals/.$1.$(uname -n).$$
  if [ -d "$arrivals" ] && [ ! -e "$arrivals/$1.gz" ] && gzip -1 -c <"$2" >"$copy"; then
    mv -- "$copy" "$arrivals/$1.gz"
  fi
}
each offer
echo "hvd-timeline-count $count;"
"""
# Login banners and tags can mix with the data, so each line is marked.
_SEND = r"""
[ "$(uname -n)" = "$1" ] || exit 0
names=$2
send() {
  case " $names " in *" $1 "*) ;; *) return 0 ;; esac
  echo "@file@$1"
  gzip -1 -c <"$2" | base64 | sed "s/^/@data@/"
}
each send
"""
_HOLDS = re.compile(rb"hvd-timeline-holds (\S+) (timeline|rank-[\w.-]+);")
_COUNT = re.compile(rb"hvd-timeline-count (\d+);")
_LINE = re.compile(rb"@file@(timeline|rank-[\w.-]+)|@data@([A-Za-z0-9+/=]+)")


@dataclass(frozen=True)
class Wanted:
    timeline: str = ""  # its path
    not_before: int = 0  # a timeline that was last changed before this time is an earlier job's
    folder: str = ""  # of the ranks' own files

    def program(self, script: str, *arguments: str) -> list[str]:
        return shell_script(_EACH + script, self.timeline, str(self.not_before), self.folder, *arguments)


@dataclass
class Copies:
    whole: dict[str, Path] = field(default_factory=dict)  # compressed, by name
    failures: dict[str, str] = field(default_factory=dict)  # why a file that a host holds is not among them
    doubt: str | None = None  # why the hosts may hold more files than they named


@contextlib.contextmanager
def copies_of(wanted: Wanted, remote: Remote, run_folder: Path) -> Iterator[Copies]:
    """What the caller does not move away is removed afterwards. Raises OSError."""
    arrivals = run_folder.absolute() / f".arrivals-{secrets.token_hex(8)}"
    arrivals.mkdir()
    try:
        yield _copy(wanted, remote, arrivals)
    finally:
        shutil.rmtree(arrivals, ignore_errors=True)


def _copy(wanted: Wanted, remote: Remote, arrivals: Path) -> Copies:
    held, counts = list[tuple[bytes, bytes]](), list[bytes]()

    def take(line: bytes) -> None:
        held.extend(_HOLDS.findall(line))
        counts.extend(_COUNT.findall(line))

    copies = Copies(doubt=remote.run(wanted.program(_LIST, str(arrivals)), take, is_transfer=True))
    if not copies.doubt and (not counts or sum(map(int, counts)) != len(held)):
        copies.doubt = "the list of their files arrived damaged"
    # Hosts that share a disk all hold a file. The one with the most files sends it.
    files_of_host = Counter(host for host, _ in held)
    sender_of = {name.decode(): host for host, name in sorted(held, key=lambda entry: (files_of_host[entry[0]], entry))}
    missing: dict[str, list[str]] = {}
    for name, sender in sender_of.items():
        if _is_whole(arrivals / f"{name}.gz"):
            copies.whole[name] = arrivals / f"{name}.gz"
        else:
            missing.setdefault(os.fsdecode(sender), []).append(name)
    for host, names in sorted(missing.items()):  # one at a time, because a launcher can splice the lines of several
        with contextlib.closing(_Receiver(arrivals, set(names))) as receiver:
            failure = remote.run(wanted.program(_SEND, host, " ".join(names)), receiver.take, is_transfer=True)
        for name in names:
            if _is_whole(arrivals / f"{name}.gz"):
                copies.whole[name] = arrivals / f"{name}.gz"
            else:
                copies.failures[name] = failure or f"the copy from {host} arrived damaged"
    return copies


class _Receiver:
    """Of hosts that share a name, each sends a file. Then the first whole copy stays."""

    def __init__(self, arrivals: Path, names: set[str]) -> None:
        self._arrivals, self._names = arrivals, names
        self._file: BinaryIO | None = None

    def take(self, line: bytes) -> None:
        match = _LINE.search(line)
        if match and match[1]:
            self.close()
            path = self._arrivals / f"{match[1].decode()}.gz"
            if match[1].decode() in self._names and not _is_whole(path):
                self._file = path.open("wb")
        elif match and self._file:
            with contextlib.suppress(binascii.Error):  # the checksum will show it
                self._file.write(binascii.a2b_base64(match[2]))

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def _is_whole(path: Path) -> bool:
    """Exactly one gzip stream, with the right checksum. After a lost line, two files can arrive as one."""
    unpacker = zlib.decompressobj(wbits=31)
    with contextlib.suppress(FileNotFoundError, zlib.error), path.open("rb") as file:
        while block := file.read(1 << 16):
            unpacker.decompress(block)
        return unpacker.eof and not unpacker.unused_data
    return False
