"""Reads where a job's ranks were when it stood still, and which of them raised."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..core.findings import Finding, plain_note
from ..core.snapshot import Raised, Snapshot, joined
from .flight_recorder import read_dumps
from .inputs import Inputs


@dataclass(frozen=True)
class Standstill:
    snapshot: Snapshot | None = None
    raised: list[Raised] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)


def read_standstill(inputs: Inputs) -> Standstill:
    """What the wrapper saw says more than dumps do. A run folder with a damaged part still has the rest."""
    if not inputs.run_folders and not inputs.dumps:
        return Standstill()
    from ..store.hang import read_hang, read_raised

    try:
        records = [record for record in map(read_hang, inputs.run_folders) if record and record.verdict]
        raised = [one for folder in inputs.run_folders for one in read_raised(folder)]
        # Each host's wrapper has joined the others' ranks, as far as it could see them.
        # One that ended the job comes first, since the others may have seen their ranks fail of that.
        records.sort(key=lambda record: (record.was_stopped, record.time), reverse=True)
        snapshots = [record.snapshot() for record in records]
        if not snapshots and inputs.dumps and not (inputs.record and inputs.record.outcome.succeeded):
            snapshots = [read_dumps(inputs.dumps)]
    except InputError as error:
        if not inputs.run_folders:
            raise
        return Standstill(notes=[plain_note(FindingId.INCOMPLETE_RUN, f"{error}.")])
    return Standstill(joined(snapshots) if snapshots else None, raised)
