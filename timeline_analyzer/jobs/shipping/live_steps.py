"""Files the step times that arrived while the job ran. If its hosts are gone, they are the only copy."""

from __future__ import annotations

import base64
import contextlib
import gzip
import shutil
from pathlib import Path

from ...payloads.recorder.rows import ROW
from ...store.files import new_file
from ...store.live import LIVE
from ...store.live_rows import LiveRows, live_row_files
from ...store.run import RECENT_ROWS, STEP_LOG, TRACES

_BLOCK_BYTES = 1 << 20


def file_live_steps(run: Path) -> None:
    """A log only grows, so the fetched copy is extended by what it lacks. Raises OSError, and then keeps the rest."""
    for arrived in sorted((run / LIVE).glob(f"*{STEP_LOG}")):
        filed = run / TRACES / f"{arrived.name}.gz"
        filed_bytes = _unpacked_bytes(filed) if filed.exists() else 0
        if arrived.stat().st_size > filed_bytes:
            filed.parent.mkdir(exist_ok=True)
            with new_file(filed) as partial, arrived.open("rb") as source:
                if filed_bytes:
                    shutil.copyfile(filed, partial)
                source.seek(filed_bytes)
                with gzip.open(partial, "ab", compresslevel=1) as target:
                    shutil.copyfileobj(source, target, _BLOCK_BYTES)
        arrived.unlink()


def _unpacked_bytes(path: Path) -> int:
    with gzip.open(path) as file:
        return sum(map(len, iter(lambda: file.read(_BLOCK_BYTES), b"")))


class ArrivingRows:
    """The rows of phase times that the samplers send."""

    def __init__(self, run: Path) -> None:
        self._run, self._rows = run, LiveRows(run)
        self._senders: set[tuple[int, int]] = set()  # each is a rank and its process

    def take(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a full disk
            rows = base64.b64decode(text)
            self._senders |= {row[:2] for row in ROW.iter_unpack(rows)}
            self._rows.add(rows)

    def file(self, may_lack_files: bool) -> None:
        """They are kept only if some rank's own files have not come. Raises OSError."""
        names = [path.name.split(".") for path in (self._run / TRACES).glob(f"rank-*{RECENT_ROWS}.gz")]
        fetched = {(parts[0], parts[-3]) for parts in names}
        is_needed = may_lack_files or any((f"rank-{rank}", str(pid)) not in fetched for rank, pid in self._senders)
        for path in live_row_files(self._run):
            if is_needed:
                (self._run / TRACES).mkdir(exist_ok=True)
                path.replace(self._run / TRACES / path.name)
            else:
                path.unlink()
