"""Each detector on synthetic timelines whose true cost is known: the same job without the fault."""

import random

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.store.run import RunRecord, write_run

from .synthetic import MB, SEQUENCES, Job, alarms, finding, jitter, write_records

# Libraries whose transport no log could show.
SILENT = ("gloo", "ccl", "mlsl")


@pytest.fixture
def run(tmp_path):
    def analyse(link_gbit_s=None, **job):
        return analyze(Job(**job).write(tmp_path), link_gbit_s=link_gbit_s)

    return analyse


def true_cost(run, analysis, **healthy):
    return approx(analysis.steps.mean_ms - run(**healthy).steps.mean_ms, abs=0.05 * analysis.steps.mean_ms)


@pytest.mark.parametrize("style", SEQUENCES)
@pytest.mark.parametrize("fuse", [1, 3])
def test_a_healthy_job_gets_no_alarm(run, style, fuse):
    analysis = run(style=style, fuse=fuse, ranks=8, link_gbit_s=100)
    assert (analysis.steps.count, analysis.steps.bytes) == (14, 24 * MB)
    assert analysis.timeline.collectives == 14 * 6 // fuse
    assert alarms(analysis) == []
    assert [found.id for found in analysis.findings] == ["transport-unknown"] * (style not in SILENT) + [
        "compute-bound"
    ]


@pytest.mark.parametrize("style", ["mpi", "nccl", "torus", "hierarchical", "gloo"])
def test_a_slow_link(run, style):
    job = {"style": style, "metric": True, "sizes": (MB // 10, MB // 4, 8 * MB, 4 * MB, 6 * MB, 3 * MB)}
    analysis = run(**job, gbit_s=0.5)
    slow = finding(analysis, "slow-transfer")
    assert (slow.cause, slow.severity) == ("link", "critical")
    assert slow.cost_ms_per_step == true_cost(run, analysis, **job)
    assert "negotiation-delay" not in alarms(analysis)


def test_a_cost_has_a_range_when_one_transfer_hides_the_whole_backward_pass(run):
    analysis = run(gbit_s=0.5)
    low_ms, high_ms = finding(analysis, "slow-transfer").cost_range_ms
    assert low_ms < analysis.steps.mean_ms - run().steps.mean_ms < high_ms < low_ms + 0.3 * analysis.steps.mean_ms


def test_waiting_for_a_rank_that_is_still_in_the_transfer_before_is_the_links_cost(run):
    job = {"sizes": (MB // 10, MB // 4, 8 * MB, 4 * MB, 6 * MB, 3 * MB), "gbit_s": 0.5}
    plain, skewed = run(**job), run(**job, exit_skew=0.4)
    assert skewed.steps.mean_ms > plain.steps.mean_ms + 50 and alarms(skewed) == ["slow-transfer"]
    assert skewed.findings[0].cost_ms_per_step == true_cost(run, skewed, sizes=job["sizes"])


@pytest.mark.parametrize("style", ["mpi", "nccl"])
def test_transfers_hidden_behind_the_backward_pass_cost_nothing(run, style):
    analysis = run(style=style, gbit_s=1.5, backward_ms=300, sizes=(8 * MB, 9 * MB, 5 * MB, MB, MB, MB // 10))
    assert analysis.steps.breakdown_ms["transfer"] > 0.3 * analysis.steps.mean_ms
    assert alarms(analysis) == []
    # On a CPU, the transfers could slow the compute beside them.
    assert ("compute-bound" in [found.id for found in analysis.findings]) == (style == "nccl")
    assert style == "nccl" or finding(analysis, "slow-transfer").cost_range_ms[1] > 0.3 * analysis.steps.mean_ms


def test_hierarchical_allreduce_is_judged_by_its_mpi_stage(run):
    analysis = run(style="hierarchical", ranks=16, gbit_s=1, link_gbit_s=1.1)
    assert analysis.bandwidth.link_gbit_s == approx(1, rel=0.01)
    assert analysis.transport.carrier == "mpi"
    assert "a full link" in finding(analysis, "slow-transfer").advice


def test_adasum_gives_no_suspicion_since_its_span_includes_arithmetic(run):
    assert run(style="adasum", gbit_s=0.5, link_gbit_s=100).transport.fallback is None
    assert run(style="mpi", gbit_s=0.5, link_gbit_s=100).transport.fallback is True


def test_a_slow_peer_is_not_taken_for_a_slow_link(run):
    analysis = run(style="nccl", stall_ms=lambda step, index: 100 if index == 1 else 25, link_gbit_s=100)
    assert alarms(analysis) == ["queue-stall"]
    assert analysis.findings[0].cause == "peer"
    assert analysis.findings[0].cost_ms_per_step == true_cost(run, analysis, style="nccl")


def test_equal_sizes_cannot_tell_link_from_peer(run):
    analysis = run(style="nccl", sizes=(4 * MB,) * 6, gbit_s=0.5, link_gbit_s=100)
    assert alarms(analysis) == ["queue-stall"]
    assert analysis.findings[0].cause is None and "does not show whether" in analysis.findings[0].summary


@pytest.mark.parametrize(("style", "expected"), [("nccl", "queue-stall"), ("mpi", "slow-steps")])
def test_sporadic_stalls_are_not_a_slow_link(run, style, expected):
    analysis = run(style=style, steps=23, stall_ms=lambda step, i: 500 * (step % 5 == 4 and i == 2), link_gbit_s=100)
    assert alarms(analysis) == [expected]
    assert analysis.findings[0].cost_ms_per_step == true_cost(run, analysis, style=style)


def test_collectives_with_no_wait_between_them_are_not_fused(run):
    analysis = run(style="nccl", waits=False, backward_ms=0, gbit_s=1, fuse=2)
    assert analysis.timeline.collectives == 14 * 3


@pytest.mark.parametrize("style", ["mpi", "nccl"])
@pytest.mark.parametrize(("ticks", "named"), [(True, [5]), (False, [])])
def test_a_late_rank(run, style, ticks, named):
    analysis = run(style=style, ranks=8, ticks=ticks, fuse=6, late=lambda step: {5: 80})
    assert alarms(analysis) == ["negotiation-delay"]
    assert analysis.findings[0].ranks == named
    assert analysis.findings[0].cost_ms_per_step == true_cost(run, analysis, style=style, fuse=6)
    assert analysis.findings[0].settings.env == ({} if ticks else {"HOROVOD_CACHE_CAPACITY": "0"})


@pytest.mark.parametrize(("late", "ticks", "said"), [(0, True, True), (1, True, False), (1, False, True)])
def test_where_rank_0_may_be_the_late_one_its_single_core_is_mentioned(tmp_path, late, ticks, said):
    Job(ticks=ticks, fuse=6, late=lambda step: {late: 80}).write(tmp_path)
    write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi", rank0_on_one_core=True))
    assert ("bound to one core" in finding(analyze(tmp_path), "negotiation-delay").evidence[-1]) == said


def test_a_late_host_is_named_whole(run):
    analysis = run(ranks=8, ticks=True, fuse=6, late=lambda step: dict.fromkeys(range(4, 8), 80))
    assert analysis.findings[0].ranks == [4, 5, 6, 7]


def test_ranks_that_take_turns_are_not_named(run):
    analysis = run(ranks=4, steps=43, ticks=True, fuse=6, late=lambda step: {step % 4: 80})
    assert (alarms(analysis), analysis.findings[0].ranks) == (["negotiation-delay"], [])


def test_lateness_in_warm_up_names_nobody(run):
    assert alarms(run(fuse=6, late=lambda step: {1: 5000 * (step == 0)})) == []


def test_a_gap_that_a_slow_transfer_could_explain_gets_both_causes(run):
    job = {"ticks": True, "fuse": 6, "gbit_s": 0.5}
    analysis = run(**job, late=lambda step: {1: 150})
    late = finding(analysis, "negotiation-delay")
    assert (alarms(analysis), late.cost_range_ms) == (["slow-transfer"], approx([0, 150], abs=3))
    assert analysis.steps.lost_ms == true_cost(run, analysis, fuse=6)


@pytest.mark.parametrize("late_ms", [300, 380, 450, 600, 800])
def test_a_late_rank_does_not_vanish_behind_a_slow_link(run, late_ms):
    job = {"ticks": True, "fuse": 6, "gbit_s": 0.5}
    analysis = run(**job, late=lambda step: {1: late_ms})
    late = finding(analysis, "negotiation-delay")
    assert sorted(alarms(analysis)) == ["negotiation-delay", "slow-transfer"]
    assert (late.ranks, late.cost_ms_per_step) == ([1], true_cost(run, analysis, **job))
    assert analysis.steps.lost_ms == true_cost(run, analysis, fuse=6)
    # The transfer takes 384 ms, but no exit from it puts ranks further apart than their 160 ms of compute.
    assert "This is uncertain" not in late.summary


def test_with_the_response_cache_a_gap_that_is_shorter_than_the_transfer_is_uncertain(run):
    late = finding(run(fuse=6, gbit_s=0.5, late=lambda step: {1: 300}), "negotiation-delay")
    assert "This is uncertain" in late.summary


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("jitter_ms", [10, 40])
def test_a_link_that_jitters_is_not_a_slow_peer(run, jitter_ms, seed):
    job = {"style": "nccl", "steps": 24, "sizes": (4 * MB,) * 5 + (MB,)}
    analysis = run(**job, gbit_s=0.5, stall_ms=jitter(jitter_ms, seed))
    assert {found.cause for found in analysis.findings if found.severity != "note"} == {"link"}
    assert analysis.findings[0].cost_ms_per_step == true_cost(run, analysis, **job)


def test_a_slow_peer_with_no_backlog(run):
    analysis = run(style="nccl", stall_ms=lambda step, index: 100 * (index == 5))
    assert alarms(analysis) == ["slow-peer"]
    assert analysis.findings[0].cost_ms_per_step == true_cost(run, analysis, style="nccl")


def test_a_slow_peer_beside_a_slow_link(run):
    job = {"style": "nccl", "gbit_s": 1}
    analysis = run(**job, stall_ms=lambda step, index: 200 * (index == 0))
    assert sorted(alarms(analysis)) == ["queue-stall", "slow-peer", "slow-transfer"]
    assert finding(analysis, "slow-peer").cost_ms_per_step == true_cost(run, analysis, **job)


def test_slow_stages_inside_the_host_are_not_the_link(run):
    analysis = run(style="hierarchical", ranks=16, inside_gbit_s=0.1)
    assert (analysis.findings[0].cause, "slow-transfer" in alarms(analysis)) == ("peer", False)


def test_an_unmarked_long_cycle_is_suspected_and_not_taken_for_a_late_rank(run):
    jitter = random.Random(1)
    analysis = run(steps=40, fuse=6, cycle_ms=100, pause_ms=lambda _: jitter.uniform(0, 80), late=lambda _: {1: 15})
    assert alarms(analysis) == ["long-cycle"]
    assert "seems" in analysis.findings[0].summary


def test_a_marked_long_cycle(tmp_path):
    records = list(Job(fuse=6, cycle_ms=100).records())
    marks = [{"ph": "i", "name": "CYCLE_START", "ts": ts, "s": "g"} for ts in range(0, records[-1]["ts"], 100_000)]
    analysis = analyze(write_records(tmp_path / "t.json", sorted(records + marks, key=lambda r: r.get("ts", 0))))
    assert alarms(analysis) == ["long-cycle"]
    low_ms, high_ms = analysis.findings[0].cost_range_ms
    assert low_ms < analysis.steps.mean_ms - analyze(Job(fuse=6).write(tmp_path)).steps.mean_ms < high_ms <= 100


def test_many_small_collectives(run):
    small = {"sizes": (400, 4000) * 100, "backward_ms": 0, "call_us": 300}
    analysis = run(**small)
    assert alarms(analysis) == ["unfused"]
    assert analysis.findings[0].cost_ms_per_step == true_cost(run, analysis, **small, fuse=200)


def test_a_pause_on_all_ranks(run):
    analysis = run(pause_ms=lambda step: 1100 * (step == 8))
    assert alarms(analysis) == ["slow-steps"]
    assert analysis.findings[0].cost_ms_per_step == approx(100, rel=0.01)
    assert "step 8 " in analysis.findings[0].evidence[0]


@pytest.mark.parametrize(
    ("steps", "late_ms", "expected"),
    [
        (18, lambda step: 350 * (step == 9), "note"),
        (18, lambda step: 25, "warning"),
        (18, lambda step: 75 * (step % 3 == 0), "warning"),
        (18, lambda step: 900 * (step == 9), "warning"),
        (123, lambda step: 2800 * (step == 9), "warning"),
    ],
    ids=["once", "steady", "periodic", "once-and-large", "once-in-a-long-run"],
)
def test_a_small_loss_is_a_warning_only_beyond_the_noise_of_a_short_run(run, steps, late_ms, expected):
    analysis = run(steps=steps, ticks=True, late=lambda step: {1: late_ms(step)})
    late = finding(analysis, "negotiation-delay")
    assert late.cost_ms_per_step > 0.1 * analysis.steps.mean_ms and late.ranks == [1]
    assert late.severity == expected and "compute-bound" not in [found.id for found in analysis.findings]


def with_allgather(job, dtype):
    """All tensors but the first are gathered, and the second has this type."""
    records = list(job.records())
    for record in records:
        if record["pid"] > 1 and record["ph"] == "B":
            record["name"] = record["name"].replace("ALLREDUCE", "ALLGATHER")
        if record["pid"] == 2 and record["ph"] == "E" and "args" in record:
            record["args"]["dtype"] = dtype
    return records


@pytest.mark.parametrize(("dtype", "expected"), [("int64", "sparse-allgather"), ("float32", "slow-transfer")])
def test_allgather_is_sparse_only_with_indices(tmp_path, dtype, expected):
    records = with_allgather(Job(sizes=(4000, 4000, 40 * MB), gbit_s=1, backward_ms=0), dtype)
    assert alarms(analyze(write_records(tmp_path / "t.json", records)))[0] == expected


@pytest.mark.parametrize(("open_s", "expected"), [(30, ["stalled-rank"]), (0.3, [])])
def test_a_negotiation_left_open(tmp_path, open_s, expected):
    records = list(Job(ranks=3).records())
    now = records[-1]["ts"] + 100_000
    records.append({"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": now, "pid": 1})
    records += [{"ph": "X", "name": rank, "ts": now, "pid": 1, "dur": 0} for rank in "02"]
    records += [{"ph": "i", "name": "CYCLE_START", "ts": now + n * 1000, "s": "g"} for n in range(int(open_s * 1000))]
    analysis = analyze(write_records(tmp_path / "t.json", records))
    assert alarms(analysis) == expected
    assert [found.ranks for found in analysis.findings if found.id == "stalled-rank"] == [[1]] * len(expected)


def test_without_marks_an_open_negotiation_is_only_a_note(tmp_path):
    records = list(Job(ranks=3).records())
    records.append({"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": records[-1]["ts"] + 100_000, "pid": 1})
    analysis = analyze(write_records(tmp_path / "t.json", records))
    assert (alarms(analysis), finding(analysis, "open-negotiation").severity) == ([], "note")


def test_a_sparse_gradient_that_costs_nothing_is_not_reported(tmp_path):
    analysis = analyze(
        write_records(tmp_path / "t.json", with_allgather(Job(sizes=(4000,) * 3, backward_ms=0), "int64"))
    )
    assert [found.id for found in analysis.findings] == ["transport-unknown", "compute-bound"]


@pytest.mark.parametrize(
    "name",
    [
        lambda step, i: f"DistributedGradientTape_Allreduce/HorovodAllreduce_grad_{i}",
        lambda step, i: f"allreduce.allreduce.noname.{i}",
        lambda step, i: f"horovod_allreduce.{i}",
        lambda step, i: f"allreduce.noname.{step * 6 + i}",
        lambda step, i: f"horovod_allreduce.noname.{step * 6 + i}",
        lambda step, i: "HorovodAllreduce",
        lambda step, i: f"trace{int(step > 4)}/HorovodAllreduce_{i}",
        lambda step, i: "allreduce.sync_batch_norm.sum_dy" if i in (1, 3) else f"allreduce.layer{i}",
    ],
    ids=["tensorflow", "torch", "mxnet", "torch-unnamed", "mxnet-unnamed", "eager", "retraced", "sync-batch-norm"],
)
def test_steps_are_found_under_every_naming(run, name):
    analysis = run(name=name, blocking_calls=True)
    assert analysis.steps.count == 14
    assert analysis.steps.mean_ms == approx(107, abs=1)


def test_a_recording_that_starts_in_mid_step(tmp_path):
    records = list(Job(steps=20, style="nccl", gbit_s=1).records())
    whole = analyze(write_records(tmp_path / "whole.json", records))
    start = next(r["ts"] for r in records if r.get("name") == "ALLREDUCE" and r["pid"] == 4 and r["ts"] > 600_000)
    late = analyze(write_records(tmp_path / "late.json", [r for r in records if r.get("ts", start) >= start]))
    assert late.steps.exposed_transfer_ms == approx(whole.steps.exposed_transfer_ms, rel=0.01)
    assert late.timeline.damage == []
    assert late.timeline.ranks is None and finding(late, "ranks-unknown")


def test_too_few_steps_give_only_suspicions(run):
    analysis = run(steps=3, gbit_s=0.5, link_gbit_s=100)
    assert (analysis.steps.count, analysis.steps.measured) == (3, 2)
    assert finding(analysis, "too-few-steps")
    assert all(found.severity != "critical" for found in analysis.findings)
    assert run(steps=1).steps.mean_ms is None
