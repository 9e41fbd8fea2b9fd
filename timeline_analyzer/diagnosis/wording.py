"""Makes each fault a finding. This is the last step, and the one that asks its facts for their words."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.finding_ids import FindingId
from ..core.findings import Finding
from ..core.settings import Settings
from ..core.units import counted, format_ms, format_names, format_ranks
from .faults import Explanation, Fault, Onset
from .job import Job

_OTHER_LINK_FIRST = "Use the hosts' other link first, and record again."
# For a slow link, by its cause.
_ADVICE_FOR_AN_EFFECT: dict[FindingId | None, str] = {
    FindingId.TCP_FALLBACK: "Fix the fallback to TCP first.",
    FindingId.FASTER_INTERFACE: _OTHER_LINK_FIRST,
    FindingId.IDLE_PORTS: _OTHER_LINK_FIRST,
}


def word(fault: Fault, job: Job | None = None) -> Finding:
    job = job or Job()
    words, price, onset = fault.words(job), fault.price, fault.onset
    explanation = fault.explanation or Explanation()
    hosts = list(fault.hosts or job.hosts_of(fault.ranks))
    is_end_known = job.is_numbered(onset.until_step and onset.until_step - 1)
    ending = "" if is_end_known else f"It ended at {onset.until_time}." if onset.until_time else "It ended later."
    summary = " ".join(filter(None, [words.summary, explanation.sentence, ending]))
    first, second = (explanation, words) if explanation.sentence else (words, explanation)
    evidence = [*first.evidence, *second.evidence, *_about_the_cost(fault), *_about_the_time(onset)]
    if hosts and not fault.hosts and format_names(hosts) not in summary:
        evidence.append(f"{format_ranks(fault.ranks)}: on {format_names(hosts)}")
    return Finding(
        id=fault.id,
        severity=fault.severity,
        summary=summary,
        evidence=evidence,
        advice=_ADVICE_FOR_AN_EFFECT.get(fault.caused_by) or explanation.advice or words.advice,
        settings=Settings() if explanation.advice else words.settings,
        cost_ms_per_step=fault.cost_ms_per_step,
        cost_range_ms=list(price.range_ms) if price and price.range_ms else None,
        cost_against_link_ms=price.against_link_ms if price else None,
        caused_by=fault.caused_by.value if fault.caused_by else None,
        cause=fault.cause,
        ranks=list(fault.ranks),
        hosts=hosts,
        from_step=onset.from_step if job.is_numbered(onset.from_step) else None,
        from_time=onset.from_time,
        until_step=onset.until_step if is_end_known else None,
        step_ms=onset.step_ms or (price.step_ms if price else None),
        link_state=fault.link_state,
        stacks=list(fault.stacks),
    )


def _about_the_cost(fault: Fault) -> Iterator[str]:
    if fault.price and fault.price.may_be_noise:
        yield "this cost varies much from step to step, and only a few steps were measured"
    if fault.left_after:
        yield f"this cost is what remains once {format_names(fault.left_after)} is cured"
    if fault.is_hidden:
        yield "in this recording, a faster link would hardly shorten the step"
    if lack := fault.lack_of_cores:
        yield f"up to {format_ms(lack.most_ms)} of this may come from the lack of cores on {format_names(lack.hosts)}"


def _about_the_time(onset: Onset) -> Iterator[str]:
    if onset.stretches > 1:
        yield f"it comes and goes: {counted(onset.steps, 'step')} in {onset.stretches} stretches"
    for other in onset.elsewhere:
        steps = f"steps {other.first_step:,} to {other.stop_step - 1:,}"
        yield f"in {steps}, it costs {format_ms(other.cost_ms)}" if other.cost_ms else f"it also shows in {steps}"
