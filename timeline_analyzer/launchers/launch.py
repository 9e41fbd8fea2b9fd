"""A launcher's command line, parsed so that it can be rewritten and printed again word for word."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

from ..core.errors import InputError
from ..core.settings import Settings
from ..core.units import counted
from ..options.catalogue import storable_env_list
from ..options.secrets import ENV_LIST_VARIABLE, known_secrets
from .containers import Container, container_of
from .hosts import Host, is_this_host
from .prefixes import split_prefix
from .quoting import join, quote

MCA_PREFIX = "OMPI_MCA_"
# An option's name, the values attached to it, and how many further words it takes: None if it is not known.
Flag = tuple[str, tuple[str, ...], int | None]
_LIKE_A_PROGRAM = re.compile(r"(?:.*/)?python[\d.]*|.*\.(?:py|sh|exe)")
# With one of these set, a launcher can start ranks on hosts that its command does not name.
_NAME_HOSTS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "COBALT_JOBID", "FLUX_URI", "LOADL_STEP_ID",
               "HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE")  # fmt: skip
_Self = TypeVar("_Self", bound="Launch")


@dataclass(frozen=True)
class Option:
    name: str  # without dashes
    values: tuple[str, ...]
    words: tuple[str, ...]  # as typed
    is_guessed: bool = False  # it is not known, and the word after it could be its value or the program

    def variable(self) -> tuple[str, str]:
        """Reads its values as NAME=VALUE, or as NAME VALUE."""
        name, _, value = "=".join(self.values).partition("=")
        return name, value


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
        unset = [word for name, value in self.env.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={value}" for name, value in self.env.items() if value is not None]
        return [*assigned, *(["env", *unset] if unset else []), *self.argv]

    def without_secrets(self) -> Command:
        secrets = known_secrets()
        env = {name: secrets.setting(name, value) for name, value in self.env.items() if value is not None}
        if (listed := env.get(ENV_LIST_VARIABLE)) and (exported := os.environ.get(ENV_LIST_VARIABLE)):
            whole = self.env[ENV_LIST_VARIABLE] or ""
            in_part = f"${{{ENV_LIST_VARIABLE}}}" + secrets.text(whole.removeprefix(exported))
            env[ENV_LIST_VARIABLE] = in_part if whole.startswith(exported) else storable_env_list(listed)
        return Command(secrets.words(self.argv), self.env | env)

    def __str__(self) -> str:
        """Ready to paste into a shell."""
        unset = [word for name, value in self.env.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={quote(value)}" for name, value in self.env.items() if value is not None]
        return " ".join([*(["env", *unset] if unset else []), *assigned, join(self.argv)]).strip()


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
    prefix: tuple[str, ...] = ()  # such as `timeout 60`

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
            after = words[index + 1] if index + 1 < len(words) else "-"
            is_guessed = count is None and not after.startswith("-")
            if count is None:
                count = int(is_guessed and not _LIKE_A_PROGRAM.fullmatch(after) and not shutil.which(after))
            typed = tuple(words[index : index + 1 + count])
            if len(typed) <= count:
                raise InputError(f"the launcher's option {words[index]} needs {counted(count, 'value')}")
            options.append(Option(name, attached + typed[1:], typed, is_guessed))
            index += len(typed)
        return App(tuple(options), tuple(words[index:]))

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> Flag:
        raise NotImplementedError

    @property
    def command(self) -> Command:
        argv = [*self.prefix, self.executable]
        for number, app in enumerate(self.apps):
            if number > 0:
                argv.append(":")
            argv += [*(word for option in app.options for word in option.words), *app.program]
        return Command(argv, self.env)

    @property
    def pasteable(self) -> Command:
        """The command that has these settings without the wrapper."""
        return self.command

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

    @property
    def host_count(self) -> int | None:
        """For a job that needs one command on each host: how many, or 0 if that is not known. Otherwise None."""
        return None

    def options(self, *names: str) -> list[Option]:
        return [option for app in self.apps for option in app.options if option.name in names]

    def value(self, *names: str, app: App | None = None) -> str | None:
        found = [o for o in app.options if o.name in names] if app else self.options(*names)
        return found[-1].values[0] if found and found[-1].values else None

    def settings(self) -> Settings:
        """What reaches every rank. Without a rule of its own, a launcher hands on its whole environment."""
        return split_environment(self.shell)

    def with_settings(self: _Self, settings: Settings) -> _Self:
        """Sets these on every rank, in place of the command's own. They reach a program in a container too."""
        variables = as_environment(settings if self.has_mca else Settings(env=settings.env))
        apps, for_the_runtime = [], dict[str, str]()
        for app in self.apps:
            if container := container_of(app.program):
                container, outside = container.with_variables(variables)
                app, for_the_runtime = App(app.options, container.words), for_the_runtime | outside
            apps.append(app)
        return replace(self, apps=tuple(apps))._with_settings(settings | Settings(env=for_the_runtime))

    def _with_settings(self: _Self, settings: Settings) -> _Self:
        raise NotImplementedError

    def settings_of_the_program(self) -> Settings:
        """As `settings`, but for what a container keeps out or adds."""
        settings, container = self.settings(), self.container()
        return split_environment(container.variables(as_environment(settings))) if container else settings

    def container(self) -> Container | None:
        """That of the first program."""
        return container_of(self.apps[0].program)

    @property
    def uses_containers(self) -> bool:
        return self.container() is not None

    def with_folder(self: _Self, folder: str) -> _Self | None:
        """Lets rank 0 write to a folder of its host. None if its container cannot be given one."""
        container = self.container()
        if container is None:
            return self
        opened = container.with_folder(folder)
        if opened is None:
            return None
        return replace(self, apps=(App(self.apps[0].options, opened.words), *self.apps[1:]))

    def in_the_container(self, program: Sequence[str]) -> list[str]:
        container = self.container()
        return list(container.running(program).words if container else program)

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

    def in_each_container(self, program: Sequence[str]) -> list[Command]:
        """As `on_each_host`, but with a container that the launcher itself starts for the job."""
        return self.on_each_host(program)

    def runs_only_here(self) -> bool:
        """Whether all ranks are known to run on this host."""
        if hosts := self.hosts():
            return all(is_this_host(host.name) for host in hosts)
        return not self._may_find_hosts() and not any(name in self.shell for name in _NAME_HOSTS)

    def _may_find_hosts(self) -> bool:
        """Whether it has a source of hosts that `hosts` does not read."""
        return True

    def binds_rank0_to_one_core(self) -> bool:
        return False

    def unbound(self: _Self) -> _Self | None:
        """With ranks that may use all cores. None if this launcher's binding is not known."""
        return None

    def with_program(self: _Self, program: Sequence[str]) -> _Self:
        return replace(self, apps=tuple(App(app.options, tuple(program)) for app in self.apps), prefix=())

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
        return replace(self, apps=(App((*add, *kept), tuple(program)),), prefix=())


def split_environment(environment: dict[str, str]) -> Settings:
    mca = {name.removeprefix(MCA_PREFIX): value for name, value in environment.items() if name.startswith(MCA_PREFIX)}
    return Settings(mca, {name: value for name, value in environment.items() if not name.startswith(MCA_PREFIX)})


def as_environment(settings: Settings) -> dict[str, str]:
    return {MCA_PREFIX + name: value for name, value in settings.mca.items()} | settings.env


def read_mpiexec_flag(word: str, switches: Collection[str], one_value: Collection[str], counts: dict[str, int]) -> Flag:
    """For `-name value` and `-name=value`, with one dash or two. `counts` has the options that can take more words."""
    name, equals, value = word.lstrip("-").partition("=")
    if equals:
        return name, (value,), 0
    return name, (), counts.get(name, 1 if name in one_value else 0 if name in switches else None)


def words_of_a_variable(following: list[str]) -> int:
    """It is given as NAME=VALUE, or as NAME VALUE."""
    return 1 if following and "=" in following[0] else 2


def read_gnu_flag(word: str, switches: Collection[str], with_value: Collection[str]) -> Flag:
    """For `--name value`, `--name=value`, `-n value`, `-nvalue`, and letters that stand together, as in `-lN 2`."""
    name, equals, value = word.lstrip("-").partition("=")
    if word.startswith("--") or name in switches or name in with_value:
        return name, (value,) if equals else (), 0 if equals or name in switches else 1 if name in with_value else None
    for place, letter in enumerate(word[1:], 2):
        if letter in with_value:
            return (letter, (word[place:],), 0) if word[place:] else (letter, (), 1)
        if letter not in switches:
            break
    return name, (), 0 if name[:1] in switches else None


def command_of(words: Sequence[str]) -> Command:
    """Reads `Command.words` back."""
    env, prefix, argv = split_prefix(words)
    return Command([*prefix, *argv], env)
