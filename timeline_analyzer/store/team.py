"""The folder through which the commands of one tuning agree, where the user starts one on each host."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ..core.settings import Settings
from .files import decode, encode, replace_content

TEAM = "hosts"
_Record = TypeVar("_Record")


@dataclass(frozen=True, kw_only=True)
class Member:
    """Each command keeps its own file fresh."""

    name: str  # it is new each time that the command is started
    host: str
    node_rank: int | None
    beats: int = 0
    done: int = 0  # the number of the last order that it has carried out


@dataclass(frozen=True, kw_only=True)
class Order:
    """The leader's latest word. With no folder, it says that the tuning is over."""

    number: int
    leader: str
    members: list[str]
    folder: str | None = None  # of the run, inside the tuning's
    settings: Settings = field(default_factory=Settings)
    record_options: dict[str, Any] = field(default_factory=dict)
    timeout_s: float | None = None
    is_probe: bool = False  # it measures the links, in place of the job
    exit_code: int = 0


def write_member(tuning: Path, member: Member) -> None:
    (tuning / TEAM).mkdir(0o700, parents=True, exist_ok=True)
    replace_content(tuning / TEAM / f"member-{member.name}", encode(member))


def remove_member(tuning: Path, member: Member) -> None:
    with contextlib.suppress(OSError):
        (tuning / TEAM / f"member-{member.name}").unlink()


def read_members(tuning: Path) -> list[Member]:
    return list(filter(None, (_read(path, Member) for path in sorted((tuning / TEAM).glob("member-*")))))


def write_order(tuning: Path, order: Order) -> None:
    replace_content(tuning / TEAM / "order", encode(order))


def read_order(tuning: Path) -> Order | None:
    return _read(tuning / TEAM / "order", Order)


def _read(path: Path, kind: type[_Record]) -> _Record | None:
    """An order sets the job's variables. So a file counts only if its owner is that of the files that we write."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        owners = {os.geteuid(), *_own_files_owner(path.parent)}
        return decode(file.read(), kind) if os.fstat(file.fileno()).st_uid in owners else None
    return None


def _own_files_owner(folder: Path) -> list[int]:
    """A file server may store root's files under another user. Only the folder's owner can write into it."""
    status = folder.stat()
    return [status.st_uid] if os.geteuid() == 0 and not status.st_mode & 0o022 else []
