"""Files the step times that arrived while the job ran. If its hosts are gone, they are the only copy."""

from __future__ import annotations

import gzip
import shutil
from pathlib import Path

from ...store.files import new_file
from ...store.live import LIVE
from ...store.run import STEP_LOG, TRACES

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
