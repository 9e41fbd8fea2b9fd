"""The recorder's folder on each host: whether a job gets one, and how it is filled."""

from __future__ import annotations

import base64
import gzip
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...launchers.launch import Launch
from ...launchers.mpi.horovodrun import Horovodrun
from ...launchers.pytorch.common import TorchLaunch
from ...launchers.pytorch.nested import own_program, script_text, starts_agents
from .helpers import shell_script

# The recorder writes into OUT, and the responders answer in ANSWERS. Each is on only if its folder is there.
FOLDER, OUT, ANSWERS = "recorder", "out", "answers"
# By then DDP has rebuilt its buckets, and a few steps have run without the profiler.
USUAL_WINDOW = (6, 18)
# A window in which no step has ended for this long, and for several usual steps, is closed.
_PATIENCE_S = 60
# The most memory that the profiler may add to a rank.
USUAL_BUDGET_BYTES = 300 * 10**6
# The recorder's modules lie in a folder of their own, so that none can hide a module of the job's.
_PACKAGE = "hvd_timeline_recorder"
_SUBFOLDERS = ("__pycache__", f"{_PACKAGE}/__pycache__")

_PAYLOAD = Path(__file__).parents[2] / "payloads" / "recorder"
_SIGNS_OF_TORCH = re.compile(r"torch\.distributed|DistributedDataParallel|\b(?:accelerate|deepspeed|lightning)\b")
_IMPORTS = re.compile(r"\b(?:import|from) +(horovod|mpi4py|tensorflow|torch|jax)\b")
_NO_PYTHON_SCRIPT = re.compile(r"\A\x7fELF|\bhvd-timeline\s+bench\b")

# The arguments are the private folder, its subfolders, pairs of a name and a packed text up to --, and a further
# program. Over ssh all of them become one argument, which may have 128 KiB.
# A container's root must not make __pycache__, which we could not remove.
_INSTALL = rf"""
to=
[ ! -L "$1" ] && [ -O "$1" ] && to=$1/{FOLDER}
for name in $2; do
  [ -z "$to" ] || mkdir -p -- "$to/$name" || to=
done
shift 2
while [ "$1" != -- ]; do
  [ -z "$to" ] || {{ printf %s "$2" | base64 -d | gzip -d >"$to/.$$" && mv -- "$to/.$$" "$to/$1"; }}
  shift 2
done
shift
exec "$@"
"""


@dataclass(frozen=True)
class RecorderOrder:
    folder: str  # the same on every host
    window: tuple[int, int] | None  # the first step to profile, and the one after the last; None only counts steps
    budget_bytes: int = USUAL_BUDGET_BYTES
    counts_steps: bool = True  # False for a job that is known to use neither PyTorch's own communication nor JAX
    answers: bool = False  # the ranks answer the wrapper's questions
    may_profile: bool = False  # they also profile other steps when they are asked to
    notes_the_script: bool = False  # for `tune`: its loaders, their first batches, DDP, and their lines

    @property
    def subfolders(self) -> list[str]:
        wanted = {OUT: self.counts_steps, ANSWERS: self.answers}
        return [*_SUBFOLDERS, *(name for name in wanted if wanted[name])]

    @property
    def out_folder(self) -> str | None:
        return os.path.join(self.folder, OUT) if self.counts_steps else None

    def files(self) -> dict[str, str]:
        """In the order in which they must appear."""
        first, stop = self.window or (None, None)
        order = {"first": first, "stop": stop, "patience_s": _PATIENCE_S, "budget_bytes": self.budget_bytes}
        order["may_profile"] = self.may_profile or self.window is not None
        order["notes_the_script"] = self.notes_the_script
        modules = {path.name: path.read_text() for path in sorted(_PAYLOAD.glob("*.py"))}
        entry = modules.pop("sitecustomize.py")
        return {
            "order.json": json.dumps(order),
            **{f"{_PACKAGE}/{name}": text for name, text in modules.items()},
            "sitecustomize.py": entry,
        }


def uses_a_torch_launcher(launch: Launch) -> bool:
    return isinstance(launch, TorchLaunch) or starts_agents(launch)


def may_be_recorded(launch: Launch) -> bool:
    """The recorder does nothing in other programs. But where the command shows that, it is not even installed."""
    if uses_a_torch_launcher(launch):
        return True
    program = own_program(launch)
    if isinstance(launch, Horovodrun) or not program:
        return False
    is_interpreter = _is_an_interpreter(program[0])
    script = next(filter(None, map(script_text, program[is_interpreter:4])), "")
    text = "\n".join([script, *program])
    imports = set(_IMPORTS.findall(text))
    is_another = "horovod" in imports or (imports and not imports & {"torch", "jax"}) or _NO_PYTHON_SCRIPT.search(text)
    return bool(_SIGNS_OF_TORCH.search(text)) or not is_another


def may_use_python(launch: Launch) -> bool:
    program = own_program(launch)
    return not (
        program and script_text(shutil.which(program[0]) or program[0]).startswith("\x7fELF")
    ) or _is_an_interpreter(program[0])


def _is_an_interpreter(program: str) -> bool:
    return os.path.basename(program).startswith(("python", "sh", "bash", "zsh", "uv", "conda", "pixi"))


def install_here(order: RecorderOrder) -> None:
    """Raises OSError. A file appears whole or not at all."""
    folder = Path(order.folder)
    for name in order.subfolders:
        (folder / name).mkdir(0o700 if name == ANSWERS else 0o777, parents=True, exist_ok=True)
    for name, text in order.files().items():
        (folder / ".new").write_text(text)
        (folder / ".new").replace(folder / name)


def install_program(order: RecorderOrder, also: Sequence[str]) -> list[str]:
    packed = {name: base64.b64encode(gzip.compress(text.encode())).decode() for name, text in order.files().items()}
    pairs = [word for pair in packed.items() for word in pair]
    return shell_script(_INSTALL, os.path.dirname(order.folder), " ".join(order.subfolders), *pairs, "--", *also)
