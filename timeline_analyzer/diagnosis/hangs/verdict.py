"""Judges a snapshot: whether the job hangs or pauses, which ranks hold it up, and how sure that is."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from ...core.snapshot import Snapshot
from ...core.stacks import own_frame
from ..silence import SURELY_HUNG_S
from .calls import Kind, call_of, makes_calls
from .doing import Doing, doing_of
from .graph import Blame, Pattern, WaitGraph

# A wait counts from this long, and from this many usual steps.
SHORTEST_S, STEPS = 12.0, 8
# Ranks can reach the job's start far apart, as when they import from a slow file server.
_AT_THE_START_S = 45.0
# A culprit must have been seen for this long. One reading can fall into any short wait.
_SEEN_S = 7.0
# A pause is the job's own habit until it lasts this much longer than before.
PAUSE_FACTOR = 1.5
# Horovod's negotiation alone stays below this.
_TRANSFER_BYTES_PER_S = 2e6


@dataclass(frozen=True, kw_only=True)
class Verdict:
    snapshot: Snapshot
    graph: WaitGraph
    pattern: Pattern
    culprits: list[int] = field(default_factory=list)
    cause: str | None = None
    doings: dict[int | None, Doing] = field(default_factory=dict)  # of the culprits, or else of all that do not wait
    is_pause: bool = False  # a rank is at work
    is_sure: bool = False  # the job will not go on by itself

    @cached_property
    def waited_s(self) -> float | None:
        """The longest wait of a rank, or the time since the last progress if none waits."""
        quiet_s = self.snapshot.quiet_s
        if quiet_s is None or not self.graph.waits:
            return quiet_s
        return min(quiet_s, max(_waited_s(self.graph, rank, quiet_s) for rank in self.graph.waits))

    @property
    def library(self) -> str:
        """Through which the ranks communicate, for the words of a cure."""
        uses = {name for state in self.snapshot.ranks for name in state.uses}
        calls = [wait.call.kind for wait in self.graph.waits.values() if wait.call]
        if "horovod" in uses or Kind.HOROVOD in calls or any(one.is_negotiation for one in self.snapshot.absences):
            return "horovod"
        if any(state.mpi_call for state in self.snapshot.ranks):
            return "mpi4py"
        return "jax" if "jax" in uses and "torch" not in uses else "torch"

    @property
    def waits_for_hosts(self) -> bool:
        """Whether a launcher waits for the other hosts' launchers, before it starts any rank."""
        calls = [call_of(state) for state in self.snapshot.ranks if state.rank is None]
        return any(call and call.kind is Kind.START for call in calls)

    @property
    def is_hung(self) -> bool:
        """Whether --stop-if-hung may end the job. A rank that may be at work, or may get further, forbids that."""
        if self.is_sure or self.is_pause or self.pattern is Pattern.UNSEEN:
            return self.is_sure
        if not self.graph.waits and len(self.graph.states) < len(self.graph.everyone):
            return False  # these ranks may wait for the work of those that are not seen
        if self.doings or not self.graph.waits:
            is_stuck = [doing.cause and (doing.is_in_one_call or not doing.may_end) for doing in self.doings.values()]
            return self.waits_for_hosts or (bool(is_stuck) and all(is_stuck))
        return self.pattern is Pattern.TOGETHER and not self.graph.is_inside_frameworks


def _waited_s(graph: WaitGraph, rank: int, quiet_s: float) -> float:
    """A rank of a healthy job can be in a collective at every reading. So it must have been in one single call."""
    process, call = graph.states[rank].process if rank in graph.states else None, graph.waits[rank].call
    if process is None:
        return quiet_s
    may_poll = process.still_s is None or (call is not None and call.may_poll)
    has_stayed = len({own_frame(stack) for stack in process.stacks}) == 1 and process.seen_s >= _SEEN_S
    return quiet_s if may_poll and has_stayed else process.still_s or 0


def judge(snapshot: Snapshot, is_ending: bool = False) -> Verdict | None:
    """None if there is nothing to tell. A job that `is_ending` gives no more time, so a short wait is told too."""
    graph = WaitGraph(snapshot)
    verdict = _of_the_blame(snapshot, graph, graph.blame())
    if not snapshot.is_live:
        is_certain = not snapshot.absences or any(absence.is_certain for absence in snapshot.absences)
        return replace(verdict, is_sure=is_certain and not verdict.is_pause and bool(graph.waits or snapshot.absences))
    if verdict.is_pause and not (snapshot.has_steps or (graph.waits and not snapshot.has_output)):
        return None  # a job that prepares its data, or that has no steps and prints its progress
    if not graph.waits and not any(doing.pause for doing in verdict.doings.values()) and _all_make_calls(snapshot):
        return None  # it has only stopped recording
    may_be_starting = not snapshot.has_steps and not graph.waits and (snapshot.quiet_s or 0) < SURELY_HUNG_S
    if may_be_starting and any(doing.may_end or not doing.frames for doing in verdict.doings.values()):
        return None
    if not _has_lasted(verdict):
        return verdict if is_ending and verdict.culprits and _has_stood_still(verdict) else None
    if _is_habit(verdict):
        return None
    return replace(verdict, is_sure=_is_sure(verdict))


def _of_the_blame(snapshot: Snapshot, graph: WaitGraph, blame: Blame) -> Verdict:
    verdict = Verdict(snapshot=snapshot, graph=graph, pattern=blame.pattern, culprits=blame.culprits)
    if blame.pattern is Pattern.DIFFERENT:
        return replace(verdict, cause="different-tensors" if verdict.library == "horovod" else "different-collectives")
    if blame.pattern in (Pattern.CIRCLE, Pattern.LEFT_BEHIND):
        return replace(verdict, cause="deadlock" if blame.pattern is Pattern.CIRCLE else "device")

    shared = {(frame.file, frame.function) for wait in graph.waits.values() if wait.call for frame in wait.call.frames}
    # A process of unknown rank is not in the graph, so its own call decides.
    free = [state for state in snapshot.ranks if state.rank not in graph.waits]
    free = [state for state in free if state.rank is not None or not call_of(state)]
    doings = {state.rank: doing_of(state, shared) for state in free}
    doings |= dict.fromkeys(graph.silent, Doing("stopped", "does not answer, nor does anything else on that host"))
    doings |= dict.fromkeys(blame.left_behind, Doing("device", "is in a collective that its peers have finished"))
    is_working = any(doing.is_working for doing in doings.values())
    if blame.pattern is not Pattern.ABSENT or not blame.culprits:
        moves_data = snapshot.network_bytes_per_s >= _TRANSFER_BYTES_PER_S and not snapshot.stuck_connections
        is_pause = is_working or (blame.pattern is Pattern.TOGETHER and (moves_data or _computes(graph)))
        return replace(verdict, doings=doings, is_pause=is_pause)

    own = {rank: doings.get(rank) or doing_of(graph.states.get(rank), shared) for rank in blame.culprits}
    # A rank that sleeps while another one works may be waiting for that one's files.
    gone = [rank for rank, doing in own.items() if doing.cause in ("stopped", "exited", "device")]
    culprits = gone if gone and is_working else [rank for rank, doing in own.items() if doing.is_working == is_working]
    culprits = culprits or blame.culprits
    is_pause = is_working and not gone
    cause = own[culprits[0]].pause if is_pause else next(filter(None, (own[rank].cause for rank in culprits)), None)
    if _is_at_the_start(graph) and not is_pause and cause != "stopped":
        cause = "never-joined"
    return replace(
        verdict, culprits=culprits, cause=cause, doings={rank: own[rank] for rank in culprits}, is_pause=is_pause
    )


def _computes(graph: WaitGraph) -> bool:
    """Whether a rank keeps a core busy inside its framework, as TensorFlow does while it optimises a graph."""
    processes = [graph.states[rank].process for rank, wait in graph.waits.items() if wait.may_be_computing]
    return any(process and (process.busy_share or 0) >= 0.5 for process in processes)


def _all_make_calls(snapshot: Snapshot) -> bool:
    return bool(snapshot.ranks) and all(map(makes_calls, snapshot.ranks))


def _is_at_the_start(graph: WaitGraph) -> bool:
    return any(wait.call and wait.call.kind is Kind.START for wait in graph.waits.values())


def _has_stood_still(verdict: Verdict) -> bool:
    return (verdict.waited_s or 0) >= max(3, 3 * verdict.snapshot.usual_s)


def _has_lasted(verdict: Verdict) -> bool:
    snapshot, graph = verdict.snapshot, verdict.graph
    is_starting = _is_at_the_start(graph) or not (snapshot.has_steps or graph.waits)
    patience_s = _AT_THE_START_S if is_starting else max(SHORTEST_S, STEPS * snapshot.usual_s)
    processes = [state.process for state in snapshot.ranks if state.process and state.process.state != "ended"]
    return (verdict.waited_s or 0) >= patience_s and all(process.seen_s >= _SEEN_S for process in processes)


def _is_habit(verdict: Verdict) -> bool:
    places = {(doing.place.file, doing.place.function) for doing in verdict.doings.values() if doing.place}
    may_pause = all(doing.is_working or doing.may_end for doing in verdict.doings.values())
    return may_pause and any(
        (pause.file, pause.function) in places and (verdict.snapshot.quiet_s or 0) <= PAUSE_FACTOR * pause.seconds
        for pause in verdict.snapshot.earlier_pauses
    )


def _is_sure(verdict: Verdict) -> bool:
    if verdict.is_pause:
        return False
    if (verdict.waited_s or 0) >= SURELY_HUNG_S:
        return verdict.pattern is not Pattern.UNSEEN  # those ranks may be at work
    if verdict.pattern is Pattern.ABSENT:
        return any(doing.cause and not doing.may_end for doing in verdict.doings.values())
    if verdict.pattern is Pattern.TOGETHER:
        return bool(verdict.snapshot.stuck_connections)
    if verdict.pattern is Pattern.DIFFERENT:  # inside a framework, the culprit may only compute for long
        waits = [verdict.graph.waits[rank] for rank in verdict.culprits if rank in verdict.graph.waits]
        return not any(wait.may_be_computing for wait in waits)
    return verdict.pattern in (Pattern.CIRCLE, Pattern.LEFT_BEHIND)
