"""The ranking's statistics, on simulated sweeps with a fake clock, and `rank` on stored runs."""

import csv
import io
import math
import random
from statistics import fmean

import pytest
import scipy.stats
from pytest import approx

from timeline_analyzer.comparison.racing import Race, score
from timeline_analyzer.comparison.ranking import Entry, rank
from timeline_analyzer.comparison.statistics import half_width, paired_p, unpaired_p
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.store.run import Outcome, RunRecord, write_run

from .synthetic import SAMPLES, sample

SWEEPS = 300
DRIFTS = {
    "none": lambda clock: 0,
    "steady": lambda clock: -0.002 * clock,
    "warming": lambda clock: 0.002 * clock,
    "waves": lambda clock: 0.08 * math.sin(clock / 9),
}


def simulate(seed, speeds, drift):
    """Each run moves the clock on by one, and has 3% noise. Gives the recommended number and the runs spent."""
    noise, race = random.Random(seed), Race(range(len(speeds)), 10, seed)
    entries = [Entry(name=str(index)) for index in range(len(speeds))]
    for clock, (number, index) in enumerate(race):
        value = entries[index].values[number] = speeds[index] * math.exp(noise.gauss(drift(clock), 0.03))
        race.record(index, score(value, lower_is_better=False))
    return int(rank(entries, lower_is_better=False, in_rounds=True).recommended.entry.name), clock + 1


@pytest.mark.parametrize("drift", DRIFTS)
def test_among_identical_configurations_the_baseline_is_kept(drift):
    chosen = [simulate(seed, [100] * 12, DRIFTS[drift])[0] for seed in range(SWEEPS)]
    assert fmean(index != 0 for index in chosen) <= 0.05


@pytest.mark.parametrize("drift", ["none", "steady"])
def test_one_that_is_ten_percent_better_is_found_in_few_runs(drift):
    sweeps = [simulate(seed, [100] * 7 + [110] + [100] * 4, DRIFTS[drift]) for seed in range(SWEEPS)]
    assert fmean(index == 7 for index, _ in sweeps) >= 0.95
    assert fmean(runs for _, runs in sweeps) <= 72


def test_each_round_has_a_fresh_order_that_the_seed_decides():
    def orders(seed):
        runs = list(Race(range(8), 4, seed, dropping=False))
        return [tuple(index for number, index in runs if number == wanted) for wanted in range(1, 5)]

    assert orders(1) == orders(1) != orders(2)
    assert len(set(orders(1))) == 4 and all(sorted(order) == list(range(8)) for order in orders(1))


def test_the_tests_agree_with_scipy():
    a, b = [5.1, 5.4, 4.9, 5.6], [4.8, 5.3, 4.4, 5.0]
    by_round = dict(enumerate(a)), dict(enumerate(b))
    assert paired_p(*by_round) == approx(scipy.stats.ttest_rel(a, b, alternative="greater").pvalue)
    assert unpaired_p(*by_round) == approx(scipy.stats.ttest_ind(a, b, equal_var=False, alternative="greater").pvalue)
    assert half_width(a) == approx(scipy.stats.t.ppf(0.975, 3) * scipy.stats.sem(a))


def test_a_configuration_with_a_failed_run_is_never_recommended():
    entries = [
        Entry(name="baseline", values={1: 100, 2: 101, 3: 99}),
        Entry(name="flaky", values={1: 200, 2: 201}, status="failed"),
    ]
    assert rank(entries, lower_is_better=False, in_rounds=True).recommended.entry.name == "baseline"


def stored_run(parent, name, images_s, algorithm, exit_code=0):
    folder = parent / name
    folder.mkdir()
    (folder / "job.log").write_text(f"total images/sec: {images_s}\n")
    record = RunRecord(
        format=1,
        id=name,
        started="",
        command=["mpirun", "-x", f"NCCL_ALGO={algorithm}", "train"],
        launcher="openmpi",
        settings=Settings(env={"NCCL_ALGO": algorithm}),
        outcome=Outcome(status="exited", exit_code=exit_code),
    )
    write_run(folder, record)
    return name


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda algorithm, *rates: [
        stored_run(tmp_path, f"{algorithm}{n}", rate, algorithm) for n, rate in enumerate(rates)
    ]


def test_runs_with_equal_commands_are_repeats(cli, runs):
    paths = runs("ring", 100, 102, 98) + runs("tree", 150, 149, 153)
    report = cli("rank", *paths, "--format", "json").json
    assert (report["metric"], report["recommended"]) == ("throughput", "tree0")
    best, baseline = report["configurations"]
    assert (best["runs"], best["tied_with_best"], baseline["baseline"], baseline["tied_with_best"]) == (3, 1, 1, 0)
    assert best["interval"][0] < 150 < best["interval"][1]
    assert cli("rank", *paths).out.endswith("mpirun -x NCCL_ALGO=tree train\n")


def test_noise_is_not_shown_to_differ(cli, runs):
    out = cli("rank", *runs("ring", 100, 110, 90), *runs("tree", 104, 93, 112)).out
    assert "not shown to be more than noise" in " ".join(out.split())
    assert "no difference" not in out.lower()


def test_the_same_run_twice_is_no_repeat(cli, runs):
    paths = runs("ring", 100) + runs("tree", 150)
    report = cli("rank", *paths, *paths, *paths, "--format", "json").json
    assert (report["recommended"], report["confirmed"]) == ("ring0", False)


def test_bare_timelines_give_an_unconfirmed_order(cli):
    report = cli("rank", sample("slow-link"), sample("healthy"), "--format", "json").json
    assert (report["metric"], report["recommended"]) == ("step-time", str(sample("slow-link")))
    assert [(row["value"], row["interval"]) for row in report["configurations"]] == [
        (approx(168.7, rel=0.02), None),
        (approx(588.8, rel=0.02), None),
    ]
    assert "Unconfirmed" in cli("rank", SAMPLES / "slow-link", SAMPLES / "healthy").out


def test_a_metric_can_be_a_time(cli, runs):
    paths = runs("ring", 100, 102, 98) + runs("tree", 50, 49, 53)
    assert (
        cli("rank", *paths, "--metric", r"sec: (\d+)", "--lower-is-better", "--format=json").json["recommended"]
        == "tree0"
    )


def test_csv_cells_stay_text(cli, runs):
    out = cli("rank", *runs("=cmd|' a'!A", 100), *runs("@x;=1", 110), "--format", "csv").out
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [(row["name"], float(row["value"])) for row in rows] == [
        ("'@x;=10", approx(110)),
        ("'=cmd|' a'!A0", approx(100)),
    ]
    assert rows[0]["settings"].startswith("'-x")
