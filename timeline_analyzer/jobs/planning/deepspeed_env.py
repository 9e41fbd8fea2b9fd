"""Takes the wrapper's variables out of `.deepspeed_env` again.

For DeepSpeed on several hosts, `accelerate launch` appends its whole environment to that file. Every later job in the
folder would get our variables from it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ...launchers.python_path import VARIABLE
from ...launchers.pytorch.deepspeed_env import env_file
from .plan import Plan


@contextlib.contextmanager
def keeping_deepspeed_env_clean(plan: Plan, environment: Mapping[str, str]) -> Iterator[None]:
    """`environment` is the job's. What the file held before stays, and so does what comes from the user's shell."""
    path = env_file(environment).absolute()
    before = _lines_of(path)
    ours = {name: value for name, value in environment.items() if os.environ.get(name) != value}
    our_lines = {os.fsencode(f"{name}={value}") for name, value in (plan.record.added.env | ours).items()}

    def is_ours(line: bytes) -> bool:
        is_python_path = line.startswith(f"{VARIABLE}=".encode())  # accelerate adds to its value
        has_the_recorder = is_python_path and plan.recorder is not None and os.fsencode(plan.recorder.folder) in line
        return has_the_recorder or plan.record.id.encode() in line or line.rstrip(b"\n") in our_lines

    try:
        yield
    finally:
        if _lines_of(path) != before:
            with contextlib.suppress(OSError):
                _remove_new_lines(path, Counter(before), is_ours)


def _lines_of(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    except OSError:
        return []


def _remove_new_lines(path: Path, old: Counter[bytes], is_ours: Callable[[bytes], bool]) -> None:
    """In place, so that the file keeps its owner, its mode and its links."""
    with open(path, "r+b") as file:
        with contextlib.suppress(OSError):  # not every file system can lock
            fcntl.flock(file, fcntl.LOCK_EX)
        kept = []
        for line in file.read().splitlines(keepends=True):
            old[line] -= 1
            if old[line] >= 0 or not is_ours(line):
                kept.append(line)
        file.seek(0)
        file.writelines(kept)
        file.truncate()
