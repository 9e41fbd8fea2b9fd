"""Python stacks, and which of their frames are the user's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_STANDARD_LIBRARY = re.compile(r"^<|/lib(?:64)?/python3[.\d]*t?/(?!.*(?:site|dist)-packages/)")
# py-spy prints a path from its package on, and a source checkout lies outside site-packages.
_FRAMEWORK = re.compile(
    r"(?:^|-packages/|/pytorch/)(?:torch|tensorflow|keras|tf_keras|horovod|mpi4py|numpy|deepspeed|jax|triton)/"
    r"|/__autograph_generated_\w+\.py$"
)
_SHORT_STANDARD_NAME = re.compile(
    r"(?:threading|queue|selectors|socket|subprocess|contextlib|runpy|ssl)\.py$|(?:multiprocessing|concurrent|asyncio)/"
)


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


Frames = tuple[Frame, ...]  # the innermost is last


@dataclass(frozen=True)
class Stack:
    """The ranks that have the same frames."""

    ranks: list[int]
    frames: list[Frame]
    is_of_a_worker: bool = False  # a process that the rank has started, such as its loader's


def is_the_recorders(file: str) -> bool:
    """Our wrappers stand between PyTorch's frames. A stack is read as if they were not there."""
    return "hvd_timeline_recorder/" in file


@lru_cache(maxsize=4096)
def is_standard(file: str) -> bool:
    return bool(_STANDARD_LIBRARY.search(file) or _SHORT_STANDARD_NAME.match(file))


@lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    return file in ("<string>", "<stdin>") or not (
        is_standard(file) or _INSTALLED.search(file) or _FRAMEWORK.search(file)
    )


def own_frames(frames: Sequence[Frame]) -> list[Frame]:
    """The user's. If the whole program is installed, those outside Python and the frameworks stand in."""
    # TensorFlow's generated code is a <string> too, but never the outermost frame.
    is_inline = bool(frames) and frames[0].file.startswith("<")
    own = [frame for frame in frames if is_users(frame.file) and (not frame.file.startswith("<") or is_inline)]
    own = [frame for frame in own if not frame.file.startswith("<")] or own
    installed = [frame for frame in frames if not is_standard(frame.file) and not _FRAMEWORK.search(frame.file)]
    is_only_an_entry_point = len(own) == 1 and os.path.dirname(own[0].file).endswith("/bin")
    return installed if not own or is_only_an_entry_point else own


def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The line to look at."""
    return next(reversed(own_frames(frames) or frames), None)


def equal_stacks(of_ranks: Iterable[tuple[int | None, Frames]], is_of_a_worker: bool = False) -> list[Stack]:
    """Each stack once, the rarest first. A rank is None if its number is not known."""
    ranks_of: dict[Frames, set[int | None]] = {}
    for rank, frames in of_ranks:
        if frames:
            ranks_of.setdefault(frames, set()).add(rank)
    stacks = [
        Stack(sorted(rank for rank in ranks if rank is not None), list(frames), is_of_a_worker)
        for frames, ranks in ranks_of.items()
    ]
    return sorted(stacks, key=lambda stack: (len(stack.ranks), stack.ranks))
