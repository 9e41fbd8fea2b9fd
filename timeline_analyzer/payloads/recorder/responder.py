"""Answers the sampler's questions about this process, on a thread of its own. `sampler/responders.py` is the asker.

The thread sleeps until a question comes through a Unix socket, in a folder that only the job's owner can enter.
While a call holds the GIL, the thread cannot answer. The sampler then signals it, and faulthandler writes the stacks.

This module loads before the job's script. It imports little, so that it hides none of the script's own modules.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import atexit
import faulthandler
import os
import sys
import time

from .main_thread import MainThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType
    from typing import Any

    from .torch_waits import TorchWaits

# The sampler knows these two as well. No launcher or library that we know of uses this real-time signal.
_THREAD_NAME, _SIGNAL = b"hvd-responder", _signal.SIGRTMAX - 7
_FRAMEWORKS = ("torch", "horovod", "mpi4py", "jax")
_FORKS_OF_WORKERS = ("popen_fork.py", "forkserver.py")
_PATIENCE_S = 2.0
_MOST_FRAMES = 100


class Responder:
    def __init__(self, folder: str, rank: int | None) -> None:
        """`rank` is what the environment says."""
        self._folder, self._rank, self._is_worker = folder, rank, False
        self.torch: TorchWaits | None = None
        self.recorders: list[Any] = []
        self._exit_frames: list[tuple[str, int, str]] = []
        self._is_open = False
        self._task: str | None = None  # the thread's folder in /proc, which goes when the thread has ended

    def install(self) -> None:
        # When Python ends, faulthandler puts the earlier action back. That must not be the default, which kills.
        if _signal.getsignal(_SIGNAL) != _signal.SIG_DFL:
            return
        _signal.signal(_SIGNAL, _signal.SIG_IGN)
        self._open()
        self._notice_the_end()
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=self._after_a_fork)

    def _open(self) -> None:
        self._main, self._answering = MainThread(), _thread.allocate_lock()
        self._name = f"{os.uname().nodename[:40]}.{os.getpid()}.{_thread.get_ident():x}"
        self._dump = os.open(self._path(".stack"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._socket = _socket.socket(_socket.AF_UNIX)
        self._socket.settimeout(None)
        folder = os.open(self._folder, os.O_RDONLY)
        try:  # a socket's path has 107 bytes at most
            self._socket.bind(f"/proc/self/fd/{folder}/{self._name}.socket")
        finally:
            os.close(folder)
        os.chmod(self._path(".socket"), 0o666)  # a container's user may differ from the owner; the folder guards it
        self._socket.listen()
        self._inodes = self._own_inodes()
        faulthandler.register(_SIGNAL, self._dump)
        self._is_open = True
        has_its_name = _thread.allocate_lock()
        has_its_name.acquire()
        # The new thread inherits this mask. So it never takes a signal that is meant for the job.
        mask = _signal.pthread_sigmask(_signal.SIG_SETMASK, set(range(1, _signal.NSIG)) - {_SIGNAL, 32, 33})
        try:
            _thread.start_new_thread(self._serve, (has_its_name,))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        has_its_name.acquire(timeout=_PATIENCE_S)  # the script's first call may keep the GIL for good

    def _path(self, ending: str) -> str:
        return os.path.join(self._folder, self._name + ending)

    def _own_inodes(self) -> tuple[int, int] | None:
        try:
            return os.fstat(self._dump).st_ino, os.fstat(self._socket.fileno()).st_ino
        except OSError:
            return None

    def _has_its_files(self) -> bool:
        """A program may close all descriptors, and then get our numbers for files of its own."""
        return self._own_inodes() == self._inodes

    def _serve(self, has_its_name: Any) -> None:
        try:
            try:
                with open("/proc/thread-self/comm", "wb") as name:
                    name.write(_THREAD_NAME)
                self._task = "/proc/" + os.readlink("/proc/thread-self")
            finally:
                has_its_name.release()
            while self._is_open and self._has_its_files():
                connection = _socket.socket(fileno=self._socket._accept()[0])  # type: ignore[attr-defined]
                try:
                    self._answer(connection)
                except Exception:  # the asker takes a closed connection for no answer
                    pass
                finally:
                    connection.close()
        except Exception:
            return

    def _answer(self, connection: _socket.socket) -> None:
        connection.settimeout(_PATIENCE_S)
        question, *words = connection.recv(4096).decode().split()
        with self._answering:
            if not self._is_open or not self._has_its_files():
                return
            answer = self._status()
            if question == "stacks":
                faulthandler.dump_traceback(self._dump)
                answer["wakes_in_s"] = self._main.wakes_in_s()
                answer["transfers"] = self.torch.transfers() if self.torch and not self._is_worker else []
            elif question == "collectives" and self.torch:
                answer.update(self.torch.collectives())
            elif question == "values":
                answer["values"] = self._main.values(words)
        connection.sendall(repr(answer).encode())

    def count_steps(self) -> int:
        return max((recorder.count_steps() for recorder in self.recorders), default=0)

    def _status(self) -> dict[str, Any]:
        status = {
            "still_s": self._main.still_s(),
            "count": self.count_steps(),
            "uses": [name for name in _FRAMEWORKS if name in sys.modules],
            "exit_frames": self._exit_frames,
        }
        if self.torch and not self._is_worker:
            status.update(self.torch.status(self.count_steps()))
        return status

    def _after_a_fork(self) -> None:
        """A worker of multiprocessing gets a responder of its own. Any other child may need to be single-threaded."""
        try:
            if self._is_open:
                self._is_open = False
                faulthandler.unregister(_SIGNAL)
                if self._has_its_files():
                    os.close(self._dump)
                    self._socket.close()
                else:
                    self._socket.detach()
            self._is_worker = bool(self.torch and self.torch.rank() is not None)
            if sys._getframe(1).f_code.co_filename.endswith(_FORKS_OF_WORKERS):
                self._open()
        except Exception:
            return

    def _notice_the_end(self) -> None:
        """Notes where the script raises or exits. Of an exception only the type is kept, since its text is logged."""
        hook, leave = sys.excepthook, sys.exit

        def note_and_print(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
            if issubclass(kind, Exception):
                self._write_end(kind.__name__, _frames_of_a_traceback(traceback))
            hook(kind, error, traceback)

        def exit(status: Any = None) -> Any:
            if self._is_open and self._main.is_current():
                self._exit_frames = _frames_above(sys._getframe())
            leave(status)

        exit.__module__, exit.__qualname__ = "sys", "exit"  # so it can be pickled as before
        sys.excepthook, sys.exit = note_and_print, exit

    def _write_end(self, error: str | None, frames: list[tuple[str, int, str]]) -> None:
        """The first call counts."""
        try:
            rank = self.torch.rank() if self.torch else None
            end = {"rank": self._rank if rank is None else rank, "error": error, "frames": frames, "time": time.time()}
            if self._is_open and any(name in sys.modules for name in _FRAMEWORKS):
                with open(self._path(".end"), "x", encoding="ascii") as file:
                    file.write(ascii(end))
        except Exception:
            return

    def _at_exit(self) -> None:
        """The thread must have ended before Python does.

        If it is inside PyTorch then, it aborts the process.
        If it waits for the GIL then, older Pythons wait for it for ever (python/cpython#96387).
        """
        if not self._is_open:
            return
        self._write_end(None, self._exit_frames)
        self._is_open = False
        if self._has_its_files():
            self._socket.shutdown(_socket.SHUT_RDWR)  # this wakes the thread
            deadline = time.monotonic() + 2 * _PATIENCE_S
            while self._task and os.path.exists(self._task) and time.monotonic() < deadline:
                time.sleep(0.001)
        else:  # the thread sleeps for good, unless it is answering
            self._answering.acquire(timeout=_PATIENCE_S)
        self._socket.detach()


def _frames_of_a_traceback(traceback: TracebackType | None) -> list[tuple[str, int, str]]:
    frames = []
    while traceback:
        code = traceback.tb_frame.f_code
        if os.path.dirname(code.co_filename) != os.path.dirname(__file__):  # our wrappers of PyTorch's functions
            frames.append((code.co_filename, traceback.tb_lineno, code.co_name))
        traceback = traceback.tb_next
    return frames[-_MOST_FRAMES:]


def _frames_above(own: FrameType) -> list[tuple[str, int, str]]:
    frames: list[tuple[str, int, str]] = []
    frame = own.f_back
    while frame and len(frames) < _MOST_FRAMES:
        frames.insert(0, (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return frames
