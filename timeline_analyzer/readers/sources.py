"""Finds the sources. Each is a folder here whose `source.py` has the names of `Source`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Protocol, cast

from ..core.context import JobContext
from ..recording.recording import Recording
from ..streams import Progress

PathLike = str | os.PathLike[str]
# A Horovod timeline has no mark of its own, so a file that no other source recognises is taken for one.
_FALLBACK = "horovod"


class Source(Protocol):
    IS_PYTORCH: bool  # advice is worded for PyTorch, and not for Horovod

    def recognises(self, path: PathLike) -> bool:
        """Raises InputError for a file that it can name, but not read."""

    def files_in(self, folder: Path) -> list[Path]:
        """Those of one job."""

    def read(self, paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording: ...


@cache
def _sources() -> list[Source]:
    names = [found.name for found in iter_modules(import_module(__package__).__path__) if found.ispkg]
    return [cast(Source, import_module(f"{__package__}.{name}.source")) for name in names if name != _FALLBACK]


def source_of(path: PathLike) -> Source | None:
    """None for a file that may be a Horovod timeline or a log."""
    return next((source for source in _sources() if source.recognises(path)), None)


def files_in(folder: Path) -> tuple[Source | None, list[Path]]:
    """The first source that has files there, and those files."""
    found = ((source, source.files_in(folder)) for source in _sources())
    return next((entry for entry in found if entry[1]), (None, []))
