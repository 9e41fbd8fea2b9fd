"""Each module in these folders that has `detect(evidence)` or `detect_in_stretch(evidence)` is a detector.

The first runs once for the whole run. The second runs for each stretch of its steps.
Where two give the same id, the one with the lower `PRECEDENCE` counts. That is 0 unless its module says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module
from pkgutil import walk_packages

from ..evidence import Evidence
from ..faults import Fault

Detector = Callable[[Evidence], Iterable[Fault]]

_MODULES = [import_module(found.name) for found in walk_packages(__path__, f"{__name__}.")]
_MODULES.sort(key=lambda module: getattr(module, "PRECEDENCE", 0))

RUN_DETECTORS: list[Detector] = [module.detect for module in _MODULES if hasattr(module, "detect")]
STRETCH_DETECTORS: list[Detector] = [
    module.detect_in_stretch for module in _MODULES if hasattr(module, "detect_in_stretch")
]
