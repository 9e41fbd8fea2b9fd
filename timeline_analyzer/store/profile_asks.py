"""Asks for a profile of a running PyTorch job. Each is an empty file in the run folder, which its wrapper takes."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from .live import LIVE, PROFILE_ASKS

_ASK = re.compile(r"(\d{1,12})-(\d{1,12})")
_TAKEN = ".taken"


def open_profile_asks(run: Path) -> None:
    """Only the job's owner can leave an ask there."""
    (run / LIVE / PROFILE_ASKS).mkdir(0o700, parents=True, exist_ok=True)


def takes_profile_asks(run: Path) -> bool:
    return (run / LIVE / PROFILE_ASKS).is_dir()


def leave_profile_ask(run: Path, first: int, stop: int) -> None:
    """Raises OSError."""
    (run / LIVE / PROFILE_ASKS / f"{first}-{stop}").touch()


def take_profile_ask(run: Path) -> tuple[int, int] | None:
    """The first step, and the one after the last."""
    with contextlib.suppress(OSError):
        for path in (run / LIVE / PROFILE_ASKS).iterdir():
            if found := _ASK.fullmatch(path.name):
                path.rename(path.with_suffix(_TAKEN))
                return int(found[1]), int(found[2])
    return None


def latest_profile_ask(run: Path) -> tuple[int, int] | None:
    """Whether or not it has been taken."""
    with contextlib.suppress(OSError):
        paths = sorted((run / LIVE / PROFILE_ASKS).iterdir(), key=lambda path: path.stat().st_mtime_ns)
        if found := paths and _ASK.fullmatch(paths[-1].stem):
            return int(found[1]), int(found[2])
    return None
