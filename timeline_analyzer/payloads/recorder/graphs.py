"""Finds the updates that run inside a CUDA graph. A replay runs no Python, so no optimizer's hook sees them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary


class CapturedUpdates:
    """`after_update` is called with each optimizer whose update a graph has just replayed."""

    def __init__(self, after_update: Callable[[Any], None]) -> None:
        self._after_update = after_update
        self._latest: list[Any] = []  # the optimizers of the graph whose capture began last
        self._optimizers: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()

    def install(self, graph_class: Any) -> None:
        actions = {"capture_begin": self._begin, "replay": self._replay}
        for name, action in actions.items():
            setattr(graph_class, name, _followed_by(getattr(graph_class, name), action))

    def note(self, optimizer: Any) -> None:
        """For an update that is being captured, and so does not run yet."""
        if not any(optimizer is noted for noted in self._latest):
            self._latest.append(optimizer)

    def _begin(self, graph: Any) -> None:
        self._latest = self._optimizers[graph] = []

    def _replay(self, graph: Any) -> None:
        for optimizer in self._optimizers.get(graph, ()):
            self._after_update(optimizer)


def _followed_by(method: Callable[..., Any], action: Callable[[Any], None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_and_note(graph: Any, *arguments: Any, **options: Any) -> Any:
        result = method(graph, *arguments, **options)
        with contextlib.suppress(Exception):  # a subclass may allow no weak reference
            action(graph)
        return result

    return call_and_note
