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
    if not record or not record.rows.is_plain.any():
        return None
    rows, is_plain = record.rows, record.rows.is_plain
    number, count = rows.number[is_plain], rows.count[is_plain]
    steps = int(count.sum())
    work_ms = 1e3 * rows.work_s.sum(axis=0, dtype=float, where=is_plain[:, None, None]) / steps
    wait_ms = 1e3 * rows.wait_s.sum(axis=0, dtype=float, where=is_plain[:, None]) / steps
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
        from_step=int(number[0] - count[0] + 1),
        until_step=int(number[-1] + 1),
        steps=steps,
        step_ms=float((work_ms.sum(axis=1) + wait_ms).mean()),
        on_gpu=record.on_gpu,
        ranks=ranks,
    )
