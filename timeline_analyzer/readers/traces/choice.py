"""Picks one trace for each rank. A folder often holds several windows of one job, or several jobs."""

from __future__ import annotations

from collections import defaultdict
from itertools import count

from ...core.errors import InputError
from ...core.units import counted, format_names, natural_order
from .attempts import group_by_attempt
from .rank.reduction import Rank

NUMBERED_BY_DEVICE = "The files do not give their ranks, so those are numbered by their hosts and devices."


def choose_traces(traces: list[Rank]) -> tuple[dict[int, Rank], list[str]]:
    """The traces by their rank, and remarks on what was left out or assumed."""
    remarks = []
    if all(trace.number is None and trace.figures.device is not None for trace in traces):
        number_by_device(traces)
        if len(traces) > 1:
            remarks.append(NUMBERED_BY_DEVICE)
    elif any(trace.number is None for trace in traces):
        _number_by_order(traces)
        if len(traces) > 1:
            remarks.append("The traces do not give their ranks, so they are numbered in the order of their names.")

    usable = [trace for trace in traces if trace.is_whole.any() and len(trace.collectives)]
    world = max(usable or traces, key=_start_us).world
    of_the_job = [trace for trace in traces if trace.world == world]
    chosen = {_number(trace): trace for trace in of_the_job}
    if len(chosen) < len(of_the_job):
        chosen = max(group_by_attempt(of_the_job, _number, _start_us, _may_share_steps), key=_merit)

    taken = {id(trace) for trace in chosen.values()}
    if left_out := [trace.figures.file for trace in traces if id(trace) not in taken]:
        remarks.append(
            "The traces are of several windows or jobs. The latest window with the most ranks was read, "
            f"and {counted(len(left_out), 'file')} left out: {format_names(left_out, 3)}."
        )
    return dict(sorted(chosen.items())), remarks


def _start_us(trace: Rank) -> int:
    return trace.epoch_us + trace.begin_us


def _number(trace: Rank) -> int:
    return trace.number or 0


def _may_share_steps(one: Rank, other: Rank) -> bool:
    if not (one.is_numbered and other.is_numbered):
        return True
    return not set(one.marks.number.tolist()).isdisjoint(other.marks.number.tolist())


def _merit(window: dict[int, Rank]) -> tuple[int, int]:
    with_steps = sum(bool(len(trace.marks)) for trace in window.values())
    return with_steps, max(map(_start_us, window.values()))


def number_by_device(traces: list[Rank]) -> None:
    """Traces of one device that follow each other are of one rank. At the same time, they are of several."""
    taken: dict[tuple[str, int, int], list[Rank]] = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: (trace.figures.file, _start_us(trace))):
        device = trace.figures.host or "", trace.figures.device or 0
        sharer = next(n for n in count() if not any(_overlap(trace, other) for other in taken[(*device, n)]))
        taken[(*device, sharer)].append(trace)
    for number, place in enumerate(sorted(taken, key=lambda place: (natural_order(place[0]), place))):
        for trace in taken[place]:
            trace.number = number


def _overlap(one: Rank, other: Rank) -> bool:
    return max(_start_us(one), _start_us(other)) <= min(one.epoch_us + one.end_us, other.epoch_us + other.end_us)


def _number_by_order(traces: list[Rank]) -> None:
    if known := next((trace for trace in traces if trace.number is not None), None):
        unknown = next(trace for trace in traces if trace.number is None)
        raise InputError(
            f"{known.figures.file} gives its rank, but {unknown.figures.file} does not. If it is of the same job, "
            "put its rank in its name, as in rank3.json. If not, take it out of the folder"
        )
    for number, trace in enumerate(traces):
        trace.number = number
