"""Checks the replay and the detectors against the published answers for three real pipeline jobs.

FOLDER is `data/` of ByteDance-Seed/StragglerAnalysis (Apache-2.0). Its operations are rewritten as profiler traces,
and go through `analyze` as any others do. They have no sizes, and only one rank of each tensor group.
"""

from __future__ import annotations

import argparse
import gzip
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tests.kernel_traces import HOOK, KernelTrace
from timeline_analyzer.analysis import study
from timeline_analyzer.core.units import format_names
from timeline_analyzer.replay.model import Replay
from timeline_analyzer.replay.scenario import Loss, Scenario, without

# The authors' causes: the last stage has most work; the sequences' lengths differ; rank 0 was slowed on purpose.
_CAUSES = {"ST": ("unbalanced-pipeline", [6, 7]), "SE": ("uneven-work", []), "AR": ("negotiation-delay", [0])}
_TOLERANCE = 0.05
_TOGETHER_US, _SEND_US = 5_000, 20
# The authors' replay leaves out the time in which a GPU waits for its CPU. Ours keeps it, unless it is told not to.
_NO_GAPS = without(Loss.INPUT, Loss.LAUNCHES)
# The layer norms' reduction is inside a tensor group, whose other ranks were not recorded.
_PHASES = {
    "forward-compute": "forward",
    "backward-compute": "backward",
    "layernorm-grads-all-reduce": "backward",
    "optimizer": "optimizer",
}


def _write_rank(operations: pd.DataFrame, mesh: Any, stage: int, replica: int, folder: Path) -> None:
    trace, chain = KernelTrace(int(mesh[stage, replica]), mesh.size), mesh[:, replica].tolist()
    collectives = {
        "params-all-gather": ("all_gather", ("DATA_PARALLEL_GROUP", mesh[stage].tolist()), None),
        "grads-reduce-scatter": ("reduce_scatter", ("DATA_PARALLEL_GROUP", mesh[stage].tolist()), HOOK),
        "embedding-grads-all-reduce": ("all_reduce", ("EMBEDDING_GROUP", [chain[0], chain[-1]]), None),
        "unrecorded-loss": ("barrier", ("loss", mesh[-1].tolist()), None),
        "optimizer-clip-main-grad": ("barrier", ("default_pg", list(range(mesh.size))), None),
    }
    for step, own in operations.groupby("step"):
        batches: dict[tuple[float, float], list[tuple[str, int]]] = {}
        for kind, begin_us, end_us in own[["optype", "begin_us", "end_us"]].itertuples(index=False):
            direction, _, action = kind.partition("-")
            if kind in _PHASES:
                trace.compute(_PHASES[kind], begin_us, end_us)
            elif kind in collectives:
                name, group, inside = collectives[kind]
                trace.collective(name, 0, group, begin_us, end_us, inside)
            elif action in ("send", "recv"):
                is_next = (direction == "forward") == (action == "send")
                batches.setdefault((begin_us, end_us), []).append((action, chain[stage + (1 if is_next else -1)]))
        for (begin_us, end_us), batch in batches.items():
            trace.transfers(batch, 0, ("PIPELINE_MODEL_PARALLEL_GROUP", chain), begin_us, end_us)
        trace.add("user_annotation", f"ProfilerStep#{step}", own.origin_us.min(), own.end_us.max())
    trace.write(folder)


def _unrecorded_losses(operations: pd.DataFrame) -> pd.DataFrame:
    """After their last pass, the last stage's ranks stand idle for up to 22 s, and then go on at the same moment.

    That fits a reduction of the loss, which the data leaves out. A profiler's trace would have it, so it is put back.
    In one job, rank 0 goes on at that moment too. It is taken to receive the loss from its last stage.
    """
    passes = operations[operations.optype.str.match("forward|backward")]
    gaps = operations[operations.optype == "layernorm-grads-all-reduce"].set_index(["step", "rank"])
    gaps = gaps.assign(end_us=gaps.begin_us, begin_us=passes.groupby(["step", "rank"]).end_us.max()).reset_index()
    is_last = gaps.stage == gaps.stage.max()
    moment_us = gaps.step.map(gaps[is_last].groupby("step").end_us.median())
    losses = gaps.assign(optype="unrecorded-loss", end_us=np.minimum(gaps.end_us, moment_us) - _SEND_US)
    is_together = (gaps.end_us - moment_us).abs().groupby(gaps["rank"]).transform("median") < _TOGETHER_US
    receives = gaps[is_together & (gaps.stage == gaps.stage.max() - 1)].assign(optype="backward-recv")
    sends = losses[is_last & gaps.dp_rank.isin(receives.dp_rank)]
    sends = sends.assign(optype="backward-send", begin_us=sends.end_us, end_us=sends.end_us + _SEND_US)
    return pd.concat([losses[is_last], receives, sends])


def write_traces(path: Path, folder: Path) -> None:
    """The clock restarts in each step, so the steps are laid end to end."""
    operations = pd.read_parquet(path).astype({"start_ts": float, "duration": float, "optype": str})
    operations["length_us"] = 1e6 * (operations.start_ts + operations.duration)
    step_us = operations.groupby("step").length_us.max()
    operations["origin_us"] = operations.step.map(step_us.cumsum() - step_us)
    operations["begin_us"] = operations.origin_us + 1e6 * operations.start_ts
    operations["end_us"] = operations.origin_us + operations.length_us
    losses = _unrecorded_losses(operations)
    mesh = np.arange(operations["rank"].nunique()).reshape(operations.stage.nunique(), -1)
    for (stage, replica), own in pd.concat([operations, losses]).groupby(["stage", "dp_rank"]):
        _write_rank(own, mesh, int(stage), int(replica), folder)


def slowdown(recorded: Replay) -> float:
    """As the authors define it. No GPU waits for its CPU, and a slow rank's work is shared out, not taken away."""
    replay = Replay(recorded.table, recorded.hosts)
    assert replay.all_ranks
    replay.all_ranks.fair.slow_ranks = []

    def step_ms(scenario: Scenario) -> float:
        return replay.table.mean_ms - replay.saved_ms(scenario)

    return step_ms(_NO_GAPS) / step_ms(_NO_GAPS | without(Loss.LATE_RANKS, Loss.STAGES, Loss.STALLS))


def check(folder: Path, name: str) -> bool:
    with tempfile.TemporaryDirectory() as traces:
        write_traces(folder / f"trace-{name}.parquet", Path(traces))
        began = time.perf_counter()
        result = study(traces)
        seconds = time.perf_counter() - began
    replay = result.diagnosis.evidence.replay
    assert replay
    published = json.loads(gzip.decompress((folder / f"result-{name}.json.gz").read_bytes()))["blocking_slowdown"]
    # A bubble is the schedule's own price. The authors look only for stragglers.
    ours, first = slowdown(replay), next(f for f in result.analysis.findings if f.id != "pipeline-bubble")
    measured_us = replay.table.steps.length_us
    errors = [np.abs(replay.step_lengths_us(scenario) / measured_us - 1) for scenario in (Scenario(), _NO_GAPS)]
    print(f"{name}: {len(measured_us)} steps of {replay.table.mean_ms / 1e3:.2f} s, analysed in {seconds:.1f} s")
    print(f"  slowdown {ours:.3f}, published {published:.3f} ({ours / published - 1:+.1%})")
    print(f"  median error of the replay {np.median(errors[0]):.2%}; without the GPUs' gaps {np.median(errors[1]):.2%}")
    for found in result.analysis.findings:
        if found.cost_ms_per_step:
            print(f"  {found.severity} {found.id} {format_names(found.ranks)}: {found.cost_ms_per_step:,.0f} ms")
    return (first.id, first.ranks) == _CAUSES[name] and abs(ours / published - 1) <= _TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    holds = [check(folder, name) for name in _CAUSES]
    print(f"{sum(holds)} of {len(holds)} have the published cause first, and a slowdown within {_TOLERANCE:.0%}")
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
