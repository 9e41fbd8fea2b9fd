"""Ranks that wait for a core. In a timeline that looks like a slow link, a late rank or a long cycle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.units import format_duration, format_names, format_ranks
from ...host_state.load import HostLoad
from ...replay.model import Replay
from ...replay.scenario import without
from ..evidence import Evidence
from ..faults import Fault, LackOfCores, Measured, Words
from ..job import Job
from ..kinds import kind_of
from ..level import Level
from ..pricing import NOTE_SHARE, WARNING_SHARE, priced
from .link_state import judge_link

# A host is starved if it may keep a rank off its cores for this share of the time.
_STARVED_SHARE = 0.15
# Hosts fare alike if their shares lie within this factor.
_ALIKE_FACTOR = 2
# From this share, a job's start takes at least twice as long as it should.
_STARVED_START_SHARE = 0.5
# A collective needs about this many turns of the library's polling thread on each rank, and so does a step's start.
_TURNS_A_COLLECTIVE = 5
# The samples' shares are rough.
_SLACK, _LEAST_RUNNING_SHARE = 1.3, 0.25
_LOOK_ALIKE: dict[FindingId, str] = {
    FindingId.SLOW_TRANSFER: "a slow link",
    FindingId.QUEUE_STALL: "a slow link",
    FindingId.SLOW_PEER: "a slow peer",
    FindingId.NEGOTIATION_DELAY: "a late rank",
    FindingId.UNEVEN_WORK: "uneven work",
    FindingId.LONG_CYCLE: "a long cycle",
    FindingId.UNFUSED: "too many small collectives",
    FindingId.SLOW_STEPS: "a few slow steps",
    FindingId.INPUT_BOUND: "a slow DataLoader",
    FindingId.LAUNCH_BOUND: "slow kernel launches",
    FindingId.UNEXPLAINED_WAIT: "",
    FindingId.SLOWDOWN: "",
}
_CAUSES = {
    "other-processes": (
        "other processes take the cores that the job needs",
        "See `top` there. End or move those processes, or give the job hosts of its own (Slurm: --exclusive).",
    ),
    "stolen": (
        "the hypervisor gives the job's cores to other virtual machines",
        "Move to an instance with dedicated cores. A burstable one may have used up its CPU credits.",
    ),
    "cpu-limit": (
        "a CPU limit holds the job back",
        "Raise the container's CPU limit, or start fewer threads and loader workers.",
    ),
}


class _Starved(Struct, frozen=True):
    host: HostLoad
    cause: str
    share: float  # of the time, by that cause
    least_share: float  # of the time, in which a rank's own work stood still
    most_share: float
    turn_wait_ms: float

    def may_cost_ms(self, step_ms: float, collectives: float) -> float:
        polling_ms = self.turn_wait_ms * _TURNS_A_COLLECTIVE * (collectives + 1)
        work_ms = (self.least_share + self.host.stolen_share) * step_ms
        return min(_SLACK * min(work_ms + polling_ms, self.most_share * step_ms), step_ms)


class Starvation(Struct, frozen=True):
    hosts: Sequence[_Starved]  # the worst comes first
    looks_like: Sequence[FindingId]

    def words(self, job: Job) -> Words:
        clause, advice = _CAUSES[self.hosts[0].cause]
        lines = [line for entry in self.hosts[:2] for line in _evidence(entry)]
        if looks := [words for words in dict.fromkeys(_LOOK_ALIKE[name] for name in self.looks_like) if words]:
            lines.append(f"the recording alone looks like {' and '.join(looks)}")
            advice += " Then record again: this fault can hide a real one of that kind."
        names = format_names([entry.host.host for entry in self.hosts])
        return Words(f"On {names}, {clause}.", lines, f"{advice} Network options will not help.")


def _starved(load: Sequence[HostLoad]) -> list[_Starved]:
    """The worst host comes first. A wait counts only as far as other processes' load accounts for it."""
    found = []
    for host in (host for host in load if host.ranks):
        longest = max(host.ranks, key=lambda rank: rank.wait_share)
        shares = {
            "other-processes": min(longest.wait_share, host.others_cores),
            "stolen": host.stolen_share,
            "cpu-limit": host.throttled_share,
        }
        cause = max(shares, key=shares.__getitem__)
        work_share = min(max(rank.work_wait_share for rank in host.ranks), host.others_cores)
        computing_share = min(max(rank.main_cpu_cores for rank in host.ranks), 1)  # a sleeping rank loses no core
        least_share = min(work_share + host.stolen_share * computing_share + host.throttled_share, 1)
        most_share = min(sum(shares.values()), 1)
        found.append(_Starved(host, cause, shares[cause], least_share, most_share, longest.turn_wait_ms))
    worst_share = max((entry.share for entry in found), default=0)
    if worst_share < _STARVED_SHARE:
        return []
    # A fixed limit must not part hosts that fare alike, or chance would single some of them out.
    found = [entry for entry in found if entry.share >= min(_STARVED_SHARE, worst_share / _ALIKE_FACTOR)]
    return sorted(found, key=lambda starved: -starved.least_share - starved.most_share)


def with_starvation(faults: list[Fault], evidence: Evidence, now: Level, usual: Level | None) -> list[Fault]:
    """`cpu-starved` takes the place of each finding that it can explain. Beside a larger one, both are named."""
    starved, replay = _starved(evidence.load), evidence.replay
    if not starved:
        return faults
    collectives = len(replay.table.own) / len(replay.table.steps) if replay else float("inf")
    most_ms = max(host.may_cost_ms(now.step_ms, collectives) for host in starved)
    alike = [fault for fault in faults if _may_be_false(fault, starved, evidence)]
    alone = {id(fault): priced(fault, replay) for fault in alike}  # were there no lack of cores
    # Where the counters show a link that could do more, each of its packets may have waited for a core.
    if any(fault.link_state for fault in alike):
        most_ms = max(most_ms, min(_SLACK * sum(host.most_share for host in starved), 1) * now.step_ms)
    replaced = [fault for fault in alike if (alone[id(fault)].cost_ms_per_step or 0) <= most_ms]
    replaced = [f for f in replaced if not f.caused_by or any(f.caused_by == other.id for other in replaced)]

    cost_ms = starved[0].least_share * now.step_ms
    if replay and replay.is_reliable:
        cost_ms = max(cost_ms, replay.saved_ms(without(*(part for f in replaced for part in kind_of(f).explains))))
    cost_ms = max([cost_ms, *(alone[id(fault)].cost_ms_per_step or 0 for fault in replaced)])
    if usual and not _starved(usual.load) and len(replaced) == len(alike):  # the job itself shows the cost
        cost_ms = now.step_ms - usual.step_ms
    most_ms = min(most_ms, now.step_ms - _lost_anyway_ms(faults, alike, replay))
    cost_ms = min(cost_ms, most_ms)
    if not replaced and not alike and cost_ms < NOTE_SHARE * now.step_ms:
        return faults

    fault = _fault(starved, [alone[id(other)] for other in replaced], cost_ms, most_ms, now.step_ms)
    if any(other.id == FindingId.SLOW_TRANSFER for other in replaced):  # then the interface is not what is slow
        replaced += [other for other in faults if other.cause == "below-its-rate"]
    is_slight = priced(fault, replay).severity == "note"
    kept = [
        replace(other, lack_of_cores=LackOfCores(fault.hosts, most_ms)) if other in alike else other
        for other in faults
        if other not in replaced and (other.id != FindingId.COMPUTE_BOUND or is_slight)
    ]
    return [*kept, fault]


def _lost_anyway_ms(faults: list[Fault], alike: list[Fault], replay: Replay | None) -> float:
    """Free cores cannot gain what a real fault takes, such as a late rank on another host.

    The samples would count that time too, since a rank that spins while it waits also waits for a core.
    """
    if replay is None:
        return 0.0
    real = [fault for fault in faults if fault.id in _LOOK_ALIKE and fault not in alike]
    return max((priced(fault, replay).cost_ms_per_step or 0.0 for fault in real), default=0.0)


def starved_start(load: Sequence[HostLoad]) -> Fault | None:
    """For a job that has not reached a step. With no step to lengthen, the fault has no cost."""
    starved = [entry for entry in _starved(load) if entry.least_share >= _STARVED_START_SHARE]
    if not starved:
        return None
    worst, names = starved[0], [entry.host.host for entry in starved]
    clause, advice = _CAUSES[worst.cause]
    stood_still = format_duration(worst.least_share * worst.host.sampled_s)
    lines = [f"on {names[0]}, a rank had no core for {stood_still} of {format_duration(worst.host.sampled_s)}"]
    return Fault(
        id=FindingId.CPU_STARVED,
        severity="warning",
        facts=Words(
            summary=f"On {format_names(names)}, {clause}. No step could be measured.",
            evidence=[*lines, *_evidence(worst)],
            advice=f"{advice} Then record again.",
        ),
        cause=worst.cause,
        ranks=sorted(rank.rank for entry in starved for rank in entry.host.ranks),
        hosts=names,
    )


def _may_be_false(fault: Fault, starved: list[_Starved], evidence: Evidence) -> bool:
    starved_ranks = {rank.rank for entry in starved for rank in entry.host.ranks}
    if fault.id not in _LOOK_ALIKE or not set(fault.ranks) <= starved_ranks:
        return False
    if fault.link_state and evidence.slow_paths:
        return False
    if fault.is_in_compute and _fares_like_most(fault.ranks, starved, evidence):
        return False
    if fault.id == FindingId.UNEVEN_WORK:
        return fault.cause is None
    if fault.id == FindingId.LONG_CYCLE:
        return "HOROVOD_CYCLE_TIME" not in evidence.context.settings.env
    if fault.id in (FindingId.SLOW_TRANSFER, FindingId.QUEUE_STALL) and evidence.replay:
        running_share = max(1 - starved[0].most_share, _LEAST_RUNNING_SHARE)
        link = judge_link(evidence.load, evidence.replay.table, running_share)
        return link is None or link.state == "underused"
    return fault.link_state is None


def _fares_like_most(ranks: Sequence[int], starved: list[_Starved], evidence: Evidence) -> bool:
    """A lack of cores that most hosts share does not explain why only these ranks compute slowly."""
    own = [entry for entry in starved if any(rank.rank in ranks for rank in entry.host.ranks)]
    worst_share = max((entry.share for entry in own), default=0)
    alike = [entry for entry in starved if entry not in own and _ALIKE_FACTOR * entry.share >= worst_share]
    return 2 * len(alike) > len(evidence.load)


def _fault(starved: list[_Starved], replaced: list[Fault], cost_ms: float, most_ms: float, step_ms: float) -> Fault:
    worst, names = starved[0], [entry.host.host for entry in starved]
    least_ms = min(worst.least_share * step_ms, cost_ms)
    is_wide = most_ms - least_ms >= WARNING_SHARE * step_ms
    return Fault(
        id=FindingId.CPU_STARVED,
        severity="warning" if any(fault.severity != "note" for fault in replaced) else "note",
        facts=Starvation(starved, [fault.id for fault in replaced]),
        measured=Measured(step_ms, step_ms - cost_ms, (step_ms - most_ms, step_ms - least_ms) if is_wide else None),
        cause=worst.cause,
        ranks=sorted(rank.rank for entry in starved for rank in entry.host.ranks),
        hosts=names,
    )


def _evidence(starved: _Starved) -> list[str]:
    host = starved.host
    if starved.cause == "stolen":
        return [f"on {host.host}, {host.stolen_share:.0%} of the cores' time is stolen"]
    if starved.cause == "cpu-limit":
        return [f"on {host.host}, the job's control group is throttled for {host.throttled_share:.0%} of the time"]
    longest = max(host.ranks, key=lambda rank: rank.wait_share)
    cores = "the core" if host.cores == 1 else f"the {host.cores} cores"
    return [
        f"on {host.host}, other processes put a load of {host.others_cores:.1f} on {cores} that the job may use"
        + (f"; the busiest is {host.busiest}" if host.busiest else ""),
        f"a thread of {format_ranks([longest.rank])} waits for a core for {longest.wait_share:.0%} of the time",
    ]
