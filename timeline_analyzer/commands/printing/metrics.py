"""Keeps the file of `--prometheus`."""

from __future__ import annotations

import os
import time
import zlib
from dataclasses import replace
from pathlib import Path

from ...analysis import Analysis
from ...options.secrets import known_secrets
from ...reports.rendering.document import printable
from ...watching.watcher import State
from .output import say


class MetricsFile:
    """Without a path, it does nothing. The file is replaced whole, so a scrape never sees half of it."""

    def __init__(self, path: Path | None, watched: Path, is_redacted: bool) -> None:
        self._path, self._state, self._has_failed = path, State(), False
        self._stepped = time.monotonic()
        whole_name = os.path.abspath(watched)
        own_name = printable(known_secrets().text(os.path.basename(whole_name)))
        self._run = f"run-{zlib.crc32(os.fsencode(whole_name)):08x}" if is_redacted else own_name

    def write(self, state: State) -> None:
        if state.step != self._state.step:
            self._stepped = time.monotonic()
        self._state = state
        self._write(is_running=True)

    def write_the_end(self, analysis: Analysis | None = None) -> None:
        """The whole run's analysis also has the last steps, which were not seen while the job ran."""
        if analysis and (analysis.recorder or analysis.steps):
            count = analysis.recorder.steps if analysis.recorder else analysis.steps.count if analysis.steps else 0
            self._state = replace(self._state, step=max(count - 1, self._state.step or 0))
        self._write(is_running=False)

    def _write(self, is_running: bool) -> None:
        if self._path is None:
            return
        from prometheus_client import CollectorRegistry, write_to_textfile

        from ...reports.metrics import JobMetrics

        silent_s = self._state.silent_s
        age_s = time.monotonic() - self._stepped if silent_s is None else max(silent_s, 0)
        registry = CollectorRegistry()
        registry.register(JobMetrics(self._run, self._state, is_running, age_s, time.time()))
        try:
            write_to_textfile(os.fspath(self._path), registry)
        except OSError as error:
            if not self._has_failed:
                say(f"warning: {self._path} could not be written, and will be tried again: {error.strerror}")
            self._has_failed = True
