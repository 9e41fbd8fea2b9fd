"""Tells PyTorch profiler traces from other files, and finds them in a folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ...streams import COMPRESSED_SUFFIXES, Source

HEAD_BYTES = 1 << 18
# A profiler's own output is at most this many folders down.
_DEEPEST = 3
_TRACE_NAME = re.compile(rf"[^.].*\.json(?:\.tmp)?(?:{'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?")
_OF_PYTORCH = re.compile(
    rb'"(?:distributedInfo|deviceProperties|baseTimeNanoseconds|External id)"\s*:'
    rb'|"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function|cuda_runtime)"'
)


def recognises(path: str | os.PathLike[str]) -> bool:
    """A pipe can be read only once, so it is not looked into."""
    head = next(Source(path).blocks(HEAD_BYTES)) if os.path.isfile(path) else b""
    return b'"traceEvents"' in head and bool(_OF_PYTORCH.search(head))


def files_in(folder: Path) -> list[Path]:
    """Those of the folder itself. If it has none, those of the nearest folders below it."""
    for depth in range(_DEEPEST + 1):
        paths = sorted(folder.glob("*/" * depth + "*"))
        named = [path for path in paths if _TRACE_NAME.fullmatch(path.name)]
        if traces := [path for path in named if recognises(path)]:
            return traces
    return []
