"""Find out why a Horovod or PyTorch job gets slower on a second host.

The names in `__all__` are the whole public API; the package's modules are not part of it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .core.errors import InputError
from .core.findings import Finding
from .core.version import VERSION

if TYPE_CHECKING:
    from .api.diagnosing import Analysis, analyze
    from .api.frames import Forecast, Ranking, Scaling, forecast, hosts, load_timeline, rank, scale
    from .readers.frames import Timeline

__version__ = VERSION
__all__ = [
    "Analysis",
    "Finding",
    "Forecast",
    "InputError",
    "Ranking",
    "Scaling",
    "Timeline",
    "analyze",
    "forecast",
    "hosts",
    "load_timeline",
    "rank",
    "scale",
]

# Imported on first use: NumPy and pandas would delay every command's start.
_MODULES = {
    **dict.fromkeys(["Analysis", "analyze"], "api.diagnosing"),
    **dict.fromkeys(
        ["Forecast", "Ranking", "Scaling", "forecast", "hosts", "load_timeline", "rank", "scale"], "api.frames"
    ),
    "Timeline": "readers.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
