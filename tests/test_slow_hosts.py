"""Which host of one run is bad. All is synthetic, but for the stored runs."""

import json
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.host_state.samples import Sample, Samples
from timeline_analyzer.payloads.recorder import rows
from timeline_analyzer.payloads.sampler import cores

from .synthetic import alarms, finding
from .synthetic_phases import Simulated
from .test_host_load import LATE_RANK, SLOW_LINK, sampled

pytestmark = pytest.mark.usefixtures("mock_launcher")


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        ([rows.FORWARD, rows.BACKWARD], ["slow-host", "negotiation-delay"]),
        ([rows.FORWARD], ["negotiation-delay"]),
        ([rows.LOADER], ["negotiation-delay"]),
    ],
)
def test_a_host_is_slow_only_if_all_of_its_compute_is(phases, expected, tmp_path):
    job = Simulated()
    job.ms[:, 2, phases] += [30 * (1 + (phase == rows.BACKWARD)) for phase in phases]
    analysis = analyze(job.write(tmp_path))
    assert alarms(analysis) == expected
    assert (analysis.findings[0].hosts, analysis.findings[0].cost_ms_per_step) == (
        ["node-2"],
        approx(job.cost_ms(), rel=0.05),
    )


def test_one_late_rank_of_two_says_too_little_of_its_host(tmp_path):
    job = Simulated(ranks=2)
    job.ms[:, 1, [rows.FORWARD, rows.BACKWARD]] *= 2
    assert alarms(analyze(job.write(tmp_path))) == ["negotiation-delay"]


@pytest.mark.parametrize(
    ("cause", "rates"),
    [
        ("gpu", {"gpus": {"0": {"loaded_s": 1, "mhz_s": 900, "heat_s": 1}}}),
        ("cpu-clock", {"load": {"clocked_s": 1, "mhz_s": 1200}}),
    ],
)
def test_a_slow_host_has_the_reason_that_its_samples_show(cause, rates):
    usual = {"gpus": {"0": {"loaded_s": 1, "mhz_s": 1900}}, "load": {"clocked_s": 1, "mhz_s": 3000}}
    slow = finding(sampled(LATE_RANK | {"ticks": True}, usual, usual | rates, usual), "slow-host")
    assert (slow.cause, slow.hosts, slow.cost_ms_per_step) == (cause, ["node-1"], approx(100, abs=3))
    assert "more work" not in slow.summary


def test_a_rank_that_is_as_late_for_its_first_gradient_as_for_its_last_is_no_slow_host():
    assert alarms(sampled(LATE_RANK | {"ticks": True}, {}, {}, {}, {})) == ["negotiation-delay"]


def test_the_clock_is_that_of_a_running_ranks_core(tmp_path, monkeypatch):
    (tmp_path / "cpu3").write_text("1200000\n")
    monkeypatch.setattr(cores, "_CLOCK_FILE", f"{tmp_path}/cpu{{}}")
    sampler = cores.Cores()
    asleep, running = (cores.Status("python", state, 1, 0, 0, 0, core) for state, core in (("S", 0), ("R", 3)))
    for statuses in ([asleep], [asleep, running]):
        sampler._count_the_clock(statuses, elapsed_s=2)
    load = sampler.sample([], {}, 1)["load"]
    assert (load["mhz_s"], load["clocked_s"]) == (2400, 2)


@pytest.mark.parametrize(("sent", "hosts"), [(7e7, ["node-2"]), (1e5, [])])
def test_an_rdma_port_with_a_lower_rating_is_named_if_the_job_fills_it(sent, hosts):
    port = {"ports": {"mlx5_0:1": {"sent": sent, "packets": 1000}}}
    rated = [{"mlx5_0:1": 1 if number == 2 else 4} for number in range(4)]
    assert finding(sampled(SLOW_LINK, *[port] * 4, rated=rated), "slow-transfer").hosts == hosts


def test_a_rank_that_another_host_shows_for_a_moment_stays_on_its_own():
    def sample(host, second, *ranks):
        return Sample(host, sampler=1, time=second, heard=second, ranks={rank: {} for rank in ranks})

    steady = [sample(host, second, rank) for second in range(3) for rank, host in enumerate("ab")]
    assert Samples([*steady, sample("b", 3, 0)]).host_of_rank == {0: "a", 1: "b"}
    assert Samples([*steady, sample("b", 3, 0), sample("b", 4, 0)]).host_of_rank[0] == "b"


def stored(name):
    folder = Path(__file__).with_name("bad_host_runs") / name
    return analyze(folder), json.loads((folder / "truth.json").read_text())


@pytest.mark.parametrize("name", ["blocking-calls", "three-faults"])
def test_stored_runs_of_real_horovod_with_bad_hosts(name):
    """`benchmarks/accuracy/bad_host_jobs.py` recorded them. The job's own clock gave the times in truth.json."""
    analysis, truth = stored(name)
    causes = {found.id: found for found in analysis.findings if found.severity != "note" and not found.caused_by}
    link = causes.pop("slow-transfer")
    assert (link.hosts, [host for found in causes.values() for host in found.hosts]) == (
        truth["slow_links"],
        truth["slow_hosts"],
    )
    cost_ms = sum(found.cost_ms_per_step for found in (link, *causes.values()))
    assert cost_ms == approx(truth["step_ms"] - truth["computed_ms"], rel=0.15)


def test_a_poll_that_waits_for_the_ranks_behind_a_slow_link_is_that_links_cost():
    """The job reduces its metrics straight after its gradients. Rank 0 has left that transfer 200 ms before."""
    analysis, truth = stored("held-polls")
    link = finding(analysis, "slow-transfer")
    assert link.hosts == truth["slow_links"]
    assert link.cost_ms_per_step == approx(truth["step_ms"] - truth["twin_step_ms"], rel=0.15)


def test_a_slow_host_is_named_although_the_slow_links_beside_it_are_busy_for_longer():
    analysis, truth = stored("host-behind-links")
    assert sorted(alarms(analysis)) == ["negotiation-delay", "slow-host", "slow-transfer"]
    link, host = finding(analysis, "slow-transfer"), finding(analysis, "slow-host")
    assert (link.hosts, host.hosts) == (truth["slow_links"], truth["slow_hosts"])
    assert host.cost_ms_per_step == approx(truth["slow_computed_ms"] - truth["computed_ms"], rel=0.15)
    assert link.cost_ms_per_step == approx(truth["step_ms"] - truth["slow_computed_ms"], rel=0.15)


def test_packets_that_come_out_of_order_make_no_host_lossy():
    """Its links drop nothing. One path sends 2.6% of its packets again, and half of those are known as needless."""
    analysis, _ = stored("reordering")
    assert [found.id for found in analysis.findings if found.hosts or found.link_state == "lossy"] == []


def test_a_hosts_slow_link_is_a_warning_even_while_it_costs_little():
    """In a ring, each host sends 100 Mbit/s. The paths to and from node-2 are busy 20 times as long as the others."""

    def sending(number):
        busy_s = 0.4 if number in (1, 2) else 0.02
        return {"peers": {f"10.0.0.{(number + 1) % 4}": {"sent": 12.5e6, "busy_s": busy_s, "busy_polls": 20 * busy_s}}}

    analysis = sampled({}, *map(sending, range(4)))
    link = finding(analysis, "slow-transfer")
    assert (link.severity, link.hosts) == ("warning", ["node-2"])
    assert link.cost_ms_per_step < 0.05 * analysis.steps.mean_ms
