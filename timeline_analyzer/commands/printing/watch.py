"""Prints what `watch` sees."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import sys
import time
from typing import Any

from ...analysis import Study
from ...recording.history import time_of_day
from ...reports.analysis.report import SCHEMA, analysis_document, analysis_json
from ...reports.redaction.aliases import Redactor
from ...reports.rendering.document import Document, Paragraph
from ...reports.watch import live_view, news_blocks, news_json, status_in_words, status_json
from ...watching.watcher import State
from .output import as_text, is_capable_terminal, print_document, print_json

_STATUS_EVERY_S = 30
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SHOW_CURSOR = b"\x1b[?25h"
# A terminal that is paused takes no output, and must not keep us from ending.
_TERMINAL_WAIT_S = 1


class Output:
    """Plain lines. Each begins with the time at which it was seen."""

    def __init__(self, redactor: Redactor | None) -> None:
        self._status_time, self._had_steps, self._redactor = -math.inf, False, redactor

    def learn(self, *subjects: object) -> None:
        """With --redact, their names are hidden from now on."""
        if self._redactor:
            self._redactor.learn(*subjects)

    def _redacted(self, document: Document) -> Document:
        return self._redactor.document(document) if self._redactor else document

    def show(self, state: State, launcher: str | None) -> None:
        blocks = [block for news in state.news for block in news_blocks(news, launcher)]
        if self._is_status_due(state):
            blocks.append(Paragraph(status_in_words(state)))
        for block in blocks:
            print(
                time.strftime("%H:%M:%S"),
                as_text(self._redacted(Document("", [block])), width=10_000),
                end="",
                flush=True,
            )

    def end(self, reason: str, result: Study) -> None:
        closing = Paragraph(f"Watching has ended: {reason}. This is the report of the whole run.")
        print_document(self._redacted(Document("", [closing])))
        print()
        print_document(self._redacted(analysis_document(result)))

    def close(self) -> None:
        pass

    def _is_status_due(self, state: State) -> bool:
        is_due = time.monotonic() - self._status_time >= _STATUS_EVERY_S or bool(state.step_ms and not self._had_steps)
        if is_due:
            self._status_time, self._had_steps = time.monotonic(), self._had_steps or bool(state.step_ms)
        return is_due


class _JsonLines(Output):
    def show(self, state: State, launcher: str | None) -> None:
        events = [event for news in state.news for event in news_json(news)]
        if self._is_status_due(state):
            events.append(status_json(state))
        for event in events:
            self._print(event)

    def end(self, reason: str, result: Study) -> None:
        self._print({"event": "end", "reason": reason, "analysis": analysis_json(result)})

    def _print(self, event: dict[str, Any]) -> None:
        event = self._redactor.data(event) if self._redactor else event
        print_json({"schema": SCHEMA, "time": time_of_day(time.time()), **event}, indent=None)


class _LiveView(Output):
    """News scrolls up in full, and the present state stays below it."""

    def __init__(self, name: str, redactor: Redactor | None) -> None:
        from rich.live import Live

        super().__init__(redactor)
        self._name, self._live = name, Live(auto_refresh=False, transient=True, redirect_stdout=False)
        self._handled = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
        for number in self._handled:
            signal.signal(number, self._end_by_signal)
        self._live.start()

    def _end_by_signal(self, number: int, _: object) -> None:
        """Shows the cursor again, and then dies of the signal. The view may be half drawn, so it is not asked."""
        with contextlib.suppress(OSError):  # after SIGHUP the terminal may be gone
            if select.select([], [sys.stdout], [], _TERMINAL_WAIT_S)[1]:
                os.write(sys.stdout.fileno(), b"\r\n" + _SHOW_CURSOR)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def show(self, state: State, launcher: str | None) -> None:
        from rich.text import Text

        for news in state.news:
            text = as_text(self._redacted(Document("", list(news_blocks(news, launcher)))))
            self._live.console.print(Text.from_ansi(text + "\n"), soft_wrap=True)
        view = live_view(self._name, state, launcher, has_unicode=sys.stdout.encoding.lower().startswith("utf"))
        self._live.update(Text.from_ansi(as_text(self._redacted(view))), refresh=True)

    def close(self) -> None:
        self._live.stop()
        for number in self._handled:
            signal.signal(number, signal.SIG_DFL)


def choose_output(form: str, name: str, redactor: Redactor | None) -> Output:
    if form == "json":
        return _JsonLines(redactor)
    return _LiveView(name, redactor) if is_capable_terminal(sys.stdout) else Output(redactor)
