"""Starts a module of this package in a process of its own."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

# It takes our own search path. So neither a file in the job's folder nor a script's PYTHONPATH can get in its way.
_START = (
    "import sys; sys.path[0:1] = []; import importlib, json; sys.path[:] = json.loads(sys.argv[1]); "
    "sys.exit(importlib.import_module(sys.argv[2]).main(*sys.argv[3:]))"
)


def python_calling(module: str) -> list[str]:
    """The start of a command that calls the module's `main`, with any further words as its arguments."""
    here = os.getcwd()
    search = [folder for folder in sys.path if os.path.isabs(folder) and folder != here]
    return [sys.executable, "-E", "-c", _START, json.dumps([*search, str(Path(__file__).parents[2])]), module]
