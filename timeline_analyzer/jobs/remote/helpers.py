"""Small programs run on each of a job's hosts, through the job's own launcher. The hosts need only a POSIX shell."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import textwrap
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from ...launchers.launch import Command, Launch
from ...options.secrets import known_secrets
from ...streams import text_of

USUAL_LIMIT_S = 60.0
_POLL_S, _GRACE_S = 0.05, 2.0
# After a helper has ended, a process that it left behind can hold its pipes open for ever.
_LAST_WORDS_S = 0.5
_AT_ONCE = 32
_LONGEST_LINE, _LONGEST_COMPLAINT = 1 << 22, 4096

OnLine = Callable[[bytes], None]


class Failure(NamedTuple):
    reason: str
    is_silence: bool = False


def shell_script(script: str, *arguments: str) -> list[str]:
    """Values go in as arguments, never into the script's text."""
    return ["sh", "-c", script, "sh", *arguments]


@dataclass
class Remote:
    """A job's hosts. Once they have failed to answer, they are not asked again."""

    launch: Launch
    limit_s: float = USUAL_LIMIT_S
    should_stop: Callable[[], bool] = lambda: False
    _silence: str | None = None

    def run(
        self,
        program: Sequence[str],
        on_line: OnLine = lambda _: None,
        *,
        is_transfer: bool = False,
        inside: bool = False,
    ) -> str | None:
        """Returns why it failed, if it did. With `inside`, it runs in a container that the launcher starts."""
        if self._silence:
            return self._silence
        commands = self.launch.in_each_container(program) if inside else self.launch.on_each_host(program)
        if not commands:
            return "the job's hosts are not known"

        def run_one(command: Command) -> Failure | None:
            if self._silence:
                return Failure(self._silence)
            failure = run_helper(command, on_line, self.limit_s, self.should_stop, is_transfer)
            if failure and failure.is_silence and not inside:  # a container alone can be slow to start
                self._silence = failure.reason
            return failure

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            failures = list(pool.map(run_one, commands))
        return next((failure.reason for failure in failures if failure), None)

    def run_here(self, program: Sequence[str], on_line: OnLine, *, is_transfer: bool = False) -> str | None:
        """As `run`, but on this host alone, and with no launcher."""
        failure = run_helper(Command(list(program)), on_line, self.limit_s, self.should_stop, is_transfer)
        return failure.reason if failure else None


def run_helper(
    command: Command,
    on_line: OnLine,
    limit_s: float,
    should_stop: Callable[[], bool] = lambda: False,
    is_transfer: bool = False,
) -> Failure | None:
    """Runs a command with no input. For a transfer, the limit counts from its last output."""
    name = command.argv[0]
    try:
        process = subprocess.Popen(
            command.argv,
            env=command.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return Failure(f"{name}: {error.strerror}")
    output = _Output(process, on_line)
    deadline = time.monotonic() + limit_s
    try:
        while process.poll() is None:
            if should_stop():
                return Failure("a signal cut the wait short", is_silence=True)
            if time.monotonic() > deadline:
                return Failure(f"{name} gave no answer for {limit_s:.0f} s", is_silence=True)
            if output.read() and is_transfer:
                deadline = time.monotonic() + limit_s
        output.read_the_rest()
    finally:
        if process.returncode != 0:
            _end_session(process)
        output.close()
    return (
        Failure(f"{name} exited with status {process.returncode}: {output.complaint}") if process.returncode else None
    )


class _Output:
    def __init__(self, process: subprocess.Popen[bytes], on_line: OnLine) -> None:
        assert process.stdout and process.stderr
        self._pipes, self._on_line = (process.stdout, process.stderr), on_line
        self._open = list(self._pipes)
        self._line = self._errors = b""

    def read(self) -> bool:
        """Whether something came on standard output."""
        has_come = False
        for pipe in select.select(self._open, [], [], _POLL_S if self._open else _POLL_S / 10)[0]:
            chunk = os.read(pipe.fileno(), 1 << 16)
            if not chunk:
                self._open.remove(pipe)
            elif pipe is self._pipes[1]:
                self._errors = (self._errors + chunk)[:_LONGEST_COMPLAINT]
            else:
                *lines, self._line = (self._line[-_LONGEST_LINE:] + chunk).split(b"\n")
                for line in lines:
                    self._on_line(line)
                has_come = True
        return has_come

    def read_the_rest(self) -> None:
        deadline = time.monotonic() + _LAST_WORDS_S
        while self._open and time.monotonic() < deadline:
            self.read()
        self._on_line(self._line)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()

    @property
    def complaint(self) -> str:
        """It is cut between words, since --redact cannot recognise half of a name."""
        words = [word for word in known_secrets().text(text_of(self._errors)).split() if word.strip("-")]
        return textwrap.shorten(" ".join(words), 400, placeholder=" ...", break_on_hyphens=False)


def _end_session(process: subprocess.Popen[bytes]) -> None:
    """mpirun gives ssh a process group of its own, and leaves it behind while it is still connecting."""
    import psutil  # only now, to keep it out of the time before a job starts

    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_S)
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.getsid(pid) == process.pid:
                os.kill(pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_S)
