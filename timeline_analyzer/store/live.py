"""The folder `live/`, which a run folder has while its job runs. It holds the timeline so far, in parts."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from ..streams import Pieces
from .files import decode, replace_content
from .run import ATTEMPT_FOLDER, LAUNCH_FOLDER

LIVE = "live"
# Where the ranks were last seen, the folder of asks for that, and the folder for hosts whose stream is cut.
RANKS, ASKS, UNHEARD = "ranks.json", "asks", "unheard"
PROFILE_ASKS = "profiles"
# A wrapper that has written no heartbeat for this long is gone.
STALE_S = 120
_HEARTBEAT, _PART, _PARTS = "pulse.json", "timeline-{:015d}.part", "timeline-*.part"


@dataclass(frozen=True)
class Heartbeat:
    """The wrapper writes it once a second."""

    time: float
    silent_s: float | None  # the job has recorded nothing for this long; None if that is not known
    stamp: int = 0  # it changes when the job starts its timeline anew
    is_examined: bool = False  # its ranks answer the wrapper


def part_path(run: Path, offset: int) -> Path:
    """A part is named after the offset of its first byte in Horovod's own file. It begins with a whole record."""
    return run / LIVE / _PART.format(offset)


def part_paths(run: Path) -> list[Path]:
    return sorted((run / LIVE).glob(_PARTS))


def timeline_so_far(run: Path) -> Pieces | None:
    return Pieces(run / LIVE, _PARTS) if part_paths(run) else None


def running_launch(run: Path) -> Path | None:
    """The run folder of the launcher that a script is running now."""
    launches = filter(read_heartbeat, run.glob(LAUNCH_FOLDER.format("*")))
    return min(launches, key=lambda path: (not part_paths(path), path), default=None)


def is_attempt(folder: Path) -> bool:
    return re.fullmatch(ATTEMPT_FOLDER.format(r"[0-9]{1,9}"), folder.name) is not None


def earlier_attempts(run: Path) -> list[Path]:
    """The folder of each hvd.init() but the last, in their order."""
    folders = filter(is_attempt, run.glob(ATTEMPT_FOLDER.format("*")))
    return sorted(folders, key=lambda path: (len(path.name), path.name))


def remove_live(run: Path) -> None:
    """The folder stays while it holds anything that was recorded."""
    for name in (ASKS, PROFILE_ASKS, UNHEARD):
        shutil.rmtree(run / LIVE / name, ignore_errors=True)
    with contextlib.suppress(OSError):
        for path in [run / LIVE / _HEARTBEAT, run / LIVE / RANKS, *(run / LIVE).glob(".*")]:
            path.unlink(missing_ok=True)
        (run / LIVE).rmdir()


def offset_of(part: Path) -> int:
    return int(part.stem.rpartition("-")[2])


def write_heartbeat(run: Path, heartbeat: Heartbeat) -> None:
    replace_content(run / LIVE / _HEARTBEAT, json.dumps(asdict(heartbeat)).encode())


def read_heartbeat(run: Path) -> Heartbeat | None:
    with contextlib.suppress(OSError, ValueError):
        return decode((run / LIVE / _HEARTBEAT).read_bytes(), Heartbeat)
    return None
