"""Late ranks whose host is the cause: all of its ranks compute more slowly than those of the other hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from msgspec import Struct

from ..core.finding_ids import FindingId
from ..core.units import format_names
from .evidence import Evidence
from .faults import Fault, Words
from .job import Job

# The samples give these reasons for a rank that is late in its compute. The others are of one process, or of a disk.
_OF_COMPUTE = ("gpu", "work")
_NOT_OF_COMPUTE = ("input", "disk", "stopped", "cores")
_SLOW_CLOCK_SHARE = 0.85
_ADVICE = (
    "Check that its batches are like the others'. `hvd-timeline doctor` compares the hosts' compute. "
    "Check its cooling, its power limit and its CPU governor, or run the job on other hosts. "
    "Network options will not help."
)


class SlowHost(Struct, frozen=True):
    hosts: Sequence[str]
    ranks_on_each: int
    clocks_mhz: tuple[float, float] | None  # of its CPU and of a usual one, if it is much lower
    has_reason: bool  # the samples show one, which another finding gives

    def words(self, job: Job) -> Words:
        is_one = len(self.hosts) == 1
        summary = f"{'Host' if is_one else 'Hosts'} {format_names(self.hosts)} "
        summary += f"{'computes' if is_one else 'compute'} more slowly than the other hosts"
        lines = []
        if self.clocks_mhz:
            lines.append("its CPU runs at {:,.0f} MHz; a usual host's at {:,.0f}".format(*self.clocks_mhz))
        if self.ranks_on_each > 1:
            lines.append(f"each of the {self.ranks_on_each} ranks there is late")
        if not lines and not self.has_reason:
            summary += f", or {'has' if is_one else 'have'} more work"
        return Words(f"{summary}.", lines, _ADVICE)


def with_slow_hosts(faults: list[Fault], evidence: Evidence) -> list[Fault]:
    """Puts each slow host before its late ranks, as their cause. A lack of cores is itself the cause."""
    ranks_on = Counter(evidence.host_of_rank.values())
    joined = []
    for fault in faults:
        if hosts := _slow_hosts(fault, ranks_on, evidence):
            facts = SlowHost(hosts, ranks_on[hosts[0]], _low_clock(hosts[0], evidence), fault.cause == "gpu")
            cause = "gpu" if facts.has_reason else "cpu-clock" if facts.clocks_mhz else None
            slow_host = replace(fault, id=FindingId.SLOW_HOST, facts=facts, cause=cause, hosts=hosts, explanation=None)
            joined += [slow_host, replace(fault, caused_by=FindingId.SLOW_HOST)]
        elif _starves_a_few_hosts(fault, ranks_on):
            facts = SlowHost(fault.hosts, ranks_on_each=1, clocks_mhz=None, has_reason=True)
            joined += [fault, replace(fault, id=FindingId.SLOW_HOST, facts=facts, caused_by=fault.id)]
        else:
            joined.append(fault)
    return joined


def _starves_a_few_hosts(fault: Fault, ranks_on: Counter[str]) -> bool:
    return fault.id is FindingId.CPU_STARVED and fault.price is not None and 2 * len(fault.hosts) < len(ranks_on)


def _slow_hosts(fault: Fault, ranks_on: Counter[str], evidence: Evidence) -> list[str]:
    """One late rank on one of two hosts says too little of its host."""
    if fault.id is not FindingId.NEGOTIATION_DELAY or fault.caused_by or fault.cause in _NOT_OF_COMPUTE:
        return []
    late_on = Counter(evidence.host_of_rank.get(rank, "") for rank in fault.ranks)
    is_of_whole_hosts = all(ranks_on[host] == count for host, count in late_on.items())
    if not late_on or not is_of_whole_hosts or len(late_on) == len(ranks_on):
        return []
    if evidence.context.rank0_on_one_core and 0 in fault.ranks:  # the recording itself may be the cause
        return []
    hosts = sorted(late_on)
    is_of_compute = fault.is_in_compute or fault.cause in _OF_COMPUTE or _low_clock(hosts[0], evidence)
    return hosts if min(late_on.values()) > 1 or (is_of_compute and len(ranks_on) > 2) else []


def _low_clock(host: str, evidence: Evidence) -> tuple[float, float] | None:
    clocks_mhz = {load.host: load.cpu_mhz for load in evidence.load if load.cpu_mhz}
    own_mhz = clocks_mhz.pop(host, None)
    if own_mhz and clocks_mhz and own_mhz < _SLOW_CLOCK_SHARE * median(clocks_mhz.values()):
        return own_mhz, median(clocks_mhz.values())
    return None
