"""Tells PyTorch profiler traces from other files, and finds them in a folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ...core.errors import InputError
from ...streams import COMPRESSED_SUFFIXES, Source

HEAD_BYTES = 1 << 18
# A profiler's own output is at most this many folders down, as in plugins/profile/DATE/ for JAX.
_DEEPEST = 3
_TRACE_NAME = re.compile(rf"[^.].*\.json(?:\.tmp)?(?:{'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?")
_OF_PYTORCH = re.compile(
    rb'"(?:distributedInfo|deviceProperties|baseTimeNanoseconds|External id)"\s*:'
    rb'|"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function|cuda_runtime)"'
)
_OF_XLA = re.compile(rb'"name"\s*:\s*"/(?:host:CPU|device:[GT]PU)|"hlo_(?:op|module)"|"highres-ticks"')
_XLA_FILE = ".xplane.pb"


def is_trace(head: bytes, name: str) -> bool:
    """`head` is the start of a file's text. Raises InputError for a trace that can be named, but not read."""
    if name.endswith(_XLA_FILE) or (b'"traceEvents"' in head and _OF_XLA.search(head) and not _OF_PYTORCH.search(head)):
        raise InputError(
            f"{name} is a trace of JAX or XLA, and those cannot be read. For a JAX job, `hvd-timeline run -- COMMAND` "
            "shows its errors, its hosts' faults, and whether it uses RDMA or TCP. `analyze --log`, `doctor` and "
            "`scale RESULTS.csv` work too"
        )
    return b'"traceEvents"' in head and bool(_OF_PYTORCH.search(head))


def recognises(path: str | os.PathLike[str]) -> bool:
    """A pipe can be read only once, so it is not looked into."""
    return os.path.isfile(path) and is_trace(next(Source(path).blocks(HEAD_BYTES)), os.fspath(path))


def files_in(folder: Path) -> list[Path]:
    """Those of the folder itself. If it has none, those of the nearest folders below it."""
    for depth in range(_DEEPEST + 1):
        paths = sorted(folder.glob("*/" * depth + "*"))
        named = [path for path in paths if _TRACE_NAME.fullmatch(path.name) or path.name.endswith(_XLA_FILE)]
        if traces := [path for path in named if recognises(path)]:
            return traces
    return []
