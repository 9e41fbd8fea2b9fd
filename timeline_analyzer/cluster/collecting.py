"""Finds the runs and the saved checks that a user means, and gives each one's summary."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..core.errors import InputError
from ..logs.line import short_name
from ..readers.reader import PathLike
from ..store.host_summary import HOST_SUMMARY, HostSummary, Trouble, read_host_summary
from ..store.run import RECORD
from ..store.run_parts import is_unfinished, parts_in, unfinished_parts
from ..streams import Source, plain_name

_DEEPEST = 6
# A report of `doctor` on all pairs of 1,000 hosts is smaller.
_LARGEST_REPORT_BYTES = 250_000_000
_NO_REPORT = "is no report of doctor: save one with `hvd-timeline doctor --format json -- COMMAND > FILE`"


@dataclass(frozen=True)
class Collection:
    summaries: list[HostSummary]  # the oldest comes first
    paths: dict[str, str]  # by their ids
    left_out: list[str]  # the reason for each


def collect(paths: Sequence[PathLike], on_analysis: Callable[[int, int], None] | None = None) -> Collection:
    """It writes nothing. A run with no summary is analysed; `on_analysis` gets how many are done, and their count."""
    if not paths:
        raise InputError("there is nothing to read: give run folders, folders of runs, or saved reports of doctor")
    found: list[tuple[Path, HostSummary]] = []
    without_summary, left_out = [], []
    for given in map(Path, paths):
        if not given.exists():
            raise InputError(f"{given} does not exist")
        for path, is_run in _entries(given, _DEEPEST) if given.is_dir() else [(given, False)]:
            summary = _stored_summary(path) if is_run else _check_in(path, is_given=path == given)
            if summary:
                found.append((path, summary))
            elif is_run:
                without_summary.append(path)
    for number, folder in enumerate(without_summary):
        if on_analysis:
            on_analysis(number, len(without_summary))
        try:
            found.append((folder, _analysed(folder)))
        except InputError as error:
            left_out.append(str(error))
    if not found:
        raise InputError(left_out[0] if left_out else f"{paths[0]} holds no run folder, and no saved report of doctor")

    distinct = {summary.id: (path, summary) for path, summary in reversed(found)}  # a copy of a run is no second run
    summaries = sorted((summary for _, summary in distinct.values()), key=lambda summary: (summary.time, summary.id))
    return Collection(_with_one_name_each(summaries), {key: str(path) for key, (path, _) in distinct.items()}, left_out)


def _entries(folder: Path, depth: int) -> Iterator[tuple[Path, bool]]:
    """Each run folder and each JSON file, and whether it is a run. Only the first level follows links."""
    if (folder / RECORD).exists() or parts_in(folder):
        yield folder, True
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=depth == _DEEPEST) and depth and os.access(entry.path, os.R_OK | os.X_OK):
            yield from _entries(Path(entry.path), depth - 1)
        elif entry.is_file() and plain_name(Path(entry.name)).endswith(".json"):
            yield Path(entry.path), False


def _stored_summary(folder: Path) -> HostSummary | None:
    """With a command on each host, it lies in the part of the host that made the report."""
    if summary := read_host_summary(folder):
        return summary if not summary.parts else None
    parts = parts_in(folder)
    summaries = (read_host_summary(part) for part in parts if (part / HOST_SUMMARY).exists())
    return next((summary for summary in summaries if summary and summary.parts == len(parts)), None)


def _analysed(folder: Path) -> HostSummary:
    from ..analysis import study
    from .summaries import summary_of_run

    result = study(folder)
    if unfinished_parts(folder) if parts_in(folder) else is_unfinished(folder) and result.heartbeat:
        raise InputError(f"{folder} has not ended")
    summary = summary_of_run(result, folder)
    if not summary.hosts:
        raise InputError(f"{folder} does not name its hosts")
    return summary


def _check_in(path: Path, is_given: bool) -> HostSummary | None:
    """A folder can hold other JSON too, such as a timeline."""
    from .summaries import summary_of_check

    try:
        status = path.stat()
        if status.st_size > _LARGEST_REPORT_BYTES:
            raise ValueError("it is too large")
        return summary_of_check(Source(path).text(), status.st_mtime)
    except (ValueError, InputError, OSError) as error:
        if is_given:
            raise InputError(f"{path} {_NO_REPORT} ({error})") from error
        return None


def _with_one_name_each(summaries: list[HostSummary]) -> list[HostSummary]:
    """One run may say `node1`, and another `node1.example.org`. Two domains are two hosts."""
    names = {host for summary in summaries for host in summary.hosts}
    long_names: dict[str, list[str]] = {}
    for name in names:
        long_names.setdefault(short_name(name), []).append(name)
    short = {max(own, key=len): name for name, own in long_names.items() if name in names and len(own) == 2}
    if not short:
        return summaries

    def shortened(hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(short.get(host, host) for host in hosts))

    return [
        msgspec.structs.replace(
            summary,
            hosts=shortened(summary.hosts),
            troubles=tuple(Trouble(one.kind, one.basis, shortened(one.hosts)) for one in summary.troubles),
        )
        for summary in summaries
    ]
