"""Brings what the recorder wrote on each host into the run folder. Traces are compressed on the way."""

from __future__ import annotations

import binascii
import contextlib
import os
import re
import secrets
import shutil
import zlib
from pathlib import Path

from ...store.files import new_file
from ..remote.helpers import Remote, shell_script
from ..remote.recorder import OUT

# The arguments are the recorder's output, the run's folder for traces, and the name of a file in that folder.
# A host that sees the file shares the disk, and copies by itself. Any other names the files that it has to send.
_COPY_OR_ANSWER = r"""
cd -- "$1" 2>/dev/null && [ -O . ] || exit 0
for file in rank-*.json rank-*.steps; do
  [ -f "$file" ] || continue
  copy=$2/.$file.$$
  if [ -e "$2/$3" ] && gzip -1 -c <"$file" >"$copy" && gzip -t <"$copy" && mv -- "$copy" "$2/$file.gz"; then
    echo "hvd-timeline-copied"
  else
    rm -f -- "$copy"
    echo "hvd-timeline-holds $(uname -n) $file"
  fi
done
"""
# One host sends at a time, because a launcher can splice the lines of several.
_SEND = r"""
[ "$(uname -n)" = "$2" ] && cd -- "$1" || exit 0
for file in rank-*.json rank-*.steps; do
  [ -f "$file" ] || continue
  echo "@file@$file"
  gzip -1 -c <"$file" | base64 | sed "s/^/@data@/"
done
"""
_HOLDS = re.compile(rb"hvd-timeline-holds (\S+) (rank-[\w.-]+)")
_LINE = re.compile(rb"@file@(rank-[\w.-]+)|@data@([A-Za-z0-9+/=]+)")


def fetch_traces(remote: Remote, recorder_folder: str, target: Path, is_here: bool) -> str | None:
    """Returns what went wrong, if anything did. With `is_here`, all hosts' files are on a disk that this one sees."""
    source, problem = os.path.join(recorder_folder, OUT), None
    try:
        target.mkdir(exist_ok=True)
        if is_here:
            _copy_here(Path(source), target)
        else:
            problem = _copy_from_hosts(remote, source, target)
    except OSError as error:
        problem = error.strerror
    with contextlib.suppress(OSError):
        target.rmdir()  # if it is empty
    return problem and f"some traces, if there are any, are still in {source} on their hosts: {problem}"


def _copy_here(source: Path, target: Path) -> None:
    from xopen import xopen

    for path in [*source.glob("rank-*.json"), *source.glob("rank-*.steps")]:
        with (
            new_file(target / f"{path.name}.gz") as partial,
            path.open("rb") as plain,
            xopen(partial, "wb", compresslevel=1, threads=0, format="gz") as compressed,
        ):
            shutil.copyfileobj(plain, compressed, 1 << 20)


def _copy_from_hosts(remote: Remote, source: str, target: Path) -> str | None:
    token, held = target / f".{secrets.token_hex(8)}", set[tuple[bytes, bytes]]()
    token.touch()
    try:
        program = shell_script(_COPY_OR_ANSWER, source, str(target), token.name)
        problem = remote.run(program, lambda line: held.update(_HOLDS.findall(line)), is_transfer=True)
    finally:
        token.unlink()
    names_by_host: dict[str, set[str]] = {}
    for its_host, name in sorted(held):
        names_by_host.setdefault(os.fsdecode(its_host), set()).add(name.decode())
    for host, names in names_by_host.items():
        receiver = _Receiver(target)
        failure = remote.run(shell_script(_SEND, source, host), receiver.take, is_transfer=True)
        receiver.finish()
        if not names <= receiver.filed:
            problem = problem or failure or f"the copy from {host} arrived damaged"
    return problem


class _Receiver:
    """Keeps each file that arrives whole, by gzip's own length and checksum."""

    def __init__(self, target: Path) -> None:
        self._target, self._name = target, ""
        self._content = bytearray()
        self.filed: set[str] = set()

    def take(self, line: bytes) -> None:
        if match := _LINE.search(line):
            if match[1]:
                self.finish()
                self._name = match[1].decode()
            else:
                with contextlib.suppress(binascii.Error):  # the checksum will show it
                    self._content += binascii.a2b_base64(match[2])

    def finish(self) -> None:
        """Files the last one."""
        if self._name and _is_whole(self._content):
            with new_file(self._target / f"{self._name}.gz") as partial:
                partial.write_bytes(self._content)
            self.filed.add(self._name)
        self._name, self._content = "", bytearray()


def _is_whole(compressed: bytearray) -> bool:
    unpacker = zlib.decompressobj(wbits=31)
    try:
        for start in range(0, len(compressed), 1 << 16):
            unpacker.decompress(compressed[start : start + (1 << 16)])
    except zlib.error:
        return False
    return unpacker.eof and not unpacker.unused_data
