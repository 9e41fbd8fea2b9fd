"""A launcher's command line, parsed so that it can be rewritten and printed again word for word."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

from ..model import InputError, Settings
from .hosts import Host

MCA_PREFIX = "OMPI_MCA_"
_Self = TypeVar("_Self", bound="Launch")


@dataclass(frozen=True)
class Option:
    name: str  # without dashes
    values: tuple[str, ...]
    words: tuple[str, ...]  # as typed


def option(flag: str, *values: str) -> Option:
    return Option(flag.lstrip("-"), values, (flag, *values))


@dataclass(frozen=True)
class App:
    """One of the parts between colons."""

    options: tuple[Option, ...]
    program: tuple[str, ...]


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str | None] = field(default_factory=dict)  # changes to the caller's environment; None removes

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in {**os.environ, **self.env}.items() if value is not None}

    @property
    def words(self) -> list[str]:
        """As the user gave it: assignments, then the launcher."""
        return [*(f"{name}={value}" for name, value in self.env.items() if value is not None), *self.argv]

    def __str__(self) -> str:
        """Ready to paste into a shell."""
        unset = [word for name, value in self.env.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={shlex.quote(value)}" for name, value in self.env.items() if value is not None]
        return " ".join([*(["env", *unset] if unset else []), *assigned, shlex.join(self.argv)])


@dataclass(frozen=True)
class Launch:
    """Never changed: each rewrite gives a new one."""

    NAME: ClassVar[str]
    HAS_APPS: ClassVar[bool] = False
    RANK_OPTIONS: ClassVar[tuple[str, ...]]

    executable: str
    apps: tuple[App, ...]
    env: dict[str, str | None] = field(default_factory=dict)
    version: str = ""  # the first line that --version prints

    @classmethod
    def parse(cls: type[_Self], argv: Sequence[str], env: dict[str, str | None], version: str = "") -> _Self:
        parts: list[list[str]] = [[]]
        for word in argv[1:]:
            if word == ":" and cls.HAS_APPS:
                parts.append([])
            else:
                parts[-1].append(word)
        return cls(argv[0], tuple(map(cls._parse_app, parts)), env, version)

    @classmethod
    def _parse_app(cls, words: list[str]) -> App:
        options, index = [], 0
        while index < len(words) and words[index].startswith("-") and words[index] != "--":
            name, attached, count = cls._read_flag(words[index], words[index + 1 : index + 2])
            typed = tuple(words[index : index + 1 + count])
            if len(typed) <= count:
                raise InputError(f"the launcher's option {words[index]} needs {count} value{'s' * (count > 1)}")
            options.append(Option(name, attached + typed[1:], typed))
            index += len(typed)
        return App(tuple(options), tuple(words[index:]))

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> tuple[str, tuple[str, ...], int]:
        """An option's name, a value attached to it, and how many further words it takes."""
        raise NotImplementedError

    @property
    def command(self) -> Command:
        argv = [self.executable]
        for number, app in enumerate(self.apps):
            argv += [*[":"] * (number > 0), *(word for option in app.options for word in option.words), *app.program]
        return Command(argv, self.env)

    @property
    def shell(self) -> dict[str, str]:
        """The launcher's own environment."""
        return Command([], self.env).environment()

    @property
    def has_mca(self) -> bool:
        return True

    @property
    def ranks(self) -> int | None:
        counts = [self.value(*self.RANK_OPTIONS, app=app) or "" for app in self.apps]
        return sum(map(int, counts)) if all(count.isdecimal() for count in counts) else None

    def options(self, *names: str) -> list[Option]:
        return [option for app in self.apps for option in app.options if option.name in names]

    def value(self, *names: str, app: App | None = None) -> str | None:
        found = [o for o in app.options if o.name in names] if app else self.options(*names)
        return found[-1].values[0] if found and found[-1].values else None

    def settings(self) -> Settings:
        """What reaches every rank. Without a rule of its own, a launcher hands on its whole environment."""
        return split_environment(self.shell)

    def with_settings(self: _Self, settings: Settings) -> _Self:
        """Sets these on every rank, in place of the command's own."""
        raise NotImplementedError

    def without_variables(self: _Self, names: Collection[str]) -> _Self:
        return replace(self, env=self.env | {name: None for name in names if name in self.shell})

    def hosts(self) -> list[Host]:
        """Those that the job may use, in order. Empty if neither the command nor a scheduler names any."""
        raise NotImplementedError

    def on_hosts(self: _Self, hosts: Sequence[Host]) -> _Self:
        """The same job with as many ranks on each of these hosts as it has slots."""
        raise NotImplementedError

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        """Commands that run a small program once on each of the job's hosts. Empty if they cannot be reached."""
        raise NotImplementedError

    def binds_rank0_to_one_core(self) -> bool:
        return False

    def with_program(self: _Self, program: Sequence[str]) -> _Self:
        return replace(self, apps=tuple(App(app.options, tuple(program)) for app in self.apps))

    def _edit(
        self: _Self, drop: Callable[[Option], bool], add: Iterable[Option] = (), everywhere: bool = False
    ) -> _Self:
        """New options go first, where no misreading of the user's own can put them among the program's."""
        added = tuple(add)
        apps = [
            App((*(added if everywhere or not number else ()), *(o for o in app.options if not drop(o))), app.program)
            for number, app in enumerate(self.apps)
        ]
        return replace(self, apps=tuple(apps))

    def _only(self: _Self, keep: Callable[[Option], bool], add: Iterable[Option], program: Sequence[str]) -> _Self:
        kept = dict.fromkeys(option for app in self.apps for option in app.options if keep(option))
        return replace(self, apps=(App((*add, *kept), tuple(program)),))


def split_environment(environment: dict[str, str]) -> Settings:
    mca = {name.removeprefix(MCA_PREFIX): value for name, value in environment.items() if name.startswith(MCA_PREFIX)}
    return Settings(mca, {name: value for name, value in environment.items() if not name.startswith(MCA_PREFIX)})


def as_environment(settings: Settings) -> dict[str, str]:
    return {MCA_PREFIX + name: value for name, value in settings.mca.items()} | settings.env


def read_gnu_flag(word: str, switches: Collection[str]) -> tuple[str, tuple[str, ...], int]:
    """For `--name value`, `--name=value`, `-n value` and `-nvalue`."""
    name, equals, value = word.lstrip("-").partition("=")
    if name in switches or equals:
        return name, (value,) if equals else (), 0
    if not word.startswith("--") and len(word) > 2 and name != "np":
        return word[1], (word[2:],), 0
    return name, (), 1
