"""Asks the responders in this host's processes. `recorder/responder.py` is the other end."""

from __future__ import annotations

import ast
import contextlib
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import time
from typing import Any

from .dumps import Thread, threads_of
from .processes import open_files, read_bytes, sleeps_of

_THREAD_NAME, _SIGNAL = b"hvd-responder\n", signal.SIGRTMAX - 7
_CREDENTIALS = struct.Struct("3i")
# A thread gets the GIL within milliseconds, unless one call keeps it. On a crowded host, it may also wait for a core.
_GIL_S, _GIL_TRIES_S = 3.0, 0.05
_DUMP_S, _SPY_S = 0.1, 5.0
_LARGEST_DUMP_BYTES = 1 << 21
_OWN_PACKAGE = "/hvd_timeline_recorder/"


class Responder:
    """One question is open at most, so a process that is stopped or holds the GIL gets no pile of them."""

    def __init__(self, folder: int, name: str) -> None:
        """Raises OSError if nothing listens there."""
        self._stem, self.name = f"/proc/self/fd/{folder}/{name}", name
        self.connection: socket.socket | None = None
        self._asked, self._question, self._received = 0.0, "", b""
        self.status: dict[str, Any] = {}  # the latest answer
        self.has_ended = False
        self._thread: int | None = None
        self._connect("status")
        assert self.connection
        credentials = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid: int = _CREDENTIALS.unpack(credentials)[0]  # as we see it, also if it runs in a container

    @property
    def unanswered_s(self) -> float:
        return time.monotonic() - self._asked if self.connection else 0.0

    def ask(self, question: str) -> None:
        if not self.connection:
            try:
                self._connect(question)
            except OSError:
                self.has_ended = True

    def _connect(self, question: str) -> None:
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.setblocking(False)
            connection.connect(f"{self._stem}.socket")
            connection.send(question.encode())
            on_failure.pop_all()
        self.connection, self._asked, self._question, self._received = connection, time.monotonic(), question, b""

    def receive(self) -> str | None:
        """Returns the question, once its answer is whole."""
        assert self.connection
        with contextlib.suppress(OSError):
            if part := self.connection.recv(1 << 20):
                self._received += part
                return None
        self.connection.close()
        self.connection = None
        with contextlib.suppress(SyntaxError, ValueError):
            self.status = ast.literal_eval(self._received.decode())
            return self._question
        return None

    def own_thread(self) -> int | None:
        with contextlib.suppress(OSError):
            for task in os.listdir(f"/proc/{self.pid}/task") if self._thread is None else ():
                if read_bytes(f"/proc/{self.pid}/task/{task}/comm") == _THREAD_NAME:
                    self._thread = int(task)
        return self._thread

    def dump_by_signal(self) -> bool:
        """Only while one call holds the GIL. Then no thread changes its frames, so faulthandler can read them safely.

        The signal goes to the responder's own thread, and so interrupts no call of the job's.
        """
        thread = self.own_thread()
        if (
            self.unanswered_s < _GIL_S
            or not thread
            or not self._holds_its_dump()
            or not self._is_refused_the_gil(thread)
        ):
            return False
        with contextlib.suppress(OSError):
            os.kill(thread, _SIGNAL)
            time.sleep(_DUMP_S)
            return True
        return False

    def _is_refused_the_gil(self, thread: int) -> bool:
        """A thread that waits for the GIL asks for it again every 5 ms. One that only lacks a core does not."""
        counts = []
        for _ in range(2):
            counts.append(sleeps_of(f"/proc/{self.pid}/task/{thread}") or 0)
            time.sleep(_GIL_TRIES_S)
        assert self.connection
        return counts[1] - counts[0] >= 2 and not select.select([self.connection], [], [], 0)[0]

    def _holds_its_dump(self) -> bool:
        """A program that has closed our descriptor may have got its number for a file of its own."""
        return any(path.endswith(f"/{self.name}.stack") for path in open_files(self.pid))

    def take_threads(self) -> list[Thread]:
        """Those of the latest dump, without the responder's own. The main thread comes first."""
        dump = read_bytes(f"{self._stem}.stack", _LARGEST_DUMP_BYTES).decode("latin-1")
        with contextlib.suppress(OSError):
            if dump:
                os.truncate(f"{self._stem}.stack", 0)
        latest = {thread.ident: thread for thread in threads_of(dump)}
        main = latest.pop(self.name.rpartition(".")[2], None)
        threads = [main, *latest.values()] if main else []
        return [_without_ours(thread) for thread in threads if thread is main or not _is_ours(thread)]

    def remove_files(self) -> None:
        for ending in (".socket", ".stack"):
            with contextlib.suppress(OSError):
                os.unlink(self._stem + ending)


def _is_ours(thread: Thread) -> bool:
    return not thread.frames or any(
        _OWN_PACKAGE in frame[0] and frame[2] in ("_serve", "_watch") for frame in thread.frames
    )


def _without_ours(thread: Thread) -> Thread:
    return thread._replace(frames=[frame for frame in thread.frames if _OWN_PACKAGE not in frame[0]])


class Responders:
    def __init__(self, folder: str) -> None:
        """Raises OSError, also if the folder is another user's."""
        self._folder = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        if os.fstat(self._folder).st_uid != os.geteuid():
            raise PermissionError(folder)
        self._refusals: dict[str, int] = {}
        self._seen_ends: set[str] = set()
        self._host = os.uname().nodename[:40]
        self.by_pid: dict[int, Responder] = {}

    def refresh(self) -> None:
        for pid, responder in list(self.by_pid.items()):
            if responder.has_ended:
                self.by_pid.pop(pid).remove_files()
        names = {name[: -len(".socket")] for name in os.listdir(self._folder) if name.endswith(".socket")}
        self._refusals = {name: count for name, count in self._refusals.items() if name in names}
        for name in names - {responder.name for responder in self.by_pid.values()}:
            if self._refusals.get(name, 0) < 2:  # else it is another host's, on a disk that they share
                self._connect(name)

    def _connect(self, name: str) -> None:
        try:
            responder = Responder(self._folder, name)
        except OSError:
            self._refusals[name] = self._refusals.get(name, 0) + 1
            if self._refusals[name] == 2 and name.rsplit(".", 2)[0] == self._host:  # it ended before we saw it
                for ending in (".socket", ".stack"):
                    with contextlib.suppress(OSError):
                        os.unlink(name + ending, dir_fd=self._folder)
        else:
            self.by_pid[responder.pid] = responder

    def new_ends(self) -> list[dict[str, Any]]:
        """What processes have noted as they raised or exited. Each has the `name` of its responder."""
        ends = []
        for name in set(os.listdir(self._folder)) - self._seen_ends:
            if name.endswith(".end"):
                with contextlib.suppress(SyntaxError, ValueError):  # it is still being written
                    end = ast.literal_eval(read_bytes(f"/proc/self/fd/{self._folder}/{name}", 1 << 20).decode())
                    ends.append({**end, "name": name[: -len(".end")], "host": name.rsplit(".", 3)[0]})
                    self._seen_ends.add(name)
        return ends


def ask_all(responders: list[Responder], question: str, limit_s: float) -> set[Responder]:
    """Returns those that answered this question in time. Their `status` holds the answer."""
    deadline, answered = time.monotonic() + limit_s, set()
    for responder in responders:
        responder.ask(question)
    while waiting := {responder.connection: responder for responder in responders if responder.connection}:
        poller = select.poll()
        for connection in waiting:
            poller.register(connection, select.POLLIN)
        ready = dict(poller.poll(max(deadline - time.monotonic(), 0) * 1e3))
        if not ready:
            break
        for responder in [responder for connection, responder in waiting.items() if connection.fileno() in ready]:
            asked = responder.receive()
            if asked == question:
                answered.add(responder)
            elif asked:
                responder.ask(question)
    return answered


def find_py_spy(of_the_wrapper: str | None) -> str | None:
    """The wrapper's own copy serves on the hosts that see its disk."""
    return shutil.which(of_the_wrapper or "py-spy") or shutil.which("py-spy")


def spy_on(pid: int, program: str) -> list[Thread]:
    """For a process that is stopped, or has no responder. It needs ptrace's permission, but pauses nothing."""
    command = [program, "dump", "--nonblocking", "--full-filenames", "--pid", str(pid)]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        threads = threads_of(subprocess.run(command, capture_output=True, timeout=_SPY_S, errors="replace").stdout)
        threads.sort(key=lambda thread: thread.name != "MainThread")
        return [_without_ours(thread) for thread in threads if not _is_ours(thread)]
    return []
