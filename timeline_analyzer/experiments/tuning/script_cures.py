"""Cures that lie in a PyTorch script. The recorder applies them, so `tune` can try them with no edit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...analysis import Study
from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...diagnosis.pricing import WARNING_SHARE
from ...options.script_options import script_options, script_settings
from ...recording.script import Loader, Script
from ...store.sweep_record import Configuration

_MOST_WORKERS, _DEEP_PREFETCH = 16, 8
_BUCKETS, _USUAL_BUCKET_MB, _MIB = 8, 25, 1 << 20
_SEARCHED_BUCKETS = (4, 16)
# A run must hold several of the common collections, or they would seem to be free.
_MOST_STEPS_BETWEEN, _COLLECTIONS_IN_A_RUN = 100, 4


class ScriptCure(NamedTuple):
    fault: Finding
    change: Configuration
    hazard: str | None = None  # then it would change what the job computes


def _change(name: str | None = None, **options: object) -> Configuration:
    shown = " ".join(f"{option}={value}" for option, value in options.items() if option != "loader")
    return Configuration(name=name or shown, settings=script_settings(**options))


def script_cures(study: Study, applied: Configuration) -> Iterator[ScriptCure]:
    """`applied` has the cures that this run had already."""
    script = study.script
    if script is None or script.problem:
        return
    for fault in study.analysis.findings:
        is_late_input = fault.id == FindingId.NEGOTIATION_DELAY and fault.cause == "input"
        if fault.id == FindingId.INPUT_BOUND or is_late_input:
            yield from _for_the_loader(fault, study, script)
        elif fault.id == FindingId.GC_PAUSES:
            yield from _for_collections(fault, study, script_options(applied.settings))
        elif fault.id in (FindingId.NO_OVERLAP, FindingId.UNFUSED) and script.ddp:
            yield from _for_the_buckets(fault, study, script)
    yield from _for_the_threads(study, script)


def _for_the_loader(fault: Finding, study: Study, script: Script) -> Iterator[ScriptCure]:
    phases = study.analysis.phases
    loader = max(script.loaders, key=lambda loader: loader.seconds, default=None)
    if not phases or not loader or not loader.line:
        return
    slowest = max(phases.ranks, key=lambda rank: rank.loader_ms)
    if slowest.loader_ms < slowest.phase_ms["input"] / 2:  # the time goes to other work
        return
    # Together, the workers must make a batch in the time that the rest of a step takes.
    rest_ms = max(phases.step_ms - slowest.loader_ms, 1e-3)
    batch_ms = loader.num_workers * phases.step_ms if loader.num_workers else slowest.loader_ms
    workers = min(max(math.ceil(batch_ms / rest_ms) + 1, loader.num_workers + 1), _MOST_WORKERS)
    hazard = next((other.hazard for other in script.loaders if other.line == loader.line and other.hazard), None)
    if workers > loader.num_workers:
        yield ScriptCure(fault, _change(num_workers=workers, loader=loader.line), hazard)
    if loader.num_workers and (loader.prefetch_factor or 0) < _DEEP_PREFETCH:
        yield ScriptCure(fault, _change(prefetch_factor=_DEEP_PREFETCH, loader=loader.line))
    if phases.on_gpu and not loader.pin_memory:
        yield ScriptCure(fault, _change(pin_memory=True, loader=loader.line))


def _for_collections(fault: Finding, study: Study, applied: dict[str, str]) -> Iterator[ScriptCure]:
    if "freeze" not in applied and "collect_every" not in applied:
        yield ScriptCure(fault, _change("gc.freeze()", freeze=True))
    steps = study.analysis.recorder.steps if study.analysis.recorder else 0
    every = min(steps // _COLLECTIONS_IN_A_RUN, _MOST_STEPS_BETWEEN)
    if every > 1 and "collect_every" not in applied:
        yield ScriptCure(fault, _change(f"gc.collect() every {every} steps", collect_every=every))


def _bucket_mb(gradient_bytes: float, buckets: int) -> str:
    """Hugging Face's Trainer takes only whole numbers, so those are preferred."""
    mb = gradient_bytes / buckets / _MIB
    return str(round(mb)) if mb >= 1 else f"{mb:.2g}"


def _for_the_buckets(fault: Finding, study: Study, script: Script) -> Iterator[ScriptCure]:
    assert script.ddp
    steps = study.analysis.steps
    if fault.id == FindingId.NO_OVERLAP and steps and steps.bytes:
        yield ScriptCure(fault, _change(bucket_cap_mb=_bucket_mb(steps.bytes, _BUCKETS)))
    elif fault.id == FindingId.UNFUSED and (script.ddp.bucket_cap_mb or _USUAL_BUCKET_MB) < _USUAL_BUCKET_MB:
        yield ScriptCure(fault, _change(bucket_cap_mb=_USUAL_BUCKET_MB))


def ddp_axes(study: Study, applied: Configuration) -> list[list[Configuration]]:
    """What a search tries while the job still waits much for its transfers. Each axis begins with no change."""
    steps, ddp, recorder = study.analysis.steps, study.script and study.script.ddp, study.analysis.recorder
    if not ddp or not recorder or not steps or not steps.bytes or not steps.mean_ms:
        return []
    if (steps.exposed_transfer_ms or 0) < WARNING_SHARE * steps.mean_ms:
        return []
    axes = []
    if "bucket_cap_mb" not in script_options(applied.settings):
        axes.append([_change(bucket_cap_mb=_bucket_mb(steps.bytes, buckets)) for buckets in _SEARCHED_BUCKETS])
    if not ddp.gradient_as_bucket_view and "trainer" not in recorder.libraries:  # the Trainer has no such argument
        axes.append([_change(gradient_as_bucket_view=True)])
    return [[Configuration(name=""), *axis] for axis in axes]


def _for_the_threads(study: Study, script: Script) -> Iterator[ScriptCure]:
    """On a CPU, each rank should have its share of the cores. A rank that hardly computes cannot gain."""
    phases, load = study.analysis.phases, study.analysis.host_load or []
    if not phases or phases.on_gpu or not script.local_ranks:
        return
    share = max(script.cores // script.local_ranks, 1)
    busiest_cores = max((rank.cpu_cores for host in load for rank in host.ranks), default=0)
    if script.threads == share or busiest_cores < min(script.threads, share) / 2:
        return
    fault = Finding(
        id=FindingId.THREAD_COUNT,
        severity="note",
        summary=f"Each rank computes with {script.threads} of PyTorch's threads, and has {share} of its host's cores.",
        evidence=[],
        advice=f"Call `torch.set_num_threads({share})`.",
    )
    yield ScriptCure(fault, _change(threads=share))


def why_batches_differ(change: Configuration, before: Script | None, after: Script | None) -> str | None:
    """For a cure that has run. None if it has left the batches as they were."""
    options = script_options(change.settings)
    if "num_workers" not in options:
        return None
    if not before or not after or after.problem:
        return "its batches could not be compared with those before"
    old, new = ([one for one in script.loaders if str(one.line) == options["loader"]] for script in (before, after))
    return next(filter(None, map(_difference, old, new)), None)


def _difference(old: Loader, new: Loader) -> str | None:
    count = min(len(old.batches), len(new.batches))
    if old.batches[:count] == new.batches[:count]:
        return None
    if old.indices[:count] == new.indices[:count]:
        return "it changed the batches, so the data set draws random numbers or keeps a state"
    # The job shuffles in another way each time. Without workers, the data set itself was watched for draws.
    return "the job is not seeded, so nothing shows that its batches stay the same" if old.num_workers else None
