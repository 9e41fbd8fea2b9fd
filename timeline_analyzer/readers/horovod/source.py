"""Horovod's timeline as a source."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...core.context import JobContext
from ...core.frameworks import HOROVOD
from ...logs.files import is_log
from ...recording.recording import Recording
from ...streams import Progress
from ..reader import PathLike, Reader

if TYPE_CHECKING:
    from ..frames import Timeline


class HorovodTimeline(Reader):
    framework, has_one_file, has_no_mark = HOROVOD, True, True

    def recognises(self, path: PathLike) -> bool:
        return not is_log(os.fspath(path))

    def read(self, paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
        from .job import read_recording  # every command asks each source, so it must be quick to import

        return read_recording(paths[0], context, progress)

    def frames(self, paths: Sequence[PathLike], context: JobContext, spans: bool) -> Timeline:
        from .frames import frames_of_horovod  # pandas is slow to import

        return frames_of_horovod(paths[0], spans)

    def trimmed(
        self, paths: Sequence[PathLike], first: int, stop: int | None, progress: Progress | None
    ) -> tuple[int, Iterator[str]]:
        from .trim import trimmed

        return trimmed(paths[0], first, stop, progress)


READER = HorovodTimeline()
