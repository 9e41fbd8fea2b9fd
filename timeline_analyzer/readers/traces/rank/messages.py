"""What a collective sends, by the names and arguments of its events."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....recording.collective_kinds import ALLGATHER, REDUCESCATTER, SENDRECV
from .groups import Groups, ProcessGroup
from .pairing import Pair, group_size, operation_of
from .spans import Span

# By a part of the type's name, as in `Float`, `c10::BFloat16` or `long int`. The first that fits counts.
_ELEMENT_BYTES = {
    "complexdouble": 16, "complex<double": 16, "complex": 8, "float8": 1, "float16": 2, "half": 2, "double": 8,
    "float": 4, "long": 8, "short": 2, "char": 1, "byte": 1, "bool": 1, "int": 4,
}  # fmt: skip
_FLOATING = re.compile(r"float|half|double")
_MOST_ELEMENTS, _MOST_RANKS = 1 << 44, 1 << 24
# The recorder's note, and NCCL's name for a send. Both count the peer within the group.
_NOTE = re.compile(r"hvd-timeline \w+ peer=(?:(\d{1,7})|None) tag=(-?\d{1,10}) group=(.*)", re.DOTALL)
_NCCL_PEER = re.compile(r"nccl:(?:send \d+->|recv \d+<-)(\d{1,7})$")
NO_PEER = -1
# An argument for a source that knows only bytes. Like NCCL, it counts one rank's part of an allgather.
MESSAGE_BYTES = "Message bytes"


@dataclass(frozen=True)
class Message:
    operation: int
    bytes: int  # of one rank's output; 0 if the trace does not say
    element_bytes: int
    is_floating: bool
    group: ProcessGroup | None  # None if the trace does not say
    ranks: int
    # Of a send or a receive:
    is_send: bool
    peer: int  # its rank in the job, or NO_PEER
    peer_in_group: int  # the same, counted within the group
    tag: int


def describe(pair: Pair, groups: Groups, world: int) -> Message:
    """Each fact is taken from the first of the collective's events that has it."""
    spans = pair.events
    arguments: dict[str, Any] = {}
    for span in reversed(spans):
        arguments |= {key: value for key, value in span.arguments.items() if value is not None}
    names = [str(arguments.get("Collective name", "")), *(span.name for span in spans)]
    operation = next((found for found in map(operation_of, names) if found is not None), SENDRECV)
    note = _NOTE.fullmatch(pair.note.name) if pair.note else None
    if note:
        group: ProcessGroup | None = groups.named(note[3])
    elif pair.is_kernel:
        group = groups.of_arguments(arguments)
    else:
        group = groups.of_thread(pair.work.thread) if operation != SENDRECV else None
    ranks = (group.size if group else 0) or next(filter(None, map(group_size, spans)), world)

    elements, kind = _count(arguments.get("Out msg nelems"), _MOST_ELEMENTS), str(arguments.get("dtype", ""))
    if not elements:
        elements, kind = _input_of([span for span in spans if not span.name.startswith("c10d::")])
        if operation == ALLGATHER:
            elements *= ranks
        elif operation == REDUCESCATTER:
            elements //= max(ranks, 1)
    element_bytes = next((size for part, size in _ELEMENT_BYTES.items() if part in kind.lower()), 0)
    is_transfer = operation == SENDRECV
    peer, peer_in_group = _peer(pair, note, arguments, group.ranks if group else ()) if is_transfer else (NO_PEER,) * 2
    return Message(
        operation=operation,
        bytes=min(elements, _MOST_ELEMENTS) * element_bytes or _stated_bytes(arguments, operation, ranks),
        element_bytes=element_bytes,
        is_floating=not element_bytes or bool(_FLOATING.search(kind.lower())),
        group=group,
        ranks=ranks,
        is_send=bool(pair.call and pair.call.name.startswith("c10d::send")) or names[0] == "send",
        peer=peer,
        peer_in_group=peer_in_group,
        tag=int(note[2]) if note else 0,
    )


def _stated_bytes(arguments: dict[str, Any], operation: int, ranks: int) -> int:
    size = _count(arguments.get(MESSAGE_BYTES), _MOST_ELEMENTS)
    return min(size * max(ranks, 1), _MOST_ELEMENTS) if operation == ALLGATHER else size


def _peer(pair: Pair, note: re.Match[str] | None, arguments: dict[str, Any], ranks: Sequence[int]) -> tuple[int, int]:
    """Its rank in the job, and its place in the group."""
    named = _NCCL_PEER.match(pair.events[0].name)
    text = note[1] if note else named[1] if named else None
    if text is None and pair.call and not pair.call.name.startswith("c10d::recv_any"):
        match pair.call.arguments:
            case {"Concrete Inputs": [_, _, str(text), _]}:
                pass
    place = int(text) if text and text.isdecimal() and len(text) < 8 else NO_PEER
    if 0 <= place < len(ranks):
        return ranks[place], place
    in_job = arguments.get("Dst Rank", arguments.get("Src Rank"))
    return in_job if isinstance(in_job, int) and 0 <= in_job < _MOST_RANKS else NO_PEER, place


def is_asynchronous(call: Span | None) -> bool | None:
    """A c10d call's last two arguments are `async_op` and the timeout. They show only with `record_shapes`."""
    match call.arguments if call else None:
        case {"Concrete Inputs": [*_, "True" | "False" as value, _]}:
            return bool(value == "True")
    return None


def _count(value: Any, most: int) -> int:
    return value if isinstance(value, int) and 0 <= value <= most else 0


def _input_of(spans: Sequence[Span]) -> tuple[int, str]:
    """The elements that went in, and their type, as `record_shapes` gives them on the library's span."""
    for span in spans:
        match span.arguments:
            case {"Input Dims": [*shapes], "Input type": [str(kind), *_]} if kind != "TensorList":
                sizes = [[_count(n, _MOST_ELEMENTS) for n in shape] for shape in shapes if isinstance(shape, list)]
                return sum(map(math.prod, sizes)), kind
    return 0, ""
