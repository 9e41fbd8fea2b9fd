"""Diagnoses of synthetic hybrid jobs on GPUs. A true cost is the simulated job's step minus that of its twin."""

import gzip
import json
import random
import re
from dataclasses import asdict, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer import InputError, analyze, forecast
from timeline_analyzer.analysis import study
from timeline_analyzer.diagnosis import gathering

from .kernel_traces import HOOK, KernelTrace
from .synthetic import alarms, finding
from .synthetic_mesh import MeshJob
from .test_traces import ODD_VALUES

MESHES = {
    "pipeline-data": MeshJob(stages=3, data=2, microbatches=12),
    "pipeline-tensor": MeshJob(stages=2, tensor=2, microbatches=8),
    "tensor-data": MeshJob(data=3, tensor=2, layers=3),
    "all-three": MeshJob(stages=2, data=2, tensor=2, microbatches=8),
}
ALL_THREE, PIPELINE = MESHES["all-three"], MeshJob(stages=4, microbatches=16, per_host=1)
FAST = 1e6  # Gbit/s


def holds(found, job, twin):
    return found.cost_ms_per_step == approx(job.own_step_ms() - twin.own_step_ms(), abs=0.02 * job.own_step_ms())


def blamed(analysis):
    return sorted({rank for found in analysis.findings for rank in found.ranks})


def forecast_ms(cli, folder, *flags):
    return cli("forecast", folder, *flags, "--format", "json").json["scenarios"][0]["step_ms"]


@pytest.mark.parametrize("job", [*MESHES.values(), PIPELINE], ids=[*MESHES, "pipeline"])
def test_a_healthy_job_has_no_link_and_no_rank_blamed(tmp_path, job):
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == [] and blamed(analysis) == [] and analysis.profile.missing_ranks == []
    assert {found.id for found in analysis.findings} <= {"pipeline-bubble", "compute-bound", "transport-unknown"}
    assert analysis.steps.mean_ms == approx(job.own_step_ms(), rel=0.002)


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize("rank", [0, 3])
def test_a_slow_rank_is_named_and_those_that_wait_for_it_are_not(tmp_path, mesh, rank):
    job = replace(MESHES[mesh], slowdown={rank: 1.6}, clock_ms={1: 7_200_000, 2: -25, 3: 3})
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["negotiation-delay"] and blamed(analysis) == [rank]
    assert analysis.findings[0].hosts == [f"node-{rank // 2}"] and holds(analysis.findings[0], job, MESHES[mesh])
    assert [entry.clock_offset_ms for entry in analysis.profile.ranks[:4]] == approx([0, 7_200_000, -25, 3], abs=0.05)


def test_groups_that_the_traces_do_not_name_are_told_apart_by_their_times(tmp_path):
    twin = replace(MESHES["tensor-data"], names_groups=False, forward_ms=200)
    job = replace(twin, slowdown={3: 1.6})
    analysis = analyze(job.write(tmp_path))
    assert blamed(analysis) == [3] and holds(analysis.findings[0], job, twin)


def test_each_group_has_its_role_its_bytes_and_its_exposed_time(tmp_path):
    job = replace(ALL_THREE, gbit_s=10)
    groups = analyze(job.write(tmp_path)).groups
    assert [(group.role, group.ranks, group.bytes_per_step) for group in groups] == [
        *(("data", ranks, job.gradient_bytes) for ranks in ([0, 2], [1, 3], [4, 6], [5, 7])),
        *(("pipeline", [rank, rank + 4], 2 * job.activation_bytes) for rank in range(4)),
        *(("tensor", [rank, rank + 1], 2 * job.activation_bytes) for rank in range(0, 8, 2)),
    ]
    assert groups[0].exposed_ms == approx(job.gradient_bytes * 8 / 10e6, rel=0.02) and groups[-1].exposed_ms < 1


@pytest.mark.parametrize(("shares", "ranks"), [((0.7, 0.7, 1.6), [4, 5]), ((1.2, 1.2, 0.6), [0, 1, 2, 3])])
def test_an_unbalanced_pipeline(cli, tmp_path, shares, ranks):
    twin = replace(MESHES["pipeline-data"], per_host=1)
    job = replace(twin, stage_shares=shares)
    found = analyze(job.write(tmp_path)).findings[0]
    assert (found.id, found.ranks) == ("unbalanced-pipeline", ranks) and holds(found, job, twin)
    assert int(re.match(r"Move (\d+)%", found.advice)[1]) == approx(100 - 100 / max(shares), abs=1)
    assert "one place" not in str(found.evidence)
    assert forecast_ms(cli, tmp_path, "--balance-stages") == approx(twin.own_step_ms(), rel=0.01)


def test_with_one_replica_a_heavy_stage_and_a_slow_host_are_both_named(tmp_path):
    found = analyze(replace(PIPELINE, slowdown={2: 1.5}).write(tmp_path)).findings[0]
    assert (found.id, found.ranks) == ("unbalanced-pipeline", [2]) and "compare that host" in found.advice


def test_a_slow_rank_beside_a_heavy_stage(tmp_path):
    job = replace(MESHES["pipeline-data"], stage_shares=(0.8, 0.8, 1.4), slowdown={0: 2.5})
    analysis, heavy = analyze(job.write(tmp_path)), replace(job, slowdown={})
    late, unbalanced = finding(analysis, "negotiation-delay"), finding(analysis, "unbalanced-pipeline")
    assert late.ranks == [0] and holds(late, job, heavy)
    assert unbalanced.ranks == [4, 5] and holds(unbalanced, heavy, replace(heavy, stage_shares=()))


def test_a_bubble_is_priced_by_the_gain_from_more_microbatches(cli, tmp_path):
    job = replace(PIPELINE, microbatches=4)
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == ["pipeline-bubble"] and holds(analysis.findings[0], job, replace(job, microbatches=16))
    for count in (2, 8, 32):
        twin_ms = replace(job, microbatches=count).own_step_ms()
        assert forecast_ms(cli, tmp_path, "--microbatches", count) == approx(twin_ms, rel=0.02)
    assert forecast(tmp_path, microbatches=32, balance_stages=True).scenarios.step_ms.item() == approx(
        twin_ms, rel=0.02
    )


@pytest.mark.parametrize("has_shapes", [True, False])
@pytest.mark.parametrize("mesh", ["tensor-data", "pipeline-data"])
def test_uneven_work_is_priced_against_the_same_work_shared_out(tmp_path, mesh, has_shapes):
    job = replace(MESHES[mesh], lengths="uneven", has_shapes=has_shapes, steps=12)
    analysis = analyze(job.write(tmp_path))
    found = analysis.findings[0]
    assert found.id == "uneven-work" and blamed(analysis) == [] and holds(found, job, replace(job, lengths="shared"))
    assert ("aten::linear [8, " in found.evidence[0]) == has_shapes
    least_work_ms = min(sum(rank.phase_ms.values()) for rank in analysis.profile.ranks)
    assert analysis.steps.mean_ms - analysis.steps.lost_ms >= 0.9 * least_work_ms


def test_a_slow_rank_shows_among_uneven_inputs(tmp_path):
    job = MeshJob(data=4, lengths="uneven", slowdown={2: 1.8}, steps=12)
    analysis = analyze(job.write(tmp_path))
    late = finding(analysis, "negotiation-delay")
    assert blamed(analysis) == [2] and finding(analysis, "uneven-work") and late.cost_ms_per_step > 0


def test_uneven_work_costs_more_on_more_hosts(cli, tmp_path):
    job = MeshJob(data=4, lengths="uneven", steps=30)
    true_ms = replace(job, data=32).own_step_ms()
    assert true_ms > 1.1 * job.own_step_ms()
    assert forecast_ms(cli, job.write(tmp_path), "--hosts", 16) == approx(true_ms, rel=0.08)


def test_one_hosts_slow_link_is_placed_between_the_stages(tmp_path):
    job = replace(PIPELINE, host_gbit_s={2: 1})
    found = analyze(job.write(tmp_path)).findings[0]
    assert (found.id, found.hosts, found.ranks) == ("slow-transfer", ["node-2"], [2]) and "activations" in found.summary
    assert holds(found, job, replace(PIPELINE, gbit_s=FAST))


def test_a_link_that_is_slow_for_all_data_groups_blames_no_rank(tmp_path):
    job = replace(MESHES["tensor-data"], gbit_s=1)
    found = analyze(job.write(tmp_path)).findings[0]
    assert (found.id, found.ranks) == ("slow-transfer", []) and "data group of ranks 0, 2, 4" in found.summary


def test_a_tensor_group_that_crosses_hosts(tmp_path):
    twin = MeshJob(data=2, tensor=2, layers=4, gbit_s=10)
    job = replace(twin, tensor_is_outer=True)
    analysis = analyze(job.write(tmp_path / "across"))
    assert alarms(analysis) == ["tensor-across-hosts"] and holds(analysis.findings[0], job, twin)
    assert alarms(analyze(twin.write(tmp_path / "inside"))) == []


def test_activations_are_no_gradients(cli, tmp_path):
    analysis = analyze(MeshJob(tensor=4, layers=4, per_host=4, inside_gbit_s=10).write(tmp_path))
    assert analysis.steps.bytes == 0 and "activations" in analysis.findings[0].summary
    text = cli("analyze", tmp_path).out + cli("forecast", tmp_path).out
    assert not any(words in text for words in ("0 B", "fp16", "no_sync", "passes for each"))
    for flag in ("--fp16", "--hosts=8", "--accumulate=2"):
        assert "no group of this job reduces gradients" in cli("forecast", tmp_path, flag).err


def test_more_hosts_grow_only_the_data_groups(cli, tmp_path):
    job = replace(ALL_THREE, gbit_s=5, inside_gbit_s=20, gradient_bytes=40_000_000)
    assert forecast_ms(cli, job.write(tmp_path), "--hosts=16") == approx(replace(job, data=8).own_step_ms(), rel=0.01)
    half = replace(job, gradient_bytes=20_000_000)
    assert forecast_ms(cli, tmp_path, "--fp16") == approx(half.own_step_ms(), rel=0.01)
    assert "takes 2 hosts" in cli("forecast", tmp_path, "--hosts=5").err


def test_a_data_group_that_outgrows_its_host_gets_the_networks_rate(cli, tmp_path):
    job = MeshJob(stages=2, data=2, microbatches=8, gbit_s=5, gradient_bytes=40_000_000)
    assert forecast_ms(cli, job.write(tmp_path), "--hosts=8") == approx(replace(job, data=8).own_step_ms(), rel=0.03)


def test_a_job_with_no_pipeline_has_no_stages_to_change(cli, tmp_path):
    MESHES["tensor-data"].write(tmp_path)
    for flag in ("--microbatches=8", "--balance-stages"):
        result = cli("forecast", tmp_path, flag)
        assert result.code == 2 and "shows no pipeline" in result.err


@pytest.mark.parametrize("only", [[0], [0, 2, 4], [2, 3], [0, 1, 4, 5]])
def test_a_part_of_a_healthy_pipeline_blames_no_rank_and_gets_no_all_clear(tmp_path, only):
    analysis = analyze(MESHES["pipeline-data"].write(tmp_path, only))
    assert blamed(analysis) == [] and finding(analysis, "missing-ranks")
    assert not [found for found in analysis.findings if found.id == "compute-bound" or found.cause == "link"]


def test_the_counters_are_held_against_the_bytes_that_leave_a_host(tmp_path):
    """Each stage has a host of its own, so the gradients never leave it."""
    job = MeshJob(stages=2, data=2, microbatches=8, gradient_bytes=10**10)
    recording = study(job.write(tmp_path)).diagnosis.evidence.recording
    assert gathering._job_bytes(recording, None) == job.steps * job.data * job.activation_bytes


def test_a_redacted_report_hides_the_groups_hosts(cli, tmp_path):
    replace(PIPELINE, host_gbit_s={2: 1}).write(tmp_path)
    shown = [cli("analyze", tmp_path, "--format", form, "--redact").out for form in ("json", "text")]
    assert all("activations" in text and "node-" not in text for text in shown)


def two_ranks(folder, one_step):
    """`one_step` fills 100 ms of one rank's trace."""
    for rank in range(2):
        trace = KernelTrace(rank, 2)
        for step in range(8):
            one_step(trace, step, step * 100_000)
            trace.add("user_annotation", f"ProfilerStep#{step}", step * 100_000, step * 100_000 + 99_999)
        trace.write(folder)
    return analyze(folder)


PAIR = ("default_pg", (0, 1))


@pytest.mark.parametrize(
    "name",
    [
        "void deep_ep::internode::dispatch<false, 2>(int4*)",
        "void dpsk::ep::internode::combine<8>(int4*)",
        "void deep_ep::elastic::dispatch_impl<4>(void*)",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "void deep_ep::layout::get_dispatch_layout<256>(long const*)",
    ],
)
def test_kernels_that_move_data_are_no_compute(tmp_path, name):
    def one_step(trace, _, at_us):
        trace.compute("forward", at_us, at_us + 20_000)
        trace.kernel(name, at_us + 19_990, at_us + 20_000, at_us + 80_000)
        trace.compute("backward", at_us + 80_000, at_us + 98_000)
        trace.collective("all_reduce", 10**6, PAIR, at_us + 98_000, at_us + 98_500, HOOK)
        trace.compute("optimizer", at_us + 98_500, at_us + 100_000)

    found = two_ranks(tmp_path, one_step).findings[0]
    assert (found.id, found.cost_ms_per_step) == (
        ("transport-unknown", None) if "layout" in name else ("slow-transfer", approx(60, abs=1))
    )


def test_a_step_whose_gradients_are_reduced_in_the_optimizer_is_not_merged_with_the_next(tmp_path):
    def one_step(trace, step, at_us):
        trace.compute("backward", at_us, at_us + 90_000)
        if step % 2:
            trace.collective("reduce_scatter", 10**6, PAIR, at_us + 90_000, at_us + 91_000, HOOK)
        trace.compute("optimizer", at_us + 91_000, at_us + 95_000)
        trace.collective("reduce_scatter", 10**6, PAIR, at_us + 95_000, at_us + 100_000)

    steps = two_ranks(tmp_path, one_step).steps
    assert (steps.count, steps.mean_ms) == (8, approx(100, abs=0.1))


@pytest.mark.parametrize(
    "arguments", [{"Group size": 1}, {"Concrete Inputs": ["", "5", "9", "0", "", "[]", "[]", "1"]}]
)
def test_a_group_of_one_launches_no_kernel_and_spoils_no_step(tmp_path, arguments):
    def one_step(trace, _, at_us):
        trace.compute("backward", at_us, at_us + 99_000)
        trace.add("cpu_op", "record_param_comms", at_us + 50, at_us + 70, **arguments)
        trace.add("user_annotation", "nccl:all_reduce", at_us + 55, at_us + 65)
        trace.collective("all_reduce", 10**6, PAIR, at_us + 99_000, at_us + 100_000, HOOK)

    assert two_ranks(tmp_path, one_step).steps.measured == 7


def test_a_long_first_step_does_not_lengthen_the_second(tmp_path):
    for rank in range(2):
        trace = KernelTrace(rank, 2)
        for step, (at_us, length_us) in enumerate([(0, 500_000), (500_000, 100_000)]):
            trace.compute("backward", at_us, at_us + 80_000)
            trace.collective("all_reduce", 10**6, PAIR, at_us + 80_000, at_us + 81_000, HOOK)
            trace.compute("optimizer", at_us + 81_000, at_us + length_us)
            trace.add("user_annotation", f"ProfilerStep#{step}", at_us, at_us + length_us - 1)
        trace.write(tmp_path)
    assert analyze(tmp_path).steps.mean_ms == approx(100, abs=0.1)


def test_an_unknown_size_is_not_zero(cli, tmp_path):
    def one_step(trace, _, at_us):
        trace.compute("backward", at_us, at_us + 50_000)
        trace.collective("all_reduce", 0, PAIR, at_us + 50_000, at_us + 100_000, HOOK)

    analysis = two_ranks(tmp_path, one_step)
    assert analysis.steps.bytes is None and analysis.groups[0].bytes_per_step is None
    assert alarms(analysis) == ["slow-transfer"] and "0 B" not in cli("analyze", tmp_path).out


def test_a_job_that_only_gathers_is_told_so(tmp_path):
    def one_step(trace, _, at_us):
        trace.compute("forward", at_us, at_us + 50_000)
        trace.collective("all_gather", 8 * 10**6, PAIR, at_us + 50_000, at_us + 100_000)

    summary = two_ranks(tmp_path, one_step).findings[0].summary
    assert "8 MB of allgather calls" in summary and "gradients" not in summary


def test_the_kernels_of_a_cuda_graph_share_one_launch(tmp_path):
    def one_step(trace, step, at_us):
        launch = {"correlation": 10**6 + step}
        trace.add("cuda_runtime", "cudaGraphLaunch", at_us, at_us + 5, **launch)
        ready_us = at_us + (90_000 if trace.rank else 50_000)
        trace.add("kernel", "gemm", at_us + 10, ready_us, 7, **launch)
        trace.add("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", ready_us, at_us + 91_000, 20, **launch)
        trace.add("kernel", "adam", at_us + 91_000, at_us + 99_990, 7, **launch)

    late = two_ranks(tmp_path, one_step).findings[0]
    assert (late.id, late.ranks, late.cost_ms_per_step) == ("negotiation-delay", [1], approx(40, abs=1))


def test_sends_to_rank_0_make_no_pipeline(tmp_path):
    def one_step(trace, _, at_us):
        ready_us = at_us + (90_000 if trace.rank else 50_000)
        trace.compute("backward", at_us, ready_us)
        trace.collective("all_reduce", 10**6, PAIR, ready_us, at_us + 91_000, HOOK)
        trace.transfers([("send", 0) if trace.rank else ("recv", 1)], 4, PAIR, at_us + 91_000, at_us + 91_100)
        trace.compute("optimizer", at_us + 91_100, at_us + 100_000)

    analysis = two_ranks(tmp_path, one_step)
    assert (alarms(analysis), blamed(analysis)) == (["negotiation-delay"], [1])
    assert "pipeline" not in [group.role for group in analysis.groups]


def test_one_step_is_not_worded_as_many(cli, tmp_path):
    text = " ".join(cli("analyze", MeshJob(data=4, steps=1, slowdown={1: 2}).write(tmp_path)).out.split())
    assert "Rank 1" in text and not any(words in text for words in ("each step", "of each", "step to step", "1 of 1"))


def test_the_page_of_a_pytorch_job_has_none_of_horovods_words(cli, tmp_path):
    replace(ALL_THREE, slowdown={5: 1.5}).write(tmp_path / "traces")
    assert cli("analyze", tmp_path / "traces", "--html", tmp_path / "r.html").code == 0
    page = (tmp_path / "r.html").read_text()
    assert all(words in page for words in ("Lost time by rank", "critical path", "waiting for other ranks", "pipeline"))
    assert not any(words in page for words in (">negotiation", "waiting for data", "Horovod"))


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6))
def test_odd_values_and_lost_events_in_a_mesh_never_crash(tmp_path_factory, seed):
    draw = random.Random(seed)
    sizes = {name: draw.randint(1, 2) for name in ("stages", "data", "tensor", "microbatches")}
    job = MeshJob(**sizes, steps=draw.randint(1, 3), names_groups=seed % 3 > 0, lengths="uneven")
    folder = job.write(tmp_path_factory.mktemp("odd"))
    for path in folder.iterdir():
        trace, lost = json.loads(gzip.decompress(path.read_bytes())), draw.choice([0, 0, 0.02, 0.5])
        trace["traceEvents"] = [event for event in trace["traceEvents"] if draw.random() >= lost]
        holders = [event["args"] for event in trace["traceEvents"] if len(event["args"]) > 1]
        holders += trace["distributedInfo"].get("pg_config", [])
        for holder in draw.sample(holders, min(len(holders), draw.choice([0, 3, 20]))):
            holder[draw.choice(list(holder))] = draw.choice(ODD_VALUES)
        path.write_bytes(gzip.compress(json.dumps(trace).encode(), 1))
    try:
        analysis = analyze(folder)
    except InputError:
        return
    assert "critical" not in [found.severity for found in analysis.findings], alarms(analysis)
    json.dumps(asdict(analysis), allow_nan=False)
