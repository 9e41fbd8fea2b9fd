"""Each rank's mean step by the light record, in the shape of `phases` in JSON."""

from __future__ import annotations

from dataclasses import dataclass

from ..recording.columns import Array
from ..recording.phases import BETWEEN, INPUT, LOADER, WORK, PhaseRecord
from .evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class RankPhases:
    rank: int
    host: str | None
    phase_ms: dict[str, float]  # with the waiting, they add up to the step
    loader_ms: float  # of the input, the time inside a DataLoader
    waiting_ms: float
    waiting_by_group_ms: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class PhaseFigures:
    from_step: int
    until_step: int
    steps: int  # of those, the ones that count: not warm-up, and not profiled
    step_ms: float
    on_gpu: bool
    ranks: list[RankPhases]


def named_ms(work_ms: Array) -> dict[str, float]:
    others = {name: float(work_ms[phase]) for phase, name in enumerate(WORK) if phase not in (LOADER, BETWEEN)}
    return {"input": float(work_ms[INPUT].sum()), **others}


def phase_figures(record: PhaseRecord | None, evidence: Evidence) -> PhaseFigures | None:
    rows = record.rows[record.rows.is_plain] if record else None
    if not record or not rows:
        return None
    steps = int(rows.count.sum())
    work_ms, wait_ms = (1e3 * seconds.sum(axis=0, dtype=float) / steps for seconds in (rows.work_s, rows.wait_s))
    ranks = [
        RankPhases(
            rank=rank,
            host=evidence.host_of_rank.get(rank),
            phase_ms=named_ms(own_ms),
            loader_ms=float(own_ms[LOADER]),
            waiting_ms=waiting_ms,
            waiting_by_group_ms={name: share * waiting_ms for name, share in record.wait_shares.get(rank, {}).items()},
        )
        for rank, own_ms, waiting_ms in zip(record.ranks.tolist(), work_ms, wait_ms.tolist(), strict=True)
    ]
    return PhaseFigures(
        from_step=int(rows.number[0] - rows.count[0] + 1),
        until_step=int(rows.number[-1] + 1),
        steps=steps,
        step_ms=rows.per_step_ms(rows.length_s),
        on_gpu=record.on_gpu,
        ranks=ranks,
    )
