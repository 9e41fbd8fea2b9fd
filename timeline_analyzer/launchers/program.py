"""Sets the flags of the program that a launcher starts."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from ..core.errors import InputError
from .launch import App, Launch

_NAME = re.compile(r"-{0,2}\w[\w.-]*", re.ASCII)
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_NEGATIVE_NUMBER = re.compile(r"-\.?\d")


def with_arguments(launch: Launch, arguments: dict[str, str]) -> Launch:
    """A flag that the program has gets the new value, however it was spelt. Any other is added as `--NAME=VALUE`."""
    for name, value in arguments.items():
        if not _NAME.fullmatch(name):
            raise InputError(f"--arg {name}={value}: {name!r} is not the name of a flag, as batch_size is")
        if any(_is_in_a_shell([launch.executable, *app.program]) for app in launch.apps):
            raise InputError(
                f"--arg cannot set {name} inside `sh -c`: write a variable there, as in $BATCH, and sweep it with --env"
            )
        launch = replace(launch, apps=tuple(App(app.options, _set(app.program, name, value)) for app in launch.apps))
    return launch


def _is_in_a_shell(words: list[str]) -> bool:
    shells = [place for place, word in enumerate(words[:-1]) if os.path.basename(word) in _SHELLS]
    return any(re.fullmatch(r"-[a-z]*c[a-z]*", words[place + 1]) for place in shells)


def _plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def _set(program: tuple[str, ...], name: str, value: str) -> tuple[str, ...]:
    words = list(program)
    # The words before a Python script are Python's own, or another launcher's.
    first = next((place + 1 for place, word in enumerate(words) if word.endswith(".py")), 0)
    for place in reversed(range(first, len(words))):  # of two equal flags, the last one counts
        flag, equals, _ = words[place].partition("=")
        if _plain(flag) != _plain(name) or not (equals or flag.startswith("-")):
            continue
        following = words[place + 1 : place + 2]
        if not equals and following and (not following[0].startswith("-") or _NEGATIVE_NUMBER.match(following[0])):
            words[place + 1] = value
        else:
            words[place] = f"{flag}={value}"
        return tuple(words)
    flag = name if name.startswith("-") else f"-{name}" if len(name) == 1 else f"--{name}"
    return (*words, flag, value) if len(flag) == 2 else (*words, f"{flag}={value}")
