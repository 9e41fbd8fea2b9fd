"""Options of a PyTorch script that the recorder can set in its place. Each travels to the ranks as a variable."""

from __future__ import annotations

from ..core.settings import Settings

_PREFIX = "HVD_TIMELINE_SCRIPT_"
# `payloads/recorder/cures.py` reads them. "loader" says which DataLoader is meant, by its file's name and its line.
LOADER_OPTIONS = ("num_workers", "prefetch_factor", "pin_memory")
DDP_OPTIONS = ("bucket_cap_mb", "gradient_as_bucket_view")


def script_settings(**options: object) -> Settings:
    return Settings(env={_PREFIX + name.upper(): str(value) for name, value in options.items()})


def script_options(settings: Settings) -> dict[str, str]:
    return {name.removeprefix(_PREFIX).lower(): value for name, value in settings.env.items() if is_of_the_script(name)}


def is_of_the_script(variable: str) -> bool:
    return variable.startswith(_PREFIX)


def without_script_options(settings: Settings) -> Settings:
    return Settings(settings.mca, {name: value for name, value in settings.env.items() if not is_of_the_script(name)})


def short_name(variable: str) -> str:
    """As the script would spell it."""
    return variable.removeprefix(_PREFIX).lower() if is_of_the_script(variable) else variable
