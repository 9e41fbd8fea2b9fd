"""`.deepspeed_env`, whose variables DeepSpeed gives to the ranks of a job on several hosts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...streams import text_of


class FileValue(NamedTuple):
    value: str
    path: Path


def env_file(shell: Mapping[str, str]) -> Path:
    """That of the working folder."""
    return Path(shell.get("DS_ENV_FILE") or ".deepspeed_env")


def file_values(shell: Mapping[str, str]) -> dict[str, FileValue]:
    """DeepSpeed reads the home folder's file, and then the working folder's. The last value wins."""
    values = {}
    for path in (Path(shell.get("HOME") or os.path.expanduser("~"), env_file(shell)), env_file(shell)):
        with contextlib.suppress(OSError):
            lines = text_of(path.read_bytes()).splitlines() if path.is_file() else []
            for name, equals, value in (line.partition("=") for line in lines):
                if equals:
                    values[name.strip()] = FileValue(value.strip(), path)
    return values
