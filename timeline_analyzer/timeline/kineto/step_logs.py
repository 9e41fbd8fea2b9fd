"""Reads the step times that the recorder counts, with the profiler on and off. `payloads/recorder/` writes them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec

from ...model import Carrier
from ...streams import Source
from .messages import CARRIERS

# DDP rebuilds its buckets in the second step, and libraries choose their kernels.
_WARM_UP_STEPS = 3
# With fewer steps of either kind than this, their difference would be mostly noise.
_FEWEST_COMPARED = 3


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


def read_step_logs(paths: Sequence[Path]) -> Counted | None:
    """Of a job that was restarted, the last attempt counts. Of a script that ran several jobs, the largest does."""
    logs = sorted(filter(None, map(_read, paths)), key=lambda log: log.header.time)
    if not logs:
        return None
    world = max(log.header.world for log in logs)
    by_rank = dict(sorted({log.header.rank: log for log in logs if log.header.world == world}.items()))
    first = next(iter(by_rank.values()))
    warm = [entry for entry in first.steps if entry.last > _WARM_UP_STEPS]
    plain, profiled = ([entry for entry in warm if entry.state == state] for state in ("plain", "profiled"))
    is_comparable = min(len(plain), len(profiled)) >= _FEWEST_COMPARED
    return Counted(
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


def _median_s(steps: list[_Steps]) -> float:
    return median(entry.seconds / entry.count for entry in steps)


def _read(path: Path) -> _Log | None:
    log = None
    for line in b"".join(Source(path).blocks(1 << 20)).splitlines():
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # a killed rank can leave half a line
            match _decode(line):
                case _Header() as header if 0 <= header.rank < header.world:
                    log = _Log(header)
                case _Steps() as steps if log and steps.count > 0 and steps.seconds > 0:
                    log.steps.append(steps)
                case _Pause(seconds) if log:
                    log.pause_s += seconds
                case _Problem(text) if log:
                    log.problems.append(text)
    return log
