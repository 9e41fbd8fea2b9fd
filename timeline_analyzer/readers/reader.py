"""What a source must give. Each folder here has a `source.py`, whose `READER` is one of these."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.context import JobContext
from ..core.errors import InputError
from ..core.frameworks import Framework
from ..recording.recording import Recording
from ..streams import Progress

if TYPE_CHECKING:
    from .frames import Timeline

PathLike = str | os.PathLike[str]


class Reader(ABC):
    framework: Framework  # advice is worded for it
    has_one_file = False  # for the whole job; otherwise there is one for each rank
    has_no_mark = False  # its files have no mark of their own, so the other readers are asked first

    @abstractmethod
    def recognises(self, path: PathLike) -> bool:
        """Raises InputError for a file that it can name, but not read."""

    @abstractmethod
    def read(self, paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
        """`context` has what the files may not show, such as the number of ranks."""

    def files_in(self, folder: Path) -> list[Path]:
        """Those of one job, in a folder that is no run folder."""
        return []

    def frames(self, paths: Sequence[PathLike], context: JobContext, spans: bool) -> Timeline:
        from .frames import frames_of  # pandas is slow to import

        if spans:
            raise InputError("profiler traces have no Horovod spans: leave spans=True out")
        return frames_of(self.read(paths, context, None))

    def trimmed(
        self, paths: Sequence[PathLike], first: int, stop: int | None, progress: Progress | None
    ) -> tuple[int, Iterator[str]]:
        """How many steps there are from `first` up to `stop`, and the text of a trace that has only those."""
        raise InputError(f"{os.fspath(paths[0])} is of a kind that cannot be trimmed")
