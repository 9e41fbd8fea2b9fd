"""Reads the step times that the recorder counts, with the profiler on and off. `payloads/recorder/` writes them."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np

from ...core.stacks import Frame
from ...core.units import format_ranks
from ...recording.history import StepHistory, counted_steps
from ...recording.phases import WORK
from ...recording.profile import Compilation
from ...recording.script import Script
from ...recording.step_times import Starts, StepTimes
from ...recording.steps import Steps
from ...streams import Source
from ..reader import PathLike
from ..traces.attempts import group_by_attempt
from .phase_rows import WARM_UP_STEPS

# With fewer steps of either kind than this, their difference would be mostly noise.
_FEWEST_COMPARED = 3
# Larger figures come from damage.
_LARGEST = 1e12
# Up to this many steps on each side are compared with the profiled ones. Steps further away may be of another level.
_NEAR_STEPS = 50
# The steps after the window count as slower from this many on, from this factor, and by this many of their median
# deviations. Four of those are 2.7 standard deviations.
_FEWEST_LATER, _SLOWER_FACTOR, _SLOWER_DEVIATIONS = 5, 1.05, 4
# A rank's log with less than this share of the job's steps has stopped early.
_WHOLE_SHARE = 0.9
# Beside the pauses that the recorder times, the profiler may need this long to set itself up in a step.
_UNTIMED_SWITCH_S = 1
# A killed rank can leave half a line, so its last step may be in an earlier one.
_LAST_PLAIN_LINES = 3
_ENDING = re.compile(r"(?:\.from-\d+)?\.(?:steps|json|xplane\.pb|phases|recent)(?:\.[a-z0-9]+)?$")


class _Header(msgspec.Struct, tag="header", tag_field="is"):
    rank: int
    world: int
    host: str
    torch: str | None
    time: float
    backend: str | None = None


class _Steps(msgspec.Struct, tag="steps", tag_field="is"):
    """One step, or in a long job several together."""

    last: int
    count: int
    seconds: float
    state: str  # "plain", "profiled", "disturbed" by the profiler's start or end, or of JAX "compiled" or "unfinished"
    time: float | None = None  # of day, at its end


class _Pause(msgspec.Struct, tag="pause", tag_field="is"):
    seconds: float


class _Compiled(msgspec.Struct, tag="compiled", tag_field="is"):
    step: int
    seconds: float
    function: str


class _Problem(msgspec.Struct, tag="problem", tag_field="is"):
    text: str


class _Libraries(msgspec.Struct, tag="libraries", tag_field="is"):
    names: list[str]


class _Place(msgspec.Struct, tag="place", tag_field="is"):
    """A line of the user's at which a checkpoint or an evaluation began."""

    of: str
    file: str
    line: int


class _Group(msgspec.Struct, tag="group", tag_field="is"):
    """They come in the order of the waits in a row of phases."""

    name: str


class _Script(msgspec.Struct, tag="script", tag_field="is"):
    script: Script


_Entry = _Header | _Steps | _Pause | _Compiled | _Problem | _Libraries | _Place | _Group | _Script
_decode = msgspec.json.Decoder(_Entry).decode


@dataclass
class RankLog:
    """What is kept of every rank's log. It does not grow with the job's steps."""

    path: Path
    header: _Header
    last: int = 1  # the number of its last step
    states: dict[int, str] = field(default_factory=dict)  # of the steps that are not plain
    pause_s: float = 0
    problems: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    places: dict[int, Frame] = field(default_factory=dict)  # the first for each phase
    groups: list[str] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    script: Script | None = None
    ended: float | None = None  # the time of day of its last step's end

    @property
    def stem(self) -> str:
        """The name of its file, and of its trace's, without their endings."""
        return stem_of(self.path)


class Attempt(NamedTuple):
    step_times: StepTimes | None
    history: StepHistory | None
    other_traces: list[PathLike]  # those that other attempts, or other jobs, wrote
    logs: Mapping[int, RankLog] = {}  # by rank
    others: Sequence[RankLog] = ()  # one for each other attempt


def read_step_logs(paths: Sequence[Path], traces: Sequence[PathLike] = ()) -> Attempt:
    """Reads one attempt of a job that was restarted. Of a script that ran several jobs, it reads the largest."""
    # Of two copies of one log, the later path counts.
    logs = list({(log.stem, log.header.time): log for log in filter(None, map(_read, paths))}.values())
    if not logs:
        return Attempt(None, None, [])
    attempts = _attempts(logs)
    by_rank = _chosen_attempt(attempts, {stem_of(trace) for trace in traces})
    other_stems = {log.stem for log in logs} - {log.stem for log in by_rank.values()}
    other_traces = [trace for trace in traces if stem_of(trace) in other_stems]

    most_steps = max(log.last for log in by_rank.values())
    first = next(log for log in by_rank.values() if log.last >= _WHOLE_SHARE * most_steps)
    entries = _with_states_of_all(first, list(by_rank.values()))
    step_times = _counted(first, entries, by_rank)
    history = _history([_with_the_jobs_own_pause(entry, step_times) for entry in entries])
    others = [max(attempt.values(), key=lambda log: log.last) for attempt in attempts if attempt is not by_rank]
    return Attempt(step_times, history, other_traces, by_rank, others)


def starts_of(attempt: Attempt) -> Starts | None:
    own = next(iter(attempt.logs.values()), None)
    others_s = [(log.header.time, log.ended or log.header.time) for log in attempt.others]
    return Starts(own.header.time, others_s) if own else None


def stem_of(path: PathLike) -> str:
    return _ENDING.sub("", os.path.basename(path))


def _attempts(logs: list[RankLog]) -> list[dict[int, RankLog]]:
    world = max(log.header.world for log in logs)
    of_the_job = [log for log in logs if log.header.world == world]
    return group_by_attempt(of_the_job, lambda log: log.header.rank, lambda log: log.header.time)


def _chosen_attempt(attempts: list[dict[int, RankLog]], traced: set[str]) -> dict[int, RankLog]:
    """The last one. But one that died early, with no trace, gives way to the last that has a trace."""
    with_traces = [attempt for attempt in attempts if any(log.stem in traced for log in attempt.values())]
    candidates = [*with_traces[-1:], attempts[-1]]
    return max(candidates, key=lambda attempt: max(log.last for log in attempt.values()))


def _with_states_of_all(first: RankLog, logs: list[RankLog]) -> list[_Steps]:
    """Ranks wait for each other. So one rank's profiler also changes the steps of a rank that has none."""
    profiled, disturbed = (
        {step for log in logs for step, its_state in log.states.items() if its_state == state}
        for state in ("profiled", "disturbed")
    )
    if first.header.backend != "gloo":  # a CPU that runs ahead of its GPU may notice a wait one step later
        disturbed |= {last + 1 for last in disturbed} - profiled
    states = dict.fromkeys(profiled, "profiled") | dict.fromkeys(disturbed, "disturbed")
    return [
        msgspec.structs.replace(entry, state=states[entry.last]) if entry.last in states else entry
        for entry in _all_steps(first)
    ]


def _with_the_jobs_own_pause(entry: _Steps, step_times: StepTimes) -> _Steps:
    """A step at the window's edge is left out, unless it holds a long pause that the profiler cannot explain."""
    own_s = entry.seconds - step_times.pause_ms / 1e3
    usual_s = (step_times.median_step_ms or math.inf) / 1e3 * (1 + max(step_times.overhead or 0, 0))
    if entry.state == "disturbed" and own_s > 2 * usual_s + _UNTIMED_SWITCH_S:
        return msgspec.structs.replace(entry, seconds=own_s, state="profiled")
    return entry


def _counted(first: RankLog, entries: list[_Steps], by_rank: dict[int, RankLog]) -> StepTimes:
    warm = [entry for entry in entries if entry.last > WARM_UP_STEPS]
    plain, profiled = ([entry for entry in warm if entry.state == state] for state in ("plain", "profiled"))
    opened = next((entry.last for entry in entries if entry.state in ("profiled", "disturbed")), None)
    closed = next((entry.last for entry in plain if opened and entry.last > opened), math.inf)
    profiled = [entry for entry in profiled if entry.last < closed]  # a later window may be of another level
    before = [entry for entry in plain if opened and entry.last < opened][-_NEAR_STEPS:]
    after = [entry for entry in plain if opened and entry.last > opened][:_NEAR_STEPS]
    is_slower_after = _is_clearly_slower(after, before)
    unprofiled = before if is_slower_after else before + after
    is_comparable = min(len(unprofiled), len(profiled)) >= _FEWEST_COMPARED
    return StepTimes(
        ranks=first.header.world,
        hosts={rank: log.header.host for rank, log in by_rank.items()},
        backend=first.header.backend,
        torch=first.header.torch,
        steps=first.last,
        step_ms=1e3 * sum(entry.seconds for entry in plain) / sum(entry.count for entry in plain) if plain else None,
        profiled_steps=sum(entry.count for entry in entries if entry.state == "profiled"),
        overhead=_median_s(profiled) / _median_s(unprofiled) - 1 if is_comparable else None,
        pause_ms=max(log.pause_s for log in by_rank.values()) * 1e3,
        problems=_problems(by_rank),
        median_step_ms=1e3 * _median_s(plain) if plain else None,
        before_window_ms=1e3 * _median_s(before) if before else None,
        after_window_ms=1e3 * _median_s(after) if after else None,
        is_slower_after_window=is_slower_after,
        libraries=first.libraries,
        compilations=_longest_compilations(by_rank.values()),
    )


def _longest_compilations(logs: Iterable[RankLog]) -> list[Compilation]:
    """The ranks compile at the same time, and wait for the slowest."""
    by_length = sorted((entry for log in logs for entry in log.compilations), key=lambda entry: (entry.step, entry.ms))
    return list({entry.step: entry for entry in by_length}.values())


def _is_clearly_slower(after: list[_Steps], before: list[_Steps]) -> bool:
    """Only a few steps precede the window. So their median must lie outside the later steps' own spread."""
    if len(before) < _FEWEST_COMPARED or len(after) < _FEWEST_LATER:
        return False
    before_s, after_s = _median_s(before), _median_s(after)
    deviation_s = median(abs(entry.seconds / entry.count - after_s) for entry in after)
    return after_s >= _SLOWER_FACTOR * before_s and after_s - before_s >= _SLOWER_DEVIATIONS * deviation_s


def _problems(by_rank: dict[int, RankLog]) -> list[str]:
    """A problem that only some ranks have names them."""
    ranks_of: dict[str, list[int]] = {}
    for rank, log in by_rank.items():
        for problem in dict.fromkeys(log.problems):
            ranks_of.setdefault(problem, []).append(rank)
    return [
        problem if len(ranks) == len(by_rank) else f"On {format_ranks(ranks)}: {problem}"
        for problem, ranks in ranks_of.items()
    ]


def read_on(log: RankLog | None, lines: Iterable[bytes], path: Path) -> tuple[RankLog | None, Steps]:
    """For a log that grows. It also gives the steps of these lines."""
    entries = list(_entries(lines))
    for entry in entries:
        log = _with_entry(log, entry, path)
    return log, _history([entry for entry in entries if isinstance(entry, _Steps)]).steps


def _history(entries: list[_Steps]) -> StepHistory:
    """A row for each line. Where a line stands for several steps, its row is the last of them, at their mean length."""
    has_times = all(entry.time for entry in entries)
    ends_s = [entry.time for entry in entries] if has_times else np.cumsum([entry.seconds for entry in entries])
    steps = counted_steps(
        number=np.maximum.accumulate(np.array([entry.last - 1 for entry in entries], np.int64)),
        end_s=np.array(ends_s, float),
        mean_s=np.array([entry.seconds / entry.count for entry in entries]),
        measured=np.array([entry.state == "plain" and entry.last > WARM_UP_STEPS for entry in entries], bool),
    )
    is_profiled = np.array([entry.state == "profiled" and entry.last > WARM_UP_STEPS for entry in entries], bool)
    return StepHistory(steps, 0 if has_times else None, steps[is_profiled], is_counted=True)


def _median_s(steps: list[_Steps]) -> float:
    return median(entry.seconds / entry.count for entry in steps)


def _entries(lines: Iterable[bytes]) -> Iterator[_Entry]:
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # a killed rank can leave half a line
            entry = _decode(line)
            figures = (entry.last, entry.count, entry.seconds, entry.time or 1) if isinstance(entry, _Steps) else ()
            if all(0 < figure < _LARGEST for figure in figures):
                yield entry


def _is_valid(header: _Header) -> bool:
    return 0 <= header.rank < header.world


def _all_steps(log: RankLog) -> list[_Steps]:
    steps: list[_Steps] = []
    for entry in _entries(Source(log.path).lines()):
        if isinstance(entry, _Steps):
            steps.append(entry)
        elif isinstance(entry, _Header) and _is_valid(entry):
            steps.clear()
    return steps


def _without_plain_runs(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Of each run of plain steps, only the last few lines. Decoding them all would take most of the time."""
    latest: deque[bytes] = deque(maxlen=_LAST_PLAIN_LINES)
    for line in lines:
        if b'"plain"' in line and b'"steps"' in line:
            latest.append(line)
        else:
            yield from latest
            latest.clear()
            yield line
    yield from latest


def _read(path: Path) -> RankLog | None:
    log = None
    for entry in _entries(_without_plain_runs(Source(path).lines())):
        log = _with_entry(log, entry, path)
    return log


def _with_entry(log: RankLog | None, entry: _Entry, path: Path) -> RankLog | None:
    match entry:
        case _Header() as header if _is_valid(header):
            return RankLog(path, header)
        case _Steps() as steps if log:
            log.last, log.ended = max(log.last, steps.last), steps.time
            if steps.state != "plain":
                log.states[steps.last] = steps.state
        case _Pause(seconds) if log:
            log.pause_s += seconds
        case _Compiled(step, seconds, function) if log and 0 < seconds < _LARGEST:
            name = function.removeprefix("jit(").removesuffix(")")
            log.compilations.append(Compilation(step=step, ms=1e3 * seconds, function=name))
        case _Problem(text) if log:
            log.problems.append(text)
        case _Libraries(names) if log:
            log.libraries = names
        case _Place(of, file, line) if log and of in WORK:
            log.places.setdefault(WORK.index(of), Frame(file, line, ""))
        case _Group(name) if log:
            log.groups.append(name)
        case _Script(script) if log:
            log.script = script
    return log
