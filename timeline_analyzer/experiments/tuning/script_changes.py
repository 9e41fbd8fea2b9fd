"""The edits to a script that do what the recorder did in a tuning's runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from ...core.settings import Settings
from ...options.script_options import DDP_OPTIONS, LOADER_OPTIONS, script_options
from ...recording.script import Line, Script

_FREEZE = "import gc; gc.collect(); gc.freeze()"
# It counts the updates of any optimizer, so it needs no name of the script's.
_COLLECT_TOGETHER = """\
import gc, itertools
from torch.optim.optimizer import register_optimizer_step_post_hook
gc.collect(); gc.freeze(); gc.disable(); updates = itertools.count(1)
register_optimizer_step_post_hook(lambda *_: next(updates) % {} or gc.collect())"""


@dataclass(frozen=True)
class ScriptChange:
    """These are also the fields of `tuning.script_changes` in JSON."""

    file: str | None  # None if no line of the user's own was found
    line: int | None
    action: Literal["set", "insert"]  # set these arguments of a call, or insert this code before the line
    call: str | None
    code: str


def script_changes(settings: Settings, script: Script | None, libraries: Collection[str]) -> list[ScriptChange]:
    options, script = script_options(settings), script or Script(threads=0, cores=0, local_ranks=0)
    return [
        *_of_the_loader(options, script, libraries),
        *_of_ddp(options, script, libraries),
        *_of_the_loop(options, script),
    ]


def _arguments(options: dict[str, str], names: Collection[str], prefix: str = "") -> str:
    return ", ".join(f"{prefix}{name}={options[name]}" for name in names if name in options)


def _at(line: Line | None, action: Literal["set", "insert"], call: str | None, code: str) -> ScriptChange:
    return ScriptChange(line.file if line else None, line.line if line else None, action, call, code)


def _of_the_loader(options: dict[str, str], script: Script, libraries: Collection[str]) -> Iterator[ScriptChange]:
    line = next((loader.line for loader in script.loaders if str(loader.line) == options.get("loader")), None)
    call = line and line.call
    is_the_trainers = "trainer" in libraries and not (call or "").endswith("DataLoader")
    if code := _arguments(options, LOADER_OPTIONS, "dataloader_" if is_the_trainers else ""):
        yield _at(line, "set", call or ("TrainingArguments" if is_the_trainers else "DataLoader"), code)


def _of_ddp(options: dict[str, str], script: Script, libraries: Collection[str]) -> Iterator[ScriptChange]:
    line = script.ddp.line if script.ddp else None
    call, code = line and line.call, _arguments(options, DDP_OPTIONS, "ddp_" if "trainer" in libraries else "")
    if not code:
        return
    if "trainer" in libraries:
        yield _at(line, "set", call or "TrainingArguments", code)
    elif "lightning" in libraries and call != "DDPStrategy":
        yield _at(line, "set", "Trainer", f"strategy=DDPStrategy({code})")
    elif call == "Accelerator":
        yield _at(line, "set", call, f"kwargs_handlers=[DistributedDataParallelKwargs({code})]")
    else:
        yield _at(line, "set", call or "DistributedDataParallel", code)


def _of_the_loop(options: dict[str, str], script: Script) -> Iterator[ScriptChange]:
    lines = [f"torch.set_num_threads({options['threads']})"] if "threads" in options else []
    if "collect_every" in options:
        lines.append(_COLLECT_TOGETHER.format(options["collect_every"]))
    elif "freeze" in options:
        lines.append(_FREEZE)
    if lines:
        yield _at(script.loop, "insert", None, "\n".join(lines))
