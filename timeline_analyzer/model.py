"""The types, errors and units that every layer shares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

VERSION = "1.1.0"

Severity = Literal["critical", "warning", "note"]
Verdict = Literal["rdma", "tcp", "mixed", "unknown", "single-host"]
LinkState = Literal["full", "lossy", "underused"]
Carrier = Literal["nccl", "mpi", "gloo", "ccl"]

SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "note")
# In order of precedence: an instant of a step belongs to the first phase that is active.
PHASES = ("transfer", "copy", "waiting_for_data", "queue", "negotiation", "outside")
# A link of this rate or less is taken for plain Ethernet, unless the hosts show an RDMA card.
_FASTEST_PLAIN_GBIT_S = 10


class InputError(Exception):
    """Bad input or usage. The message names the file, the cause and the way out."""


@dataclass(frozen=True)
class Settings:
    """MCA parameters (without `OMPI_MCA_`) and environment variables, apart from any launcher's spelling."""

    mca: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.mca or self.env)

    def __or__(self, other: Settings) -> Settings:
        return Settings({**self.mca, **other.mca}, {**self.env, **other.env})


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that was seen, what it costs and what to do about it."""

    id: str
    severity: Severity
    summary: str
    evidence: list[str]
    advice: str
    settings: Settings = field(default_factory=Settings)  # the options that the advice asks for
    cost_ms_per_step: float | None = None
    caused_by: str | None = None
    cause: str | None = None
    ranks: list[int] = field(default_factory=list)
    cost_range_ms: list[float] | None = None  # [low, high], where the evidence leaves doubt
    cost_against_link_ms: float | None = None  # what transfers at the link's own rate would save
    hosts: list[str] = field(default_factory=list)  # those that are named
    from_step: int | None = None  # where a fault that was not there from the start begins
    from_time: str | None = None  # that step's time of day, in ISO 8601
    until_step: int | None = None  # the first step without it, if it ended
    step_ms: float | None = None  # the mean step of its own stretch, where that is not the whole run
    link_state: LinkState | None = None


def plain_note(name: str, summary: str, advice: str = "") -> Finding:
    """A remark with no evidence and no cost."""
    return Finding(id=name, severity="note", summary=summary, evidence=[], advice=advice)


@dataclass(frozen=True, kw_only=True)
class Carried:
    """What one RDMA port or network interface carried while the job ran. Soft-RoCE counts only packets."""

    host: str
    name: str
    kind: Literal["port", "interface"]
    sent_bytes: int | None
    received_bytes: int | None
    sent_packets: int | None
    in_use: bool  # it carried a fair share of the gradients


@dataclass(frozen=True, kw_only=True)
class Transport:
    """What carried the gradients between hosts, and how we know."""

    verdict: Verdict = "unknown"
    fallback: bool | None = None
    gpudirect: bool | None = None
    basis: Literal["counters", "log", "bandwidth", "none"] = "none"
    evidence: list[str] = field(default_factory=list)
    carrier: Carrier | None = None  # the library that was judged
    hosts: dict[str, Verdict] = field(default_factory=dict)
    traffic: list[Carried] = field(default_factory=list)
    fabric: str | None = None  # one in use that is not InfiniBand, RoCE or plain TCP
    counters_doubt: str | None = None  # why the counters, although they were read, do not decide


@dataclass(frozen=True, kw_only=True)
class Throughput:
    """The whole job's rate, as its log states it."""

    value: float
    unit: str
    source: str  # which kind of line gave it


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """What is known of a job beside its timeline and log: from the user's flags and from a run folder."""

    launcher: str | None = None  # the NAME of its class in `launchers/`
    is_pytorch: bool = False  # it uses torch.distributed, and not Horovod; advice is worded for that
    open_mpi: int | None = None  # its major version, where it is the launcher
    settings: Settings = field(default_factory=Settings)  # those in force on the ranks
    hosts: tuple[str, ...] = ()  # distinct hosts known to have run ranks; empty when not known
    ranks: int | None = None
    link_gbit_s: float | None = None  # the link's rate per host: --link, or an ACTIVE RDMA port's
    link_is_ethernet: bool = False  # --link was written as 25GbE is
    ethernet_gbit_s: float | None = None  # only tells whether a TCP link is full
    rdma_hardware: bool | None = None  # whether the hosts have an RDMA card, usable or not
    fabric: str | None = None  # by the hosts' cards: Slingshot, EFA or Omni-Path
    rank0_on_one_core: bool = False
    exit_code: int | None = None  # the launcher's, if it ended by itself
    was_stopped: bool = False  # by Ctrl-C, by --timeout, or by the wrapper's end
    is_running: bool = False
    silent_s: float | None = None  # for so long it has recorded nothing, or had when it was stopped
    idle_s: float | None = None  # it has never recorded anything, and for so long its processes have done nothing

    @property
    def spelling(self) -> str | None:
        """The launcher for which advice spells its settings."""
        return "torchrun" if self.is_pytorch and self.launcher in (None, "script") else self.launcher

    @property
    def fabric_gbit_s(self) -> float | None:
        """The link's rate, if that link may be an RDMA fabric."""
        if self.rdma_hardware is not None:
            return self.link_gbit_s if self.rdma_hardware else None
        is_plain = self.link_is_ethernet or (self.link_gbit_s or 0) <= _FASTEST_PLAIN_GBIT_S
        return None if is_plain else self.link_gbit_s


_RATE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([kmgt])(bit|bps|b|)(?:/s(?:ec)?|ps|e)?", re.IGNORECASE)
_GBIT_PER_UNIT = {"k": 1e-6, "m": 1e-3, "g": 1.0, "t": 1e3}


def names_ethernet(rate: str) -> bool:
    return rate.strip().upper().endswith("BE")


def parse_gbit_s(text: str) -> float:
    """Read a rate such as `100Gb/s`, `100G`, `200mbit` or `12.5GB/s`. A capital B means bytes, but for `GbE`."""
    match = _RATE.fullmatch(text.strip())
    if not match or float(match[1]) == 0:
        raise InputError(f"{text!r} is not a link rate: write it with its unit, such as 100Gb/s or 12.5GB/s")
    in_bytes = match[3] in ("B", "Bps") and not names_ethernet(text)
    return float(match[1]) * _GBIT_PER_UNIT[match[2].lower()] * (8 if in_bytes else 1)


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def format_figure(value: float) -> str:
    """A job's own figure, to four digits."""
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{value:.4g}"


def format_gbit_s(gbit_s: float) -> str:
    return f"{_three_digits(gbit_s)} Gbit/s" if gbit_s >= 1 else f"{_three_digits(gbit_s * 1000)} Mbit/s"


def format_ms(ms: float) -> str:
    if abs(ms) >= 10_000:
        return f"{_three_digits(ms / 1000)} s"
    return f"{_three_digits(round(ms, 2))} ms"


def format_range_ms(low_ms: float, high_ms: float) -> str:
    low, high = format_ms(low_ms), format_ms(high_ms)
    unit = " " + high.rpartition(" ")[2]
    return high if low == high else f"{low.removesuffix(unit)} to {high}"


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} B"


def format_names(names: Sequence[object], most: int = 4) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def format_ranks(ranks: Sequence[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {format_names(ranks, 8)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_duration(seconds: float) -> str:
    """A job's time, as in "51.8 s" or "1 h 20 min"."""
    if seconds < 120:
        return format_ms(1000 * seconds) if seconds < 10 else f"{_three_digits(seconds)} s"
    if seconds >= 2 * 86_400:
        large, large_s, small, small_s = "d", 86_400, "h", 3_600
    elif seconds >= 3_600:
        large, large_s, small, small_s = "h", 3_600, "min", 60
    else:
        large, large_s, small, small_s = "min", 60, "s", 1
    wholes, rest = divmod(round(seconds / small_s), large_s // small_s)
    return f"{wholes:,} {large}" + (f" {rest} {small}" if rest else "")
