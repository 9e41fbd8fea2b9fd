"""Horovod could not open its timeline file."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts = evidence.facts
    if lines := facts[Kind.TIMELINE_UNWRITABLE]:
        yield Fault(
            id=FindingId.TIMELINE_NOT_WRITTEN,
            severity="warning",
            facts=Words(
                summary="Horovod could not open its timeline file, and ran without one.",
                evidence=quotes(lines),
                advice="Name a file, not a folder, in a folder that exists on rank 0's host; "
                "hvd-mpirun does this for you.",
                settings=Settings(env={"HOROVOD_TIMELINE": "/tmp/timeline.json"}),
            ),
        )
