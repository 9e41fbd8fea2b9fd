"""A question to a forecast, in the user's terms."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.units import counted, format_gbit_s, format_ms

HOST_COUNTS = tuple(2**power for power in range(1, 11))


@dataclass(frozen=True)
class Question:
    bandwidth_factor: float | None = None
    bus_gbit_s: float | None = None
    hosts: int | None = None
    fp16: bool = False
    accumulate: int | None = None
    cycle_ms: float | None = None
    no_late_ranks: bool = False
    microbatches: int | None = None
    balances_stages: bool = False

    @property
    def name(self) -> str:
        parts = []
        if self.hosts:
            parts.append(counted(self.hosts, "host"))
        if self.bandwidth_factor:
            parts.append(f"{self.bandwidth_factor:g}x the bandwidth")
        if self.bus_gbit_s:
            parts.append(f"a bus bandwidth of {format_gbit_s(self.bus_gbit_s)}")
        if self.fp16:
            parts.append("fp16 gradients")
        if self.accumulate:
            parts.append(f"{self.accumulate} passes for each update" if self.accumulate > 1 else "no more passes")
        if self.cycle_ms is not None:
            parts.append(f"a cycle of {format_ms(self.cycle_ms)}")
        if self.no_late_ranks:
            parts.append("no late rank")
        if self.microbatches:
            parts.append(f"{self.microbatches:,} micro-batch{'es' if self.microbatches > 1 else ''}")
        if self.balances_stages:
            parts.append("balanced stages")
        return ", ".join(parts)


def usual_questions(cycle_ms: float, microbatches: int) -> list[Question]:
    """Both figures are the recording's own."""
    return [
        Question(bandwidth_factor=2),
        Question(bandwidth_factor=10),
        Question(fp16=True),
        Question(accumulate=2),
        Question(accumulate=4),
        Question(cycle_ms=1 if cycle_ms >= 2 else 0.5),
        Question(no_late_ranks=True),
        Question(balances_stages=True),
        *(Question(microbatches=factor * microbatches) for factor in (2, 4) if microbatches),
        *(Question(hosts=count) for count in HOST_COUNTS),
    ]
