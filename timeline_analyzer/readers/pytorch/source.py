"""PyTorch's profiler as a source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.context import JobContext
from ...core.frameworks import PYTORCH
from ...recording.recording import Recording
from ...streams import Progress
from ..reader import PathLike, Reader
from .files import files_in, recognises


class PyTorchTraces(Reader):
    framework = PYTORCH

    def recognises(self, path: PathLike) -> bool:
        return recognises(path)

    def files_in(self, folder: Path) -> list[Path]:
        return files_in(folder)

    def read(self, paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
        from .traces import read_traces  # every command asks each source, so it must be quick to import

        return read_traces(paths, context, progress)

    def trimmed(
        self, paths: Sequence[PathLike], first: int, stop: int | None, progress: Progress | None
    ) -> tuple[int, Iterator[str]]:
        from .trim import joined_trace

        return joined_trace(paths, first, stop, progress)


READER = PyTorchTraces()
