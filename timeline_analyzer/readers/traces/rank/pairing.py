"""Joins the events of each collective: the program's call, and the kernel or thread that carried it out."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np

from ....recording.collective_kinds import ALLGATHER, ALLREDUCE, ALLTOALL, BARRIER, BROADCAST, REDUCESCATTER, SENDRECV
from .device import Launches
from .groups import MOST_RANKS
from .spans import Span, Spans, library_of_kernel

# The first word that a name holds counts. A rooted reduce or gather moves about as much as a broadcast.
_OPERATIONS = {
    "allreduce": ALLREDUCE,
    "reducescatter": REDUCESCATTER,
    "allgather": ALLGATHER,
    "alltoall": ALLTOALL,
    "barrier": BARRIER,
    "dispatch": ALLTOALL,
    "combine": ALLTOALL,
    "notify": ALLTOALL,
    "send": SENDRECV,
    "recv": SENDRECV,
    "broadcast": BROADCAST,
    "reduce": BROADCAST,
    "gather": BROADCAST,
    "scatter": BROADCAST,
}
_MOST_OVERTAKEN = 256


@dataclass(frozen=True)
class Pair:
    called_us: int
    work: Span  # the wait for peers is part of it
    library: str
    events: list[Span]  # all of them, the most telling first
    call: Span | None
    is_kernel: bool
    note: Span | None = None  # the recorder's, on a send or a receive


@lru_cache(maxsize=4096)
def operation_of(name: str) -> int | None:
    letters = name.replace("(anonymous namespace)", "").partition("(")[0].replace("_", "").lower()
    return next((operation for word, operation in _OPERATIONS.items() if word in letters), None)


def group_size(span: Span) -> int:
    """0 if the span does not give it. Before 2024, it was the last input of `record_param_comms`."""
    match span.arguments:
        case {"Group size": int(size)} if 0 < size <= MOST_RANKS:
            return size
        case {"Concrete Inputs": [*_, str(text)]} if span.name == "record_param_comms" and text.isdecimal():
            return int(text) if len(text) < 7 else 0
    return 0


def pair_events(spans: Spans, launches: Launches, step_ends_us: Sequence[int]) -> tuple[list[Pair], list[int]]:
    """The collectives, and the times of the calls whose work is not in the trace."""
    enqueued = [span for span in spans.named["library"] if span.name.startswith("nccl:")]
    on_threads = [span for span in spans.named["library"] if not span.name.startswith("nccl:")]
    pairs = list(_of_kernels(spans, enqueued, launches))
    with_kernel = {id(event) for pair in pairs for event in pair.events}
    # Several calls can share one kernel, which is launched after them. That is so for sends and for coalesced calls.
    lost_us = [
        span.begin_us
        for span in enqueued
        if id(span) not in with_kernel and span.name == "nccl:all_reduce" and not _has_one_rank(span, spans)
    ]
    on_cpu = _with_notes(list(_of_threads(spans.named["call"], on_threads, step_ends_us)), spans)
    return [*pairs, *on_cpu], lost_us


class _Enclosing:
    """Finds the span that a thread was in at some time. The spans of one thread must not nest."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._by_thread: dict[int | str, list[Span]] = defaultdict(list)
        for span in spans:
            self._by_thread[span.thread].append(span)

    def at(self, thread: int | str, time_us: int) -> Span | None:
        spans = self._by_thread[thread]
        index = bisect_right(spans, time_us, key=lambda span: span.begin_us) - 1
        return spans[index] if index >= 0 and time_us <= spans[index].end_us else None


def _of_kernels(spans: Spans, enqueued: list[Span], launches: Launches) -> Iterator[Pair]:
    """A kernel's own `External id` is not its operator's in older traces. So the way leads through its launch."""
    kernels = spans.named["kernel"]
    correlations = [kernel.arguments.get("correlation") for kernel in kernels]
    found = launches.find(
        np.array([number & 0xFFFF_FFFF if isinstance(number, int) else -1 for number in correlations])
    )
    launched = np.flatnonzero(found >= 0)
    finders = [_Enclosing(named) for named in (enqueued, spans.named["details"], spans.named["call"])]
    operators, batches = _Enclosing(spans.named["symmetric"]), _Batches(spans)
    for index in np.argsort(launches.begin_us[found[found >= 0]], kind="stable").tolist():
        kernel, launch = kernels[launched[index]], int(found[launched[index]])
        launched_us, thread = int(launches.begin_us[launch]), launches.thread(launch)
        name = library_of_kernel(kernel.name) or ""
        library, details, call = (finder.at(thread, launched_us) for finder in finders)
        batch = batches.take(thread, launched_us) if name == "nccl" else []
        if batch and call is None:
            bare = kernel._replace(arguments={})  # it has those of the batch as a whole
            yield from (Pair(own.begin_us, kernel, name, [*more, own, bare], own, True) for own, more in batch)
            continue
        # RCCL's kernels all have one name, and NCCL's alltoall is named SendRecv. So the kernel's name counts last.
        events = [event for event in (library, details, call, operators.at(thread, launched_us), kernel) if event]
        yield Pair(launched_us, kernel, name, events, call, True)


class _Batches:
    """`batch_isend_irecv` makes several calls, and then launches one kernel for all of them."""

    def __init__(self, spans: Spans) -> None:
        self._details = spans.named["details"]
        self._calls: dict[int | str, deque[Span]] = defaultdict(deque)
        for call in spans.sends:
            self._calls[call.thread].append(call)

    def take(self, thread: int | str, launched_us: int) -> list[tuple[Span, list[Span]]]:
        """The sends and receives since the last launch, each with its `record_param_comms`."""
        calls, batch = self._calls[thread], []
        while calls and calls[0].begin_us <= launched_us:
            call = calls.popleft()
            first = bisect_right(self._details, call.begin_us - 1, key=lambda span: span.begin_us)
            batch.append((call, [span for span in self._details[first : first + 1] if span.begin_us <= call.end_us]))
        return batch


def _has_one_rank(enqueued: Span, spans: Spans) -> bool:
    """A group of one rank needs no kernel."""
    details = spans.named["details"]
    index = bisect_right(details, enqueued.begin_us, key=lambda span: span.begin_us) - 1
    return index >= 0 and group_size(details[index]) == 1


def _of_threads(calls: list[Span], works: list[Span], step_ends_us: Sequence[int]) -> Iterator[Pair]:
    """Gloo's threads take the calls in order, but a call can wait unseen until one of them is free."""
    waiting: dict[tuple[int | None, int], deque[Span]] = defaultdict(deque)
    latest: Span | None = None
    unseen = deque(calls)
    for work in works:
        while unseen and unseen[0].begin_us <= work.begin_us:
            latest = unseen.popleft()
            waiting[_carried_out_as(latest.name), bisect_right(step_ends_us, latest.begin_us)].append(latest)
        # A call of this step comes first, so that a lost event spoils no other step.
        step, operation = bisect_right(step_ends_us, work.begin_us), _carried_out_as(work.name)
        queue = waiting[operation, step] or waiting[operation, step - 1]
        # One call can make several pieces of work, as a reduce-scatter of a list does.
        call = _take_call(queue, work) if queue and operation != SENDRECV else latest
        if call or not calls:
            called_us = call.begin_us if call else work.begin_us
            yield Pair(called_us, work, work.name.partition(":")[0], [work], call, False)


def _take_call(calls: deque[Span], work: Span) -> Span:
    """Each group has its own threads, so one group's work can overtake another's. The shapes then tell them apart."""
    match work.arguments:
        case {"Input Dims": [[_, *_] as shape]}:
            for index, call in enumerate(islice(calls, _MOST_OVERTAKEN)):
                if str(shape) in str(call.arguments.get("Input Dims")):
                    del calls[index]
                    return call
    return calls.popleft()


def _with_notes(pairs: list[Pair], spans: Spans) -> list[Pair]:
    """The recorder's note follows the call that it describes."""
    calls, notes = spans.sends, {}
    for note in spans.named["own-transfer"]:
        index = bisect_right(calls, note.begin_us, key=lambda call: call.begin_us) - 1
        if index >= 0:
            notes[id(calls[index])] = note
    return [replace(pair, note=notes[id(pair.call)]) if id(pair.call) in notes else pair for pair in pairs]


def _carried_out_as(name: str) -> int | None:
    operation = operation_of(name)
    return ALLREDUCE if operation == REDUCESCATTER else operation
