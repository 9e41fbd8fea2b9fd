"""Why a rank is late. Where the samples single a rank out, they also name one that the timeline hides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from statistics import median_high, median_low

from msgspec import Struct

from ...host_state.load import GpuLoad, HostLoad, RankLoad
from ..faults import Explanation

# A rank is singled out by a wait that exceeds the usual rank's by this share of the lateness, and of all time.
_SHARE_OF_LATENESS, _LEAST_SHARE = 0.4, 0.08
# Without the kernel's delay accounting, a wait for the disk is seen only when a sample falls into it.
_LEAST_WAIT_S = 2.5
_SLOW_CLOCK_SHARE, _THROTTLED_SHARE = 0.92, 0.3


class Reason(Struct, frozen=True):
    ranks: list[int]
    cause: str
    words: str  # the end of a sentence about one rank
    evidence: str
    advice: str

    def sentence_about(self, ranks: Sequence[int]) -> str:
        return f"{'It' if len(ranks) == 1 else 'Each'} {self.words}."


class _Wait(Struct, frozen=True):
    cause: str
    share: Callable[[RankLoad], float]
    words: str
    advice: str


_WAITS = (
    _Wait(
        "stopped",
        lambda rank: rank.stopped_share,
        "is stopped by a signal or a debugger",
        "Detach the debugger or the profiler, or let the process go on with `kill -CONT`.",
    ),
    _Wait(
        "disk",
        lambda rank: rank.disk_share,
        "waits for a disk or a file server",
        "Look at what it reads or writes (`iostat -x`, `nfsiostat`). Move its data to a faster disk, and write "
        "checkpoints in the background.",
    ),
    _Wait(
        "cores",
        lambda rank: rank.work_wait_share,
        "waits for a core",
        "Compare its CPU binding, its number of threads and its loader's workers with the other ranks'.",
    ),
)
_WORK = _Wait(
    "work",
    lambda rank: rank.main_cpu_cores,
    "computes on the CPU",
    "Look for work that only it has: larger batches, logging, evaluation (`py-spy top --pid PID`).",
)
_NO_REASON = "the hosts' samples show no rank that differs in its CPU use, its waits for a core or a disk, or its GPU"


def reason_for(load: Sequence[HostLoad], late_share: float, named: Sequence[int]) -> Reason | None:
    """Why these ranks are late by that share of a step. With none named, it also says which ranks are."""
    return next((reason for reason in reasons(load, late_share, named) if set(named) <= set(reason.ranks)), None)


def explain_lateness(
    load: Sequence[HostLoad], reason: Reason | None, ranks: Sequence[int], has_own_advice: bool
) -> Explanation | None:
    if reason is None:
        return Explanation(evidence=[_NO_REASON]) if sum(len(host.ranks) for host in load) >= 2 else None
    advice = "" if has_own_advice else f"{reason.advice} Network options will not help."
    return Explanation(reason.sentence_about(ranks), [reason.evidence], advice)


def reasons(load: Sequence[HostLoad], late_share: float, named: Sequence[int] = ()) -> Iterator[Reason]:
    """What singles a few ranks out, the surest first."""
    ranks = [rank for host in load for rank in host.ranks]
    if len(ranks) < 2:
        return
    least_share = max(_SHARE_OF_LATENESS * late_share, _LEAST_SHARE)
    for wait in _WAITS:
        by_chance = _LEAST_WAIT_S / min(host.sampled_s for host in load) if wait.cause == "disk" else 0
        yield from _standing_out(wait, ranks, max(least_share, by_chance))
    yield from _slow_gpus(load)
    # A rank that waits can spin. So of two ranks, the busier one may be the one that is on time.
    for reason in _standing_out(_WORK, ranks, least_share):
        if named or 2 * len(reason.ranks) < len(ranks):
            yield reason


def _standing_out(wait: _Wait, ranks: list[RankLoad], least_share: float) -> Iterator[Reason]:
    usual = median_low(map(wait.share, ranks))
    odd = sorted((rank for rank in ranks if wait.share(rank) - usual >= least_share), key=wait.share, reverse=True)
    if odd:
        share = min(wait.share(odd[0]), 1)
        line = f"rank {odd[0].rank} {wait.words} for {share:.0%} of the time; a usual rank for {min(usual, 1):.0%}"
        words = "has more to compute on the CPU" if wait is _WORK else wait.words
        yield Reason(sorted(rank.rank for rank in odd), wait.cause, words, line, wait.advice)


def _slow_gpus(load: Sequence[HostLoad]) -> Iterator[Reason]:
    """GPUs of different models have different clocks, so a low one counts only if the GPU says that it is throttled."""
    gpus = [
        (rank.rank, host.host, gpu)
        for host in load
        for rank in host.ranks
        for gpu in host.gpus
        if gpu.loaded_s and (gpu.index == rank.gpu or len(host.gpus) == 1)
    ]
    usual_mhz = median_high(gpu.clock_mhz for _, _, gpu in gpus) if gpus else 0
    slow = [entry for entry in gpus if entry[2].clock_mhz < _SLOW_CLOCK_SHARE * usual_mhz and throttle_of(entry[2])]
    if slow:
        _, host, gpu = min(slow, key=lambda entry: entry[2].clock_mhz)
        yield Reason(
            sorted(rank for rank, _, _ in slow),
            "gpu",
            f"has a GPU that is throttled by {throttle_of(gpu)}",
            f"under load, GPU {gpu.index} on {host} runs at {gpu.clock_mhz:,.0f} MHz; a usual one at {usual_mhz:,.0f}",
            "Check that GPU's cooling and its power limit: `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER`.",
        )


def throttle_of(gpu: GpuLoad) -> str | None:
    shares = {"heat": gpu.heat_share, "its hardware": gpu.hardware_slowdown_share, "its power cap": gpu.power_cap_share}
    return next((words for words, share in shares.items() if share >= _THROTTLED_SHARE), None)
