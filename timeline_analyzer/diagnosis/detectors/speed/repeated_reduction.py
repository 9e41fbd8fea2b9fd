"""Gradients that are reduced after each accumulated pass, although only the update needs them."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import format_bytes
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large

NOT_REPEATED = without(Loss.REPEATS)

_DDP_ADVICE = "Run each pass but the last under `with model.no_sync():`, its forward pass too."
_SHARDED_ADVICE = (
    "In each pass but the last, use FSDP2's set_requires_gradient_sync(False) or FSDP's no_sync(). Each rank then "
    "holds whole gradients, so check that they fit its memory. DeepSpeed allows that only with ZeRO stage 1."
)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or not replay.table.is_repeated.any() or not is_large(replay.saved_ms(NOT_REPEATED), replay):
        return
    table = replay.table
    group = table.collectives.group[table.is_repeated][0]
    is_gradient = table.collectives.is_gradient & (table.collectives.group == group)
    is_needed = is_gradient & ~table.is_repeated
    times = round(is_gradient.sum() / max(is_needed.sum(), 1))
    size = table.collectives.whole_bytes[is_needed].sum() / len(table.steps)
    gradients = f"{format_bytes(size)} of gradients" if size else "gradients"
    yield Fault(
        id=FindingId.REPEATED_REDUCTION,
        words=Words(
            summary=f"The same {gradients} are reduced {times} times for one update, after every pass. Once is enough.",
            evidence=[f"{times} backward passes send collectives of the same sizes, with no update between them"],
            advice=_SHARDED_ADVICE if table.gathers_weights else _DDP_ADVICE,
        ),
        cure=Cure(NOT_REPEATED),
    )
