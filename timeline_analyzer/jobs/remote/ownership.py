"""How a job's processes and files are known to be ours. Nothing else is ever signalled or removed."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
from pathlib import Path

# Every process of a job carries this, with the run's id.
MARKER = "HVD_TIMELINE_RUN"
# The wrappers of a script's launchers carry this instead, since they must outlive the job to file it.
SCRIPT_MARKER = "HVD_TIMELINE_SCRIPT"
_SCRATCH_VARIABLE = "HVD_TIMELINE_SCRATCH"


def new_run_id(folder: Path) -> str:
    """Half of it is random. The other half ties it to this very folder, and not to a copy."""
    random_half = secrets.token_hex(4)
    return random_half + _seal(random_half, folder)


def is_run_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{16}", text))


def was_made_for(run_id: str, folder: Path) -> bool:
    return is_run_id(run_id) and run_id[8:] == _seal(run_id[:8], folder)


def _seal(random_half: str, folder: Path) -> str:
    inode = folder.stat().st_ino if folder.exists() else 0
    return hashlib.sha256(f"{random_half} {inode}".encode()).hexdigest()[:8]


def scratch_folder(run_id: str) -> str:
    """On each host's own disk."""
    return os.path.join(os.path.abspath(os.environ.get(_SCRATCH_VARIABLE) or "/tmp"), f"hvd-timeline-{run_id}")
