"""Joins the events of each collective: the program's call, and the kernel or thread that carried it out."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import ALLREDUCE, REDUCESCATTER
from .device import Launches
from .messages import operation_of
from .spans import Span, Spans


@dataclass(frozen=True)
class Pair:
    called_us: int
    work: Span  # the wait for peers is part of it
    library: str
    events: list[Span]  # all of them, the most telling first
    call: Span | None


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
    return [*pairs, *_of_threads(spans.named["call"], on_threads, step_ends_us)], lost_us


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
    finders = [_Enclosing(named) for named in (enqueued, spans.named["details"], spans.named["call"])]
    for kernel, launch in zip(kernels, found.tolist(), strict=True):
        if launch < 0:
            continue
        launched_us = int(launches.begin_us[launch])
        library, details, call = (finder.at(launches.thread(launch), launched_us) for finder in finders)
        # RCCL's kernels all have one name, and NCCL's alltoall is named SendRecv. So the kernel's name counts last.
        events = [event for event in (library, details, call, kernel) if event]
        yield Pair(launched_us, kernel, "nccl", events, call)


def _has_one_rank(enqueued: Span, spans: Spans) -> bool:
    """A group of one rank needs no kernel."""
    details = spans.named["details"]
    index = bisect_right(details, enqueued.begin_us, key=lambda span: span.begin_us) - 1
    return index >= 0 and details[index].arguments.get("Group size") == 1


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
        call = queue.popleft() if queue else latest
        if call or not calls:
            called_us = call.begin_us if call else work.begin_us
            yield Pair(called_us, work, work.name.partition(":")[0], [work], call)


def _carried_out_as(name: str) -> int | None:
    operation = operation_of(name)
    return ALLREDUCE if operation == REDUCESCATTER else operation
