"""Keeps the values that we chose from harming the job. A value that the user asked for by name is theirs to try."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from ...core.settings import Settings
from ...store.sweep_file import read_sweep_file, shipped_files
from ...store.sweep_record import Configuration, SweepRecord
from .restrictions import CHOOSE_THE_NETWORK, lifted_restriction, narrowed, why_unsafe, without_presets

_WITHHELD = "not safe to try"
# Earlier releases shipped this row in the `nccl` sweep, so stored sweeps can hold it.
_WITHDRAWN_NAME, _WITHDRAWN_VALUES = "LL protocol", {"NCCL_PROTO": "LL"}


@cache
def _shipped_rows() -> list[tuple[str, dict[str, str]]]:
    rows = [(_WITHDRAWN_NAME, _WITHDRAWN_VALUES)]
    for file in (read_sweep_file(str(path)) for path in shipped_files().values()):
        for row in file.configuration:
            settings = file.fixed.settings | row.settings
            rows.append((row.name, settings.mca | settings.env))
    return rows


def _is_made_from(configuration: Configuration, row_name: str) -> bool:
    """Flags add their values to a row's name."""
    return f"{configuration.name} ".startswith(f"{row_name} ")


def is_withdrawn(configuration: Configuration) -> bool:
    has_the_values = _WITHDRAWN_VALUES.items() <= configuration.settings.env.items()
    return has_the_values and _is_made_from(configuration, _WITHDRAWN_NAME)


def is_withheld(reason: str | None) -> bool:
    """Whether a configuration was skipped for safety. --force does not run those."""
    return (reason or "").startswith(_WITHHELD)


@dataclass(frozen=True)
class Guard:
    is_tuning: bool
    own: Settings

    @classmethod
    def of(cls, record: SweepRecord, own: Settings | None = None) -> Guard:
        """Without `own`, it knows only the settings of the stored command."""
        return cls(record.tuning is not None, without_presets(record.settings if own is None else own))

    def _our_values(self, configuration: Configuration) -> dict[str, str]:
        """All of a tuning's. Of a sweep's, those that come from a shipped file."""
        values = configuration.settings.mca | configuration.settings.env
        if self.is_tuning:
            return values
        shipped = {pair for name, row in _shipped_rows() if _is_made_from(configuration, name) for pair in row.items()}
        return {name: value for name, value in values.items() if (name, value) in shipped}

    def why_withheld(self, configuration: Configuration) -> str | None:
        ours = narrowed(self._our_values(configuration), self.own)
        if danger := why_unsafe(Settings(env=ours)):
            return f"{_WITHHELD}: {danger}"
        if not self.is_tuning:
            ours = {name: value for name, value in ours.items() if name not in CHOOSE_THE_NETWORK}
        if restriction := lifted_restriction(ours, self.own):
            return f"{_WITHHELD}: it would lift {restriction}. If the job does not need that setting, remove it"
        return None

    def withheld(self, configurations: Iterable[Configuration]) -> dict[str, str]:
        """The reasons, by name."""
        return {entry.name: reason for entry in configurations if (reason := self.why_withheld(entry))}

    def as_it_runs(self, configuration: Configuration) -> Configuration:
        """With lists that leave out what the job's own do."""
        ours, settings = narrowed(self._our_values(configuration), self.own), configuration.settings
        mca = {name: ours.get(name, value) for name, value in settings.mca.items()}
        env = {name: ours.get(name, value) for name, value in settings.env.items()}
        return replace(configuration, settings=Settings(mca, env))
