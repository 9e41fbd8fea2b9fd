"""Applies a cure of `tune` while the job builds its objects, and notes where the script builds them.

A cure comes in a variable. `options/script_options.py` lists those. Outside `tune`, it loads only for one.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from . import batches
from .places import calling_libraries
from .script_lines import earlier_call, running_call, running_line, start_of_the_loop
from .step_log import StepLog
from .wrapping import wrapped

PREFIX = "HVD_TIMELINE_SCRIPT_"
_LOADER_OPTIONS = ("num_workers", "prefetch_factor", "pin_memory")
# This many batches of a loader get a checksum, and the second number are watched for random draws.
_SUMMED_BATCHES, _WATCHED_BATCHES = 16, 64
_MOST_LOADERS = 16
_STEPS_WITH_A_REPORT = (1, 20, 100)
_ARGUMENTS = ("TrainingArguments", "SFTConfig")


def wanted(name: str) -> str:
    return os.environ.get(PREFIX + name.upper(), "")


class Cures:
    """With `is_checking`, it also looks at the first batches."""

    def __init__(self, torch: Any, is_checking: bool) -> None:
        self._torch, self._is_checking = torch, is_checking
        self._line_of_data_set: dict[int, dict[str, Any] | None] = {}  # by id
        self._loaders: list[dict[str, Any]] = []
        self._loader_of_data_set: dict[int, dict[str, Any]] = {}  # by id
        self._ddp: dict[str, Any] | None = None
        self._loop: dict[str, Any] | None = None
        self._collects_every = int(wanted("collect_every") or 0)
        self._problem: str | None = None

    def install(self) -> None:
        loading, fetching = (sys.modules[f"torch.utils.data.{name}"] for name in ("dataloader", "_utils.fetch"))
        hooks = [
            (loading.DataLoader, "__init__", self._before_a_new_loader),
            (loading.DataLoader, "__iter__", self._before_an_epoch),
        ]
        if self._is_checking:
            hooks += [
                (loading._BaseDataLoaderIter, "__next__", self._before_a_batch),
                (loading._BaseDataLoaderIter, "_next_index", self._before_an_index),
                (fetching._MapDatasetFetcher, "fetch", self._before_a_fetch),
            ]
        for owner, name, before in hooks:
            setattr(owner, name, wrapped(self._torch, getattr(owner, name), before, self._fail))
        ddp = self._torch.nn.parallel.DistributedDataParallel
        ddp.__init__ = self._with_ddps_options(ddp.__init__)

    def after_step(self, log: StepLog, number: int) -> None:
        if number == 1:
            self._loop = start_of_the_loop()
            if wanted("threads"):
                self._torch.set_num_threads(int(wanted("threads")))
            if wanted("freeze") or self._collects_every:
                gc.collect()
                gc.freeze()
            if self._collects_every:
                gc.disable()
        if number in _STEPS_WITH_A_REPORT:
            self.report(log)

    def before_the_steps_end(self, number: int) -> None:
        """A collection's time belongs to its step."""
        if self._collects_every and number % self._collects_every == 0:
            gc.collect()

    def report(self, log: StepLog) -> None:
        cores, ranks = len(os.sched_getaffinity(0)), int(os.environ.get("LOCAL_WORLD_SIZE") or 0)
        figures = {"threads": self._torch.get_num_threads(), "cores": cores, "local_ranks": ranks}
        objects = {"loaders": self._loaders, "ddp": self._ddp, "loop": self._loop}
        log.write("script", script={**figures, **objects, "problem": self._problem})

    def _fail(self, error: Exception) -> None:
        self._problem = repr(error)

    def _with_ddps_options(self, build: Callable[..., None]) -> Callable[..., None]:
        """DDP hands its options to the reducer when it is built, so they cannot be changed later."""

        @functools.wraps(build)
        def build_with_options(model: Any, *arguments: Any, **options: Any) -> None:
            try:
                if wanted("bucket_cap_mb"):
                    options["bucket_cap_mb"] = float(wanted("bucket_cap_mb"))
                if wanted("gradient_as_bucket_view"):
                    options["gradient_as_bucket_view"] = True
                self._ddp = self._ddp or {
                    "line": self._line_of_ddp(),
                    "bucket_cap_mb": options.get("bucket_cap_mb"),
                    "gradient_as_bucket_view": bool(options.get("gradient_as_bucket_view")),
                }
            except Exception as error:
                self._fail(error)
            build(model, *arguments, **options)

        return build_with_options

    def _line_of_ddp(self) -> dict[str, Any] | None:
        libraries = calling_libraries()
        if "trainer" in libraries:
            return earlier_call(*_ARGUMENTS) or running_line()
        if "lightning" in libraries:
            return earlier_call("DDPStrategy") or earlier_call("Trainer") or running_line()
        return running_call("DistributedDataParallel", "DDP") or earlier_call("Accelerator") or running_line()

    def _before_a_new_loader(self, _arguments: tuple[Any, ...]) -> Callable[[Any], None]:
        """A library may build a loader again, around the same data set. The first line counts."""
        line = running_call("DataLoader")
        is_direct = line is not None
        if not is_direct:
            line = (earlier_call(*_ARGUMENTS) if "trainer" in calling_libraries() else None) or running_line()

        def note(_result: Any) -> None:
            data_set = getattr(_arguments[0], "dataset", None)
            key = id(data_set)
            if key not in self._line_of_data_set:
                with contextlib.suppress(TypeError):  # a plain list takes no weak reference
                    weakref.finalize(data_set, self._forget, key).atexit = False
            if is_direct or key not in self._line_of_data_set:
                self._line_of_data_set[key] = line

        return note

    def _forget(self, key: int) -> None:
        """A later data set can get the id of one that is gone."""
        self._line_of_data_set.pop(key, None)
        self._loader_of_data_set.pop(key, None)

    def _before_an_epoch(self, arguments: tuple[Any, ...]) -> None:
        loader = arguments[0]
        line = self._line_of_data_set.get(id(loader.dataset))
        is_iterable = isinstance(loader.dataset, self._torch.utils.data.IterableDataset)
        is_meant = wanted("loader") in ("", line and f"{os.path.basename(line['file'])}:{line['line']}")
        if is_meant and wanted("num_workers") and not is_iterable:
            loader.num_workers, loader.prefetch_factor = int(wanted("num_workers")), loader.prefetch_factor or 2
        if is_meant and wanted("prefetch_factor") and loader.num_workers:
            loader.prefetch_factor = int(wanted("prefetch_factor"))
        if is_meant and wanted("pin_memory"):
            loader.pin_memory = True
        if id(loader.dataset) in self._loader_of_data_set or len(self._loaders) >= _MOST_LOADERS:
            return
        draws = self._is_checking and batches.holds_a_generator([loader.dataset, loader.collate_fn])
        self._loader_of_data_set[id(loader.dataset)] = {
            "line": line,
            **{name: getattr(loader, name) for name in _LOADER_OPTIONS},
            "hazard": batches.IS_ITERABLE if is_iterable else batches.DRAWS if draws else None,
            **{"seconds": 0.0, "fetches": 0, "indices": [], "batches": []},
        }
        self._loaders.append(self._loader_of_data_set[id(loader.dataset)])

    def _before_a_batch(self, arguments: tuple[Any, ...]) -> Callable[[Any], None] | None:
        noted, began = self._loader_of_data_set.get(id(arguments[0]._dataset)), time.perf_counter()

        def note(batch: Any) -> None:
            assert noted
            noted["seconds"] += time.perf_counter() - began
            if batch is not None and len(noted["batches"]) < _SUMMED_BATCHES:
                noted["batches"].append(batches.checksum(self._torch, batch))

        return note if noted else None

    def _before_an_index(self, arguments: tuple[Any, ...]) -> Callable[[Any], None] | None:
        noted = self._loader_of_data_set.get(id(arguments[0]._dataset))
        if not noted or len(noted["indices"]) >= _SUMMED_BATCHES:
            return None
        return lambda index: None if index is None else noted["indices"].append(batches.checksum(self._torch, index))

    def _before_a_fetch(self, arguments: tuple[Any, ...]) -> Callable[[Any], None] | None:
        noted = self._loader_of_data_set.get(id(arguments[0].dataset))
        if not noted or noted["hazard"] or noted["num_workers"] or noted["fetches"] >= _WATCHED_BATCHES:
            return None
        before = batches.random_states(self._torch)

        def note(_batch: Any) -> None:
            noted["fetches"] += 1
            if batches.random_states(self._torch) != before:
                noted["hazard"] = batches.DRAWS

        return note
