"""The tables that we read of an export. It also holds its author's environment, and no query here touches that."""

from __future__ import annotations

import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...streams import text_of
from ..reader import PathLike

REPORTS = (".nsys-rep", ".qdrep")
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
COPIES = ("CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET")
_EXPORT = ("export", "--type", "sqlite", "--include-blobs=true")
# NVTX's kinds of range: pushed and popped, or started and ended.
_RANGES = "(59, 60)"


class Export:
    """Times are in microseconds from the start of the capture. A process is its id, or 0 where the table lacks one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = text_of
        self._connection = connection
        self._tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

    @property
    def is_of_nsight(self) -> bool:
        return "StringIds" in self._tables

    @property
    def host(self) -> str | None:
        return next((str(name) for (name,) in self._rows("TARGET_INFO_SYSTEM_ENV", "value", "name = 'Hostname'")), None)

    @property
    def epoch_us(self) -> int:
        return next((int(ns) // 1000 for (ns,) in self._rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")), 0)

    def devices(self) -> list[tuple[int, int]]:
        """Each process with each device on which it ran a kernel."""
        return sorted(self._rows(KERNELS, f"DISTINCT {self._process(KERNELS)}, deviceId"))

    def kernel_names(self) -> dict[int, str]:
        return dict(self._rows("StringIds", "id, value", f"id IN (SELECT demangledName FROM {KERNELS})"))

    def work(self, table: str, process: int, device: int) -> Iterator[Any]:
        """The begin, duration and correlation of each kernel or copy. Kernels add their stream and name's id."""
        more = ", streamId, demangledName" if table == KERNELS else ""
        chosen = f"{self._process(table)} = {process:d} AND deviceId = {device:d} AND end >= start"
        return self._rows(table, f"start / 1e3, (end - start) / 1e3, ifnull(correlationId, -1){more}", chosen)

    def calls(self, process: int) -> Iterator[Any]:
        """The begin, duration, correlation and thread of each call of CUDA."""
        columns = "start / 1e3, (end - start) / 1e3, correlationId, globalTid"
        return self._rows("CUPTI_ACTIVITY_KIND_RUNTIME", columns, f"{_of_threads(process)} AND correlationId NOT NULL")

    def ranges(self, process: int) -> Iterator[Any]:
        """The begin, end, thread, name and payload of each NVTX range."""
        payload = "CAST(binaryData AS BLOB)" if self._has("NVTX_EVENTS", "binaryData") else "NULL"
        name = "coalesce(text, (SELECT value FROM StringIds WHERE id = textId), '')"
        chosen = f"{_of_threads(process)} AND eventType IN {_RANGES} AND end >= start"
        return self._rows("NVTX_EVENTS", f"start / 1e3, end / 1e3, globalTid, {name}, {payload}", chosen)

    def payload_fields(self) -> Iterator[Any]:
        """The domain, schema, name and offset of each field."""
        return self._rows("NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId, schemaId, name, ifnull(offset, 0)")

    def _process(self, table: str) -> str:
        return "((globalPid >> 24) & 0xFFFFFF)" if self._has(table, "globalPid") else "0"

    def _has(self, table: str, column: str) -> bool:
        return any(row[1] == column for row in self._connection.execute(f"PRAGMA table_info({table})"))

    def _rows(self, table: str, columns: str, chosen: str = "1") -> Iterator[Any]:
        """An export lacks the tables that would be empty."""
        if table not in self._tables:
            return iter(())
        return self._connection.execute(f"SELECT {columns} FROM {table} WHERE {chosen}")


def _of_threads(process: int) -> str:
    return f"((globalTid >> 24) & 0xFFFFFF) = {process:d}" if process else "1"


@contextmanager
def opened(path: PathLike) -> Iterator[Export]:
    """A report is exported into a private folder, which is removed afterwards."""
    name = os.fspath(path)
    with ExitStack() as stack:
        database = Path(name)
        if name.endswith(REPORTS):
            database = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hvd-timeline-")), "export.sqlite")
            _export(name, database)
        try:
            address = f"{database.resolve().as_uri()}?mode=ro&immutable=1"  # a shared disk may have no locks
            yield Export(stack.enter_context(closing(sqlite3.connect(address, uri=True))))
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{name} is cut off or damaged: export it again") from error


def _export(report: str, database: Path) -> None:
    by_hand = f"`nsys {' '.join(_EXPORT)} REPORT`"
    nsys = shutil.which("nsys")
    if nsys is None:
        raise InputError(f"{report} can be read only through nsys, which is not on PATH: give the export of {by_hand}")
    command = [nsys, *_EXPORT, "--output", str(database), os.path.abspath(report)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if done.returncode or not database.exists():
        raise InputError(
            f"nsys could not export {report}. It may be damaged, or of a later release than {nsys}: {by_hand} says why"
        )
