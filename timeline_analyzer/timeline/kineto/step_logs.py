"""Reads the step times that the recorder counts, with the profiler on and off. `payloads/recorder/` writes them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec
import numpy as np

from ...model import PHASES, Carrier
from ...streams import Source
from ..course import Course
from ..steps import Steps
from .messages import CARRIERS

# DDP rebuilds its buckets in the second step, and libraries choose their kernels.
_WARM_UP_STEPS = 3
# With fewer steps of either kind than this, their difference would be mostly noise.
_FEWEST_COMPARED = 3
# Larger figures come from damage.
_LARGEST = 1e12


@dataclass(frozen=True, kw_only=True)
class Counted:
    """These are also the fields of `recorder` in JSON. The times are those of the lowest rank."""

    ranks: int
    hosts: dict[int, str]  # by rank, for the ranks that were counted
    backend: str | None
    torch: str
    steps: int  # of the whole job
    step_ms: float | None  # the mean after warm-up, with the profiler off
    profiled_steps: int
    overhead: float | None  # how much longer the median step took under the profiler, as a share
    pause_ms: float  # to start the profiler, and to write its trace
    problems: list[str]  # why some rank was not profiled

    @property
    def carrier(self) -> Carrier | None:
        """None for a job with a backend for each kind of device."""
        return CARRIERS.get(self.backend or "")


class _Header(msgspec.Struct, tag="header", tag_field="is"):
    rank: int
    world: int
    host: str
    torch: str
    time: float
    backend: str | None = None


class _Steps(msgspec.Struct, tag="steps", tag_field="is"):
    """One step, or in a long job several together."""

    last: int
    count: int
    seconds: float
    state: str  # "plain", "profiled", or "disturbed" by the profiler's start or end
    time: float | None = None  # of day, at its end


class _Pause(msgspec.Struct, tag="pause", tag_field="is"):
    seconds: float


class _Problem(msgspec.Struct, tag="problem", tag_field="is"):
    text: str


_decode = msgspec.json.Decoder(_Header | _Steps | _Pause | _Problem).decode


@dataclass
class _Log:
    header: _Header
    steps: list[_Steps] = field(default_factory=list)
    pause_s: float = 0
    problems: list[str] = field(default_factory=list)


def read_step_logs(paths: Sequence[Path]) -> tuple[Counted | None, Course | None]:
    """Of a job that was restarted, the last attempt counts. Of a script that ran several jobs, the largest does."""
    logs = sorted(filter(None, map(_read, paths)), key=lambda log: log.header.time)
    if not logs:
        return None, None
    world = max(log.header.world for log in logs)
    by_rank = dict(sorted({log.header.rank: log for log in logs if log.header.world == world}.items()))
    first = next(iter(by_rank.values()))
    warm = [entry for entry in first.steps if entry.last > _WARM_UP_STEPS]
    plain, profiled = ([entry for entry in warm if entry.state == state] for state in ("plain", "profiled"))
    is_comparable = min(len(plain), len(profiled)) >= _FEWEST_COMPARED
    counted = Counted(
        ranks=world,
        hosts={rank: log.header.host for rank, log in by_rank.items()},
        backend=first.header.backend,
        torch=first.header.torch,
        steps=max((entry.last for entry in first.steps), default=1),
        step_ms=1e3 * sum(entry.seconds for entry in plain) / sum(entry.count for entry in plain) if plain else None,
        profiled_steps=sum(entry.count for entry in first.steps if entry.state == "profiled"),
        overhead=_median_s(profiled) / _median_s(plain) - 1 if is_comparable else None,
        pause_ms=first.pause_s * 1e3,
        problems=list(dict.fromkeys(problem for log in by_rank.values() for problem in log.problems)),
    )
    return counted, _course(first.steps)


def steps_in(lines: Iterable[bytes]) -> Course:
    """Of a part of one rank's log."""
    return _course([entry for entry in _entries(lines) if isinstance(entry, _Steps)])


def _course(entries: list[_Steps]) -> Course:
    """A row for each line. Where a line stands for several steps, its row is the last of them, at their mean length."""
    has_times = all(entry.time for entry in entries)
    ends_s = [entry.time for entry in entries] if has_times else np.cumsum([entry.seconds for entry in entries])
    end_us = (np.array(ends_s, float) * 1e6).astype(np.int64)
    length_us = np.array([max(1e6 * entry.seconds / entry.count, 1) for entry in entries], np.int64)
    phase_us, zeros = np.zeros((len(entries), len(PHASES)), np.int64), np.zeros(len(entries), np.int64)
    phase_us[:, PHASES.index("outside")] = length_us
    steps = Steps(
        number=np.maximum.accumulate(np.array([entry.last - 1 for entry in entries], np.int64)),
        begin_us=end_us - length_us,
        end_us=end_us,
        bytes=zeros,
        measured=np.array([entry.state == "plain" and entry.last > _WARM_UP_STEPS for entry in entries], bool),
        interrupted=zeros.astype(bool),
        phase_us=phase_us,
        queue_wait_us=zeros,
    )
    return Course(steps, 0 if has_times else None)


def _median_s(steps: list[_Steps]) -> float:
    return median(entry.seconds / entry.count for entry in steps)


def _entries(lines: Iterable[bytes]) -> Iterator[_Header | _Steps | _Pause | _Problem]:
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # a killed rank can leave half a line
            entry = _decode(line)
            figures = (entry.last, entry.count, entry.seconds, entry.time or 1) if isinstance(entry, _Steps) else ()
            if all(0 < figure < _LARGEST for figure in figures):
                yield entry


def _read(path: Path) -> _Log | None:
    log = None
    for entry in _entries(b"".join(Source(path).blocks(1 << 20)).splitlines()):
        match entry:
            case _Header() as header if 0 <= header.rank < header.world:
                log = _Log(header)
            case _Steps() as steps if log:
                log.steps.append(steps)
            case _Pause(seconds) if log:
                log.pause_s += seconds
            case _Problem(text) if log:
                log.problems.append(text)
    return log
