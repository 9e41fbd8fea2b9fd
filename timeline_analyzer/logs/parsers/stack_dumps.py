"""Stacks that py-spy or faulthandler has printed. Of each rank, the last dump counts."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...core.snapshot import Process, RankState, Snapshot
from ...core.stacks import Frame, Frames, is_the_recorders
from ...payloads.sampler import dumps
from ..errors.origin import rank_of
from ..errors.progress import Progress
from ..facts import LogFacts
from ..line import Line
from ..parser import Parser

_PROCESS = re.compile(r"Process (\d{1,10}): ")
_CRASH = "Fatal Python error"
# Other ranks' output, and py-spy's local variables, can come between two frames.
# Steps within these lines after a dump show that the job went on.
_LINES_AFTER_A_FRAME = 200
_MOST_PROCESSES, _MOST_THREADS = 20_000, 100


@dataclass
class _Dump:
    rank: int | None
    pid: int | None = None
    threads: list[dumps.Thread] = field(default_factory=list)
    is_of_a_crash: bool = False


class StackDumpParser(Parser):
    WORDS = (*dumps.WORDS, "Process ", _CRASH)

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._open: dict[str, _Dump] = {}  # by the launcher's tag
        self._of_file: dict[object, tuple[int | None, Process]] = {}
        self._all: dict[object, tuple[int | None, Process]] = {}
        self._frames: dict[tuple[str, int, str], Frame] = {}
        self._progress = Progress()

    def read(self, line: Line) -> None:
        text, dump = line.text, self._open.get(line.stream)
        if _CRASH in text:
            self._begin(line, _Dump(None, is_of_a_crash=True))
        elif found := _PROCESS.match(text):
            self._begin(line, _Dump(rank_of(line), int(found[1])))
        elif thread := dumps.thread_in(text):
            if dump is None or _has(dump, thread):
                dump = self._begin(line, _Dump(rank_of(line)))
            if len(dump.threads) < _MOST_THREADS:
                dump.threads.append(thread)
            self._keep_reading()
        elif dump and dump.threads and dumps.add_frame(dump.threads[-1], text):
            self._keep_reading()
        elif self.lines_wanted and self._progress.goes_on(text):
            self._open, self._of_file, self.lines_wanted = {}, {}, 0

    def _keep_reading(self) -> None:
        self.lines_wanted = _LINES_AFTER_A_FRAME
        self._progress.reset()

    def _begin(self, line: Line, dump: _Dump) -> _Dump:
        self._close(line.stream)
        if len(self._open) < _MOST_PROCESSES:
            self._open[line.stream] = dump
        return dump

    def _close(self, stream: str) -> None:
        dump = self._open.pop(stream, None)
        threads = [thread for thread in dump.threads if thread.frames] if dump else []
        if not dump or dump.is_of_a_crash or not threads or len(self._all) + len(self._of_file) >= _MOST_PROCESSES:
            return
        main = _main_thread(threads)
        process = Process(
            pid=dump.pid,
            state=None if main.is_active is None else "running" if main.is_active else "sleeping",
            stacks=[self._frames_of(main)],
            threads=[self._frames_of(thread) for thread in threads if thread is not main],
        )
        self._of_file[stream, dump.pid or main.ident] = dump.rank, process

    def _frames_of(self, thread: dumps.Thread) -> Frames:
        """Ranks share nearly all their frames, so each is held once."""
        frames = (frame for frame in thread.frames if not is_the_recorders(frame[0]))
        return tuple(self._frames.setdefault(frame, Frame(*frame)) for frame in frames)

    def end_file(self) -> None:
        for stream in list(self._open):
            self._close(stream)
        self._all |= {len(self._all) + place: found for place, found in enumerate(self._of_file.values())}
        self._of_file, self.lines_wanted = {}, 0

    def finish(self) -> None:
        """py-spy prints a process's children after it."""
        states: dict[object, RankState] = {}
        state: RankState | None = None
        for place, (rank, process) in self._all.items():
            is_a_worker = any(frame.function == "_worker_loop" for frame in process.frames)
            if is_a_worker and state and state.rank == rank:
                state.workers.append(process)
            elif not is_a_worker or rank is None:
                state = states[(place,) if rank is None else rank] = RankState(rank=rank, process=process)
        if states:
            self.facts.snapshots.append(Snapshot(ranks=list(states.values())))


def _has(dump: _Dump, thread: dumps.Thread) -> bool:
    """Then the thread begins the next dump. faulthandler prints the main thread last."""
    if thread.is_active is not None:
        return thread.name == "MainThread" and any(known.name == thread.name for known in dump.threads)
    return bool(dump.threads) and not dump.is_of_a_crash and _is_main(dump.threads[-1])


def _is_main(thread: dumps.Thread) -> bool:
    return bool(thread.frames) and thread.frames[0][2] in ("<module>", "_run_module_as_main")


def _main_thread(threads: list[dumps.Thread]) -> dumps.Thread:
    named = (thread for thread in threads if thread.name == "MainThread" or _is_main(thread))
    return next(named, threads[-1] if threads[0].is_active is None else threads[0])
