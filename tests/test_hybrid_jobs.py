"""Real hybrid jobs over Gloo, with two ranks on each of two hosts. `make accuracy` checks their costs."""

import gzip
import json

import pytest

from benchmarks.accuracy.hybrid_pairs import HybridJob
from benchmarks.accuracy.record import record, recording_of
from timeline_analyzer import analyze

from .real_hosts import need_torch
from .synthetic import finding

pytestmark = [pytest.mark.real, pytest.mark.launchers]

SLOW = {"slow_rank": 3, "slowdown": 4, "forward_ms": 60, "layers": 1, "steps": 19}
JOBS = {
    "pipeline-tensor": (
        HybridJob(stages=2, tensor=2, microbatches=2, **SLOW),
        [("pipeline", [0, 2]), ("pipeline", [1, 3]), ("tensor", [0, 1]), ("tensor", [2, 3])],
    ),
    "sharded-tensor-experts": (
        HybridJob(data=2, tensor=2, is_sharded=True, has_experts=True, **SLOW),
        [
            ("data", [0, 2]),
            ("data", [1, 3]),
            ("tensor", [0, 1]),
            ("tensor", [2, 3]),
            ("expert", [0, 2]),
            ("expert", [1, 3]),
        ],
    ),
}


def without_the_recorders_notes(paths, folder):
    """As a script's own profiler writes them."""
    folder.mkdir()
    for path in paths:
        trace = json.loads(gzip.decompress(path.read_bytes()))
        del trace["hvd_timeline_threads"]
        notes = ("hvd-timeline send", "hvd-timeline recv", "hvd-timeline wait")
        trace["traceEvents"] = [event for event in trace["traceEvents"] if not event["name"].startswith(notes)]
        (folder / path.stem).write_text(json.dumps(trace))
    return folder


@pytest.mark.parametrize("name", JOBS)
def test_the_groups_and_the_slow_rank(hosts, tmp_path, name):
    need_torch()
    job, groups = JOBS[name]
    record(job, tmp_path, hosts)
    traces = recording_of(job, tmp_path)
    analysis = analyze(traces)
    assert [(group.role, group.ranks) for group in analysis.groups] == groups
    late = finding(analysis, "negotiation-delay")
    assert (late.ranks, late.hosts) == ([3], [hosts.b])
    unnoted = analyze(without_the_recorders_notes(traces, tmp_path / "own"))
    assert finding(unnoted, "negotiation-delay").ranks == [3]
