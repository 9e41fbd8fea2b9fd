"""One rank's events, sorted by what they tell. PyTorch gives its spans the same names in every profiler."""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ....recording.columns import Array
from ....recording.intervals import Intervals

# What a span on the CPU means, by its name. The first pattern that fits counts.
_MEANINGS = {
    "own-mark": r"hvd-timeline step#\d{1,15}$",
    "own-transfer": r"hvd-timeline (?:send|recv) ",
    "wait": r"hvd-timeline wait$|_c10d_functional::wait_tensor",
    "mark": r"ProfilerStep#\d{1,15}$",
    "gradient": r"autograd::engine::evaluate_function: .*AccumulateGrad",
    "backward": r"autograd::engine::evaluate_function",
    "gradient-size": r"torch::autograd::AccumulateGrad$",
    "hook": r"FSDP::post_backward_reduce|FullyShardedDataParallel\._post_backward_hook",
    # The layers of Megatron, of PyTorch's DTensor and of vLLM that a tensor group shares.
    "tensor": r"_\w+(?:Model|Sequence)ParallelRegion|_VocabParallel|LinearWith(?:GradAccumulation|FrozenWeight)"
    r"|(?:Nested)?Redistribute|vllm::(?:all_reduce|all_gather|reduce_scatter)",
    "microbatch": r"(?:Forward |PP:\d+F)\d{1,6}$",
    "forward": r"(?:Distributed|FullySharded)DataParallel\.forward|FSDP::root_pre_forward",
    "loader": r"enumerate\(DataLoader\)#",
    "optimizer": r"Optimizer\.step#",
    "call": r"c10d::",
    "details": r"record_param_comms",
    "library": r"(?:nccl|gloo|mpi):",
    "symmetric": r"symm_mem::",
}
# The kernels that move data between GPUs, by their library. DeepEP's `get_dispatch_layout` only computes.
_MOVING_KERNELS = {
    "nccl": r"(?:void )?(?:nccl|rccl|msccl)",
    "deep_ep": r"(?:void )?(?:deep_ep|dpsk::ep)::(?:\w+::)*(?:(?:cached_)?notify|dispatch|combine|barrier)",
    "symm_mem": r"[^<]*::(?:(?:multimem|one_shot|two_shot)_\w*(?:reduce|gather)\w*_kernel)"
    r"|[^<]*symmetric_memory::barrier_kernel",
}


class Span(NamedTuple):
    begin_us: int
    end_us: int
    thread: int | str
    name: str
    arguments: dict[str, Any]


def _numbers() -> array[float]:
    return array("d")


@dataclass
class Spans:
    """What comes by the million is kept as plain numbers, a few for each span."""

    named: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))  # by meaning
    operators: dict[int | str, array[float]] = field(default_factory=lambda: defaultdict(_numbers))  # begin, duration
    backward: array[float] = field(default_factory=_numbers)  # begin, duration
    gradient: array[float] = field(default_factory=_numbers)  # the same, for the nodes in which DDP's hooks run
    launches: dict[int | str, array[float]] = field(default_factory=lambda: defaultdict(_numbers))  # and correlation
    kernels: array[float] = field(default_factory=_numbers)  # begin, duration, correlation
    copies: array[float] = field(default_factory=_numbers)
    gradient_sizes: array[float] = field(default_factory=_numbers)  # begin, elements
    shapes: dict[tuple[str, tuple[int, ...]], int] = field(default_factory=dict)  # layers' inputs, each with a number
    shaped: array[float] = field(default_factory=_numbers)  # begin, and that number

    @property
    def shows_forward(self) -> bool:
        return bool(self.named["forward"] or self.named["loader"] or self.named["microbatch"])

    @property
    def shows_phases(self) -> bool:
        return self.shows_forward or bool(self.backward or self.named["optimizer"])

    @cached_property
    def sends(self) -> list[Span]:
        """The program's calls that send or receive."""
        return [span for span in self.named["call"] if span.name.startswith(("c10d::send", "c10d::recv"))]

    @cached_property
    def in_backward(self) -> Intervals:
        """While a node of the backward pass runs."""
        return Intervals.of(*as_columns(self.backward))

    @cached_property
    def program_operators(self) -> Intervals:
        """Gloo's own threads run operators too, and those are left out."""
        callers = {span.thread for span in self.named["call"]}
        workers = {span.thread for span in self.named["library"]} - callers if callers else set()
        numbers = sum((numbers for thread, numbers in self.operators.items() if thread not in workers), array("d"))
        return Intervals.of(*as_columns(numbers))


def as_columns(numbers: array[float], width: int = 2) -> list[Array]:
    """Begins, ends and any further columns, as whole numbers."""
    begin_us, duration_us, *others = np.asarray(numbers).reshape(-1, width).T
    return [np.rint(column).astype(np.int64) for column in (begin_us, begin_us + duration_us, *others)]


def as_intervals(spans: Iterable[Span]) -> Intervals:
    times_us = np.array([(span.begin_us, span.end_us) for span in spans], np.int64)
    return Intervals.of(*times_us.reshape(-1, 2).T)


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> str | None:
    return next((meaning for meaning, pattern in _MEANINGS.items() if re.match(pattern, name)), None)


@lru_cache(maxsize=4096)
def library_of_kernel(name: str) -> str | None:
    """None for a kernel that computes."""
    return next((library for library, pattern in _MOVING_KERNELS.items() if re.match(pattern, name)), None)
