"""What the libraries themselves say of a running job that hangs: Horovod's negotiation, and NCCL's RAS."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from ...core.context import JobContext
from ...core.errors import InputError
from ...core.snapshot import Absence, Snapshot, joined
from ...store.live import timeline_so_far


class Libraries:
    """Each source is read once in a standstill. Their readers are imported only then."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._negotiations: list[Absence] | None = None
        self._ras: tuple[str, Snapshot] = "", Snapshot()

    def forget(self) -> None:
        self._negotiations = None

    def of_the_timeline(self, snapshot: Snapshot) -> list[Absence]:
        if self._negotiations is None and (timeline := timeline_so_far(self._run)):
            from ...diagnosis.hangs.horovod import absent_from
            from ...readers.horovod.job import read_recording

            self._negotiations = []
            with contextlib.suppress(InputError):
                recording = read_recording(timeline, JobContext(ranks=snapshot.world, is_running=True), None)
                self._negotiations = absent_from(recording.open_negotiations, snapshot.world)
        return self._negotiations or []

    def of_ras(self, text: str) -> Snapshot:
        """The job stands still, so one answer is enough."""
        if text != self._ras[0]:
            from ...logs.reader import GrowingLogs

            log = GrowingLogs()
            log.add("NCCL's RAS", f"{text}\n".encode())
            found = joined(log.facts().snapshots)
            absences = [replace(absence, is_certain=True) for absence in found.absences if absence.ranks]
            self._ras = text, replace(found, absences=absences)
        return self._ras[1]
