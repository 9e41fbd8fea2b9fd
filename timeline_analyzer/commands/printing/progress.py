"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ...core.units import format_bytes
from ...reports.rendering.pictures import label
from ...streams import Progress
from .output import say

if TYPE_CHECKING:
    import rich.progress

# A bar for less than this would only flicker.
_SHORT_READ_S = 0.5
_BETWEEN_LINES_S = 60


@contextmanager
def reading_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _in_lines()
        return
    started = time.monotonic()
    bars: list[rich.progress.Progress] = []
    with ExitStack() as stack:

        def show(done: int, total: int | None) -> None:
            if not bars and time.monotonic() - started > _SHORT_READ_S:
                from rich.progress import DownloadColumn, TimeRemainingColumn

                bars.append(stack.enter_context(_bar(DownloadColumn(), TimeRemainingColumn())))
                bars[0].add_task("reading", total=total)
            for bar in bars:
                bar.update(bar.task_ids[0], completed=done, total=total)

        yield show


def _in_lines() -> Progress:
    said = time.monotonic()

    def show(done: int, total: int | None) -> None:
        nonlocal said
        if time.monotonic() - said > _BETWEEN_LINES_S:
            said = time.monotonic()
            say(f"read {format_bytes(done)}" + (f" of {format_bytes(total)}" if total else ""))

    return show


@contextmanager
def trial_progress() -> Iterator[Callable[[str, int, int, float | None], None]]:
    """Gives a function of what starts now, the runs done, the most there can be, and the most seconds left."""

    def line(left_s: float | None) -> str:
        return (
            ""
            if left_s is None
            else f"at most {int(left_s) // 3600}:{int(left_s) // 60 % 60:02}:{int(left_s) % 60:02} left"
        )

    if not sys.stderr.isatty():
        yield lambda what, done, most, left_s: say(
            ", ".join(filter(None, [f"run {done + 1} of at most {most}: {what}", line(left_s)]))
        )
        return
    from rich.progress import MofNCompleteColumn, TextColumn

    with _bar(MofNCompleteColumn(), TextColumn("{task.fields[left]}")) as bar:
        task = bar.add_task("", left="")
        yield lambda what, done, most, left_s: bar.update(
            task, description=label(what, 50), completed=done, total=most, left=line(left_s)
        )


def _bar(*columns: rich.progress.ProgressColumn) -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    description = TextColumn("{task.description}", markup=False)
    return Progress(
        description, BarColumn(), *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
