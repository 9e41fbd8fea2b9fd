"""One process's .xplane.pb to its devices' operations, its marks and its compilations."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.errors import InputError
from ...recording.collective_kinds import SENDRECV
from ...streams import text_of
from ..traces.rank.pairing import operation_of
from ..traces.rank.spans import library_of_kernel
from .programs import Collective, Operation, Program
from .schema import parse

_GPU = re.compile(r"/device:GPU:(\d{1,4})$")
_PROGRAM_ID = re.compile(r"\((\d{1,20})\)$")
_CALL = re.compile(r"PjitFunction\((.*)\)$", re.DOTALL)
# A program from the persistent cache is only lowered.
_COMPILING = ("backend_compile", "lower_sharding_computation", "lower_parallel_callable")
_OWN_MARK = "hvd-timeline step"
NO_RUN = -1


@dataclass(frozen=True)
class Kind:
    """What the spans of one operation of one program share."""

    module: str
    program: int
    name: str
    operation: Operation


@dataclass
class Process:
    host: str | None = None
    epoch_us: int = 0
    on_gpu: bool = False
    kinds: list[Kind] = field(default_factory=list)
    # For each device and each of its spans: its begin, its end, an index into `kinds`, and its run or NO_RUN.
    spans: dict[int, array[int]] = field(default_factory=lambda: defaultdict(lambda: array("q")))
    programs: dict[int, Program] = field(default_factory=dict)
    global_ids: set[int] = field(default_factory=set)  # of this process's devices, where the profile gives them
    marks: list[tuple[int, int]] = field(default_factory=list)  # the begin and the number of each annotated step
    own_marks: list[tuple[int, int]] = field(default_factory=list)
    compilations: list[tuple[int, int, str]] = field(default_factory=list)  # begin, end, function


def read_profile(data: bytes, name: str) -> Process:
    space = parse("Space", data)
    planes = [_Plane(plane) for plane in space.planes]
    if any(plane.name.startswith("/device:TPU") for plane in planes):
        raise InputError(f"{name} is a profile of TPUs, and only those of GPUs and CPUs can be read: use XProf")
    reader = _Reader(planes)
    profile = reader.profile
    profile.host = next(iter(space.hostnames), None)
    profile.on_gpu = any(_GPU.match(plane.name) and plane.lines for plane in planes)
    for plane in planes:
        profile.epoch_us = profile.epoch_us or int(plane.stats(plane.own_stats).get("profile_start_time", 0)) // 1000
        if gpu := _GPU.match(plane.name):
            reader.read_gpu(plane, int(gpu[1]))
        elif plane.name == "/host:CPU":
            reader.read_host(plane)
    return profile


class _Plane:
    def __init__(self, plane: Any) -> None:
        self.name, self.lines, self.own_stats = plane.name, plane.lines, plane.stats
        self.kinds = {entry.key: entry.value for entry in plane.event_kinds}
        self.names = {key: text_of(kind.name) for key, kind in self.kinds.items()}
        self._stat_names = {entry.key: text_of(entry.value.name) for entry in plane.stat_names}

    def stats(self, stats: Any) -> dict[str | None, Any]:
        names = self._stat_names
        return {
            names.get(stat.name): stat.signed
            or stat.unsigned
            or (names.get(stat.reference) if stat.reference else text_of(stat.text) or 0)
            for stat in stats
        }

    def events(self, lines: str = "") -> Iterator[tuple[int, int, str, dict[str | None, Any]]]:
        """Those of the lines whose names begin so. Python's own calls are left out."""
        wanted = {key: name for key, name in self.names.items() if not name.startswith(("$", "Threadpool"))}
        for data in self.lines:
            line = parse("Line", data)
            origin_ps = line.begin_ns * 1000
            for event in line.events if line.name.startswith(lines) else ():
                if name := wanted.get(event.kind):
                    begin_ps = origin_ps + event.offset_ps
                    yield begin_ps // 10**6, (begin_ps + event.duration_ps) // 10**6, name, self.stats(event.stats)


class _Reader:
    def __init__(self, planes: list[_Plane]) -> None:
        self.profile = Process()
        self._index: dict[tuple[Any, ...], int] = {}
        self._hlo = {
            int(found[1]): b"".join(stat.data for stat in kind.stats)
            for plane in planes
            if plane.name == "/host:metadata"
            for key, kind in plane.kinds.items()
            if (found := _PROGRAM_ID.search(plane.names[key]))
        }

    def read_gpu(self, plane: _Plane, device: int) -> None:
        for begin_us, end_us, name, stats in plane.events("Stream"):
            if "hlo_module" in stats:
                self._keep(device, begin_us, end_us, stats, name)

    def read_host(self, plane: _Plane) -> None:
        profile, calls, compiling = self.profile, [], []
        # An operation that goes on in other threads has a short span, and a second event at its true end.
        end_of: dict[int, tuple[int, int]] = {}
        ended_us: dict[int, int] = {}
        for begin_us, end_us, name, stats in plane.events():
            if "hlo_op" in stats and not profile.on_gpu:
                device = int(stats.get("device_ordinal", 0))
                self._keep(device, begin_us, end_us, stats, None)
                end_of[stats.get("_p", -1)] = device, len(profile.spans[device]) - 3
            elif name.startswith("end: ") and "_c" in stats:
                ended_us[stats["_c"]] = end_us
            elif "step_num" in stats:
                (profile.own_marks if name == _OWN_MARK else profile.marks).append((begin_us, int(stats["step_num"])))
            elif "global_device_id" in stats:
                profile.global_ids.add(int(stats["global_device_id"]))
            elif call := _CALL.match(name):
                calls.append((begin_us, end_us, call[1]))
            elif name.startswith(_COMPILING):
                compiling.append((begin_us, end_us))
        for key in end_of.keys() & ended_us.keys():
            device, place = end_of[key]
            profile.spans[device][place] = max(profile.spans[device][place], ended_us[key])
        profile.compilations = _compilations(calls, compiling)

    def _keep(self, device: int, begin_us: int, end_us: int, stats: dict[str | None, Any], kernel: str | None) -> None:
        moving = kernel if kernel and library_of_kernel(kernel) else None
        key = stats.get("hlo_module"), stats.get("program_id", 0), stats.get("hlo_op"), moving
        if key not in self._index:
            self._index[key] = len(self.profile.kinds)
            self.profile.kinds.append(self._kind(str(key[0]), int(key[1]), str(key[2]), moving))
        run = int(stats["run_id"]) & 0xFFFF_FFFF if "run_id" in stats else NO_RUN
        self.profile.spans[device].extend((begin_us, end_us, self._index[key], run))

    def _kind(self, module: str, number: int, name: str, moving_kernel: str | None) -> Kind:
        programs = self.profile.programs
        if number not in programs:
            programs[number] = Program(self._hlo.get(number, b""))
        operation = programs[number].operation(name)
        if self.profile.on_gpu:  # there, only the kernel tells a transfer from a copy, or from others of a CUDA graph
            by_name = operation_of(moving_kernel or "")
            collective = operation.collective or Collective(SENDRECV if by_name is None else by_name)
            operation = replace(operation, collective=collective if moving_kernel else None, holds_others=False)
        return Kind(module, number, name, operation)


def _compilations(calls: list[tuple[int, int, str]], compiling: list[tuple[int, int]]) -> list[tuple[int, int, str]]:
    """Each begins with the outermost call that holds it, since tracing comes first."""
    outermost: list[tuple[int, int, str]] = []
    for call in sorted(calls, key=lambda call: (call[0], -call[1])):
        if not outermost or call[0] >= outermost[-1][1]:
            outermost.append(call)
    ends_us: dict[tuple[int, str], int] = {}
    for begin_us, end_us in sorted(compiling, key=lambda span: span[1]):
        index = bisect_right(outermost, begin_us, key=lambda call: call[0]) - 1
        is_in_a_call = index >= 0 and begin_us <= outermost[index][1]
        ends_us[(outermost[index][0], outermost[index][2]) if is_in_a_call else (begin_us, "")] = end_us
    return sorted((begin_us, end_us, function) for (begin_us, function), end_us in ends_us.items())
