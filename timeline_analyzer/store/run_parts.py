"""A run that was started with one command on each host. Each command fills a run folder, and those are its parts."""

from __future__ import annotations

import contextlib
import itertools
import re
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from .run import RECORD, RunRecord, claim_folder, read_run

_PART = "host-{}"


def parts_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"{_PART.format('*')}/{RECORD}"))


def unfinished_parts(folder: Path) -> list[Path]:
    return [part for part in folder.glob(_PART.format("*")) if is_unfinished(part)]


def earlier_parts(own: Path) -> list[Path]:
    """Those whose names come before this one's."""
    return sorted(part for part in own.parent.glob(_PART.format("*")) if part.name < own.name)


def other_parts(own: Path) -> list[Path]:
    """Empty for a run that has one wrapper."""
    is_a_part = own.name.startswith(_PART.format(""))
    return [part for part in own.parent.glob(_PART.format("*")) if part != own] if is_a_part else []


def finished_at_s(part: Path) -> float:
    """By the clock of the disk that the hosts share."""
    return (part / RECORD).stat().st_mtime


def is_unfinished(part: Path) -> bool:
    with contextlib.suppress(InputError):  # its record is not written yet
        record = read_run(part)
        return record.outcome.status == "running" or record.is_being_filed
    return True


def claim_part(folder: Path, host_count: int | None, is_ordered: bool = False) -> Path:
    """This host's folder inside one that the hosts may share. A job that has ended there is never mixed with ours.

    `is_ordered` says that another host has just made the folder for this job, whose own part may have failed already.
    """
    entries = list(folder.iterdir()) if folder.is_dir() else []
    has_other_files = any(not entry.name.startswith(_PART.format("")) for entry in entries)
    # A run whose machines went down looks unfinished for ever, but it has all its parts.
    is_earlier_run = bool(entries) and (not unfinished_parts(folder) or 0 < (host_count or 0) <= len(entries))
    if folder.is_file() or has_other_files or (is_earlier_run and not is_ordered):
        raise InputError(
            f"{folder} holds an earlier run, or other files: give --out a new folder, the same on each host"
        )
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    for number in itertools.count(1):
        part = folder / _PART.format(host if number == 1 else f"{host}-{number}")
        try:
            part.mkdir(parents=True)
        except FileExistsError:  # a host can run several agents
            continue
        except OSError:
            pass  # claiming it says why
        break
    return claim_folder(part)


def joined_record(records: Sequence[RunRecord], names: Sequence[str]) -> RunRecord:
    """The first part's command stands for all. The first part that did not end well gives the outcome."""
    failed = next((record for record in records if not record.outcome.succeeded), records[0])
    shared = [note for note in records[0].notes if all(note in record.notes for record in records)]
    own = [
        f"in {name}, {note}"
        for name, record in zip(names, records, strict=True)
        for note in record.notes
        if note not in shared
    ]
    silent_s = max(filter(None, (record.silent_s for record in records)), default=None)  # only rank 0's host knows it
    return replace(records[0], outcome=failed.outcome, notes=shared + own, silent_s=silent_s)


def read_whole_run(folder: Path) -> RunRecord:
    """Of a run folder, or of the folder that holds a run's parts."""
    parts = parts_in(folder)
    return joined_record(list(map(read_run, parts)), [part.name for part in parts]) if parts else read_run(folder)
