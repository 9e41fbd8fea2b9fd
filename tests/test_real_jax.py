"""Real JAX jobs on CPUs, over Gloo. Each truth is from the job's own clock, or from a twin run."""

import json
import socket
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze

from .hanging_jobs import findings_of, hangs_in, marked_line, own_line
from .real_hosts import CACHE, JOBS, TOOL, further, need
from .synthetic import alarms, finding

pytestmark = pytest.mark.real
PYTHON = CACHE / "jax" / "bin" / "python"
PROGRAM = "train_jax.py"


@pytest.fixture(autouse=True)
def _has_jax():
    need((CACHE / "jax" / "ready").exists(), "JAX is not installed (tools/setup-stack all)")


def train(hosts, *options, wrapper=(), slots=2):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"coordinator={hosts.a}:{free.getsockname()[1]}"
    done = hosts.run(*wrapper, *hosts.mpirun(slots=slots), PYTHON, JOBS / PROGRAM, coordinator, *options)
    assert done.returncode == (124 if "--stop-if-hung" in wrapper else 0), done.stdout + done.stderr


def wrapped(*flags):
    return TOOL, "run", "--out", "run", *flags, "--"


def own(rank=0):
    return json.loads(Path(f"own-{rank}.json").read_text())


def own_step_ms(first, stop):
    ends_s = own()["ends_s"]
    return 1e3 * (ends_s[stop - 1] - ends_s[first - 1]) / (stop - first)


@pytest.mark.timing
@pytest.mark.parametrize(
    ("options", "slots", "rank"), [("late=2", 2, 2), further("devices=2 slow_device=3 slow_ms=100", 1, 3)]
)
def test_a_late_rank_or_device_of_an_unchanged_script(hosts, options, slots, rank):
    train(hosts, "steps=24", "width=32", *options.split(), wrapper=wrapped(), slots=slots)
    analysis = analyze("run")
    late = analysis.findings[0]
    assert (alarms(analysis), late.ranks, late.hosts) == (["negotiation-delay"], [rank], [hosts.b])
    assert (late.cause, late.cost_ms_per_step) == ("input" if "late" in options else "forward", approx(100, abs=15))
    assert (analysis.recorder.steps, analysis.steps.mean_ms) == (24, approx(own_step_ms(7, 19), rel=0.05))


@pytest.mark.timing
@pytest.mark.further
def test_a_slow_link_against_its_healthy_twin(hosts):
    hosts.limit("50mbit")
    train(hosts, "steps=16", "profile=slow/{rank}")
    slow_ms = own_step_ms(5, 16)
    hosts.heal()
    train(hosts, "steps=16", "profile=twin/{rank}")
    slow, twin = analyze("slow"), analyze("twin")
    assert (alarms(slow), alarms(twin)) == (["slow-transfer"], [])
    assert slow.findings[0].cost_ms_per_step == approx(slow_ms - own_step_ms(5, 16), abs=0.1 * slow_ms)


@pytest.mark.timing
@pytest.mark.further
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_recompilation_is_priced_and_blames_no_rank(hosts, is_wrapped):
    recording = [] if is_wrapped else ["profile=run/{rank}", "profile_from=2", "marks"]
    train(hosts, "steps=32", "width=32", "new_shape_every=5", *recording, wrapper=wrapped() if is_wrapped else ())
    analysis, mean_ms = analyze("run"), own_step_ms(3, 31)
    assert alarms(analysis) == ["recompilation"] and "`train_step`" in analysis.findings[0].summary
    assert analysis.findings[0].cost_ms_per_step == approx(mean_ms - own_step_ms(21, 25), abs=0.1 * mean_ms)


@pytest.mark.timing
@pytest.mark.further
def test_a_host_that_runs_ahead_of_its_device_has_no_slowdown(hosts):
    train(hosts, "steps=150", "products=600", "no_wait", wrapper=wrapped(), slots=1)
    analysis = analyze("run")
    assert not {"slowdown", "slow-steps"} & set(alarms(analysis)) and analysis.steps.measured >= 8
    assert analysis.recorder.step_ms == approx(own_step_ms(60, 150), rel=0.2)


@pytest.mark.parametrize("profile", ["", further("profile=theirs/{rank} profile_from=9")])
def test_a_wrapped_job_computes_the_same_bits(hosts, profile):
    options = ("steps=22", "products=2", "devices=2", "tensor=2", "width=128")
    train(hosts, *options, slots=1)
    bare = [own(rank)["weights"] for rank in range(2)]
    train(hosts, *options, *profile.split(), wrapper=wrapped(), slots=1)
    assert [own(rank)["weights"] for rank in range(2)] == bare
    for analysis in map(analyze, ["run", "theirs"] if profile else ["run"]):
        assert [entry.host for entry in analysis.profile.ranks] == [hosts.a, hosts.a, hosts.b, hosts.b]
        assert sorted(group.ranks for group in analysis.groups) == [[0, 1], [0, 2], [1, 3], [2, 3]]
        assert analysis.steps.bytes == 2 * 128 * 64 * 4


@pytest.mark.parametrize("options", ["step_ms=10", further("products=2")])
def test_a_hang_gets_its_rank_and_its_line(hosts, options):
    train(hosts, "hang=2", "width=32", options, wrapper=wrapped("--stop-if-hung", "1s"))
    [found] = hangs_in(findings_of("run"))
    assert (found["cause"], found["ranks"]) == ("blocked", [2])
    assert own_line(found["stacks"][0], PROGRAM) == marked_line(PROGRAM, "blocked")
    assert finding(analyze("run"), "stalled-rank").severity == "critical"


def test_one_command_on_each_host(hosts):
    program = [PYTHON, JOBS / PROGRAM, f"coordinator={hosts.a}:29561", "world=2", "devices=2", "width=32"]
    wrappers = [
        hosts.start(*wrapped("--per-host"), *program, f"rank={rank}", host=host)
        for rank, host in enumerate(hosts.names)
    ]
    reports = [wrapper.communicate()[1] for wrapper in wrappers]
    assert [wrapper.returncode for wrapper in wrappers] == [0, 0], reports
    analysis = analyze("run")
    assert [entry.host for entry in analysis.profile.ranks] == [hosts.a, hosts.a, hosts.b, hosts.b]
    assert analysis.recorder.steps == 20 and "incomplete-run" not in [found.id for found in analysis.findings]
