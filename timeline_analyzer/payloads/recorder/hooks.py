"""Tells `Phases` what PyTorch is doing. It wraps functions, and puts nothing on the job's own modules or tensors.

Global hooks on modules are not used. They slow each module's call, and torch.compile warns of them.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from typing import Any

from . import rows
from .clocks import CpuClock, GpuClock
from .gpu import device_that_computes
from .phases import Phases
from .places import calling_libraries, users_frames
from .step_log import StepLog
from .wrapping import never_compile, wrapped

After = Callable[[Any], None]

_C10D = "torch._C._distributed_c10d"
_FUNCTIONAL = "torch.distributed._functional_collectives"
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "gather", "scatter", "barrier"),
    *("allgather", "_allgather_base", "all_gather_single", "alltoall", "alltoall_base", "all_to_all_single"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
)
# Each entry has a module, a function's name in it, and our method. What a release lacks is passed over.
_HOOKS = (
    ("torch.nn.parallel.distributed", "DistributedDataParallel._pre_forward", "_before_ddp"),
    ("torch.distributed.fsdp.fully_sharded_data_parallel", "_root_pre_forward", "_before_fsdp"),
    ("torch.distributed.fsdp._fully_shard._fsdp_state", "FSDPState._root_pre_forward", "_before_fsdp2"),
    ("deepspeed.runtime.engine", "DeepSpeedEngine.forward", "_before_deepspeed"),
    ("torch.distributed.pipelining.stage", "_PipelineStageBase.forward_one_chunk", "_before_forward"),
    ("torch.autograd", "backward", "_before_backward"),
    ("torch.utils.data.dataloader", "DataLoader.__iter__", "_before_loading"),
    ("torch.utils.data.dataloader", "_SingleProcessDataLoaderIter._next_data", "_before_loading"),
    ("torch.utils.data.dataloader", "_MultiProcessingDataLoaderIter._next_data", "_before_loading"),
    ("torch.nn.modules.module", "Module.eval", "_before_eval"),
    ("torch.serialization", "_open_zipfile_writer", "_before_saving"),
    ("torch.distributed.checkpoint.state_dict_saver", "_stateful_to_state_dict", "_before_saving"),
    ("safetensors.torch", "serialize_file", "_before_saving"),
    ("torch.distributed", "_broadcast_coalesced", "_before_broadcast_of_buffers"),
    (_C10D, "Work.wait", "_before_wait"),
    (_FUNCTIONAL, "AsyncCollectiveTensor.trigger_wait", "_before_wait"),
    (_FUNCTIONAL, "AsyncCollectiveTensor.wait", "_before_wait"),
    *((_C10D, f"ProcessGroup.{name}", "_before_collective") for name in _COLLECTIVES),
    *((_C10D, f"ProcessGroup.{name}", "_before_transfer") for name in ("send", "recv")),
)
_OTHER_GROUPS = rows.FIRST_WAIT + rows.WAITS - 1
_MOST_WORKS, _MOST_PLACES = 4096, 16
_FAILED = "The record of the steps' phases ended early, after an error of its own: {!r}."


class Hooks:
    """Until `begin`, and after an error, each hook returns at once."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._waiting, self._module_count = list(_HOOKS), 0
        self._phases: Phases | None = None
        self._log: StepLog | None = None
        self._files: rows.RowFiles | None = None
        self._is_on_gpu = False
        self._libraries: set[str] = set()
        self._places: set[tuple[str, object]] = set()
        self._figure_of_group: dict[int, int] = {}  # by id, so that nothing of the job's is kept alive
        self._figure_of_work: dict[int, int] = {}
        self._started_figure = _OTHER_GROUPS  # of the collective that is being started
        self._reducing_figure: int | None = None  # of DDP's group, if the next backward pass reduces
        self._root_hook: Any = None

    @property
    def is_on(self) -> bool:
        return self._phases is not None

    def install(self) -> None:
        try:
            for method in (*vars(Hooks).values(), *vars(Phases).values()):
                if hasattr(method, "__code__"):
                    never_compile(self._torch, method)
            self._wrap_what_is_imported()
        except Exception:  # `begin` tries again, and then has a log to write to
            return

    def begin(self, log: StepLog, optimizer: Any) -> None:
        """At the first step's end."""
        self._log = log
        try:
            device = device_that_computes(self._torch, optimizer)
            if device is None:
                return
            self._is_on_gpu = device.type == "cuda"
            self._wrap_what_is_imported()
            self._note_libraries(*calling_libraries())
            self._files = rows.RowFiles(log.stem, log.rank, log.world)
            clock = GpuClock(self._files.add, self._torch, device) if self._is_on_gpu else CpuClock(self._files.add)
            self._phases = Phases(clock, self._torch._C._current_graph_task_id)
            gc.callbacks.append(self._phases.note_collection)
        except Exception as error:
            self._fail(error)

    def after_update(self, step: int | None, state: str) -> None:
        """`step` is the number of the step that this update ends, if it ends one."""
        phases = self._phases
        if phases is None:
            return
        try:
            phases.end_update()
            if step:
                phases.end_step(step, state)
                if len(sys.modules) != self._module_count:
                    self._wrap_what_is_imported()
        except Exception as error:
            self._fail(error)

    def leave_out_our_time(self) -> None:
        if self._phases:
            self._phases.leave_out_our_time()

    def stop(self) -> None:
        phases, self._phases = self._phases, None
        if phases and phases.note_collection in gc.callbacks:
            gc.callbacks.remove(phases.note_collection)

    def finish(self) -> None:
        self.stop()
        if self._files:
            self._files.close()

    def _fail(self, error: Exception) -> None:
        try:
            self.stop()
            if self._log:
                self._log.write("problem", text=_FAILED.format(error))
        except Exception:  # the disk is full
            return

    def _wrap_what_is_imported(self) -> None:
        self._module_count = len(sys.modules)
        for entry in [entry for entry in self._waiting if entry[0] in sys.modules]:
            self._waiting.remove(entry)
            class_name, _, name = entry[1].rpartition(".")
            owner: Any = getattr(sys.modules[entry[0]], class_name, None) if class_name else sys.modules[entry[0]]
            if hasattr(owner, name):
                setattr(owner, name, wrapped(self._torch, getattr(owner, name), getattr(self, entry[2]), self._fail))

    def _followed(self) -> Phases | None:
        phases = self._phases
        return phases if phases is not None and phases.is_followed() else None

    def _note_libraries(self, *names: str) -> None:
        if self._log and not self._libraries.issuperset(names):
            self._libraries.update(names)
            self._log.write("libraries", names=sorted(self._libraries))

    def _note_place(self, of: str) -> None:
        place = next(iter(users_frames()), None) if len(self._places) < _MOST_PLACES else None
        if self._log and place and (of, place) not in self._places:
            self._places.add((of, place))
            self._log.write("place", of=of, file=place[0], line=place[1])

    def _figure_of(self, group: Any) -> int:
        figure = self._figure_of_group.get(id(group))
        if figure is None:
            figure = rows.FIRST_WAIT + len(self._figure_of_group)
            if figure >= _OTHER_GROUPS or self._log is None:
                return _OTHER_GROUPS
            self._figure_of_group[id(group)] = figure
            names = (getattr(group, name, "undefined") for name in ("group_desc", "group_name"))
            name = next((name for name in names if name != "undefined"), str(figure - rows.FIRST_WAIT))
            self._log.write("group", wait=figure - rows.FIRST_WAIT, name=name, size=group.size())
        return figure

    def _before_forward(self, _arguments: tuple[Any, ...], library: str = "") -> None:
        phases = self._followed()
        if phases is None or phases.is_in_a_pass:
            return
        if library != "ddp":  # other wrappers can also wait in C++, where no hook sees it
            phases.flags |= rows.LACKS_WAITS
        if library and library not in self._libraries:
            self._note_libraries(library)
        if self._torch.is_grad_enabled():
            phases.begin_forward()
        elif phases.begin_evaluation():
            self._note_place("evaluation")

    def _before_ddp(self, arguments: tuple[Any, ...]) -> None:
        if self._phases is not None:
            self._before_forward(arguments, "ddp")
            model = arguments[0]
            self._reducing_figure = self._figure_of(model.process_group) if model.require_backward_grad_sync else None

    def _before_fsdp(self, arguments: tuple[Any, ...]) -> None:
        self._before_forward(arguments, "fsdp")

    def _before_fsdp2(self, arguments: tuple[Any, ...]) -> None:
        self._before_forward(arguments, "fsdp2")

    def _before_deepspeed(self, arguments: tuple[Any, ...]) -> None:
        if self._phases is not None:
            stage = int(arguments[0].zero_optimization_stage())
            self._before_forward(arguments, f"zero{stage}" if stage > 1 else "deepspeed")

    def _before_backward(self, arguments: tuple[Any, ...]) -> After | None:
        phases = self._followed()
        if phases is None or phases.is_in_backward:
            return None
        phases.begin_backward()
        if self._reducing_figure is not None:
            self._watch_for_ddps_wait(phases, arguments[0] if arguments else None)
        return self._after_backward

    def _watch_for_ddps_wait(self, phases: Phases, roots: Any) -> None:
        """DDP waits in C++, in a callback at the end of the pass. One that is queued at the pass's start runs first."""
        root = roots[0] if isinstance(roots, (list, tuple)) and roots else roots
        node = getattr(root, "grad_fn", None)
        compiler = sys.modules.get("torch._dynamo.compiled_autograd")
        if node is None or getattr(compiler, "compiled_autograd_enabled", False):  # that would compile the hook
            phases.flags |= rows.LACKS_WAITS
        else:
            self._root_hook = node.register_prehook(self._queue_the_callback)

    def _queue_the_callback(self, _gradients: Any) -> None:
        try:
            self._torch.autograd.Variable._execution_engine.queue_callback(self._enter_ddps_wait)
        except Exception as error:
            self._fail(error)

    def _enter_ddps_wait(self) -> None:
        try:
            if self._phases is not None and self._reducing_figure is not None:
                self._phases.enter(self._reducing_figure)
        except Exception as error:
            self._fail(error)

    def _after_backward(self, _result: Any) -> None:
        if self._root_hook is not None:
            self._root_hook.remove()
            self._root_hook = None
        if self._phases is not None:
            self._phases.end_backward()

    def _before_loading(self, _arguments: tuple[Any, ...]) -> After | None:
        phases = self._followed()
        return phases.leave if phases is not None and phases.enter_loader() else None

    def _before_eval(self, arguments: tuple[Any, ...]) -> None:
        """A frozen model that is put into this mode in every step is in it already."""
        phases = self._followed()
        if phases is None or phases.is_in_a_pass or not getattr(arguments[0], "training", False):
            return
        if phases.begin_evaluation():
            self._note_place("evaluation")

    def _before_saving(self, _arguments: tuple[Any, ...]) -> None:
        phases = self._followed()
        if phases is not None and not phases.is_in_a_pass:
            phases.begin_checkpoint()
            self._note_place("checkpoint")

    def _before_broadcast_of_buffers(self, arguments: tuple[Any, ...]) -> After | None:
        phases = self._followed()
        if phases is None or not arguments:
            return None
        phases.enter(self._figure_of(arguments[0]))
        return phases.leave

    def _before_collective(self, arguments: tuple[Any, ...]) -> After | None:
        phases = self._followed()
        if phases is None:
            return None
        self._started_figure = self._figure_of(arguments[0])
        # Newer releases run a blocking call of NCCL on the job's own stream, and give no handle to wait for.
        if self._is_on_gpu and getattr(arguments[-1], "asyncOp", True) is False:
            phases.enter(self._started_figure)
            return self._after_blocking_collective
        return self._after_collective

    def _before_transfer(self, arguments: tuple[Any, ...]) -> After | None:
        if self._phases is not None:
            self._phases.flags |= rows.SENDS
        return self._before_collective(arguments)

    def _after_collective(self, work: Any) -> None:
        if len(self._figure_of_work) >= _MOST_WORKS:  # the job never waits for them
            self._figure_of_work.clear()
        self._figure_of_work[id(work)] = self._started_figure

    def _after_blocking_collective(self, work: Any) -> None:
        self._after_collective(work)
        if self._phases is not None:
            self._phases.leave()

    def _before_wait(self, arguments: tuple[Any, ...]) -> After | None:
        phases = self._followed()
        if phases is None:
            return None
        phases.enter(self._figure_of_work.pop(id(arguments[0]), _OTHER_GROUPS))
        return phases.leave
