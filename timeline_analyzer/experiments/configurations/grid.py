"""Turns sweep files and flags into grids, and those into configurations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...core.errors import InputError
from ...core.settings import Settings
from ...launchers.launch import split_environment
from ...store.sweep_file import SweepFile, as_text
from ...store.sweep_record import Configuration, Grid

MOST_CONFIGURATIONS = 10_000
BASELINE_CONFIGURATION = Configuration(name="baseline")
_NOTHING_TO_TRY = "there is nothing to try: give a sweep file, --mca NAME=VALUE or --env NAME=VALUE"

_Axis = list[Configuration]
_Axes = dict[tuple[str, str], _Axis]


@dataclass(frozen=True)
class Flags:
    """Each is written NAME=VALUE."""

    mca: Sequence[str] = ()
    env: Sequence[str] = ()
    args: Sequence[str] = ()


def grids_of(files: Sequence[SweepFile], flags: Flags) -> list[Grid]:
    """The flags' grid multiplies whatever the files give."""
    by_flags = _flag_axes("mca", flags.mca) | _flag_axes("env", flags.env) | _flag_axes("arg", flags.args)
    grids = []
    for file in files or [SweepFile()]:
        named = [Configuration(name=entry.name, settings=_split(entry.settings)) for entry in file.configuration]
        axes = _file_axes(file, by_flags)
        fixed, excluded = (
            Configuration(name="", settings=_split(file.fixed.settings)),
            [r.settings for r in file.exclude],
        )
        axes_of_grids = [[named]] if named else []
        if axes or not named:
            axes_of_grids.append(axes)
        for own in axes_of_grids:
            grids.append(Grid(axes=[*own, *by_flags.values()], fixed=fixed, excluded=list(filter(None, excluded))))
    if not any(changes_something(choice) for choice in choices_in(grids)):
        raise InputError(_NOTHING_TO_TRY)
    return grids


def choices_in(grids: Sequence[Grid]) -> Iterator[Configuration]:
    for grid in grids:
        yield grid.fixed
        yield from itertools.chain.from_iterable(grid.axes)


def count_of(grids: Sequence[Grid]) -> int:
    """With those that are excluded, and without the baseline."""
    return sum(math.prod(map(len, grid.axes)) for grid in grids)


def expand(
    files: Sequence[SweepFile], mca: Sequence[str], env: Sequence[str], args: Sequence[str] = ()
) -> list[Configuration]:
    """The baseline first."""
    grids = grids_of(files, Flags(mca, env, args))
    if (count := count_of(grids)) > MOST_CONFIGURATIONS:
        raise InputError(
            f"the grid has {count:,} configurations, over the limit of {MOST_CONFIGURATIONS:,}: add --runs 60 to "
            "search it in that many runs"
        )
    found = [combined(grid, choices) for grid in grids for choices in itertools.product(*grid.axes)]
    distinct: dict[str, Configuration] = {}
    for configuration in filter(None, [BASELINE_CONFIGURATION, *found]):
        distinct.setdefault(key_of(configuration), configuration)
    if len(distinct) == 1:
        raise InputError(_NOTHING_TO_TRY)
    return _with_unique_names(list(distinct.values()))


def settings_key(settings: Settings) -> str:
    return repr((sorted(settings.mca.items()), sorted(settings.env.items())))


def key_of(configuration: Configuration) -> str:
    """Equal for configurations that run the same command."""
    return repr((settings_key(configuration.settings), sorted(configuration.args.items()), configuration.unbinds))


def values_of(configuration: Configuration) -> dict[str, str]:
    return configuration.settings.mca | configuration.settings.env | configuration.args


def changes_something(configuration: Configuration) -> bool:
    return bool(values_of(configuration)) or configuration.unbinds


def merged(parts: Sequence[Configuration], name: str = "") -> Configuration:
    """A later part's values replace an earlier one's."""
    settings, args = Settings(), dict[str, str]()
    for part in parts:
        settings, args = settings | part.settings, args | part.args
    return Configuration(name=name, settings=settings, args=args, unbinds=any(part.unbinds for part in parts))


def name_by_values(configuration: Configuration) -> str:
    return " ".join(f"{name}={value}" for name, value in values_of(configuration).items())


def combined(grid: Grid, choices: Sequence[Configuration]) -> Configuration | None:
    """None if it is excluded."""
    whole = merged([grid.fixed, *choices])
    if any(_matches(rule, whole.settings) for rule in grid.excluded):
        return None
    unnamed = merged([choice for choice in choices if not choice.name])
    words = [grid.fixed.name, *(choice.name for choice in choices), name_by_values(unnamed)]
    return replace(whole, name=" ".join(filter(None, words)) or name_by_values(whole))


def _split(settings: Settings) -> Settings:
    return Settings(settings.mca) | split_environment(settings.env)


def _one(kind: str, name: str, value: str) -> Configuration:
    if kind == "arg":
        return Configuration(name="", args={name: value})
    return Configuration(
        name="", settings=Settings({name: value}) if kind == "mca" else split_environment({name: value})
    )


def _flag_axes(kind: str, flags: Sequence[str]) -> _Axes:
    axes: _Axes = {}
    for flag in dict.fromkeys(flags):
        name, equals, value = flag.partition("=")
        if not equals:
            raise InputError(f"--{kind} {flag}: write NAME=VALUE, and repeat the flag for each value")
        axes.setdefault((kind, name), []).append(_one(kind, name, value))
    return axes


def _file_axes(file: SweepFile, flags: _Axes) -> list[_Axis]:
    axes = [
        [_one(kind, name, as_text(value)) for value in (values if isinstance(values, list) else [values])]
        for kind, grid in (("mca", file.grid.mca), ("env", file.grid.env))
        for name, values in grid.items()
        if (kind, name) not in flags
    ]
    for together in file.together:
        axes.append([Configuration(name="", settings=_split(choice.settings)) for choice in together.choices])
    if not all(axes):
        raise InputError("a sweep file has an empty list of values, which would leave nothing of its grid")
    return axes


def _matches(rule: Settings, settings: Settings) -> bool:
    return rule.mca.items() <= settings.mca.items() and rule.env.items() <= settings.env.items()


def _with_unique_names(configurations: list[Configuration]) -> list[Configuration]:
    unique: dict[str, Configuration] = {}
    for number, configuration in enumerate(configurations):
        name = f"{configuration.name} #{number}" if configuration.name in unique else configuration.name
        unique[name] = replace(configuration, name=name)
    return list(unique.values())
