"""The secrets among the values that a sweep tries. Its record holds placeholders, and only a job gets the values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..core.settings import Settings
from ..options.secrets import PLACEHOLDER, known_secrets
from .sweep_record import Configuration, Grid, SearchPlan

_Change = Callable[[str, str], str]  # from a name and its value to another value


class SweptSecrets:
    """Several values of one name become ${NAME}, ${NAME_2} and so on, in the order in which they were given.

    So the same command gives the same placeholders, and a resumed sweep finds each value again.
    """

    def __init__(self) -> None:
        self._placeholders: dict[tuple[str, str], str] = {}  # by name and value
        self._counts: Counter[tuple[str, str]] = Counter()

    def take_out(
        self, configurations: Sequence[Configuration], search: SearchPlan | None = None
    ) -> tuple[list[Configuration], SearchPlan | None]:
        if search and search.grids:
            search = replace(search, grids=list(map(self._hidden_grid, search.grids)))
        return list(map(self._hidden, configurations)), search

    def put_back(self, configuration: Configuration) -> Configuration:
        values = {(name, hidden): value for (name, value), hidden in self._placeholders.items()}
        return _changed(configuration, lambda name, value: values.get((name, value), value))

    def _hidden(self, configuration: Configuration) -> Configuration:
        hidden = _changed(configuration, self._hidden_value)
        return replace(hidden, name=known_secrets().text(hidden.name))

    def _hidden_grid(self, grid: Grid) -> Grid:
        return replace(
            grid,
            fixed=self._hidden(grid.fixed),
            axes=[list(map(self._hidden, axis)) for axis in grid.axes],
            excluded=[_changed_settings(rule, self._hidden_value) for rule in grid.excluded],
        )

    def _hidden_value(self, name: str, value: str) -> str:
        if (name, value) in self._placeholders:
            return self._placeholders[name, value]
        hidden = known_secrets().setting(name, value)
        if hidden != value:
            known_secrets().learn_settings({name: value})
            self._counts[name, hidden] += 1
            if (count := self._counts[name, hidden]) > 1:
                hidden = PLACEHOLDER.sub(rf"${{\1_{count}}}", hidden)
            self._placeholders[name, value] = hidden
        return hidden


def _changed_settings(settings: Settings, change: _Change) -> Settings:
    mca = {name: change(name, value) for name, value in settings.mca.items()}
    env = {name: change(name, value) for name, value in settings.env.items()}
    return Settings(mca, env)


def _changed(configuration: Configuration, change: _Change) -> Configuration:
    """Its name may spell its values, and changes with them."""
    title, settings = configuration.name, configuration.settings
    values = settings.mca | settings.env | configuration.args
    for name, value in values.items():
        title = title.replace(f"{name}={value}", f"{name}={change(name, value)}")
    args = {name: change(name, value) for name, value in configuration.args.items()}
    return replace(configuration, name=title, settings=_changed_settings(settings, change), args=args)
