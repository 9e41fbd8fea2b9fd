"""`sweep --runs`: its statistics on a fake clock, and the command on a mock launcher."""

import json
import math
import random
from pathlib import Path
from statistics import fmean

import pytest
from pytest import approx

from benchmarks.search import DRIFTS, is_recommended, picks_well, simulate, two_that_matter
from timeline_analyzer.comparison.effects import Sample, effects_of
from timeline_analyzer.launchers.detect import parse_launch
from timeline_analyzer.launchers.program import with_arguments
from timeline_analyzer.reports.ranking.labels import distinct_labels

from .mock_launcher import HERE, program, run

pytestmark = pytest.mark.usefixtures("mock_launcher")


@pytest.mark.simulation
def test_the_pick_is_within_two_percent_of_the_best():
    assert fmean(picks_well(seed)[0] for seed in range(80)) >= 0.95


@pytest.mark.simulation
def test_with_no_real_difference_little_is_recommended_whatever_the_drift():
    runs = [simulate(seed, lambda _: 0, drift, 24, "ABC") for seed, drift in enumerate([*DRIFTS] * 100)]
    assert fmean(map(is_recommended, runs)) <= 0.05


@pytest.mark.parametrize("fails", [lambda env: env["C"] == "1", lambda env: env["A"] == "0" and env["F"] == "2"])
def test_failures_steer_the_search_away(fails):
    failed = []
    for seed in range(10):
        speed = two_that_matter(random.Random(seed))
        runner = simulate(seed, lambda env, speed=speed: None if env and fails(env) else speed(env))
        failed.append(sum(trial.status != "ok" for trial, _ in runner.done.values()))
        assert not fails(runner.record.configurations[runner.record.search.pick].settings.env)
    assert fmean(failed) < 3  # by chance, 13 and 4 of the search's 38 runs would fail


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 7, 11, 12, 13, 25])
def test_runs_caps_all_runs(runs):
    assert runs - 1 <= len(simulate(1, lambda _: 0, runs=runs).done) <= runs


def test_an_effects_interval_holds_the_truth_in_95_of_100_sweeps():
    held = []
    for seed in range(300):
        noise = random.Random(seed)
        samples = [
            Sample({"A": a, "B": b}, number, math.exp(noise.gauss(0.1 * (a == "2") - 0.3 * number, 0.03)))
            for number in (1, 2)
            for a in "12"
            for b in "xyz"
        ]
        effect = next(effect for effect in effects_of(samples, {}, [s.values for s in samples]) if effect.name == "A")
        held.append(effect.values[1].interval[0] < math.expm1(0.1) < effect.values[1].interval[1])
    assert fmean(held) == approx(0.95, abs=0.035)


# A is worth 20% and B 5%. C=bad fails, and nothing else matters.
JOB = """echo x >> started; [ "$C" = bad ] && exit 3
echo "total images/sec: $(( (1000 + RANDOM % 5) * (100 + 10 * ${A:-0}) * (100 + 5 * ${B:-0}) / 10000 ))"
"""
GRID = [
    f"--env={name}={value}" for name, values in {"A": "012", "B": "01", "C": ("ok", "bad")}.items() for value in values
]


def sweep(*flags, grid=GRID, job=("./job",)):
    return ["sweep", "--out", "s", *grid, *flags, "--", *HERE, *job]


def started():
    return len(Path("started").read_text().split())


def test_a_search_of_a_grid_beyond_the_limit(cli):
    program("job", JOB)
    huge = [*GRID, *(f"--env=IDLE{name}={value}" for name in range(7) for value in "abc")]
    refused = cli(*sweep(grid=huge))
    assert refused.code == 2 and "--runs" in refused.err
    assert "26,244 configurations" in cli(*sweep("--runs=40", "--dry-run", grid=huge)).out
    report = cli(*sweep("--runs=40", "--format=json", "--plots=plots", grid=huge)).json
    assert started() == 40 and {"A=2", "C=ok"} <= set(report["recommended"].split())
    pick = next(row for row in report["configurations"] if row["name"] == report["recommended"])
    assert (pick["runs"], pick["searched"]) == (6, False) and pick["change_interval"][0] > 0.19
    pasted = run(["bash", "-c", pick["command"]])
    assert float(pasted.stdout.split()[-1]) == approx(pick["value"], rel=0.01)
    assert (report["effects"][0]["name"], Path("plots/effects.png").exists()) == ("A", True)
    assert {entry["value"]: entry["change"] for entry in report["effects"][0]["values"]} == approx(
        {"0": 0, "1": 0.1, "2": 0.2}, abs=0.01
    )
    assert cli("rank", "s", "--format=json").json == report


@pytest.mark.smoke
def test_a_search_resumes_and_keeps_its_cap(cli):
    program("job", f'[ "$(wc -l < started)" = 6 ] && [ ! -e once ] && touch once && kill -INT $PPID && sleep 60; {JOB}')
    assert cli(*sweep("--runs=18")).code == 130
    assert "has not finished" in cli("rank", "s").out
    refused = cli(*sweep("--runs=30"))
    assert refused.code == 2 and "--runs 18" in refused.err
    assert "A=2" in cli(*sweep("--runs=18", "--format=json")).json["recommended"] and started() == 18
    assert cli(*sweep("--runs=18")).code == 0 and started() == 18


def test_a_grid_that_fits_is_run_whole(cli):
    program("job", JOB)
    report = cli(*sweep("--runs=11", "--repeats=3", "--format=json", grid=["--env=A=1", "--env=A=2"])).json
    assert [(row["runs"], row["searched"]) for row in report["configurations"]] == [(3, False)] * 3
    assert [(entry["value"], round(entry["change"], 1)) for entry in report["effects"][0]["values"]] == [
        *[(None, 0), ("1", 0.1), ("2", 0.2)]
    ]
    assert json.loads(Path("s/sweep.json").read_text())["search"] is None


@pytest.mark.parametrize("flags", [["--budget=0.01"], ["--budget=0.01", "--runs=20"], ["--runs=1"], ["--runs=3"]])
def test_the_baseline_is_measured_under_any_budget(cli, flags):
    program("job", JOB)
    report = cli(*sweep(*flags, "--format=json")).json
    assert [row["value"] for row in report["configurations"] if row["baseline"]] == [approx(1002, abs=3)]
    assert report["recommended"] == "baseline" and "()" not in cli("rank", "s").out


@pytest.mark.parametrize(
    ("given", "name", "expected"),
    [
        ("python t.py --batch_size 32 --lr 1", "batch_size", "python t.py --batch_size 64 --lr 1"),
        ("python t.py --batch-size=32", "batch_size", "python t.py --batch-size=64"),
        ("python t.py data.batch=32", "data.batch", "python t.py data.batch=64"),
        ("python t.py --offset -1", "--offset", "python t.py --offset 64"),
        ("python -u t.py", "u", "python -u t.py -u 64"),
        ("python t.py batch_size", "batch_size", "python t.py batch_size --batch_size=64"),
    ],
)
def test_a_programs_flag_is_set_however_it_was_spelt(given, name, expected):
    launch = with_arguments(parse_launch([*HERE, *given.split()]), {name: "64"})
    assert launch.command.argv == [*HERE, *expected.split()]


@pytest.mark.smoke
def test_the_programs_own_flags_are_swept(cli):
    program("job", 'echo "total images/sec: $((${2} * 10 + RANDOM % 2))"')
    flags = ["--arg=batch_size=32", "--arg=batch_size=64"]
    report = cli(*sweep("--repeats=3", "--format=json", grid=flags, job=["./job", "--batch_size", "16"])).json
    best = report["configurations"][0]
    assert (report["recommended"], best["args"]) == ("batch_size=64", {"batch_size": "64"})
    assert best["command"].endswith("./job --batch_size 64") and "what it computes" in report["notes"][0]


def test_a_batch_size_is_not_ranked_by_the_step_time(cli):
    program("job", f"cp {Path(__file__).parents[1] / 'sample_timelines/slow-link/timeline.json'} $HOROVOD_TIMELINE")
    result = cli(*sweep(grid=["--arg=batch_size=32"]))
    assert result.code == 2 and "smallest would win" in result.err


def test_a_flag_cannot_reach_into_a_shells_command(cli):
    result = cli(*sweep(grid=["--arg=batch_size=32"], job=["bash", "-lc", "python t.py"]))
    assert result.code == 2 and "--env" in result.err


def test_labels_show_what_differs():
    names = [f"HOROVOD_FUSION_THRESHOLD=8388608 HOROVOD_CYCLE_TIME={ms} NCCL_ALGO={a}" for ms, a in ("1R", "5R", "5T")]
    assert distinct_labels(["baseline", *names], 24) == [
        *("baseline", "CYCLE_TIME=1 ALGO=R", "CYCLE_TIME=5 ALGO=R", "CYCLE_TIME=5 ALGO=T")
    ]
    assert distinct_labels(names, 10) == ["1 R", "5 R", "5 T"]


def test_names_that_only_change_together_share_one_effect():
    choices = [({}, 100), ({"rules": "1", "way": "ring"}, 110), ({"rules": "1", "way": "parts", "size": "8"}, 90)]
    samples = [Sample(values, number, figure) for values, figure in choices for number in (1, 2)]
    [effect] = effects_of(samples, {}, [values for values, _ in choices])
    assert (effect.name, effect.together_with) == ("way", ["rules", "size"])
    assert [entry.change for entry in effect.values] == approx([0, 0.1, -0.1])
