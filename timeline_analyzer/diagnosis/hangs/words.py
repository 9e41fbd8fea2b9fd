"""A verdict in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...core.finding_ids import FindingId
from ...core.stacks import Frame, Stack, equal_stacks, own_frame
from ...core.units import counted, format_bytes, format_duration, format_names, format_ranks
from ..faults import Fault, Words
from .cures import cure
from .graph import Pattern, Wait
from .verdict import Verdict

_MOST_LINES, _MOST_STACKS = 4, 20
_PLURALS = {"is": "are", "has": "have", "does": "do", "its": "their", "gets": "get", "writes": "write"}


def hang_fault(verdict: Verdict, known_hosts: Mapping[int, str] | None = None) -> Fault:
    snapshot = verdict.snapshot
    hosts = dict(known_hosts or {}) | {rank: host for host, ranks in snapshot.silent_hosts.items() for rank in ranks}
    hosts |= {rank: state.host for rank, state in verdict.graph.states.items() if state.host}
    named = [] if verdict.pattern is Pattern.UNSEEN else verdict.culprits
    is_a_hint = not snapshot.is_live and not verdict.is_sure and not verdict.graph.waits
    is_stall = (bool(named) or verdict.pattern is Pattern.ABSENT) and not verdict.is_pause and not is_a_hint
    return Fault(
        id=FindingId.STALLED_RANK if is_stall else FindingId.NO_PROGRESS,
        severity="critical" if verdict.is_sure else "note" if is_a_hint else "warning",
        facts=Words(
            " ".join(_Sentences(verdict, hosts).summary()),
            list(dict.fromkeys(evidence_lines(verdict))),
            cure(_name_of_the_cure(verdict), verdict.library),
        ),
        cause=verdict.cause,
        ranks=named,
        hosts=list(dict.fromkeys(hosts[rank] for rank in named if rank in hosts)),
        stacks=_stacks(verdict),
    )


def _name_of_the_cure(verdict: Verdict) -> str:
    first = next(iter(verdict.doings.values()), None)
    state = verdict.graph.states.get(verdict.culprits[0]) if verdict.culprits else None
    if verdict.is_pause:
        return "pause"
    if verdict.snapshot.absences and not any(absence.is_certain for absence in verdict.snapshot.absences):
        return "ask-again"
    if verdict.pattern is Pattern.ABSENT and not verdict.culprits:
        return "unnamed"
    if verdict.pattern is Pattern.UNSEEN:
        return "unseen"
    if verdict.pattern is Pattern.TOGETHER and verdict.graph.waits:
        return "network" if verdict.snapshot.stuck_connections or not verdict.graph.is_inside_frameworks else "unknown"
    if verdict.cause == "stopped" and not (state and state.process):
        return "silent"
    if state and state.process and state.process.error:
        return "raised"
    if first and first.waits_for_input:
        return "tf.data" if any("tensorflow/" in frame.file for frame in first.frames) else "input"
    if not verdict.culprits and verdict.waits_for_hosts:
        return "unstarted"
    return verdict.cause or ("absent" if verdict.culprits else "blocked" if first and first.cause else "unknown")


def _ranks_in_words(ranks: Sequence[int]) -> str:
    return f"ranks {ranks[0]} and {ranks[1]}" if len(ranks) == 2 else format_ranks(ranks)


def _at(frame: Frame | None) -> str:
    return f" at {frame}" if frame else ""


def _in_plural(words: str) -> str:
    """Only the first clause is about the ranks."""
    verb, *rest = words.split(" ")
    end = next((place for place, word in enumerate(rest) if word in ("whose", "which", "that", "nor")), len(rest))
    changed = [_PLURALS.get(word, word) for word in rest[:end]]
    return " ".join([_PLURALS.get(verb) or verb.replace("s,", ",").removesuffix("s"), *changed, *rest[end:]])


def _clause(ranks: Sequence[int], words: str) -> str:
    return words if len(ranks) == 1 else _in_plural(words)


class _Sentences:
    def __init__(self, verdict: Verdict, hosts: Mapping[int, str]) -> None:
        self._verdict, self._graph, self._hosts = verdict, verdict.graph, hosts

    def summary(self) -> Iterator[str]:
        verdict, pattern = self._verdict, self._verdict.pattern
        if pattern is Pattern.ABSENT and not verdict.culprits:
            absence = verdict.snapshot.absences[0]
            yield f"Some ranks have not joined {absence.operation}. {self._victims(of_whom='')}"
        elif pattern is Pattern.ABSENT:
            yield from self._doings()
            yield self._victims()
        elif pattern is Pattern.UNSEEN:
            yield f"{self._victims(of_whom='')} Nothing is known here of {format_ranks(verdict.culprits)}."
        elif pattern in (Pattern.TOGETHER, Pattern.NOBODY_WAITS):
            yield from self._without_a_culprit()
        else:
            yield from self._disagreement()
        if verdict.is_pause:
            yield "This looks like a pause, and not like a hang."
        elif pattern is Pattern.ABSENT and not verdict.is_sure and verdict.snapshot.is_live:
            yield "That may still end by itself."

    def _subject(self, ranks: Sequence[int]) -> str:
        hosts = list(dict.fromkeys(self._hosts[rank] for rank in ranks if rank in self._hosts))
        return _ranks_in_words(ranks).capitalize() + (f", on {format_names(hosts)}," if hosts else "")

    def _doings(self) -> Iterator[str]:
        alike: dict[tuple[str, Frame | None], list[int]] = defaultdict(list)
        for rank, doing in self._verdict.doings.items():
            alike[doing.words, doing.place] += [] if rank is None else [rank]
        for (words, place), ranks in list(alike.items())[:2]:
            if self._verdict.cause == "never-joined":
                yield f"{self._subject(ranks)} {_clause(ranks, 'has not reached')} the job's start."
                yield f"{'It' if len(ranks) == 1 else 'Each'} {words or 'is not running'}{_at(place)}."
            elif not ranks:
                yield f"A process {words.rstrip(',')}{_at(place)}."
            else:
                words = _clause(ranks, words or self._absence_of(ranks))
                yield f"{self._subject(ranks)} {words if place else words.rstrip(',')}{_at(place)}."
        if len(alike) > 2:
            yield f"Another {sum(map(len, list(alike.values())[2:])):,} are elsewhere in their own code."

    def _absence_of(self, ranks: Sequence[int]) -> str:
        absence = next((one for one in self._verdict.snapshot.absences if ranks[0] in one.ranks), None)
        if absence:
            return absence.words or f"has not joined {absence.operation}"
        return "has no unfinished collective, and does not begin the next one"

    def _victims(self, of_whom: str | None = None) -> str:
        verdict = self._verdict
        victims = [rank for rank in self._graph.waits if rank not in verdict.culprits]
        if of_whom is None:
            of_whom = " for it" if len(verdict.culprits) == 1 else " for them"
        if not victims:
            return f"The others wait{of_whom}." if verdict.is_sure else "The others may wait."
        subject = _ranks_in_words(victims).capitalize() if len(victims) <= 3 else f"{len(victims):,} other ranks"
        places = {self._graph.waits[rank].words for rank in victims}
        where = f" in {places.pop()}" if len(places) == 1 else ", directly or through other ranks" * bool(of_whom)
        if verdict.waited_s is None:
            return f"{subject} {_clause(victims, 'waits')}{of_whom}{where}."
        since = f" for {format_duration(round(verdict.waited_s))}"
        return f"{subject} {_clause(victims, 'has')} waited{of_whom}{since}{where}."

    def _disagreement(self) -> Iterator[str]:
        verdict, ranks = self._verdict, self._verdict.culprits
        waits = [self._graph.waits[rank] for rank in ranks if rank in self._graph.waits]
        places = {_place_of(wait) for wait in waits}
        where = (
            f"{waits[0].words}{_at(places.pop())}" if len({wait.words for wait in waits}) == len(places) == 1 else ""
        )
        if verdict.pattern is Pattern.CIRCLE:
            lines = {_place_of(wait) for wait in waits}
            yield f"{self._subject(ranks)} wait for each other{_at(lines.pop()) if len(lines) == 1 else ''}."
        elif verdict.pattern is Pattern.LEFT_BEHIND:
            yield f"{self._subject(ranks)} {_clause(ranks, 'is')} still in {where or 'a collective'}."
            yield (
                "Their peers have finished it, so suspect the GPU."
                if len(ranks) > 1
                else "Its peers have finished it, so suspect its GPU."
            )
        else:
            what = (
                "submit different tensors" if verdict.cause == "different-tensors" else "are in different collectives"
            )
            yield f"The ranks {what}, so each waits for the others."
            if len(ranks) < len(self._graph.waits) or not self._graph.waits:
                place = f", in {where}" if where else ""
                yield f"{self._subject(ranks)} {_clause(ranks, 'differs')} from the rest{place}."
        if verdict.waited_s is not None:
            yield f"The job has stood still for {format_duration(round(verdict.waited_s))}."

    def _without_a_culprit(self) -> Iterator[str]:
        verdict, waits = self._verdict, self._graph.waits
        if verdict.snapshot.quiet_s is not None:
            yield f"The job has made no progress for {format_duration(round(verdict.snapshot.quiet_s))}."
        if waits:
            places = {(wait.words, _place_of(wait)) for wait in waits.values()}
            words, place = min(places, key=str)
            where = f"in {words}{_at(place)}" if len(places) == 1 else "for each other's data"
            if self._graph.is_inside_frameworks:
                yield f"All ranks are inside {words}, and none is shown to be missing."
            else:
                count = "All" if len(waits) == len(self._graph.everyone) else f"{len(waits):,}"
                yield f"{count} ranks wait {where}, and none is missing."
        elif verdict.waits_for_hosts:
            yield "The launcher waits in PyTorch's rendezvous for the other hosts."
        if verdict.snapshot.stuck_connections:
            yield "Their packets get no answer."
        if any(doing.words for doing in verdict.doings.values()):
            yield from self._doings()
        elif not waits and not verdict.snapshot.is_live:
            has_stacks = any(state.process for state in verdict.snapshot.ranks)
            yield (
                "The stacks show no rank outside a collective."
                if has_stacks
                else "No rank has an unfinished collective."
            )
        if not waits and not verdict.snapshot.is_live and any(doing.words for doing in verdict.doings.values()):
            yield "That is no collective. So if the job hangs, the other ranks may wait for it."


def _place_of(wait: Wait) -> Frame | None:
    return own_frame(wait.call.frames) if wait.call else None


def evidence_lines(verdict: Verdict) -> Iterator[str]:
    snapshot, graph = verdict.snapshot, verdict.graph
    yield from (quote for absence in snapshot.absences[:_MOST_LINES] for quote in absence.quotes)
    for rank in verdict.culprits[:_MOST_LINES]:
        state, doing = graph.states.get(rank), verdict.doings.get(rank)
        if state and state.process and state.process.pid:
            function = (
                f", in {doing.place.function}()" if doing and doing.place and "<" not in doing.place.function else ""
            )
            busy = None if state.process.state in ("stopped", "ended") else state.process.busy_share
            load = "" if busy is None else f"; its main thread is busy for {busy:.0%} of the time"
            yield f"rank {rank} is process {state.process.pid}{function}{load}"
    yield from _waits_in_words(verdict)
    for connection in snapshot.stuck_connections[:_MOST_LINES]:
        unsent = format_bytes(connection.unsent_bytes)
        yield f"TCP from {connection.host} to {connection.peer} holds {unsent}, after {connection.tries} failed tries"
    if verdict.pattern is Pattern.TOGETHER and snapshot.is_live:
        yield f"the busiest host now receives {format_bytes(snapshot.network_bytes_per_s)} a second"
    if not graph.waits or any(state.rank is None for state in snapshot.ranks):
        yield from (f"{_owners(stack)}: {_inner_frames(stack)}" for stack in _stacks(verdict)[:_MOST_LINES])
    yield from snapshot.remarks


def _owners(stack: Stack) -> str:
    return format_ranks(stack.ranks) if stack.ranks else "a process"


def _inner_frames(stack: Stack) -> str:
    own, innermost = own_frame(stack.frames), stack.frames[-1]
    called = f"{innermost.function} at {innermost}"
    return called if own in (None, innermost) or own is None else f"{own.function} at {own} calls {called}"


def _waits_in_words(verdict: Verdict) -> Iterator[str]:
    """Those of the culprits first, and then the most common."""
    alike: dict[str, list[int]] = defaultdict(list)
    for rank, wait in sorted(verdict.graph.waits.items()):
        elements = wait.operation.elements if wait.operation and verdict.pattern is Pattern.DIFFERENT else None
        size = f", with {counted(elements, 'element')}" if elements else ""
        alike[f"{wait.words}{_at(_place_of(wait))}{size}"].append(rank)
    culprits = set(verdict.culprits)
    order = sorted(alike.items(), key=lambda entry: (culprits.isdisjoint(entry[1]), -len(entry[1])))
    for where, ranks in order[:_MOST_LINES]:
        yield f"{format_ranks(ranks)} {_clause(ranks, 'waits')} in {where}"
    if rest := order[_MOST_LINES:]:
        yield f"{counted(sum(len(ranks) for _, ranks in rest), 'more rank')} in {counted(len(rest), 'other operation')}"


def _stacks(verdict: Verdict) -> list[Stack]:
    """The line that is at fault comes first, then the culprits' main threads, then the other ranks."""
    doings, culprits = verdict.doings.items(), set(verdict.culprits)
    workers = equal_stacks(((rank, doing.frames) for rank, doing in doings if doing.is_in_a_worker), True)
    at_fault = equal_stacks((rank, doing.frames) for rank, doing in doings if not doing.is_in_a_worker)
    shown = {(rank, tuple(stack.frames)) for stack in at_fault for rank in stack.ranks or [None]}  # type: ignore[list-item]
    mains = [(state.rank, state.process.frames) for state in verdict.snapshot.ranks if state.process]
    mains = [entry for entry in mains if entry not in shown]
    of_culprits = equal_stacks(entry for entry in mains if entry[0] in culprits)
    others = equal_stacks(entry for entry in mains if entry[0] not in culprits)
    return [*workers, *at_fault, *of_culprits, *reversed(others)][:_MOST_STACKS]
