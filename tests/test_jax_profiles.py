"""Stored profiles of real JAX jobs on CPUs. Those of GPUs are synthetic: the same spans, in a GPU's form."""

import gzip
import json
import random
import shutil
from statistics import fmean

import numpy as np
import pytest
from pytest import approx

from timeline_analyzer import InputError, analyze
from timeline_analyzer.readers.jax.groups import device_groups
from timeline_analyzer.readers.jax.schema import parse

from .synthetic import RECORDINGS, alarms, finding

PROFILES = RECORDINGS / "jax"
OWN_MS = json.loads((PROFILES / "truth.json").read_text())
# The profiles begin with step 4, which only shows when the next one began.
MEAN_MS = {name: fmean(steps_ms[5:]) for name, steps_ms in OWN_MS.items()}


def space_of(path):
    return parse("Space", gzip.decompress(path.read_bytes()))


def test_a_late_rank_is_named_through_two_groups():
    analysis = analyze(PROFILES / "late")
    late = analysis.findings[0]
    assert (alarms(analysis), late.ranks, late.hosts, late.cause) == (["negotiation-delay"], [2], ["node-1"], "input")
    assert late.cost_ms_per_step == approx(MEAN_MS["late"] - MEAN_MS["healthy"], abs=8)
    assert (analysis.steps.mean_ms, analysis.steps.bytes) == (approx(MEAN_MS["late"], rel=0.02), 2 * 256 * 128 * 4)
    roles = {tuple(group.ranks): group.role for group in analysis.groups}
    assert roles == {(0, 2): "data", (1, 3): "data", (0, 1): "unknown", (2, 3): "unknown"}


def test_a_healthy_job_gets_no_alarm():
    analysis = analyze(PROFILES / "healthy")
    assert (alarms(analysis), analysis.steps.mean_ms) == ([], approx(MEAN_MS["healthy"], rel=0.02))


def test_each_device_of_a_process_is_a_rank():
    analysis = analyze(PROFILES / "devices")
    late = analysis.findings[0]
    assert (late.ranks, late.hosts, late.cause, late.cost_ms_per_step) == (
        [1],
        ["node-0"],
        "forward",
        approx(80, abs=5),
    )
    assert [entry.device for entry in analysis.profile.ranks] == [0, 1, 0, 1]


def test_compilation_in_mid_run_is_priced_and_blames_no_rank():
    analysis = analyze(PROFILES / "compile")
    usual_ms = fmean(ms for step, ms in enumerate(OWN_MS["compile"]) if step % 4)
    assert alarms(analysis) == ["recompilation"] and "steps 8, 12, 16" in analysis.findings[0].evidence[0]
    assert analysis.findings[0].cost_ms_per_step == approx(MEAN_MS["compile"] - usual_ms, rel=0.1)
    assert "compute-bound" not in [found.id for found in analysis.findings]


def as_of_a_gpu(space):
    """A GPU has a plane of its own. Its spans are named after their kernels, and do not give their run."""
    host = next(plane for plane in space.planes if plane.name == "/host:CPU")
    gpu = space.planes.add(name="/device:GPU:0", event_kinds=host.event_kinds, stat_names=host.stat_names)
    for entry in gpu.event_kinds:
        is_collective = entry.value.name.startswith((b"all-reduce", b"psum"))
        entry.value.name = b"ncclDevKernel_AllReduce_Sum_f32_RING_LL" if is_collective else b"fusion"
    for entry in gpu.stat_names:
        entry.value.name = entry.value.name.replace(b"run_id", b"correlation_id")
    for data in host.lines:
        line = parse("Line", data)
        line.name = "Stream #13(Compute)"
        gpu.lines.append(line.SerializeToString())
    return space


@pytest.mark.parametrize("name", ["rank-{}.host.77.xplane.pb", "host{}.xplane.pb"])
def test_a_gpus_profile_gives_the_same_steps_and_rank(tmp_path, name):
    for rank, path in enumerate(sorted((PROFILES / "late").iterdir())):
        (tmp_path / name.format(rank)).write_bytes(as_of_a_gpu(space_of(path)).SerializeToString())
    analysis = analyze(tmp_path)
    assert (analysis.profile.on_gpu, analysis.transport.carrier, analysis.findings[0].ranks) == (True, "nccl", [2])
    assert analysis.steps.mean_ms == approx(MEAN_MS["late"], rel=0.02)


def test_the_folders_and_files_that_jax_writes_are_found(tmp_path):
    for rank, path in enumerate(sorted((PROFILES / "late").iterdir())):
        folder = tmp_path / "logs" / "plugins" / "profile" / f"2026_01_01_10_00_0{rank // 2}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"h{rank}.xplane.pb").write_bytes(gzip.decompress(path.read_bytes()))
        trace = {"traceEvents": [{"ph": "M", "pid": 701, "name": "process_name", "args": {"name": "/host:CPU"}}]}
        (folder / f"h{rank}.trace.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode()))
    for paths in (tmp_path, tmp_path / "logs", list(tmp_path.rglob("h*")), list(tmp_path.rglob("*.gz"))):
        assert analyze(paths).findings[0].ranks == [2]
    (folder / "h3.xplane.pb").unlink()
    with pytest.raises(InputError, match=r"give h3\.xplane\.pb"):
        analyze(folder / "h3.trace.json.gz")


def test_a_damaged_profile_costs_only_its_rank(tmp_path):
    shutil.copytree(PROFILES / "late", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "process-1.xplane.pb.gz"
    path.write_bytes(gzip.decompress(path.read_bytes())[:5000])
    analysis = analyze(tmp_path)
    assert (analysis.profile.missing_ranks, finding(analysis, "negotiation-delay").ranks) == ([1], [2])
    assert "process-1.xplane.pb.gz is cut off" in finding(analysis, "traces-left-out").summary


def test_random_damage_gives_a_report_or_a_message(cli, tmp_path):
    whole, draw, codes = (
        gzip.decompress((PROFILES / "devices/process-0.xplane.pb.gz").read_bytes()),
        random.Random(3),
        set(),
    )
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(draw.choice([1, 4])):
            damaged[draw.randrange(len(whole))] = draw.randrange(256)
        (tmp_path / "a.xplane.pb").write_bytes(damaged)
        codes.add(cli("analyze", tmp_path).code)
    assert codes == {0, 2}


def test_profiles_with_nothing_to_read_say_why(tmp_path):
    space = parse("Space", b"")
    for plane, words in (("/host:CPU", "block_until_ready"), ("/device:TPU:0", "TPUs")):
        space.planes.add(name=plane)
        (tmp_path / "a.xplane.pb").write_bytes(space.SerializeToString())
        with pytest.raises(InputError, match=words):
            analyze(tmp_path)


def mesh(sizes, *axes, **more):
    return {"mesh_groups": {"mesh": {"axes": [{"size": size} for size in sizes], **more}, "axes": axes}}


@pytest.mark.parametrize(
    ("written", "groups"),
    [
        ({}, [[0, 1, 2, 3, 4, 5]]),
        ({"old_groups": [{"numbers": [0, 5]}, {"numbers": [1, 2]}]}, [[0, 5], [1, 2]]),
        ({"iota_groups": {"count": 2, "size": 3, "shape": [3, 2], "order": [1, 0]}}, [[0, 2, 4], [1, 3, 5]]),
        (mesh([2, 3], {"axis": 0}), [[0, 3], [1, 4], [2, 5]]),
        (mesh([2, 3], {"axis": 1}, numbers=[5, 4, 3, 2, 1, 0]), [[5, 4, 3], [2, 1, 0]]),
        (mesh([6], {"axis": 0, "part": {"before": 3, "size": 2}}), [[0, 1], [2, 3], [4, 5]]),
    ],
)
def test_each_way_in_which_hlo_writes_groups(written, groups):
    instruction = type(parse("Instruction", b""))(channel=1, uses_global_ids=True, **written)
    assert device_groups(instruction, "all-reduce", np.arange(6)[None] * 10) == (np.array(groups) * 10).tolist()
