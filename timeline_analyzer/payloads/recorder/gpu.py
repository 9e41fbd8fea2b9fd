"""What the profiler must respect on a GPU. It traces one through CUPTI, NVIDIA's profiling library."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

# Nsight Systems, Nsight Compute and rocprof set these. CUPTI serves only one tool at a time.
_SIGNS_OF_A_TOOL = ("NSYS_PROFILING_SESSION_ID", "CUDA_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES")
# Before this release, a graph that was captured before CUPTI started fails with an illegal memory access.
_PROFILES_GRAPHS_FROM = (12, 0)
# Before this release, detaching CUPTI can crash a job that has graphs.
_DETACHES_FROM = (12, 6)
_DETACH = "TEARDOWN_CUPTI"
OTHER_TOOL = "another tool, such as Nsight Systems, profiles the job"


def is_under_another_tool() -> bool:
    return any(os.environ.get(name) for name in _SIGNS_OF_A_TOOL)


def gpu_of(optimizer: Any) -> Any:
    """The job's GPU is that of its parameters. The current one is GPU 0 if the script never chose one."""
    devices = (parameter.device for group in optimizer.param_groups for parameter in group["params"])
    return next((device for device in devices if device.type == "cuda"), None)


def device_that_computes(torch: Any, optimizer: Any) -> Any:
    """A GPU or the CPU. None for any other kind, whose work the CPU's clock would not show.

    With an offloaded optimizer, the parameters lie on the CPU although a GPU computes.
    """
    kinds = {parameter.device.type for group in optimizer.param_groups for parameter in group["params"]}
    if "cuda" in kinds:
        return gpu_of(optimizer)
    if torch.cuda.is_initialized() and torch._C._cuda_hasPrimaryContext(torch.cuda.current_device()):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu") if kinds == {"cpu"} else None


class Gpu:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._has_graphs = False
        self._device: Any = None
        self._last_work: Any = None

    def notice_graphs(self) -> None:
        graph_class = self._torch.cuda.CUDAGraph
        capture_begin = graph_class.capture_begin

        @functools.wraps(capture_begin)
        def note_and_capture(*arguments: Any, **options: Any) -> Any:
            self._has_graphs = True
            return capture_begin(*arguments, **options)

        graph_class.capture_begin = note_and_capture

    def follow(self, optimizer: Any) -> None:
        self._device = gpu_of(optimizer)

    @property
    def is_used(self) -> bool:
        return bool(self._torch.cuda.is_initialized())

    def is_capturing(self) -> bool:
        return self.is_used and bool(self._torch.cuda.is_current_stream_capturing())

    def why_not_profile(self) -> str | None:
        if is_under_another_tool():
            return OTHER_TOOL
        release = self._cuda_release()
        if self._has_graphs and release and release < _PROFILES_GRAPHS_FROM:
            return "the job has CUDA graphs, and profiling them can crash before CUDA 12"
        return None

    def note_queued_work(self) -> None:
        if self._device is not None and not self.is_capturing():
            self._last_work = self._torch.cuda.Event()
            self._last_work.record(self._torch.cuda.current_stream(self._device))

    def has_caught_up(self) -> bool:
        """We never wait for the GPU. It may be in a receive whose sender waits for this rank."""
        return self._last_work is None or bool(self._last_work.query())

    def as_current(self) -> Any:
        return contextlib.nullcontext() if self._device is None else self._torch.cuda.device(self._device)

    @contextlib.contextmanager
    def detaching(self) -> Iterator[None]:
        """A profiler that stops in here detaches CUPTI, which would otherwise slow the rest of the job."""
        release = self._cuda_release()
        is_wanted = self.is_used and release is not None and release >= _DETACHES_FROM and _DETACH not in os.environ
        if is_wanted:
            os.environ[_DETACH] = "1"
        try:
            yield
        finally:
            if is_wanted:
                del os.environ[_DETACH]

    def _cuda_release(self) -> tuple[int, ...] | None:
        release = self._torch.version.cuda
        return tuple(map(int, release.split(".")[:2])) if release else None
