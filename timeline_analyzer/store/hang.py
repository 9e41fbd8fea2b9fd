"""What a run folder holds of a job that has stopped moving, and of the ranks that raised."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.findings import Finding
from ..core.snapshot import Raised, Snapshot
from .files import DamagedRecord, read_record, write_record
from .live import ASKS, LIVE, RANKS

FORMAT = 1
HANG, RAISED = "hang.json", "raised.json"


@dataclass(frozen=True, kw_only=True)
class SnapshotRecord:
    format: int = FORMAT
    time: float
    verdict: Finding | None = None  # as the wrapper told it
    went_on_after_s: float | None = None  # then the verdict is withdrawn
    was_stopped: bool = False  # by --stop-if-hung
    asks: list[str] = field(default_factory=list)  # those that it answers
    packed: dict[str, Any] = field(default_factory=dict)  # a Snapshot, with each distinct stack once, under `table`

    def snapshot(self) -> Snapshot:
        try:
            return unpack(self.packed)
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise DamagedRecord(f"{HANG} is damaged ({error}): restore it from a copy, or remove it") from error


@dataclass(frozen=True)
class _RaisedRecord:
    format: int
    raised: list[Raised]


def _processes(plain: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for state in plain.get("ranks", []):
        yield from filter(None, [state.get("process"), *state.get("workers", [])])


def pack(snapshot: Snapshot) -> dict[str, Any]:
    plain = msgspec.to_builtins(snapshot)
    table: dict[bytes, int] = {}
    for process in _processes(plain):
        for name in ("stacks", "threads"):
            process[name] = [table.setdefault(msgspec.json.encode(stack), len(table)) for stack in process[name]]
    return {**plain, "table": list(map(json.loads, table))}


def unpack(packed: dict[str, Any]) -> Snapshot:
    """It also reads a sampler's report. Raises ValueError, among others, for any other data."""
    plain = json.loads(json.dumps({name: value for name, value in packed.items() if name != "table"}))
    for process in _processes(plain):
        for name in ("stacks", "threads"):
            process[name] = [packed["table"][place] for place in process.get(name, [])]
    return msgspec.convert(plain, Snapshot)


def write_hang(run: Path, record: SnapshotRecord) -> None:
    write_record(run / HANG, record)


def read_hang(run: Path) -> SnapshotRecord | None:
    return read_record(run / HANG, SnapshotRecord, FORMAT) if (run / HANG).exists() else None


def was_stopped(run: Path) -> bool:
    """Whether --stop-if-hung has ended its job, or is ending it."""
    with contextlib.suppress(InputError, OSError):
        return (record := read_hang(run)) is not None and record.was_stopped
    return False


def write_ranks(run: Path, record: SnapshotRecord) -> None:
    write_record(run / LIVE / RANKS, record)


def read_ranks(run: Path) -> SnapshotRecord | None:
    """Where this wrapper's own ranks were when it last looked."""
    with contextlib.suppress(InputError):
        return read_record(run / LIVE / RANKS, SnapshotRecord, FORMAT)
    return None


def write_raised(run: Path, raised: list[Raised]) -> None:
    write_record(run / RAISED, _RaisedRecord(FORMAT, raised))


def read_raised(run: Path) -> list[Raised]:
    return read_record(run / RAISED, _RaisedRecord, FORMAT).raised if (run / RAISED).exists() else []


def open_asks(run: Path) -> None:
    """Only the job's owner can leave an ask there."""
    (run / LIVE / ASKS).mkdir(0o700, parents=True, exist_ok=True)


def leave_ask(run: Path) -> str:
    """Asks the wrapper where its ranks are, and returns the ask's name. Raises OSError."""
    name = secrets.token_hex(8)
    (run / LIVE / ASKS / name).touch()
    return name


def take_asks(run: Path) -> list[str]:
    names = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(run / LIVE / ASKS):
            os.unlink(entry.path)
            names.append(entry.name)
    return names
