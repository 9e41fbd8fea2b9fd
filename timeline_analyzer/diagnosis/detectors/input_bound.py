"""All ranks wait for their data loader. One rank that waits longer than the others is a late rank."""

from __future__ import annotations

from collections.abc import Iterator

from ...model import Finding, format_ms
from ...replay.scenario import Part, without
from ..evidence import Evidence
from ..pricing import is_large, priced


def detect(evidence: Evidence) -> Iterator[Finding]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None:
        return
    cost = replay.saving(without(Part.INPUT))
    if not is_large(cost.ms, replay):
        return
    waits_ms = [entry.loader_ms or 0 for entry in profile.ranks]
    device = "the GPU stands idle" if profile.on_gpu else "a rank waits"
    finding = Finding(
        id="input-bound",
        severity="note",
        summary="The ranks wait for their DataLoader.",
        evidence=[f"in each step, {device} for {format_ms(min(waits_ms))} or more while the next batch is fetched"],
        advice="Raise the DataLoader's num_workers, and set persistent_workers=True"
        + (" and pin_memory=True" if profile.on_gpu else "")
        + ". If the hosts' cores are all busy, prepare the data beforehand. If they are not, move it to a faster disk. "
        "Network options will not help.",
    )
    yield priced(finding, cost, replay)
