"""Times the replay of a synthetic job with 1,024 ranks and a million operations. One rank is slow."""

from __future__ import annotations

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from tests.synthetic_mesh import MeshJob
from timeline_analyzer.analysis import study
from timeline_analyzer.replay.model import Replay
from timeline_analyzer.replay.scenario import Loss, without

_TWIN = MeshJob(stages=8, data=16, tensor=8, microbatches=16, layers=2, steps=10, forward_ms=400, per_host=8)
_JOB = replace(_TWIN, slowdown={613: 1.5})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="keep the traces in this folder, or read them from it")
    with tempfile.TemporaryDirectory() as scratch:
        folder = parser.parse_args().out or Path(scratch) / "traces"
        if not folder.exists():
            with ProcessPoolExecutor(1) as writer:  # or its memory would count
                writer.submit(_JOB.write, folder).result()
        began = time.perf_counter()
        result = study(folder)
    analysed = time.perf_counter()
    recorded = result.diagnosis.evidence.replay
    assert recorded and recorded.table.work
    replay = Replay(recorded.table, recorded.hosts)
    replay.saved_ms(without(Loss.LATE_RANKS))
    replayed = time.perf_counter()
    replay.saved_ms(without(Loss.LINK))
    again = time.perf_counter()

    work, first = recorded.table.work, result.analysis.findings[0]
    print(f"{len(work.ranks):,} ranks, {len(work.operations):,} operations")
    print(f"the graph and two replays take {replayed - analysed:.1f} s, and a further replay {again - replayed:.2f} s")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"reading and diagnosing take {analysed - began:.0f} s; the process had at most {peak_mib:,.0f} MiB")
    true_ms = _JOB.own_step_ms() - _TWIN.own_step_ms()
    print(f"{first.id} {first.ranks}: {first.cost_ms_per_step:.0f} ms, and truly {true_ms:.0f} ms")


if __name__ == "__main__":
    main()
