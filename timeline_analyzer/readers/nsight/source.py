"""Nsight Systems as a source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...core.context import JobContext
from ...core.errors import InputError
from ...core.frameworks import ANY_GPU_JOB
from ...recording.recording import Recording
from ...streams import Progress, Source
from ..reader import PathLike, Reader
from .export import REPORTS, opened

_SQLITE = b"SQLite format 3\0"
# Files that were copied together get their times in any order.
_COPYING_S = 60


class NsightExports(Reader):
    framework = ANY_GPU_JOB

    def recognises(self, path: PathLike) -> bool:
        name = os.fspath(path)
        if not os.path.isfile(name):
            return False
        if name.endswith(REPORTS):
            return True
        if not next(Source(name).blocks(len(_SQLITE))).startswith(_SQLITE):
            return False
        with open(name, "rb") as file:
            if file.read(len(_SQLITE)) != _SQLITE:
                raise InputError(f"{name} is a compressed database: unpack it first")
        return True

    def files_in(self, folder: Path) -> list[Path]:
        """A report that has an export beside it is read through that, unless the report is newer."""
        for place in ("", "*/"):
            exports = list(filter(_may_be_an_export, folder.glob(f"{place}[!.]*.sqlite")))
            reports = [path for ending in REPORTS for path in folder.glob(f"{place}[!.]*{ending}") if path.is_file()]
            by_stem = {path.with_suffix(""): path for path in reports}
            for path in exports:
                report = by_stem.get(path.with_suffix(""))
                if report is None or report.stat().st_mtime <= path.stat().st_mtime + _COPYING_S:
                    by_stem[path.with_suffix("")] = path
            if by_stem:
                return sorted(by_stem.values())
        return []

    def read(self, paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
        from .job import read_exports  # every command asks each source, so it must be quick to import

        return read_exports(paths, context, progress)


def _may_be_an_export(path: Path) -> bool:
    """A damaged one counts, so that it is reported. Another program's database does not."""
    with suppress(InputError), opened(path) as export:
        return export.is_of_nsight
    return path.is_file()


READER = NsightExports()
