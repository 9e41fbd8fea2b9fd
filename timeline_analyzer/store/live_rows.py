"""The latest rows of all ranks' phase times, while a PyTorch job runs. Only two files of them are kept."""

from __future__ import annotations

import contextlib
from pathlib import Path

from .live import LIVE
from .run import RECENT_ROWS

_FILE_BYTES = 8 << 20
_NAME = "rows-{:09d}" + RECENT_ROWS


def live_row_files(run: Path) -> list[Path]:
    """The earlier one comes first."""
    return sorted((run / LIVE).glob(f"rows-*{RECENT_ROWS}"))


class LiveRows:
    def __init__(self, run: Path) -> None:
        self._folder, self._number, self._size = run / LIVE, 0, 0

    def add(self, rows: bytes) -> None:
        """Raises OSError."""
        if self._size > _FILE_BYTES:
            with contextlib.suppress(FileNotFoundError):
                (self._folder / _NAME.format(self._number - 1)).unlink()
            self._number, self._size = self._number + 1, 0
        with (self._folder / _NAME.format(self._number)).open("ab") as file:
            file.truncate(self._size)  # a full disk can have left half a row
            file.write(rows)
        self._size += len(rows)
