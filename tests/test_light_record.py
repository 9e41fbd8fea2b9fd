"""What the light record shows with no profile. The jobs are synthetic, and a true cost is that against a twin."""

import base64
import gzip
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.payloads.recorder import rows
from timeline_analyzer.payloads.sampler.recent_rows import RecentRows
from timeline_analyzer.readers.pytorch.phase_rows import ROW, each_step_once, read_rows, rows_in

from .real_hosts import ROOT
from .synthetic import alarms, finding
from .synthetic_phases import EPOCH_S, Simulated

PHASES = {"input": rows.LOADER, "forward": rows.FORWARD, "backward": rows.BACKWARD, "optimizer": rows.OPTIMIZER}


def analysed(job, folder, **options):
    return analyze(as_a_run(job, folder, **options))


def as_a_run(job, folder, start_up_s=20, **options):
    (folder / "traces").mkdir()
    job.write(folder / "traces", **options)
    (folder / "traces/job.log").rename(folder / "job.log")
    record = json.loads((ROOT / "tests/stored/format-1-pytorch/run/host-node-a/run.json").read_text())
    outcome = record["outcome"] | {"seconds": start_up_s + job.mean_ms(1) * job.steps / 1e3}
    changes = {"launched_at": EPOCH_S - start_up_s, "outcome": outcome, "host_count": None, "ranks": job.ranks}
    (folder / "run.json").write_text(json.dumps(record | changes))
    return folder


def only_alarm(analysis):
    [alarm] = [found for found in analysis.findings if found.severity != "note"]
    return alarm


@pytest.mark.parametrize(("noise", "ranks"), [(0.01, 2), (0.03, 4), (0.02, 16)])
@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_job_gets_no_alarm(tmp_path, noise, ranks, seed):
    assert alarms(analysed(Simulated(noise=noise, ranks=ranks, seed=seed), tmp_path)) == []


@pytest.mark.parametrize("phase", PHASES)
def test_a_rank_that_is_late_from_step_200(cli, tmp_path, phase):
    job = Simulated()
    job.ms[200:, 2, PHASES[phase]] += 50
    late = only_alarm(analysed(job, tmp_path))
    assert (late.id, late.ranks, late.hosts, late.cause) == ("negotiation-delay", [2], ["node-2"], phase)
    assert (late.from_step, late.cost_ms_per_step) == (approx(200, abs=1), approx(job.cost_ms(202), rel=0.05))
    for steps, expected in (("200:290", [[2]]), ("250:252", [[2]]), ("100:150", [])):
        findings = cli("analyze", tmp_path, "--steps", steps, "--format=json").json["findings"]
        assert [found["ranks"] for found in findings if found["severity"] != "note"] == expected


@pytest.mark.parametrize(("phase", "words"), [(rows.LOADER, "DataLoader"), (rows.BETWEEN, "outside the model")])
def test_slow_input_on_all_ranks(tmp_path, phase, words):
    job = Simulated()
    job.ms[:, :, phase] += job.draw.uniform(20, 60, (job.steps, job.ranks))
    slow = only_alarm(analysed(job, tmp_path))
    assert (slow.id, slow.ranks) == ("input-bound", []) and words in slow.summary
    assert slow.cost_ms_per_step == approx(job.cost_ms(), rel=0.05)


@pytest.mark.parametrize(("share", "factor"), [(0.3, 2), (0.04, 4)], ids=["often", "seldom"])
def test_uneven_work_is_no_late_rank_and_no_pause(tmp_path, share, factor):
    job = Simulated()
    factors = np.where(job.draw.random((job.steps, job.ranks)) < share, factor, 1)
    job.ms[:, :, [rows.FORWARD, rows.BACKWARD]] *= factors[:, :, None]
    uneven, shared_out = only_alarm(analysed(job, tmp_path)), Simulated()
    shared_out.ms[:] = job.ms.mean(axis=1, keepdims=True)
    assert (uneven.id, uneven.ranks) == ("uneven-work", [])
    assert uneven.cost_ms_per_step == approx(job.mean_ms() - shared_out.mean_ms(), abs=0.05 * job.mean_ms())


@pytest.mark.parametrize(("shift", "is_apart"), [(3, True), (0, False)])
def test_collections_are_no_checkpoints(tmp_path, shift, is_apart):
    job = Simulated()
    for rank in range(job.ranks):
        job.ms[rank * shift :: 13, rank, rows.GC] = 300
    pauses = only_alarm(analysed(job, tmp_path))
    assert (pauses.id, "in different steps" in pauses.summary) == ("gc-pauses", is_apart)
    assert pauses.cost_ms_per_step == approx(job.cost_ms(), rel=0.05)


def test_three_faults_at_once_each_get_their_cost(tmp_path):
    job, costs_ms = Simulated(), []
    for steps, rank, phase, ms in (
        (slice(None), 1, rows.BACKWARD, 40),
        (slice(None, None, 10), 1, rows.GC, 400),
        (slice(25, None, 25), 1, rows.CHECKPOINT, 1000),
    ):
        before_ms = job.mean_ms()
        job.ms[steps, rank, phase] += ms
        costs_ms.append(approx(job.mean_ms() - before_ms, abs=0.03 * before_ms))
    analysis = analysed(job, tmp_path)
    names = ("negotiation-delay", "gc-pauses", "slow-steps")
    assert [finding(analysis, name).cost_ms_per_step for name in names] == costs_ms
    assert [finding(analysis, name).ranks for name in names] == [[1]] * 3


def test_the_report_opens_with_the_wall_time(cli, tmp_path):
    job = Simulated(steps=101)
    job.ms[25::25, 0, rows.CHECKPOINT] = 3000
    text = " ".join(cli("analyze", as_a_run(job, tmp_path, start_up_s=8)).out.split())
    assert text.startswith(
        "The job ran for 30 s. 40% went to 4 checkpoints, one every 25 steps, written by rank 0 at train.py:91. "
    )
    wall = analyze(tmp_path).wall_time
    assert sum(part.seconds for part in wall.parts) == approx(wall.seconds)
    assert {part.what: part.seconds for part in wall.parts}["start-up"] == approx(8, abs=0.2)


def test_passes_without_gradients_in_every_step_are_no_evaluation(tmp_path):
    job = Simulated()
    job.ms[:, :, rows.EVALUATION] = 80
    assert alarms(analysed(job, tmp_path)) == []


def test_a_pause_of_unknown_cause_gets_its_rank_and_phase(tmp_path):
    job = Simulated()
    job.ms[20::20, 3, rows.BETWEEN] += 1000
    pauses = only_alarm(analysed(job, tmp_path))
    assert (pauses.id, pauses.ranks, pauses.cost_ms_per_step) == ("slow-steps", [3], approx(job.cost_ms(), rel=0.05))
    assert "checkpoint" not in pauses.summary
    assert any("between the optimizer and the next forward pass" in line for line in pauses.evidence)


@pytest.mark.parametrize("compute_share", [0.3, 0.52, 0.58, 0.8])
def test_ranks_that_begin_to_take_turns_get_an_alarm_wherever_they_lose_the_time(compute_share, tmp_path):
    job = Simulated()
    for step in range(200, job.steps):
        job.ms[step, job.draw.integers(4), [rows.FORWARD, rows.BETWEEN]] += [
            100 * compute_share,
            100 * (1 - compute_share),
        ]
    assert 200 in [found.from_step for found in analysed(job, tmp_path).findings if found.severity != "note"]


def test_slower_transfers_blame_no_rank_and_get_no_all_clear(cli, tmp_path):
    job = Simulated()
    job.transfer_ms[200:] += 70
    slowdown = only_alarm(analysed(job, tmp_path))
    assert (slowdown.id, slowdown.ranks, slowdown.from_step) == ("slowdown", [], 200)
    assert any("even the rank that comes last waits" in line for line in slowdown.evidence)
    assert cli("analyze", tmp_path, "--steps=220:280", "--fail-on=warning").code == 1
    assert cli("analyze", tmp_path, "--steps=20:80", "--fail-on=warning").code == 0


def test_unknown_waits_and_missing_ranks_get_no_all_clear(tmp_path):
    for name in ("other", "missing"):
        (tmp_path / name).mkdir()
    other = analysed(Simulated(flags=rows.SAW_BACKWARD), tmp_path / "other")
    for path in as_a_run(Simulated(), tmp_path / "missing").glob("traces/rank-3.*"):
        path.unlink()
    assert all("compute-bound" not in [f.id for f in one.findings] for one in (other, analyze(tmp_path / "missing")))


def test_a_pipelines_stages_are_late_only_against_their_own_past(tmp_path):
    job = Simulated(flags=rows.SAW_BACKWARD | rows.SAW_FORWARD | rows.SENDS)
    job.ms[:, 0, rows.FORWARD] += 30
    job.ms[200:, 2, rows.BACKWARD] += 80
    late = only_alarm(analysed(job, tmp_path))
    assert (late.ranks, late.from_step) == ([2], 200)
    assert late.cost_ms_per_step == approx(job.mean_ms(200) - job.mean_ms(3, 200), rel=0.05)


@pytest.mark.simulation
def test_faults_deep_in_a_long_job(tmp_path):
    """There, most rows are sums of steps."""
    job = Simulated(steps=40_000, ranks=3)
    job.ms[20_000:24_000, 1, rows.LOADER] += 50
    for rank in range(job.ranks):
        job.ms[30_000 + 4 * rank : 35_000 : 16, rank, rows.GC] = 300
    job.ms[500::500, 0, rows.CHECKPOINT] = 8000
    analysis = analysed(job, tmp_path)
    late, pauses, saves = (finding(analysis, name) for name in ("negotiation-delay", "gc-pauses", "slow-steps"))
    assert (late.ranks, late.from_step, late.until_step) == ([1], approx(20_000, abs=20), approx(24_000, abs=20))
    assert (pauses.from_step, pauses.until_step) == (approx(30_000, abs=40), approx(35_000, abs=40))
    assert [found.cost_ms_per_step for found in (late, pauses, saves)] == approx([50, 900 / 16, 16], rel=0.08)
    assert len(alarms(analysis)) == 3 and "every 500 steps" in saves.summary


def test_the_history_of_a_year_is_small():
    """A step takes 10 ms."""
    for world, most_bytes in ((8, 6e6), (4096, 5e5)):
        last, count = 2, 0
        while last < 365 * 86_400 * 100:
            steps = rows.steps_of_the_next_pair(last, world)
            last, count = last + steps, count + min(steps, 2)
        assert count * rows.ROW.size < most_bytes


@given(steps=st.integers(2, 3000), is_closed=st.booleans())
def test_the_two_files_hold_each_step_once(tmp_path_factory, steps, is_closed):
    stem = tmp_path_factory.mktemp("rows") / "rank"
    files = rows.RowFiles(str(stem), 0, world=4096)
    for number in range(2, steps + 1):
        files.add(number, EPOCH_S + number, [float(number % 5)] + [0.0] * (rows.FIGURES - 1), 0)
    if is_closed:
        files.close()
    read = each_step_once(read_rows([stem.with_suffix(rows.HISTORY), stem.with_suffix(rows.RECENT)]), 4096)
    assert (np.diff(read["last"]) == read["count"][1:]).all() and read["last"][-1] == steps
    assert read["work_s"].sum() == sum(number % 5 for number in range(2, steps + 1))


def test_a_killed_rank_keeps_its_last_step(tmp_path):
    job = Simulated()
    job.ms[200:, 2, rows.FORWARD] += 50
    analysis = analysed(job, tmp_path, killed_after=dict.fromkeys(range(4), 277))
    assert (analysis.phases.until_step, only_alarm(analysis).ranks) == (277, [2])


@pytest.mark.parametrize(
    "damage", [b"", b"\xff" * 5000, gzip.compress(bytes(5000))[:-9]], ids=["empty", "noise", "cut"]
)
def test_damaged_rows_cost_only_their_rank(tmp_path, damage):
    job = Simulated()
    job.ms[:, 2, rows.FORWARD] += 50
    for path in as_a_run(job, tmp_path).glob("traces/rank-1.*.[pr]*"):
        path.write_bytes(damage)
    analysis = analyze(tmp_path)
    assert [entry.rank for entry in analysis.phases.ranks] == [0, 2, 3] and only_alarm(analysis).ranks == [2]


def test_ranks_that_count_their_steps_differently_are_not_compared(tmp_path):
    slower = Simulated()
    slower.ms *= 2
    (tmp_path / "other").mkdir()
    as_a_run(Simulated(), tmp_path)
    for path in slower.write(tmp_path / "other").glob("rank-1.*"):
        shutil.copy(path, tmp_path / "traces")
    analysis = analyze(tmp_path)
    assert analysis.phases is None and alarms(analysis) == []


def test_all_hosts_send_the_same_few_steps_of_a_large_job(tmp_path):
    sent = []
    for rank in (5, 4000):
        stem = str(tmp_path / str(rank))
        files, recent = rows.RowFiles(stem, rank, 4096), RecentRows()
        (tmp_path / f"{rank}.steps").write_text(json.dumps({"rank": rank, "world": 4096}))
        for number in range(2, 400):
            files.add(number, EPOCH_S, [0.0] * rows.FIGURES, 0)
        sent.append(rows_in(base64.b64decode(recent.new_rows([stem])))["last"].tolist())
        assert recent.new_rows([stem]) == ""
    assert sent[0] == sent[1] and 0 < len(sent[0]) < 8 and ROW.itemsize == rows.ROW.size


@pytest.mark.parametrize(
    ("libraries", "words"),
    [(("ddp",), "(num_workers)"), (("ddp", "trainer"), "dataloader_num_workers"), (("lightning",), "train_dataloader")],
)
def test_advice_names_the_librarys_own_setting(tmp_path, libraries, words):
    job = Simulated(libraries=libraries)
    job.ms[:, :, rows.LOADER] += 50
    assert words in only_alarm(analysed(job, tmp_path)).advice


def test_a_step_that_a_sum_holds_is_not_counted_again(tmp_path):
    """The step log has a line for each of the first steps, also where the rows are sums already."""
    job = Simulated(steps=12_000, ranks=2)
    log = next(as_a_run(job, tmp_path).glob("traces/rank-0.*.steps"))
    lines = [{"is": "steps", "last": last, "count": 1, "seconds": 9.0, "state": "plain"} for last in range(8300, 9000)]
    header, *_, whole = log.read_text().splitlines(keepends=True)
    log.write_text("".join([header, *(json.dumps(line) + "\n" for line in lines), whole]))
    analysis = analyze(tmp_path)
    assert alarms(analysis) == [] and analysis.stretches is None


@pytest.mark.parametrize(("first", "severity"), [(0, "note"), (200, "warning")])
def test_some_work_outside_the_model_is_a_warning_only_if_it_is_new(tmp_path, first, severity):
    job = Simulated()
    job.ms[first:, :, rows.BETWEEN] += 18
    assert finding(analysed(job, tmp_path), "input-bound").severity == severity
