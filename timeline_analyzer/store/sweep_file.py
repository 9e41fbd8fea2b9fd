"""The TOML files that say what a sweep tries."""

from __future__ import annotations

import sys
from importlib import resources
from pathlib import Path

import msgspec

from ..core.errors import InputError
from ..core.settings import Settings
from ..options.secrets import known_secrets
from ..streams import UNREADABLE, Source

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1

Value = str | int | float | bool


def as_text(value: Value) -> str:
    return (
        str(int(value)) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else str(value)
    )


class Group(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    mca: dict[str, Value] = {}
    env: dict[str, Value] = {}

    @property
    def settings(self) -> Settings:
        return Settings(*({name: as_text(value) for name, value in part.items()} for part in (self.mca, self.env)))


class Named(Group, kw_only=True, frozen=True):
    name: str


class Grid(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    mca: dict[str, list[Value] | Value] = {}
    env: dict[str, list[Value] | Value] = {}


class Together(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    choices: list[Group]


class SweepFile(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    format: int = FORMAT
    description: str = ""
    fixed: Group = Group()  # in every configuration but the baseline
    grid: Grid = Grid()
    together: list[Together] = []  # axes of the grid whose choices set several names at once
    exclude: list[Group] = []
    configuration: list[Named] = []


def shipped_files() -> dict[str, Path]:
    folder = Path(str(resources.files("timeline_analyzer.launch"))) / "sweeps"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def is_shipped(name: str) -> bool:
    """A file of the user's own comes before a shipped one of the same name."""
    is_own = Path(name).exists() and not Path(name).is_dir()
    return not is_own and name.removesuffix(".toml") in shipped_files()


def read_sweep_file(name: str) -> SweepFile:
    """`name` is a path, or the name of a shipped file."""
    path = shipped_files()[name.removesuffix(".toml")] if is_shipped(name) else Path(name)
    if not path.exists() or path.is_dir():
        raise InputError(f"{name}: no such file. The shipped sweeps are {', '.join(shipped_files())}")
    text = Source(path).text()
    known_secrets().text(text)  # so that no error message can quote one
    if UNREADABLE in text:
        line = text.count("\n", 0, text.index(UNREADABLE)) + 1
        raise InputError(f"{name} is not UTF-8 text (line {line}): save it as UTF-8")
    try:
        fields = tomllib.loads(text)
        if isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
            raise InputError(f"{name} has format {fields['format']}, from a newer hvd-timeline: upgrade to read it")
        return msgspec.convert(fields, SweepFile)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{name} is not a valid sweep file: {error}. See docs/reference/sweep.md") from error
