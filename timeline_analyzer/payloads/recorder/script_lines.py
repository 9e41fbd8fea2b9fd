"""Finds the lines of the user's script that `tune` will ask them to change. It only parses the script."""

from __future__ import annotations

import ast
import functools
import tokenize
from typing import Any

from .places import users_frames


@functools.lru_cache(maxsize=16)
def _nodes_of(file: str) -> list[ast.AST]:
    try:
        with tokenize.open(file) as text:
            return list(ast.walk(ast.parse(text.read())))
    except (OSError, SyntaxError, ValueError):  # as for a notebook's cell
        return []


def _holds(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _calls_in(file: str) -> list[tuple[str, ast.Call]]:
    calls = [node for node in _nodes_of(file) if isinstance(node, ast.Call)]
    return [(getattr(call.func, "attr", None) or getattr(call.func, "id", ""), call) for call in calls]


def running_call(*names: str) -> dict[str, Any] | None:
    """The user's call that is running now, if it has one of these names."""
    for file, line in users_frames()[:1]:
        for name, call in _calls_in(file):
            if name.endswith(names) and _holds(call, line):
                return {"file": file, "line": call.lineno, "call": name}
    return None


def earlier_call(*names: str) -> dict[str, Any] | None:
    """The one call of such a name, in the first of the user's running files that has any. Several leave doubt."""
    for file, _ in users_frames():
        calls = [(name, call) for name, call in _calls_in(file) if name.endswith(names)]
        if calls:
            return {"file": file, "line": calls[0][1].lineno, "call": calls[0][0]} if len(calls) == 1 else None
    return None


def running_line() -> dict[str, Any] | None:
    return next(({"file": file, "line": line, "call": None} for file, line in users_frames()), None)


def start_of_the_loop() -> dict[str, Any] | None:
    """The outermost loop that is running, or else the statement that has handed the loop to a library."""
    frames = users_frames()
    for file, line in reversed(frames):
        loops = [node for node in _nodes_of(file) if isinstance(node, (ast.For, ast.While)) and _holds(node, line)]
        if loops:
            return {"file": file, "line": min(loop.lineno for loop in loops), "call": None}
    for file, line in frames[:1]:
        statements = [node for node in _nodes_of(file) if isinstance(node, ast.stmt) and _holds(node, line)]
        return {"file": file, "line": max((node.lineno for node in statements), default=line), "call": None}
    return None
