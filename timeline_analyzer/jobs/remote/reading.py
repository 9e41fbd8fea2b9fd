"""After a job, each host reduces its own ranks' traces. The wrapper reads those that no host has read.

A host takes part if it sees the run folder, and has the wrapper's Python with the same release of this package.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...launchers.launch import Launch
from ...readers.pool import Workers, map_on_all_cores, size_of, usable_cores
from ...store.files import replace_content
from ..python import python_calling
from .helpers import Remote, shell_script

# One core reads this much of gzipped traces in the time that a launch on the hosts takes.
_BYTES_OF_A_CORE = 10 << 20
_TASK = "task"
# A launcher would end the program on all hosts if it failed on one.
_IF_IT_CAN = 'if [ -O "$1" ] && [ -x "$2" ]; then shift; "$@"; fi; exit 0'
_PACKAGE = Path(__file__).parents[2]


class OnTheirHosts(Executor):
    """Its `map` takes the paths of a run's traces."""

    def __init__(self, remote: Remote, run_folder: Path) -> None:
        self._remote, self._run_folder = remote, run_folder

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **_: Any) -> Iterator[Any]:
        [paths] = map(list, iterables)
        with ExitStack() as stack:
            done: dict[int, Path] = {}
            if sum(map(size_of, paths)) >= _BYTES_OF_A_CORE * usable_cores():
                with suppress(OSError):
                    folder = stack.enter_context(
                        TemporaryDirectory(prefix=".reading-", dir=self._run_folder, ignore_cleanup_errors=True)
                    )
                    done = self._ask_the_hosts(fn, paths, Path(folder).absolute())
            own = map_on_all_cores(fn, [path for number, path in enumerate(paths) if number not in done])
            stack.callback(own.close)
            for number, path in enumerate(paths):
                yield _result_in(done[number], partial(fn, path)) if number in done else next(own)

    def _ask_the_hosts(self, read: Callable[..., Any], paths: list[Any], folder: Path) -> dict[int, Path]:
        """Returns the files of the results, by the numbers of their traces."""
        # Loading a pickle can run code, so nobody else may write here. Some file systems ignore a folder's mode.
        if folder.stat().st_mode & 0o077:
            return {}
        (folder / _TASK).write_bytes(pickle.dumps((read, os.getcwd(), paths)))
        program = [*python_calling(__name__), str(folder), _fingerprint()]
        self._remote.run(shell_script(_IF_IT_CAN, str(folder), *program), is_transfer=True)
        return {int(path.name): path for path in folder.iterdir() if path.name.isdecimal()}


def _result_in(path: Path, read_again: Callable[[], Any]) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return read_again()


def workers_after(launch: Launch, run_folder: Path) -> Workers:
    """For a job that has ended by itself, so that its hosts are idle and still answer."""
    return "all cores" if launch.runs_only_here() else OnTheirHosts(Remote(launch), run_folder)


def _fingerprint() -> str:
    """A host may have another release at the same path, whose results would differ."""
    digest = hashlib.sha256(f"{sys.version} {np.__version__}".encode())
    for path in sorted([*_PACKAGE.glob("readers/**/*.py"), *_PACKAGE.glob("recording/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def main(folder: str, fingerprint: str) -> None:
    """It runs once on each host."""
    if fingerprint != _fingerprint():
        return
    read, working_folder, paths = pickle.loads(Path(folder, _TASK).read_bytes())
    os.chdir(working_folder)
    host = re.sub(r"[^A-Za-z0-9_.-]", "_", socket.gethostname())  # as the recorder writes it
    of_this_host = re.compile(rf"rank-[^.]+\.{re.escape(host)}\.\d+\.")
    own = {number: path for number, path in enumerate(paths) if of_this_host.match(os.path.basename(path))}
    for number, result in zip(own, map_on_all_cores(read, list(own.values())), strict=True):
        if not isinstance(result, InputError):  # the wrapper may see a file that this host does not see yet
            replace_content(Path(folder, str(number)), pickle.dumps(result))
        os.write(sys.stdout.fileno(), b"%d\n" % number)  # the wrapper stops waiting after a long silence
