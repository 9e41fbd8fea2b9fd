"""Which configurations cannot run, or would only repeat another, by what the baseline's diagnosed run showed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...core.settings import Settings
from ...store.sweep_record import Configuration
from .grid import changes_something, key_of
from .mpi_relevance import why_mpi_cannot_run, why_mpi_ignores
from .nccl_relevance import why_nccl_cannot_run, why_nccl_ignores
from .situation import Situation

_ALGORITHM = "coll_tuned_allreduce_algorithm"


def skip_reasons(configurations: Sequence[Configuration], situation: Situation) -> dict[str, str]:
    relevance = Relevance(situation, configurations[0])
    return {entry.name: reason for entry in configurations[1:] if (reason := relevance.why_skip(entry))}


class Relevance:
    """Of configurations with the same effect, the first that it is asked about stands for all."""

    def __init__(self, situation: Situation, baseline: Configuration) -> None:
        self._situation = situation
        self._same_effect = {key_of(Configuration(name="")): baseline.name}

    def why_skip(self, configuration: Configuration) -> str | None:
        situation = self._situation
        if situation.verdict == "unknown":
            return None
        changed = _changed(configuration.settings, situation.settings)
        if obstacle := why_mpi_cannot_run(changed, situation) or why_nccl_cannot_run(changed, situation):
            return obstacle
        settings, remarks = _effective(changed, situation)
        effective = replace(configuration, settings=settings)
        twin = self._same_effect.setdefault(key_of(effective), configuration.name)
        if twin == configuration.name:
            return None
        why = "; ".join(dict.fromkeys(remarks)) or "the command already has these settings"
        return f"{why}, so it would repeat {twin}" if changes_something(effective) else why


def _changed(wanted: Settings, own: Settings) -> Settings:
    return Settings(
        {name: value for name, value in wanted.mca.items() if own.mca.get(name) != value},
        {name: value for name, value in wanted.env.items() if own.env.get(name) != value},
    )


def _effective(changed: Settings, situation: Situation) -> tuple[Settings, list[str]]:
    """The changes that act, and why the others do not."""
    inert = {}
    for name in changed.mca | changed.env:
        why_ignored = why_nccl_ignores if name.startswith("NCCL_") else why_mpi_ignores
        if why := why_ignored(name, changed, situation):
            inert[name] = why
    mca, env = ({name: part[name] for name in part if name not in inert} for part in (changed.mca, changed.env))
    remarks = list(inert.values())
    segment_size = (situation.settings | changed).mca.get(f"{_ALGORITHM}_segmentsize", "0")
    if mca.get(_ALGORITHM) in ("segmented_ring", "5") and segment_size == "0":
        mca[_ALGORITHM] = "ring"
        remarks.append(f"without {_ALGORITHM}_segmentsize, segmented_ring is ring")
    return Settings(mca, env), remarks
