"""What a collective sends, by the names and arguments of its events."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....recording.collective_kinds import ALLGATHER, ALLREDUCE, ALLTOALL, BARRIER, BROADCAST, REDUCESCATTER, SENDRECV
from .spans import Span

# The first word that a name holds counts. A rooted reduce or gather moves about as much as a broadcast.
_OPERATIONS = {
    "allreduce": ALLREDUCE,
    "reducescatter": REDUCESCATTER,
    "allgather": ALLGATHER,
    "alltoall": ALLTOALL,
    "barrier": BARRIER,
    "send": SENDRECV,
    "recv": SENDRECV,
    "broadcast": BROADCAST,
    "reduce": BROADCAST,
    "gather": BROADCAST,
    "scatter": BROADCAST,
}
# By a part of the type's name, as in `Float`, `c10::BFloat16` or `long int`. The first that fits counts.
_ELEMENT_BYTES = {
    "complexdouble": 16, "complex<double": 16, "complex": 8, "float8": 1, "float16": 2, "half": 2, "double": 8,
    "float": 4, "long": 8, "short": 2, "char": 1, "byte": 1, "bool": 1, "int": 4,
}  # fmt: skip
_FLOATING = re.compile(r"float|half|double")
_MOST_ELEMENTS, _MOST_RANKS = 1 << 44, 1 << 24


@dataclass(frozen=True)
class Message:
    operation: int
    bytes: int  # of one rank's output; 0 if the trace does not say
    element_bytes: int
    is_floating: bool
    group: str  # empty if the trace does not say
    ranks: int


def operation_of(name: str) -> int | None:
    letters = name.partition("(")[0].replace("_", "").lower()
    return next((operation for word, operation in _OPERATIONS.items() if word in letters), None)


def describe(spans: Sequence[Span], world: int) -> Message:
    """`spans` are one collective's events, the most telling first. Each fact is taken from the first that has it."""
    arguments: dict[str, Any] = {}
    for span in reversed(spans):
        arguments |= {key: value for key, value in span.arguments.items() if value is not None}
    names = [str(arguments.get("Collective name", "")), *(span.name for span in spans)]
    operation = next((found for found in map(operation_of, names) if found is not None), SENDRECV)
    ranks = _count(arguments.get("Group size"), _MOST_RANKS) or world

    elements, kind = _count(arguments.get("Out msg nelems"), _MOST_ELEMENTS), str(arguments.get("dtype", ""))
    if not elements:
        elements, kind = _input_of([span for span in spans if not span.name.startswith("c10d::")])
        if operation == ALLGATHER:
            elements *= ranks
        elif operation == REDUCESCATTER:
            elements //= max(ranks, 1)
    element_bytes = next((size for part, size in _ELEMENT_BYTES.items() if part in kind.lower()), 0)
    return Message(
        operation=operation,
        bytes=min(elements, _MOST_ELEMENTS) * element_bytes,
        element_bytes=element_bytes,
        is_floating=not element_bytes or bool(_FLOATING.search(kind.lower())),
        group=str(arguments.get("Process Group Name", "")),
        ranks=ranks,
    )


def is_asynchronous(call: Span) -> bool:
    """A c10d call's last two arguments are `async_op` and the timeout. They show only with `record_shapes`."""
    values = call.arguments.get("Concrete Inputs")
    return isinstance(values, list) and values[-2:-1] == ["True"]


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
