"""The log shows ranks that may use only one core."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import format_ranks
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts = evidence.facts
    if lines := facts[Kind.ONE_CORE]:
        ranks = sorted({int(fact.value) for fact in lines})
        yield Fault(
            id=FindingId.BOUND_TO_ONE_CORE,
            severity="warning",
            facts=Words(
                summary=f"Only one core is open to {format_ranks(ranks)}. "
                "Training, input and Horovod's thread share it.",
                evidence=quotes(lines),
                advice="Add `--bind-to none` to mpirun, which otherwise binds to a core in jobs of one or two ranks.",
            ),
            ranks=ranks,
        )
