"""What a rank does that waits for no other: whether it works, or gets no further."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from ...core.snapshot import Process, RankState
from ...core.stacks import Frame, Frames, is_standard, is_users, own_frame
from .calls import makes_calls, stuck_input_thread, waits_for_input

# A rank that polls takes a few percent of a core.
_BUSY_SHARE, _WORKING_CORES = 0.3, 0.2
# Polling reads a few small files. A checkpoint or a download moves far more.
_WORKING_BYTES_PER_S = 100_000
# A sleep that ends this soon is a pause.
_SOON_S = 60
# After this long in one call, its earlier stacks say nothing of what a rank does.
_SETTLED_S = 7

_PAUSE_BY_FILE = {
    "checkpoint": re.compile(
        r"torch/serialization\.py|torch/distributed/checkpoint/|safetensors/|/saving/|/saved_model/"
    ),
    "compilation": re.compile(
        r"torch/(?:_dynamo/(?:convert_frame|output_graph)|_inductor/(?:compile_fx|codecache|async_compile)"
        r"|utils/cpp_extension|utils/file_baton)|triton/compiler/|deepspeed/ops/op_builder/|framework/func_graph\.py"
    ),
}
_PAUSE_BY_WORD = {
    "checkpoint": {
        "save",
        "saving",
        "checkpoint",
        "checkpoints",
        "checkpointing",
        "ckpt",
        "snapshot",
        "export",
        "upload",
    },
    "evaluation": {"eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test", "predict"},
    "compilation": {"compile", "compiling", "compilation"},
}
# A function of these words runs for the whole job, or recomputes activations.
_NO_PAUSE_WORDS = {"train", "training", "forward", "backward", "activation"}
_RUNS_A_MODEL = re.compile(r"torch/nn/modules/module\.py$|keras/.*(?:layer|training)\.py$")
_SYNCHRONISES = {"acquire": "a lock", "_wait_for_tstate_lock": "another thread", "result": "another thread"}
_BY_STANDARD_FILE = (
    (re.compile(r"queues?\.py$"), "a queue"),
    (re.compile(r"(?:subprocess|popen_\w+)\.py$"), "a child process"),
    (re.compile(r"(?:socket|ssl)\.py$"), "a socket"),
    (re.compile(r"(?:threading|synchronize)\.py$"), "a lock"),
)


@dataclass(frozen=True)
class Doing:
    cause: str | None  # one of a stalled rank's; None if it works, or if that is not known
    words: str  # the end of a sentence about one rank
    frames: Frames = ()
    is_in_a_worker: bool = False
    is_working: bool = False
    pause: str | None = None  # "checkpoint", "evaluation" or "compilation"
    may_end: bool = False  # it gets no further now, but nothing shows that it never will
    is_in_one_call: bool = False  # for as long as it was seen
    waits_for_input: bool = False

    @property
    def place(self) -> Frame | None:
        return own_frame(self.frames)


def doing_of(state: RankState | None, shared: Collection[tuple[str, str]] = ()) -> Doing:
    """`shared` has the files and functions that the waiting ranks are in too. Their names show no pause."""
    process = state.process if state else None
    if state is None or process is None:
        return Doing(None, "")
    if process.state == "ended":
        return Doing("exited", f"has raised {process.error}" if process.error else "has ended", process.frames)
    if process.state == "stopped":
        return Doing("stopped", "is stopped by a signal or a debugger", process.frames)
    if thread := stuck_input_thread(process):
        return Doing("blocked", "waits for its input pipeline, which is blocked", thread, waits_for_input=True)
    if waits_for_input(process.frames):
        return _of_the_loader(state, process)
    helpers_work = any(worker.cpu_cores >= _WORKING_CORES for worker in state.workers) or process.has_moving_thread
    doing = _of_a_process(process, shared, helpers_work)
    if not doing.is_working and makes_calls(state) and not (doing.cause == "spinning" and not doing.may_end):
        return Doing(None, "computes or communicates", process.frames, is_working=True)
    return doing


def _of_the_loader(state: RankState, process: Process) -> Doing:
    """A worker that has nothing to do waits in the loader's own code."""
    fetching = [worker for worker in state.workers if _is_fetching(worker.frames) or worker.state == "stopped"]
    doings = [_of_a_process(worker, (), helpers_work=False) for worker in fetching]
    stuck = [doing for doing in doings if not doing.is_working]
    if stuck or doings:
        own = (stuck or doings)[0]
        words = f"waits for its data loader, whose worker {own.words}"
        cause = None if own.is_working else "blocked"
        return Doing(cause, words, own.frames, True, own.is_working, may_end=own.may_end, waits_for_input=True)
    if process.bytes_per_s >= _WORKING_BYTES_PER_S or process.has_moving_thread:
        return Doing(None, "waits for its data loader, which is at work,", process.frames, is_working=True)
    return Doing("blocked", "waits for its data loader", process.frames, waits_for_input=True)


def _is_fetching(frames: Frames) -> bool:
    places = [place for place, frame in enumerate(frames) if frame.function == "_worker_loop"]
    return bool(places) and any(not is_standard(frame.file) for frame in frames[places[-1] + 1 :])


def _of_a_process(process: Process, shared: Collection[tuple[str, str]], helpers_work: bool) -> Doing:
    frames = process.frames
    if process.state == "stopped":
        return Doing("stopped", "is stopped", frames)
    is_busy = process.state == "running" if process.busy_share is None else process.busy_share >= _BUSY_SHARE
    is_in_one_call = (process.still_s or 0) >= process.seen_s or process.still_s is None
    recent = process.stacks[-1:] if (process.still_s or 0) >= _SETTLED_S else process.stacks
    pause = next(filter(None, (_pause_in(stack, shared) for stack in reversed(recent))), None)
    moves_data = process.bytes_per_s >= _WORKING_BYTES_PER_S
    sleeps = process.wakes_in_s is not None and is_in_one_call
    if pause and (is_busy or moves_data or helpers_work or not is_in_one_call or sleeps):
        return Doing(None, f"is in {_with_article(pause)}", frames, is_working=True, pause=pause)
    if moves_data:
        return Doing(None, "reads or writes data", frames, is_working=True)
    if helpers_work and not is_busy:
        return Doing(None, "waits for its own threads or processes, which are at work,", frames, is_working=True)
    if sleeps and (process.wakes_in_s or 0) <= _SOON_S and not process.is_in_open_loop:
        return Doing(None, f"sleeps for another {process.wakes_in_s:.0f} s", frames, is_working=True)
    is_open_loop = bool(process.is_in_open_loop) and not is_in_one_call
    if is_busy and not is_open_loop and _goes_through_much_code(process):
        return Doing(None, "computes", frames, is_working=True)
    if not process.seen_s and (process.state != "sleeping" or pause):  # one dump shows only where it is
        words = f"is in {_with_article(pause)}" if pause else "is in no collective, but"
        return Doing(None, words, frames, pause=pause)
    if is_busy:
        words = "is in a call that holds the GIL" if process.holds_gil else "runs, and gets no further,"
        return Doing(
            "blocked" if process.holds_gil else "spinning",
            words,
            frames,
            may_end=not is_open_loop,
            is_in_one_call=is_in_one_call,
        )
    counts_its_tries = not is_in_one_call and process.is_in_open_loop is False
    words = _blocked_words(process, is_in_one_call)
    return Doing("blocked", words, frames, pause=pause, may_end=bool(pause) or counts_its_tries)


def _with_article(pause: str) -> str:
    return f"an {pause}" if pause[0] in "aeiou" else f"a {pause}"


def _goes_through_much_code(process: Process) -> bool:
    """A loop that spins has few lines, and runs no model."""
    runs_a_model = any(_RUNS_A_MODEL.search(frame.file) for stack in process.stacks for frame in stack)
    return runs_a_model or len({stack[-1].function for stack in process.stacks if stack}) > 3


def _pause_in(frames: Frames, shared: Collection[tuple[str, str]]) -> str | None:
    for frame in frames:
        if (frame.file, frame.function) in shared:
            continue
        for pause, pattern in _PAUSE_BY_FILE.items():
            if pattern.search(frame.file):
                return pause
        words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", frame.function).lower()))
        is_pytorchs = not is_users(frame.file) and "torch/" in frame.file
        if words.isdisjoint(_NO_PAUSE_WORDS) and not is_standard(frame.file) and not is_pytorchs:
            for pause, names in _PAUSE_BY_WORD.items():
                if words & names:
                    return pause
    return None


def _blocked_words(process: Process, is_in_one_call: bool) -> str:
    if process.holds_gil:
        return "is in a call that holds the GIL"
    if process.state == "disk":
        return "waits for a disk or a file server"
    if "sleep" in process.methods or process.wakes_in_s is not None:
        return "sleeps" if is_in_one_call else "sleeps in a loop"
    inner = [frame for frame in process.frames[-3:] if is_standard(frame.file)]
    names = [*process.methods, *(frame.function for frame in inner)]
    awaited = [words for frame in inner for pattern, words in _BY_STANDARD_FILE if pattern.search(frame.file)]
    awaited += [_SYNCHRONISES[name] for name in names if name in _SYNCHRONISES]
    return f"waits for {awaited[0]}" if awaited else "is blocked"
