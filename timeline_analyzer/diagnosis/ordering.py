"""Puts findings in order: each cause is followed by its effects, and the most important group comes first."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.finding_ids import FindingId
from ..core.findings import SEVERITIES
from .faults import Fault, Found
from .kinds import kind_of

_PLACE_OF_ID = {name: place for place, name in enumerate(FindingId)}


def in_order(faults: Sequence[Fault]) -> list[Fault]:
    def with_effects(cause: Fault) -> list[Fault]:
        effects = [fault for fault in faults if fault.caused_by is cause.id]
        return [cause, *(fault for effect in effects for fault in with_effects(effect))]

    return by_importance([with_effects(fault) for fault in faults if not fault.caused_by])


def finding_groups(findings: Sequence[Found]) -> list[list[Found]]:
    """Each is a cause and its effects. The findings must be in order."""
    groups: list[list[Found]] = []
    for finding in findings:
        if finding.caused_by:
            groups[-1].append(finding)
        else:
            groups.append([finding])
    return groups


def gravity(group: Sequence[Found]) -> int:
    """0 for the gravest."""
    return min(SEVERITIES.index(finding.severity) for finding in group)


def by_importance(groups: Sequence[list[Fault]]) -> list[Fault]:
    def importance(group: list[Fault]) -> tuple[int, bool, bool, float, int]:
        cause = group[0]
        is_first_error, cost_ms = cause.id is FindingId.JOB_FAILED, cause.cost_ms_per_step or 0
        return gravity(group), not is_first_error, not kind_of(cause).is_fatal, -cost_ms, _PLACE_OF_ID[cause.id]

    return [fault for group in sorted(groups, key=importance) for fault in group]
