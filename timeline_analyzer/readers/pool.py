"""Reads many files at once: on this host's cores, or on any executor, such as MPI's."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Literal, TypeVar

from ..core.errors import InputError
from ..streams import Progress
from .reader import PathLike

Result = TypeVar("Result")
File = TypeVar("File", bound=PathLike)
Read = Callable[[PathLike, Progress | None], Result]
Workers = Executor | Literal["all cores", "this process"]

# Less than this is read before a pool has started.
_BYTES_FOR_A_POOL = 2 << 20
# A worker that reads a trace of 500 MB needs about half of this.
_BYTES_OF_A_WORKER = 400 << 20
# Many small files go to the workers in batches.
_MOST_TASKS = 256
_workers: ContextVar[Workers] = ContextVar("workers", default="all cores")


@contextmanager
def reading_on(workers: Workers) -> Iterator[None]:
    token = _workers.set(workers)
    try:
        yield
    finally:
        _workers.reset(token)


def read_each(read: Read[Result], paths: Sequence[PathLike], progress: Progress | None) -> list[Result | InputError]:
    """For each file in turn, what `read` gives, or its error. `read` and its result must be picklable."""
    sizes = [size_of(path) for path in paths]
    total, done, results = sum(sizes), 0, []

    def within_a_file(position: int, _: int | None) -> None:
        if progress:
            progress(done + position, total)

    with ExitStack() as stack:
        workers = _workers.get()
        if workers == "all cores":
            workers = _local_pool(len(paths), total, stack) or "this process"
        outcomes: Iterator[Result | InputError]
        if isinstance(workers, str):
            outcomes = map(partial(_attempt, read, within_a_file if progress else None, None), paths)
        else:
            outcomes = workers.map(partial(_attempt, read, None, os.getcwd()), paths)
        try:
            for size, outcome in zip(sizes, outcomes, strict=True):
                results.append(outcome)
                done += size
                within_a_file(0, None)
        except BrokenExecutor as error:
            raise InputError(
                "a process that read the traces was killed, probably for lack of memory: "
                "let fewer of them run, as with `taskset -c 0-3 hvd-timeline ...`"
            ) from error
    return results


def map_on_all_cores(work: Callable[[File], Result], paths: Sequence[File]) -> Generator[Result, None, None]:
    with ExitStack() as stack:
        pool = _local_pool(len(paths), sum(map(size_of, paths)), stack)
        yield from pool.map(work, paths, chunksize=len(paths) // _MOST_TASKS + 1) if pool else map(work, paths)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


def size_of(path: PathLike) -> int:
    with suppress(OSError):  # its reader will say what is wrong
        return os.path.getsize(path)
    return 0


def _attempt(read: Read[Result], progress: Progress | None, folder: str | None, path: PathLike) -> Result | InputError:
    """A worker on another host may have started in another folder."""
    try:
        if folder and not os.path.isabs(path) and os.getcwd() != folder:
            path = os.path.join(folder, path)
        return read(path, progress)
    except InputError as error:
        return error


def _local_pool(files: int, total_bytes: int, stack: ExitStack) -> Executor | None:
    if files < 2 or total_bytes < _BYTES_FOR_A_POOL:
        return None

    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import psutil

    count = min(files, usable_cores(), psutil.virtual_memory().available // _BYTES_OF_A_WORKER)
    if count < 2 or multiprocessing.current_process().daemon:
        return None
    # A spawned worker would run the caller's script again.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _prepare_a_worker)
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool


def _prepare_a_worker() -> None:
    """It gives way to a job on this host. Ctrl-C ends it with no traceback, and so does the death of its parent."""
    import multiprocessing
    import threading

    def end_with_the_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=end_with_the_parent, daemon=True).start()
