"""What PyTorch's launchers share. Their ranks inherit the launcher's environment, and they have no MCA parameters."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from ...core.settings import Settings
from ..hosts import Host
from ..launch import Command, Flag, Launch, read_gnu_flag

TORCH_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_Self = TypeVar("_Self", bound="TorchLaunch")
_PYTHON = re.compile(r"python[\d.]*")
# The interpreter's own options that take the next word.
_PYTHON_VALUES = ("-W", "-X")


@dataclass(frozen=True)
class TorchLaunch(Launch):
    RANK_OPTIONS = ()
    # How it is called: as programs, perhaps with a subcommand, and as modules after `python -m`.
    PROGRAMS: ClassVar[tuple[str, ...]]
    MODULES: ClassVar[tuple[str, ...]]
    SWITCHES: ClassVar[Collection[str]]

    entry: tuple[str, ...] = ()  # the words between the executable and its options

    @classmethod
    def entry_of(cls, argv: Sequence[str]) -> tuple[str, ...] | None:
        """None if the command is not this launcher's."""
        name = os.path.basename(argv[0])
        for program in map(str.split, cls.PROGRAMS):
            if [name, *argv[1 : len(program)]] == program:
                return tuple(program[1:])
        index = 1
        while index < len(argv) and argv[index].startswith("-") and argv[index][:2] not in ("-m", "-c"):
            index += 2 if argv[index] in _PYTHON_VALUES else 1
        for length in (1, 2):
            if _PYTHON.fullmatch(name) and "".join(argv[index : index + length]) in (f"-m{m}" for m in cls.MODULES):
                return tuple(argv[1 : index + length])
        return None

    @classmethod
    def parse(cls: type[_Self], argv: Sequence[str], env: dict[str, str | None], version: str = "") -> _Self:
        entry = cls.entry_of(argv) or ()
        return cls(argv[0], (cls._parse_app(list(argv[1 + len(entry) :])),), env, version, entry=entry)

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> Flag:
        """Dashes and underscores mean the same. Nearly all options take a value, so only the others are listed."""
        if not word.startswith("--"):
            return read_gnu_flag(word, cls.SWITCHES, {word[1:2]} - set(cls.SWITCHES))
        name, equals, value = word[2:].partition("=")
        name = cls._full_name(name.replace("_", "-"))
        if equals or name in cls.SWITCHES or not following or following[0].startswith("--"):
            return name, (value,) if equals else (), 0
        return name, (), None if following[0].endswith(".py") else 1

    @classmethod
    def _full_name(cls, name: str) -> str:
        return name

    @property
    def command(self) -> Command:
        argv = super().command.argv
        start = len(self.prefix) + 1
        return Command([*argv[:start], *self.entry, *argv[start:]], self.env)

    @property
    def has_mca(self) -> bool:
        return False

    def _with_settings(self: _Self, settings: Settings) -> _Self:
        return replace(self, env={**self.env, **settings.env})

    def hosts(self) -> list[Host]:
        return [Host(socket.gethostname(), self.ranks)] if self.host_count is None else []

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        return [Command(list(program), self.env)]

    def runs_only_here(self) -> bool:
        """Those ranks do that this command starts."""
        return True


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 7 else None
