"""How a PyTorch script builds its objects, and where. The recorder notes that in the diagnosed runs of `tune`."""

from __future__ import annotations

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    call: str | None = None  # the name of the call that begins there and takes the options, if one was found

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


@dataclass(frozen=True, kw_only=True)
class Loader:
    line: Line | None
    num_workers: int
    prefetch_factor: int | None
    pin_memory: bool
    hazard: str | None  # why more workers would change its batches
    seconds: float  # that the rank has waited for it
    indices: list[int]  # a checksum for each of its first batches, and for their samples' numbers
    batches: list[int]


@dataclass(frozen=True, kw_only=True)
class Ddp:
    line: Line | None
    bucket_cap_mb: float | None
    gradient_as_bucket_view: bool


@dataclass(frozen=True, kw_only=True)
class Script:
    threads: int
    cores: int  # that the rank may use
    local_ranks: int  # on its host; 0 if its launcher does not say
    loaders: list[Loader] = field(default_factory=list)
    ddp: Ddp | None = None
    loop: Line | None = None  # its first line
    problem: str | None = None  # an error of the recorder's, after which the rest may be wrong
