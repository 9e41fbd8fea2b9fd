"""Findings as the blocks that every report uses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ...core.finding_ids import FindingId
from ...core.findings import SEVERITIES, Finding
from ...core.units import format_ms, format_range_ms
from ...launchers.spelling import spell_settings
from ..rendering.document import Callout

# Notes whose summary says little alone.
_NEED_EVIDENCE = (
    FindingId.DAMAGED_TIMELINE,
    FindingId.DAMAGED_LOG,
    FindingId.LOGGED_ERROR,
    FindingId.NO_PROGRESS,
    FindingId.THROUGHPUT_UNKNOWN,
    FindingId.UNEXPLAINED_WAIT,
    FindingId.SLOW_TRANSFER,
    FindingId.PIPELINE_BUBBLE,
    FindingId.TIMELINE_DROPPED,
    FindingId.EARLIER_ATTEMPTS,
)


def finding_callout(finding: Finding, launcher: str | None = None) -> Callout:
    options = spell_settings(finding.settings, launcher) if finding.settings else ""
    return Callout(finding.severity, finding.summary, (), finding.evidence, finding.advice, options)


def group_callout(
    group: Sequence[Finding], step_ms: float | None, launcher: str | None, detailed: bool, is_one_step: bool = False
) -> Callout:
    """Findings with one cause read as one: the cause, what follows from it, and the cause's cure."""
    root, *effects = group
    evidence = list(dict.fromkeys(line for finding in group for line in finding.evidence))
    return replace(
        finding_callout(root, launcher),
        severity=min((finding.severity for finding in group), key=SEVERITIES.index),
        title=headline(root) + cost_in_words(root, step_ms, is_one_step),
        lines=[_as_a_result(effect, root) for effect in effects],
        evidence=evidence if detailed or root.severity != "note" or root.id in _NEED_EVIDENCE else [],
    )


def _as_a_result(effect: Finding, cause: Finding) -> str:
    sentence = effect.summary if _when(effect) == _when(cause) else headline(effect)
    return f"As a result, {sentence[0].lower()}{sentence[1:]}"


def headline(finding: Finding) -> str:
    return _when(finding) + finding.summary


def _when(finding: Finding) -> str:
    first, stop = finding.from_step, finding.until_step
    time = f" ({short_time(finding.from_time)})" if finding.from_time else ""
    if first is None and finding.from_time:
        return f"From {short_time(finding.from_time)} (step unknown): "
    if first is None:
        return "" if stop is None else f"Up to step {stop - 1:,}: "
    if stop == first + 1:
        return f"In step {first:,}{time}: "
    return f"From step {first:,}{time}: " if stop is None else f"From step {first:,}{time} to step {stop - 1:,}: "


def short_time(iso_time: str) -> str:
    return datetime.fromisoformat(iso_time).strftime("%Y-%m-%d %H:%M:%S")


def cost_in_words(finding: Finding, step_ms: float | None, is_one_step: bool = False) -> str:
    """`step_ms` is the whole run's, which counts unless the finding has a stretch of its own."""
    step_ms, cost_ms, limits_ms = finding.step_ms or step_ms, finding.cost_ms_per_step, finding.cost_range_ms
    if cost_ms is None or not step_ms:
        return ""
    if limits_ms and cost_ms < step_ms / 200:
        return f" This may cost up to {of_step(limits_ms[1], step_ms, is_one_step)}."
    doubt = f" The true cost may be {format_range_ms(*limits_ms)}." if limits_ms else ""
    return f" This costs {of_step(cost_ms, step_ms, is_one_step)}.{doubt}"


def of_step(ms: float, step_ms: float, is_one_step: bool = False) -> str:
    """`is_one_step` says that no other step was measured."""
    return f"{format_ms(ms)} of {'the' if is_one_step else 'each'} {format_ms(step_ms)} step ({ms / step_ms:.0%})"
