"""What one run shows of its hosts. It is small, so that `hosts` can read thousands of runs."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import msgspec

from .files import replace_content, without_secrets

FORMAT = 1
HOST_SUMMARY = "host-summary.json"

Kind = Literal["link", "compute", "late", "set-up", "hang", "death"]
# How a fault bears on its hosts:
#   proved   it was measured again, or is a fact such as a port that is down
#   host     it was measured on the host, and no program causes that
#   rank     the ranks there show it, so it may be their program's
#   among    it lies somewhere among these hosts
Basis = Literal["proved", "host", "rank", "among"]


class Trouble(msgspec.Struct, frozen=True):
    kind: Kind
    basis: Basis
    hosts: tuple[str, ...]


class HostSummary(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    time: float  # of day, at its start
    job: str  # equal for the runs of one user's one program
    is_check: bool = False  # of `doctor`
    hosts: tuple[str, ...]  # in the order of their ranks
    slots: int | None = None  # the ranks on each host
    has_hostfile: bool = False  # its launcher takes one
    shows_speed: bool  # a slow host would have shown
    parts: int = 0  # the hosts' own run folders that it is made from
    troubles: tuple[Trouble, ...] = ()


_decode = msgspec.json.Decoder(HostSummary).decode


def read_host_summary(folder: Path) -> HostSummary | None:
    """None if it is missing or of no use. The run's own files can always give it again."""
    try:
        summary = _decode((folder / HOST_SUMMARY).read_bytes())
    except (OSError, ValueError):
        return None
    return summary if summary.format == FORMAT else None


def write_host_summary(folder: Path, summary: HostSummary) -> None:
    """Raises OSError."""
    replace_content(folder / HOST_SUMMARY, msgspec.json.encode(without_secrets(summary)) + b"\n")
