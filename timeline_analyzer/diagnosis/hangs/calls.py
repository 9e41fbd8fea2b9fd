"""What a stack shows that its thread waits for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

from ...core.snapshot import Process, RankState
from ...core.stacks import Frame, Frames, is_standard, is_users


class Kind(Enum):
    START = auto()  # for all ranks to start
    COLLECTIVE = auto()
    TRANSFER = auto()  # a send or a receive
    HOROVOD = auto()
    FRAMEWORK = auto()  # a graph, a backward pass or a GPU, which may compute or wait for other ranks


class Call(Struct, frozen=True):
    kind: Kind
    name: str
    frames: Frames
    peer: int | None = None

    @property
    def may_poll(self) -> bool:
        """Then a rank can wait in it, and still run Python code now and then."""
        return self.kind is Kind.START or self.name in ("test", "testall", "iprobe")


# These hand a call on, or wait on behalf of their caller.
_PLUMBING = re.compile(r"(?:^|/)torch/(?:_ops|_tensor|overrides|utils/_contextlib|distributed/c10d_logger)\.py$")
_TORCH_DISTRIBUTED = re.compile(r"(?:^|/)torch/(?:distributed/(?!checkpoint/(?!utils))|nn/parallel/distributed\.py)")
_TORCH_START = re.compile(r"init_process_group|rendezvous")
_TRANSFER = re.compile(r"i?(?:send|recv)(?:_object_list)?$|.*p2p|batch_isend_irecv|ssend|sendrecv|m?probe")
_HOROVOD = re.compile(r"(?:^|/)horovod/(?!runner/|data/)")
_HOROVOD_CALL = re.compile(r"allreduce|allgather|broadcast|alltoall|reducescatter|barrier|join|process_set|synchronize")
_FRAMEWORK_CALLS = re.compile(
    r"tensorflow/python/(?:eager/execute|client/session)\.py |tensorflow/python/framework/ops\.py _?numpy$"
    r"|torch/autograd/(?:graph|__init__)\.py (?:_engine_run_backward|backward|grad)$"
    r"|torch/cuda/(?:__init__|streams)\.py synchronize$"
)
_JAX_START = re.compile(r"jax/_src/(?:distributed\.py initialize|xla_bridge\.py \w+)$")
_JAX_WAITS = re.compile(
    r"jax/_src/(?:api\.py (?:block_until_ready|try_to_block)|array\.py \w+|interpreters/pxla\.py __call__"
    r"|stages\.py __call__|dispatch\.py apply_primitive|numpy/\w+\.py \w+)$"
)
# The sampler gives "jit" for a line that calls a jitted function.
_JAX_METHODS = {"jit", "block_until_ready"}
_LOADER = re.compile(r"torch/utils/data/dataloader\.py$|tensorflow/python/data/ops/iterator_ops\.py$")
_INPUT_IN_A_GRAPH = re.compile(r"tensorflow/python/ops/script_ops\.py$")
_IMPORT_OF_MPI = ("create_module", "exec_module", "_call_with_frames_removed")
# PyTorch's calls of C code that wait for a collective or for the GPU. They have no frame.
_WAITING_METHODS = {"wait", "item", "tolist", "cpu", "synchronize"}
_WAITS_FOR_A_THREAD = ("_wait_for_tstate_lock", "join", "result", "wait")


def call_of(state: RankState) -> Call | None:
    """None for a rank that is in its own code."""
    process = state.process
    if process is None or process.state in ("stopped", "ended") or stuck_input_thread(process):
        return None
    if state.mpi_call:
        name = state.mpi_call.kind
        kind = Kind.START if name.startswith("init") else Kind.TRANSFER if _is_transfer(name) else Kind.COLLECTIVE
        return Call(kind, name, process.frames, state.mpi_call.peer)
    call = _call_in(process.frames, process.methods, state.uses)
    if call is None and process.frames and process.frames[-1].function in _WAITS_FOR_A_THREAD:
        calls = (_call_in(frames, [], state.uses) for frames in process.threads)  # the job may train in a thread
        return next((call for call in calls if call and call.kind is not Kind.FRAMEWORK), None)
    return call


def makes_calls(state: RankState) -> bool:
    """Whether it has been seen in a call that has returned since."""
    process = state.process
    if process is None or process.still_s is None or process.still_s >= process.seen_s:
        return False
    earlier = (_call_in(frames, [], state.uses) for frames in process.stacks[:-1])
    return any(call and not call.may_poll for call in (*earlier, call_of(state)))


def _is_transfer(name: str) -> bool:
    return bool(_TRANSFER.match(name)) or name.startswith(("wait", "test"))


def _call_in(frames: Frames, methods: Sequence[str], uses: Sequence[str]) -> Call | None:
    if not frames:
        return None
    if "import mpi4py" in methods and frames[-1].function in _IMPORT_OF_MPI:
        return Call(Kind.START, "MPI_Init", frames)  # importing mpi4py.MPI calls it
    library = _library_frames(frames)
    if of_jax := _call_of_jax(library, frames, methods):
        return of_jax
    if not library:
        waiting = _WAITING_METHODS.intersection(methods) if "torch" in uses and is_users(frames[-1].file) else set()
        return Call(Kind.FRAMEWORK, f"{min(waiting)}()", frames) if waiting else None
    innermost = library[-1]
    if _LOADER.search(innermost.file) or any(_LOADER.search(frame.file) for frame in library):
        return None
    if horovods := [frame.function for frame in library if _HOROVOD.search(frame.file)]:
        if horovods[-1] == "init":
            return Call(Kind.START, "hvd.init()", frames)
        names = [found[0] for found in map(_HOROVOD_CALL.search, horovods) if found]
        if names:
            return Call(Kind.HOROVOD, "allreduce" if names[0] == "synchronize" else names[0], frames)
    if _TORCH_DISTRIBUTED.search(innermost.file):
        return _call_of_pytorch(library, frames)
    if _FRAMEWORK_CALLS.search(f"{innermost.file} {innermost.function}"):
        name = "TensorFlow" if "tensorflow" in innermost.file else innermost.function.rpartition("_")[2] + "()"
        return Call(Kind.FRAMEWORK, name, frames)
    if "torch" in uses and _WAITING_METHODS.intersection(methods) and innermost is frames[-1]:
        return Call(Kind.FRAMEWORK, f"{innermost.function}()", frames)
    return None


def _library_frames(frames: Frames) -> list[Frame]:
    """Those that the user's innermost frame has called."""
    called: list[Frame] = []
    for frame in reversed(frames):
        if is_users(frame.file) and not frame.file.startswith("<"):
            break
        if not is_standard(frame.file) and not _PLUMBING.search(frame.file):
            called.insert(0, frame)
    return called


def _call_of_jax(library: list[Frame], frames: Frames, methods: Sequence[str]) -> Call | None:
    innermost = f"{library[-1].file} {library[-1].function}" if library else ""
    if _JAX_START.search(innermost):
        return Call(Kind.START, "JAX's start", frames)
    if _JAX_WAITS.search(innermost) or (not library and _JAX_METHODS.intersection(methods)):
        return Call(Kind.FRAMEWORK, "a JAX program", frames)
    return None


def _call_of_pytorch(library: list[Frame], frames: Frames) -> Call:
    own = [frame for frame in library if _TORCH_DISTRIBUTED.search(frame.file)]
    if any(_TORCH_START.search(f"{frame.file} {frame.function}") for frame in own):
        return Call(Kind.START, "PyTorch's rendezvous", frames)
    public = [frame.function for frame in own if frame.file.endswith("distributed_c10d.py")]
    name = next(iter(public), own[-1].function)
    if _TRANSFER.match(name):
        return Call(Kind.TRANSFER, name, frames)
    return Call(Kind.COLLECTIVE if public or "sync" in name or "verify" in name else Kind.FRAMEWORK, name, frames)


def waits_for_input(frames: Frames) -> bool:
    """For a loader's workers or its thread. A loader without workers runs the user's code in the rank itself."""
    if any(_LOADER.search(frame.file) for frame in _library_frames(frames)):
        return True
    callers = [frame for frame in frames if not is_standard(frame.file)]
    is_in_a_queue = any(is_standard(frame.file) and frame.function == "get" for frame in frames[-4:])
    return is_in_a_queue and bool(callers) and callers[-1].function in ("__next__", "__iter__")


def stuck_input_thread(process: Process) -> Frames | None:
    """tf.data runs the user's Python on a thread of its own. The graph then waits for that, and for no other rank."""
    for frames in process.threads if not process.has_moving_thread else ():
        places = [place for place, frame in enumerate(frames) if _INPUT_IN_A_GRAPH.search(frame.file)]
        if places and any(is_users(frame.file) for frame in frames[places[0] :]):
            return frames
    return None
