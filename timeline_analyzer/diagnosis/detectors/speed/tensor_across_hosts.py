"""A tensor group whose ranks are on different hosts. It exchanges activations in every layer, and waits for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_gbit_s, format_names, format_ranks
from ....recording.collectives import SMALL_BYTES, Group
from ....recording.roles import TENSOR
from ....replay.model import Replay
from ....replay.scenario import Loss, Scenario
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large

_REORDER = (
    "Order the mesh so that each tensor group stays on one host: make it the last dimension of init_device_mesh, "
    "and let the launcher fill each host before the next."
)


class CrossingGroup(Struct, frozen=True):
    group: Group  # the first of them
    ranks_per_host: int
    gbit_s: float | None
    inside_gbit_s: float | None  # of the transfers that stay on one host

    @property
    def fits_a_host(self) -> bool:
        return self.group.size <= self.ranks_per_host

    def words(self, job: Job) -> Words:
        lines = [f"{format_ranks(self.group.ranks)} share each layer, and are on {format_names(self.group.hosts)}"]
        if self.gbit_s:
            inside = f", and at {format_gbit_s(self.inside_gbit_s)} inside a host" if self.inside_gbit_s else ""
            lines.append(f"the job's data travels at {format_gbit_s(self.gbit_s)} in these groups{inside}")
        if not self.inside_gbit_s:
            lines.append("no large transfer stays inside a host, so the cost assumes that it takes no time there")
        smaller = (
            f"Lower the tensor-parallel size to {self.ranks_per_host}, which is a host's number of ranks. "
            "Use more stages instead."
        )
        return Words(
            summary="A tensor-parallel group crosses hosts, so each layer waits for the network.",
            evidence=lines,
            advice=_REORDER if self.fits_a_host else smaller,
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or not evidence.host_of_rank:
        return
    groups = replay.table.groups
    crossing = [index for index, group in enumerate(groups) if group.role == TENSOR and len(group.hosts) > 1]
    if not crossing:
        return
    gbit_s, inside_gbit_s = float(np.median(replay.link.group_gbit_s[crossing])), _rate_inside_a_host(replay)
    cure = Scenario(without=frozenset({Loss.LINK}), groups=frozenset(crossing))
    if np.isfinite(gbit_s):
        # The groups that are inside a host now would then have to leave it.
        leaving = [index for index, group in enumerate(groups) if len(group.hosts) == 1 and group.role != TENSOR]
        rates = dict.fromkeys(leaving, gbit_s) | dict.fromkeys(crossing, inside_gbit_s or np.inf)
        cure = Scenario(rates=frozenset(rates.items()))
    if not is_large(replay.saved_ms(cure), replay):
        return
    per_host = max(Counter(evidence.host_of_rank.values()).values())
    facts = CrossingGroup(groups[crossing[0]], per_host, gbit_s if np.isfinite(gbit_s) else None, inside_gbit_s)
    is_suspicion = not facts.fits_a_host or replay.table.lacks_ranks
    yield Fault(id=FindingId.TENSOR_ACROSS_HOSTS, facts=facts, cure=Cure(cure, is_suspicion=is_suspicion))


def _rate_inside_a_host(replay: Replay) -> float | None:
    rows = replay.table.collectives
    inside = np.unique(rows.group[~replay.link.leaves_host & (rows.bytes > SMALL_BYTES)])
    return float(np.median(replay.link.group_gbit_s[inside])) if len(inside) else None
