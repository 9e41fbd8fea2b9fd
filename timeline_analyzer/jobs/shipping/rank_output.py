"""Brings the output that torchrun has redirected into files. Without it, a log shows no rank's error and no step."""

from __future__ import annotations

import contextlib
import gzip
import os
import re
from pathlib import Path

from ...core.units import format_ranks
from ...options.secrets import known_secrets
from ...store.files import replace_content
from ...store.run import RANK_OUTPUT, TRACES

# All files together keep this much. Of a longer one, its start and its end stay.
_MOST_BYTES, _LEAST_BYTES_A_FILE = 64 << 20, 1 << 16
_SHOWS_ALL = re.compile(r"(?:--tee|\s-t|PET_TEE)[= ]+3\b")
_SHOWS_SOME_RANKS = re.compile(r"(?i)local.ranks.filter")


def file_rank_output(run: Path, command: str) -> list[str]:
    """Each rank has left a note with its folder. Returns remarks on what stays there."""
    notes = sorted((run / TRACES).glob("rank-*.output.gz"))
    folders = {
        int(note.name[5:].partition(".")[0]): Path(os.fsdecode(gzip.decompress(note.read_bytes()))) for note in notes
    }
    for note in notes:
        note.unlink()
    if notes:
        with contextlib.suppress(OSError):  # it holds other files
            (run / TRACES).rmdir()
    if _SHOWS_ALL.search(command) and not _SHOWS_SOME_RANKS.search(command):
        return []
    paths = {rank: sorted(folder.glob("std???.log")) for rank, folder in folders.items()}
    most_bytes = max(_MOST_BYTES // max(sum(map(len, paths.values())), 1), _LEAST_BYTES_A_FILE)
    for rank, own in paths.items():
        for path in own:
            if content := _both_ends(path, most_bytes):
                (run / RANK_OUTPUT).mkdir(exist_ok=True)
                replace_content(run / RANK_OUTPUT / f"rank-{rank}.{path.name}", known_secrets().log(content))
    if elsewhere := sorted(rank for rank, own in paths.items() if not own):
        where = f"{folders[elsewhere[0]]} and such folders on their hosts"
        return [f"torchrun wrote the output of {format_ranks(elsewhere)} into {where}: give those to `analyze --log`"]
    return []


def _both_ends(path: Path, most_bytes: int) -> bytes:
    """They are cut between lines, so that no secret is cut in two."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= most_bytes:
            return file.read(most_bytes)
        start = file.read(most_bytes // 2)
        file.seek(-most_bytes // 2, os.SEEK_END)
        end = file.read(most_bytes // 2)
    first_ends = min((place for place in (end.find(b"\n"), end.find(b"\r")) if place >= 0), default=len(end))
    return start[: max(start.rfind(b"\n"), start.rfind(b"\r")) + 1] + end[first_ends + 1 :]
