"""Find out why a Horovod job gets slower on a second host.

The names in `__all__` are the whole public API; the package's modules are not part of it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .model import VERSION, Finding, InputError

if TYPE_CHECKING:
    from .analysis import Analysis, analyze
    from .timeline.frames import Timeline, load_timeline

__version__ = VERSION
__all__ = ["Analysis", "Finding", "InputError", "Timeline", "analyze", "load_timeline"]

# Imported on first use: NumPy and pandas would delay every command's start.
_MODULES = {
    "Analysis": "analysis",
    "analyze": "analysis",
    "Timeline": "timeline.frames",
    "load_timeline": "timeline.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
