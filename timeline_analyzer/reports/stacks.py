"""The report of `stacks`, and the stacks of a finding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from ..core.snapshot import Snapshot
from ..core.stacks import Frame, Stack, equal_stacks, own_frames
from ..core.units import counted, format_names
from .rendering.document import Block, Code, Document, Paragraph

SCHEMA = 1
_MOST_STACKS, _MOST_RANGES = 40, 12
# Of a run of library frames, the last is shown. Of the innermost run, this many are.
_INNERMOST_FRAMES = 3


def stacks_of(snapshot: Snapshot) -> list[Stack]:
    """The main threads' come first, and then those of the ranks' workers."""
    mains = equal_stacks((state.rank, state.process.frames) for state in snapshot.ranks if state.process)
    workers = ((state.rank, worker.frames) for state in snapshot.ranks for worker in state.workers)
    return mains + equal_stacks(workers, is_of_a_worker=True)


def _without_a_stack(snapshot: Snapshot) -> dict[str, list[int]]:
    why = {"stopped": "stopped", "ended": "ended"}
    reasons: dict[str, list[int]] = {}
    for state in snapshot.ranks:
        if state.rank is not None and state.process and (state.process.state in why or not state.process.frames):
            reasons.setdefault(why.get(state.process.state or "", "no answer"), []).append(state.rank)
    known = {state.rank for state in snapshot.ranks if state.process}
    if unseen := [rank for rank in range(snapshot.world or 0) if rank not in known]:
        reasons["not seen"] = unseen
    return reasons


def stacks_json(snapshot: Snapshot) -> dict[str, Any]:
    stacks = list(map(asdict, stacks_of(snapshot)))
    others = [{"state": reason, "ranks": ranks} for reason, ranks in _without_a_stack(snapshot).items()]
    return {"schema": SCHEMA, "stacks": stacks, "not_running_or_unseen": others}


def stacks_document(name: str, snapshot: Snapshot, remark: str | None) -> Document:
    blocks: list[Block] = [Paragraph(remark, strong=True)] if remark else []
    stacks = stacks_of(snapshot)
    hosts = {state.rank: state.host for state in snapshot.ranks}
    blocks += stack_blocks(stacks[:_MOST_STACKS], hosts)
    if rest := stacks[_MOST_STACKS:]:
        blocks.append(Paragraph(f"There are {counted(len(rest), 'more stack')}. --format json gives them all."))
    for reason, ranks in _without_a_stack(snapshot).items():
        blocks.append(Paragraph(f"{_in_ranges(ranks).capitalize()}: {reason}.", strong=True))
    return Document(f"hvd-timeline: {name}", blocks)


def stack_blocks(stacks: Sequence[Stack], hosts: dict[int | None, str]) -> Iterator[Block]:
    for stack in stacks:
        names = list(dict.fromkeys(filter(None, map(hosts.get, stack.ranks))))
        owners = _in_ranges(stack.ranks) if stack.ranks else "a process of unknown rank"
        title = f"Workers of {owners}" if stack.is_of_a_worker else owners.capitalize()
        yield Paragraph(f"{title}, on {format_names(names)}:" if names else f"{title}:", strong=True)
        yield Code("\n".join(_lines(stack.frames)))


def _in_ranges(ranks: Sequence[int]) -> str:
    """As in "ranks 0-6, 9"."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda entry: entry[1] - entry[0])]
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(ranges) > _MOST_RANGES:
        return f"ranks {', '.join(ranges[:_MOST_RANGES])}, ... ({len(ranks):,} in all)"
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {', '.join(ranges)}"


def _lines(frames: Sequence[Frame]) -> Iterator[str]:
    """The user's own frames are marked. The innermost is last, as in a traceback."""
    own = set(own_frames(frames))
    runs = [(is_own, list(run)) for is_own, run in groupby(frames, own.__contains__)]
    for place, (is_own, run) in enumerate(runs, 1):
        shown = run if is_own else run[-(_INNERMOST_FRAMES if place == len(runs) else 1) :]
        if len(run) - len(shown) == 1:
            shown = run
        elif len(run) > len(shown):
            yield f"  ... {len(run) - len(shown)} frames of libraries"
        for frame in shown:
            yield f"{'>' if is_own else ' '} {frame.file.rpartition('-packages/')[2]}:{frame.line} in {frame.function}"
