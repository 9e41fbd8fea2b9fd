"""Joins faults that describe the same lost time. A cause takes over the cure of its effect, and so its cost."""

from __future__ import annotations

from dataclasses import replace

from ..core.finding_ids import FindingId
from ..replay.model import Replay
from ..replay.scenario import Scenario
from .causes.fallback import FINDING_OF_CAUSE
from .evidence import Evidence
from .faults import Cure, Fault
from .pricing import is_large

# Allgather explains a slow transfer when it makes up this share of it.
_EXPLAINING_SHARE = 0.8
# These notes would only distract from a job's death, or from a hang.
_ABOUT_SPEED = (FindingId.TRANSPORT_UNKNOWN, FindingId.THROUGHPUT_UNKNOWN)
_MAY_BE_THE_LINK = (FindingId.QUEUE_STALL, FindingId.SLOW_TRANSFER, FindingId.SLOW_PEER, FindingId.UNEXPLAINED_WAIT)
# With these, the job asks more of its link than it must.
_WASTE_THE_LINK = (FindingId.REPEATED_REDUCTION, FindingId.NO_OVERLAP, FindingId.TENSOR_ACROSS_HOSTS)


def merge_faults(faults: list[Fault], evidence: Evidence) -> list[Fault]:
    faults = without_repeated_causes(faults)
    has_died = any(fault.id is FindingId.JOB_FAILED and fault.severity == "critical" for fault in faults)
    if has_died or (_first(faults, FindingId.STALLED_RANK, FindingId.NO_PROGRESS) and not evidence.recording):
        faults = [fault for fault in faults if fault.id not in _ABOUT_SPEED]
    if evidence.replay:
        faults = _with_fallback_cause(faults, is_suspicion=evidence.transport.basis == "bandwidth")
        faults = _with_sparse_cause(_with_unused_path(faults), evidence.replay)
        faults = _without_wasted_transfers(faults, evidence.replay)
    return faults


def _first(faults: list[Fault], *ids: FindingId) -> Fault | None:
    return next((fault for name in ids for fault in faults if fault.id is name), None)


def _swapped(faults: list[Fault], old: Fault, new: Fault) -> list[Fault]:
    return [new if fault is old else fault for fault in faults]


def _slow_link(faults: list[Fault]) -> Fault | None:
    slow = _first(faults, FindingId.SLOW_TRANSFER)
    return slow if slow and slow.cause == "link" and not slow.caused_by else None


def without_repeated_causes(faults: list[Fault]) -> list[Fault]:
    """A fault that names its cause already says all that the cause's own fault would."""
    alarms = [fault for fault in faults if fault.severity != "note"]
    causes = {FINDING_OF_CAUSE[alarm.cause]: alarm for alarm in alarms if alarm.cause in FINDING_OF_CAUSE}
    named = {name: alarm for name, alarm in causes.items() if alarm.id != name}
    return [fault for fault in faults if fault.id not in named or not set(fault.hosts) <= set(named[fault.id].hosts)]


def _with_fallback_cause(faults: list[Fault], is_suspicion: bool) -> list[Fault]:
    """A fallback is never less than a warning: what is hidden today shows with a faster GPU or another host."""
    fallback, slow = _first(faults, FindingId.TCP_FALLBACK), _slow_link(faults)
    if fallback is None:
        return faults
    if slow is None or slow.cure is None:
        is_hidden = not _first(faults, *_MAY_BE_THE_LINK)
        return _swapped(faults, fallback, replace(fallback, severity="warning", is_hidden=is_hidden))
    cure = replace(slow.cure, is_suspicion=is_suspicion or fallback.severity != "critical")
    faults = _swapped(faults, fallback, replace(fallback, severity="warning", cure=cure))
    return _swapped(faults, slow, replace(slow, caused_by=fallback.id))


def _with_unused_path(faults: list[Fault]) -> list[Fault]:
    """A link is not full while the hosts have a faster one, or more of them."""
    unused, slow = _first(faults, FindingId.FASTER_INTERFACE, FindingId.IDLE_PORTS), _slow_link(faults)
    if not unused or not slow or not unused.cure:
        return faults
    return _swapped(faults, slow, replace(slow, caused_by=unused.id))


def _without_wasted_transfers(faults: list[Fault], replay: Replay) -> list[Fault]:
    """A sound link is charged only with what it would cost if the job used it well."""
    wastes, slow = [fault for fault in faults if fault.id in _WASTE_THE_LINK and fault.cure], _slow_link(faults)
    if not wastes or not slow or not slow.cure or slow.link_state == "lossy":
        return faults
    cured = Scenario()
    for cure in filter(None, (waste.cure for waste in wastes)):
        cured |= cure.scenario
    rest = Cure(slow.cure.scenario | replace(cured, groups=None), after=cured)
    effects = [fault for fault in faults if fault.caused_by is slow.id]
    others = [fault for fault in faults if fault is not slow and fault not in effects]
    if not is_large(replay.saved_ms(rest.scenario) - replay.saved_ms(cured), replay):
        return others
    left_after = [waste.id for waste in wastes]
    return others + [replace(fault, cure=rest, left_after=left_after) for fault in (slow, *effects)]


def _with_sparse_cause(faults: list[Fault], replay: Replay) -> list[Fault]:
    sparse, slow = _first(faults, FindingId.SPARSE_ALLGATHER), _slow_link(faults)
    if not sparse or not sparse.cure or not slow or not slow.cure:
        return faults
    if replay.saved_ms(sparse.cure.scenario) < _EXPLAINING_SHARE * replay.saved_ms(slow.cure.scenario):
        return faults
    faults = _swapped(faults, sparse, replace(sparse, cure=slow.cure))
    return _swapped(faults, slow, replace(slow, caused_by=sparse.id))
