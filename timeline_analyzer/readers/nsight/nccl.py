"""What NCCL's own NVTX ranges say of its kernels: their sizes, their communicators, and the process's rank."""

from __future__ import annotations

import struct
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...recording.collective_kinds import ALLTOALL, OPERATIONS, SENDRECV
from ..traces.rank.groups import MOST_RANKS
from ..traces.rank.messages import MESSAGE_BYTES
from ..traces.rank.pairing import operation_of

# The names and types are those of NCCL's nvtx_payload_schemas.h.
_COMMUNICATOR, _BYTES, _PEER = "NCCL communicator ID", "Message size [bytes]", "Peer rank"
_RANK, _RANKS = "Rank", "No. of ranks"
_FORMATS = {_COMMUNICATOR: "<Q", _BYTES: "<Q", _PEER: "<i", _RANK: "<i", _RANKS: "<i"}
# A payload begins with its domain, its schema, its size and the place of its fields.
_HEAD = struct.Struct("<4Q")


@dataclass(frozen=True)
class Call:
    begin_us: int
    name: str
    fields: dict[str, int]


class NcclCalls:
    """Those of one process."""

    def __init__(self, payload_fields: Iterable[Any]) -> None:
        self._offsets: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
        for domain, schema, name, offset in payload_fields:
            if name in _FORMATS:
                self._offsets[domain, schema][name] = offset
        self._calls: dict[int, list[Call]] = defaultdict(list)
        self._waiting: dict[int | str, deque[Call]] = {}
        self._joined: list[dict[str, int]] = []
        self._sizes: dict[int, int] = {}

    def add(self, begin_us: int, thread: int, name: str, payload: bytes | None) -> None:
        fields = self._fields(payload) if payload else {}
        if 0 <= fields.get(_RANK, -1) < fields.get(_RANKS, 0) <= MOST_RANKS:
            self._joined.append(fields)
            self._sizes[fields.get(_COMMUNICATOR, 0)] = fields[_RANKS]
        elif operation_of(name) is not None:
            self._calls[thread].append(Call(begin_us, name, fields))

    def identity(self) -> tuple[int | None, int | None]:
        """The rank and the job's size, by the largest communicator whose making or end was captured."""
        size = max(self._sizes.values(), default=0)
        ranks = {fields[_RANK] for fields in self._joined if fields[_RANKS] == size}
        return (ranks.pop(), size) if len(ranks) == 1 and size > 1 else (None, None)

    def describe(self, thread: int | str, launched_us: int) -> dict[str, Any]:
        """A kernel carries out its thread's calls since the last launch. Ask for the kernels in their order.

        The keys are those that a kernel has in PyTorch's traces.
        """
        if thread not in self._waiting:
            self._waiting[thread] = deque(sorted(self._calls.get(int(thread), []), key=lambda call: call.begin_us))
        waiting, calls = self._waiting[thread], []
        while waiting and waiting[0].begin_us <= launched_us:
            calls.append(waiting.popleft())
        if not calls:
            return {}
        # A call on a communicator of one rank launches no kernel, so it may be among these.
        communicator = calls[-1].fields.get(_COMMUNICATOR)
        calls = [call for call in calls if call.fields.get(_COMMUNICATOR) == communicator]
        size = self._sizes.get(communicator or -1, 0)
        group = {"Process Group Name": f"{communicator:#x}", "Group size": size} if communicator else {}
        return group | self._message(calls, size)

    def _message(self, calls: list[Call], size: int) -> dict[str, Any]:
        operation = operation_of(calls[-1].name)
        sends, receives = ([call for call in calls if call.name == name] for name in ("ncclSend", "ncclRecv"))
        if len(sends) > 1 and len(receives) > 1 and _peers(sends) == _peers(receives):
            operation, calls = ALLTOALL, receives
        assert operation is not None
        message: dict[str, Any] = {"Collective name": OPERATIONS[operation].lower()}
        if operation == SENDRECV and len(calls) == 1:
            message["Collective name"] = "send" if sends else "recv"
            if size and size == self.identity()[1]:  # in any other communicator, a peer's rank in the job is not known
                message["Dst Rank" if sends else "Src Rank"] = calls[0].fields.get(_PEER)
        return message | {MESSAGE_BYTES: sum(call.fields.get(_BYTES, 0) for call in calls)}

    def _fields(self, payload: bytes) -> dict[str, int]:
        try:
            domain, schema, _, start = _HEAD.unpack_from(payload)
            offsets = self._offsets.get((domain, schema), {})
            return {name: struct.unpack_from(_FORMATS[name], payload, start + at)[0] for name, at in offsets.items()}
        except (struct.error, OverflowError):
            return {}


def _peers(calls: list[Call]) -> set[int | None]:
    return {call.fields.get(_PEER) for call in calls}
