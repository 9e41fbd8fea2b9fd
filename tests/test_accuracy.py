"""A few of `make accuracy`'s pairs, recorded afresh."""

from dataclasses import replace

import pytest
from pytest import approx

from benchmarks.accuracy.judge import TOLERANCE, judge
from benchmarks.accuracy.pairs import Job, Pair
from benchmarks.accuracy.record import folder_of, launcher, own_step_ms, record
from timeline_analyzer import analyze

from .real_hosts import CACHE, JOBS, need
from .synthetic import alarms, finding

pytestmark = [pytest.mark.real, pytest.mark.launchers, pytest.mark.usefixtures("stack", "mpich")]

# Otherwise MPICH's ranks spin while they wait, and take the cores from each other.
YIELDING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
NO_CACHE = YIELDING | {"HOROVOD_CACHE_CAPACITY": "0"}
SMALL = Job(
    steps=9,
    sizes=[100_000, 400_000, 50_000, 300_000] * 2,
    layer_work=[1 / 8] * 8,
    forward_ms=60,
    backward_ms=80,
    environment=YIELDING,
)


@pytest.fixture
def mpich():
    need((CACHE / "mpich" / "ready").exists(), "MPICH is not installed (tools/setup-stack all needs micromamba)")


@pytest.mark.timing
@pytest.mark.parametrize(
    ("twin", "fault", "change"),
    [
        (replace(SMALL, loop="critic", environment=NO_CACHE), "late-input", {"late_rank": 1, "late_ms": 800}),
        (replace(SMALL, loop="alltoall", extra_bytes=4_000_000), "slow-link", {"link_mbit_s": 30}),
    ],
    ids=["critic-late", "alltoall-slow-link"],
)
def test_a_fresh_pair(hosts, tmp_path, twin, fault, change):
    pair = Pair("", fault, replace(twin, **change), twin)
    for job in (pair.faulty, pair.twin):
        record(job, tmp_path, hosts)
    verdict = judge(pair, tmp_path)
    assert verdict.has_right_cause and not verdict.all_clear
    assert verdict.cost_ms == approx(verdict.true_ms, abs=TOLERANCE * verdict.step_ms)


@pytest.mark.timing
@pytest.mark.further
def test_a_fresh_gan_on_tensorflow_with_a_slow_link(hosts, tmp_path):
    """On this link its steps differ by up to 70%, so test_loops.py checks a GAN's cost on a stored recording."""
    twin = replace(SMALL, loop="gan", framework="tensorflow")
    pair = Pair("", "slow-link", replace(twin, link_mbit_s=25), twin)
    for job in (pair.faulty, pair.twin):
        record(job, tmp_path, hosts)
    verdict = judge(pair, tmp_path)
    assert verdict.has_right_cause and verdict.alarms[0] == "slow-transfer"


@pytest.mark.timing
def test_following_the_advice_on_a_long_cycle(hosts, tmp_path):
    slow = replace(
        SMALL,
        loop="metrics",
        jitter_ms=40,
        environment=YIELDING | {"HOROVOD_CYCLE_TIME": "150", "HOROVOD_TIMELINE_MARK_CYCLES": "1"},
    )
    record(slow, tmp_path, hosts)
    advice = finding(analyze(folder_of(slow, tmp_path) / "timeline.json"), "long-cycle")
    cured = replace(slow, environment=slow.environment | advice.settings.env)
    record(cured, tmp_path, hosts)
    slow_ms, cured_ms = own_step_ms(slow, tmp_path), own_step_ms(cured, tmp_path)
    assert advice.cost_ms_per_step == approx(slow_ms - cured_ms, abs=TOLERANCE * slow_ms)
    assert "long-cycle" not in alarms(analyze(folder_of(cured, tmp_path) / "timeline.json"))


def test_a_late_member_of_a_real_process_set(hosts, tmp_path):
    environment = NO_CACHE | {"HOROVOD_TIMELINE": str(tmp_path / "t.json")}
    done = hosts.run(*launcher(Job(), hosts, environment, ranks=4), JOBS / "process_set.py")
    assert done.returncode == 0, done.stderr
    analysis = analyze(tmp_path / "t.json")
    late = finding(analysis, "negotiation-delay")
    assert (analysis.timeline.ranks, late.ranks) == (4, [])
    assert late.summary.startswith("Member 1 of a process set of 2 ranks")
