"""Logs that could not be read to their end, and logs that may not belong together."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import counted, format_names
from ....logs.facts import Damage
from ...evidence import Evidence
from ...faults import Fault, Words

_FILES_SHOWN = 4
_SLURM_OUTPUT = re.compile(r"slurm-(\d+)")
_WORDS = {
    Damage.UNREADABLE: "cannot be read",
    Damage.BINARY: "is a binary file",
    Damage.BROKEN_ARCHIVE: "is a compressed file that is cut off or damaged; what comes before that was read",
    Damage.CUT: "has no line break at its end, so it may be cut off",
    Damage.EMPTY: "is empty",
}


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts = evidence.facts
    is_all_empty = set(facts.damage.values()) == {Damage.EMPTY} and len(facts.damage) == len(facts.files)
    # Many ranks write nothing, and some jobs do.
    says_empty = is_all_empty and not evidence.recording and not evidence.hosts
    damaged = [
        f"{file} {words}"
        for kind, words in _WORDS.items()
        for file, damage in facts.damage.items()
        if damage is kind and (kind is not Damage.EMPTY or says_empty)
        if kind is not Damage.CUT or not evidence.context.is_running
    ]
    if damaged:
        summary = f"The log {damaged[0]}." if len(damaged) == 1 else f"{counted(len(damaged), 'log')} are not whole."
        yield Fault(
            id=FindingId.DAMAGED_LOG,
            facts=Words(
                summary=summary,
                evidence=damaged[:_FILES_SHOWN] if len(damaged) > 1 else [],
                advice="An error may be in the part that is missing. Copy the log again when the job has ended.",
            ),
        )
    jobs = sorted({job for file in facts.files for job in _SLURM_OUTPUT.findall(file)})
    if len(jobs) > 1:
        yield Fault(
            id=FindingId.SEVERAL_JOBS,
            facts=Words(
                summary=f"These logs were read as one job's, "
                f"but their names are those of Slurm jobs {format_names(jobs)}.",
                advice="Give the logs of one job at a time.",
            ),
        )
