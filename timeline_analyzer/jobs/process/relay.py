"""Copies a job's output to job.log whole, and to the terminal without the debug lines that we turned on."""

from __future__ import annotations

import os
import re
import select
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ...options.catalogue import storable_env_list
from ...options.secrets import known_secrets, lines_with_signs
from .terminal import Terminal, write_all

_MPI = rb"\[[\w.-]{1,80}:\d{1,10}\] "
_SELECTING = rb"(?:mca: ?base: ?|select: |selected \w+ best|check:select: |pml:\w+: ?|mca: bml: )"
_DEBUG_LINES = {
    "nccl": rb"(?:\[[\d :-]{19}\] )?[\w.-]{1,80}:\d{1,10}:\d{1,10} \[-?\d{1,3}\] (?:NCCL )?INFO ",
    "nccl-version": rb"NCCL version \d",
    "ucx": rb"\[[\d.]{1,20}\] \[[^\]]{1,100}\] .{0,80}? UCX +(?:INFO|DIAG) ",
    "pml_base_verbose": _MPI + _SELECTING,
    "mtl_base_verbose": _MPI + rb"(?:" + _SELECTING + rb"|\S*mtl_ofi_component\.c:\d+: mtl:ofi:prov)",
    "opal_common_ofi_verbose": _MPI + rb"\S*(?:[bm]tl_ofi_component|common_ofi)\.c:\d+:(?! ?\S+ failed)",
    "btl_base_verbose": _MPI + rb"(?:mca: bml: |btl: ?\w+: |\[rank=\d+\] openib: using port)",
    "mpi_show_mca_params": _MPI + rb"\w{1,120}=.{0,4000} \((?:environment\)|file\b)",
    # Open MPI 5.0.8 echoes every -x.
    "exports": _MPI
    + rb"SET (?:NCCL_DEBUG\w*|UCX_LOG_LEVEL|HOROVOD_(?:TIMELINE|CACHE_CAPACITY)|HVD_TIMELINE_RUN|PYTHONPATH)=",
    "kineto": rb"(?:STAGE|USDT):[\d :-]{19} \d{1,10}:\d{1,10} \w{1,60}\.cpp:\d+\] ",
    "intel": rb"(?:\[\d{1,7}\] )?MPI startup\(\)",
}
_RANK_TAG = (
    rb"(?:[\w :\[\]]{0,30}\[[\w@.,-]{1,90}\](?:\[[\w.:-]{1,90}\])?<std\w{3,4}>: ?|\[\d{1,7}\] | {0,6}\d{1,7}: )?"
)

_ECHOED_ENV_LIST = re.compile(rb"(?<=\] mca_base_env_list=)[^\n]{1,4000}(?= \(environment\))")

# A prompt or a progress bar has no line end, and is shown after this long without more.
_QUIET_S = 0.1
_CHUNK_BYTES = 1 << 16
# Of a line that is longer than a chunk, this much waits for the next one, since a secret may have begun in it.
_HELD_BYTES = 1 << 13
# After the launcher has ended, a detached child may hold the pipe open, and even go on writing.
_READS_AFTER_THE_END = 32


class JobLog:
    """Shared by both streams. A failing disk ends the log, never the job."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._secrets = known_secrets()
        self.error: OSError | None = None
        try:
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            self.error = error

    def write(self, data: bytes) -> None:
        with self._lock:
            if self.error is None:
                try:
                    write_all(self._descriptor, self._without_secrets(data))
                except OSError as error:
                    self.error = error

    def write_lines(self, data: bytes) -> bytes:
        """Returns what must wait for more. So the streams do not splice each other's lines, and no secret is split."""
        cut = data.rfind(b"\n") + 1
        if len(data) - cut > _CHUNK_BYTES:
            with self._lock:
                data = self._secrets.without_known_values(data)
            cut = _cut_in_a_long_line(data)
        self.write(data[:cut])
        return data[cut:]

    def _without_secrets(self, data: bytes) -> bytes:
        if b"] mca_base_env_list=" in data:
            data = _ECHOED_ENV_LIST.sub(lambda listed: os.fsencode(storable_env_list(os.fsdecode(listed[0]))), data)
        return self._secrets.log(data)


def _cut_in_a_long_line(data: bytes) -> int:
    """The last place near the end that is not just after a secret's name, if there is one."""
    places = range(len(data) - _HELD_BYTES, _HELD_BYTES, -_HELD_BYTES)
    is_clear = (place for place in places if not any(lines_with_signs(data[place - 512 : place + 32])))
    return next(is_clear, max(len(data) - _HELD_BYTES, 0))


class Relay(threading.Thread):
    def __init__(
        self, source: int, log: JobLog, terminal: int | None, hidden: Collection[str], on_closed: Callable[[], None]
    ) -> None:
        super().__init__(daemon=True)
        self._source, self._log = source, log
        self._terminal = None if terminal is None else Terminal(terminal, on_closed)
        kinds = b"|".join(_DEBUG_LINES[kind] for kind in hidden) or b"(?!)"
        self._debug_line = re.compile(b"(?m)^" + _RANK_TAG + b"(?:" + kinds + rb")[^\n]*\n")
        self.job_ended = threading.Event()

    def run(self) -> None:
        unlogged = unshown = b""
        reads_left, shown_at = _READS_AFTER_THE_END, time.monotonic()
        # When our reader has gone, the job's pipe closes too, as it would without us.
        while reads_left and not (self._terminal and self._terminal.is_closed):
            ended = self.job_ended.is_set()
            reads_left -= ended
            if select.select([self._source], [], [], _QUIET_S)[0]:
                if not (chunk := os.read(self._source, _CHUNK_BYTES)):
                    break
                unlogged, unshown = self._log.write_lines(unlogged + chunk), unshown + chunk
                cut = unshown.rfind(b"\n") + 1
                if not cut and (unshown == chunk or time.monotonic() - shown_at < _QUIET_S):
                    continue
            elif ended:
                break
            else:
                cut = 0
            self._show(unshown[: cut or None])
            unshown, shown_at = unshown[cut:] if cut else b"", time.monotonic()
        self._log.write(unlogged)
        self._show(unshown)
        os.close(self._source)

    @property
    def is_behind(self) -> bool:
        """Whether some output has not been shown yet."""
        return bool(self._terminal and self._terminal.is_behind)

    def _show(self, data: bytes) -> None:
        if self._terminal and (shown := self._debug_line.sub(b"", data)):
            self._terminal.show(shown, self.job_ended)
