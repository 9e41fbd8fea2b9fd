"""The log has no throughput that we can read, but a line that looks like one."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, LogFacts, quotes
from ...evidence import Evidence
from ...faults import Fault, Words


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts = evidence.facts
    if not facts.throughput and not evidence.replay and not evidence.step_times and (flag := suggested_metric(facts)):
        yield Fault(
            id=FindingId.THROUGHPUT_UNKNOWN,
            facts=Words(
                summary="The log shows no throughput in a known form, but this line looks like one.",
                evidence=quotes(facts[Kind.RATE_LINE], 1),
                advice=f"If that is the rate of the training, add {flag}",
            ),
        )


def suggested_metric(facts: LogFacts) -> str | None:
    return next((f"--metric {shlex.quote(fact.value)}" for fact in facts[Kind.RATE_LINE]), None)
