"""Where a step's time goes: by phase, and by the role of each group."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from ...analysis import Analysis
from ...core.finding_ids import FindingId
from ...core.units import format_bytes, format_ms, format_names
from ...diagnosis.groups import GroupFigures
from ...diagnosis.pricing import WARNING_SHARE
from ...recording.profile import WORK_PHASES, Profile
from ..rendering.document import Block, Heading, Paragraph, Table
from ..rendering.pictures import PHASE_LABELS

_RANKS_SHOWN = 4


def breakdown(analysis: Analysis, detailed: bool) -> Iterator[Block]:
    steps = analysis.steps
    if not steps or not steps.breakdown_ms or not steps.mean_ms:
        return
    times_ms = {PHASE_LABELS[phase]: ms for phase, ms in steps.breakdown_ms.items()}
    if analysis.profile and steps.exposed_transfer_ms is not None:
        times_ms = _of_a_mean_rank(analysis.profile, steps.exposed_transfer_ms)
    phases, step_ms = sorted(times_ms.items(), key=lambda entry: -entry[1]), sum(times_ms.values())
    if detailed:
        yield Heading("Where the step's time goes")
        rows = [[phase, format_ms(ms), f"{ms / step_ms:.0%}"] for phase, ms in phases]
        yield Table(["phase", "time per step", "share"], rows, numeric=[1, 2])
        yield from map(Paragraph, _why_the_phases_differ(analysis))
        return
    shown = [(phase, ms) for phase, ms in phases if ms >= steps.mean_ms / 100]
    yield Paragraph("Time per step: " + ", ".join(f"{phase} {format_ms(ms)}" for phase, ms in shown) + ".")
    yield from map(Paragraph, _why_the_phases_differ(analysis))
    if analysis.tensors and any(finding.id == FindingId.SLOW_TRANSFER for finding in analysis.findings):
        top = analysis.tensors[0]
        name = top.name if len(top.name) <= 50 else f"...{top.name[-47:]}"
        yield Paragraph(
            f"The most transfer time goes to {name} ({format_bytes(top.bytes_per_step)}, "
            f"{format_ms(top.transfer_ms_per_step)})."
        )


def _of_a_mean_rank(profile: Profile, transfers_ms: float) -> dict[str, float]:
    """PyTorch has no negotiation and no queue of tensors. Its ranks work in phases, and wait."""
    times_ms = {phase: fmean((rank.phase_ms or {}).get(phase, 0) for rank in profile.ranks) for phase in WORK_PHASES}
    if not profile.shows_phases:
        times_ms = {"own work": sum(times_ms.values())}
    elif not profile.shows_forward:
        times_ms["input and forward"] = times_ms.pop("input") + times_ms.pop("forward")
    waiting_ms = fmean(rank.waiting_ms or 0 for rank in profile.ranks)
    transfers = "waiting for transfers or untraced ranks" if profile.missing_ranks else "waiting for transfers"
    return times_ms | {transfers: transfers_ms, "waiting for other ranks": max(waiting_ms - transfers_ms, 0)}


def _why_the_phases_differ(analysis: Analysis) -> Iterator[str]:
    """A phase's time is not its cost, which can look like a contradiction."""
    steps, ids = analysis.steps, {finding.id for finding in analysis.findings if finding.severity != "note"}
    if not steps or not steps.breakdown_ms or not steps.mean_ms or steps.lost_ms is None or analysis.profile:
        return
    large_ms = WARNING_SHARE * steps.mean_ms
    if steps.mean_ms - steps.breakdown_ms["outside"] - steps.lost_ms >= large_ms:
        yield "Some of this communication runs beside compute, so it costs less than it takes."
    if (
        steps.breakdown_ms["negotiation"] >= large_ms
        and FindingId.SLOW_TRANSFER in ids
        and FindingId.NEGOTIATION_DELAY not in ids
    ):
        yield "Negotiation also counts the wait for a rank that is still busy with the previous transfer."


def groups_table(analysis: Analysis, detailed: bool) -> Iterator[Block]:
    """A row for each role. A job with one data group needs none."""
    groups = analysis.groups or []
    if len({tuple(group.ranks) for group in groups}) < 2 and all(group.role in ("data", "unknown") for group in groups):
        return
    alike: dict[tuple[str, int | None], list[GroupFigures]] = {}
    for group in groups:
        alike.setdefault((group.role, group.size), []).append(group)
    if detailed:
        yield Heading("The groups")
    header = ["role", "groups", "ranks of the first", "bytes per step", "longest exposed time"]
    yield Table(header, [_row(siblings) for siblings in alike.values()], numeric=[1, 3, 4])


def _row(siblings: list[GroupFigures]) -> list[str]:
    first, sizes = siblings[0], [group.bytes_per_step for group in siblings if group.bytes_per_step is not None]
    return [
        first.role,
        f"{len(siblings):,}",
        format_names(first.ranks, _RANKS_SHOWN) or f"{first.size or 'some'} of them",
        format_bytes(fmean(sizes)) if sizes else "unknown",
        format_ms(max(group.exposed_ms for group in siblings)),
    ]
