"""What the hosts' samples add to a diagnosis. The timelines, the samples, sysfs and nvidia-smi's rows are all built."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.diagnosis.load.link_state import judge_loss
from timeline_analyzer.host_state.samples import Sample, Samples
from timeline_analyzer.payloads.sampler.network import sample_ports

from .long_job import whole_lines
from .mock_launcher import HERE, TWO_HOSTS, finish, program, run, start, stored, wrapped
from .real_hosts import JOBS, wait_until
from .synthetic import Job, alarms, finding, write_records

pytestmark = pytest.mark.usefixtures("mock_launcher")
EPOCH_S = 1_800_000_000
# 24 MB a step of 160 ms, and 192 ms more on a link of 1 Gbit/s.
SLOW_LINK = {"gbit_s": 1, "blocking_calls": True, "backward_ms": 0}
LATE_RANK = {"late": lambda step: {1: 100}}


def grown(rates, seconds):
    return {name: grown(rate, seconds) if isinstance(rate, dict) else rate * seconds for name, rate in rates.items()}


def sampled(job, *hosts, rated=None, skew_s=0, more_records=()):
    """Each host has the rank of its place. It gives what its counters grow by in a second."""
    run(wrapped(*TWO_HOSTS, "true", flags=["--no-timeline"]))
    Path("run/hosts.json").unlink(missing_ok=True)
    first = {"name": "process_name", "ph": "M", "pid": 0, "args": {"start_time_since_epoch_in_micros": EPOCH_S * 10**6}}
    write_records(Path("run/timeline.json"), [first, *Job(steps=60, ranks=len(hosts), **job).records(), *more_records])
    with open("run/samples.jsonl", "w") as file:
        for second in range(40):
            for rank, rates in enumerate(hosts):
                counters = grown({**rates, "ranks": {rank: rates.get("rank", {})}}, second)
                own = {"host": f"node-{rank}", "sampler": 1, "cores": 4, "addresses": [f"10.0.0.{rank}"]}
                own["rated_gbit_s"] = rated[rank] if isinstance(rated, list) else rated or {}
                times = {"time": EPOCH_S + second + rank * skew_s, "heard": EPOCH_S + second}
                print(json.dumps(own | times | counters), file=file)
    return analyze("run")


@pytest.mark.parametrize(
    ("cause", "rates"),
    [
        ("disk", {"rank": {"disk_s": 0.35}}),
        ("stopped", {"rank": {"stopped_s": 0.35}}),
        ("cores", {"rank": {"work_wait_s": 0.35, "wait_s": 0.35, "turns": 50}}),
        ("work", {"rank": {"main_cpu_s": 0.6}}),
        ("gpu", {"gpus": {"0": {"loaded_s": 1, "mhz_s": 900, "heat_s": 1}}}),
    ],
)
def test_a_late_rank_is_named_with_its_reason_although_the_cache_is_on(cause, rates):
    usual = {"gpus": {"0": {"loaded_s": 1, "mhz_s": 1900}}}
    late = finding(sampled(LATE_RANK, usual, usual | rates, usual, skew_s=3600), "negotiation-delay")
    assert (late.cause, late.ranks, late.hosts) == (cause, [1], ["node-1"]) and "node-1" in late.summary


@pytest.mark.parametrize("open_negotiations", [0, 1])
def test_a_stopped_rank_gets_its_cure_whether_or_not_a_negotiation_is_open(open_negotiations):
    begin = {"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 20_000_000, "pid": 1}
    sampled({}, {}, {"rank": {"stopped_s": 1}}, {}, more_records=[begin] * open_negotiations)
    record = stored() | {"silent_s": 20, "outcome": stored()["outcome"] | {"status": "timeout", "exit_code": 124}}
    Path("run/run.json").write_text(json.dumps(record))
    found = finding(analyze("run"), "stalled-rank")
    assert (found.cause, found.ranks) == ("stopped", [1]) and "kill -CONT" in found.advice


def test_no_rank_is_named_where_none_stands_out():
    alike = {"rank": {"disk_s": 0.35, "main_cpu_s": 0.5}}
    late = finding(sampled(LATE_RANK, alike, alike), "negotiation-delay")
    assert (late.cause, late.ranks) == (None, [])


def test_a_rank_that_the_timeline_names_keeps_the_blame():
    late = finding(sampled(LATE_RANK | {"ticks": True}, {"rank": {"disk_s": 0.5}}, {}, {}), "negotiation-delay")
    assert (late.cause, late.ranks, late.hosts) == (None, [1], ["node-1"])


WAITING = {"wait_s": 0.6, "work_wait_s": 0.4, "turns": 100, "main_cpu_s": 0.4}


@pytest.mark.parametrize(
    ("cause", "load"),
    [("other-processes", {"others_s": 3}), ("cpu-limit", {"throttled_s": 0.4}), ("stolen", {"stolen_s": 0.4})],
)
def test_a_busy_host_takes_the_place_of_a_late_rank(cause, load):
    analysis = sampled(LATE_RANK, {}, {"load": load, "rank": WAITING})
    found = finding(analysis, "cpu-starved")
    assert (alarms(analysis), found.cause, found.hosts) == (["cpu-starved"], cause, ["node-1"])
    assert found.cost_ms_per_step == approx(100, rel=0.15)


def test_a_busy_host_is_not_charged_with_its_wait_for_another_hosts_rank():
    very_late, busy = {"late": lambda step: {1: 1000}, "ticks": True}, {"load": {"others_s": 3}, "rank": WAITING}
    analysis = sampled(very_late, busy, {})
    late, starved = finding(analysis, "negotiation-delay"), finding(analysis, "cpu-starved")
    assert (late.ranks, late.cost_ms_per_step) == ([1], approx(1000, rel=0.05))
    assert starved.cost_ms_per_step <= analysis.steps.mean_ms - 950


def test_other_processes_that_take_no_core_from_the_job_are_no_fault():
    assert alarms(sampled({}, {"load": {"others_s": 3}}, {"load": {"others_s": 3}})) == []


def test_a_busy_host_does_not_hide_a_full_link():
    host = {"interfaces": {"eth0": {"sent": 80e6}}}
    analysis = sampled(SLOW_LINK, host, host | {"load": {"others_s": 3}, "rank": WAITING}, rated={"eth0": 1})
    assert finding(analysis, "slow-transfer").link_state == "full" and "cpu-starved" in alarms(analysis)


@pytest.mark.parametrize(
    ("state", "group", "counters", "rated"),
    [
        ("full", "interfaces", {}, 1),
        ("underused", "interfaces", {}, 25),
        ("lossy", "interfaces", {"segments": 50_000, "retransmits": 900}, 25),
        ("underused", "interfaces", {"segments": 50_000, "retransmits": 900, "needless": 890}, 25),
        ("lossy", "ports", {"packets": 50_000, "retransmits": 40}, 100),
        (None, "interfaces", {}, None),
    ],
)
def test_a_slow_link_is_full_lossy_or_underused(state, group, counters, rated):
    host = {group: {"link0": {"sent": 80e6, **counters}}}
    analysis = sampled(SLOW_LINK, host, host, rated={"link0": rated} if rated else None)
    assert finding(analysis, "slow-transfer").link_state == state


def test_a_ports_losses_and_bytes(tmp_path):
    port = tmp_path / "sys/class/infiniband/mlx5_0/ports/1"
    counters = {"counters/port_xmit_data": 1000, "counters/port_rcv_data": 500, "counters/port_xmit_packets": 30}
    counters |= {"hw_counters/packet_seq_err": 2, "hw_counters/local_ack_timeout_err": 3}
    for name, value in counters.items():
        (port / name).parent.mkdir(parents=True, exist_ok=True)
        (port / name).write_text(f"{value}\n")
    assert sample_ports(str(tmp_path / "sys")) == {
        "mlx5_0:1": {"packets": 30, "retransmits": 5, "sent": 4000, "received": 2000}
    }


def test_the_page_has_the_hosts_under_the_step_times(cli):
    sampled(LATE_RANK, {}, {"load": {"others_s": 3}, "rank": WAITING})
    assert cli("analyze", "run", "--html", "page.html", "--plots", "plots").code == 0
    assert Path("plots/hosts.png").exists() and "What the hosts were doing" in Path("page.html").read_text()


def test_samples_that_are_damaged_cost_only_themselves():
    whole = sampled(LATE_RANK, {}, {"rank": {"disk_s": 0.35}})
    lines = Path("run/samples.jsonl").read_bytes().splitlines(keepends=True)
    Path("run/samples.jsonl").write_bytes(b"".join([*lines[:20], b"\0\xff{\n", b"[]\n", *lines[24:]])[:-9])
    assert finding(analyze("run"), "negotiation-delay").ranks == finding(whole, "negotiation-delay").ranks == [1]


# Its columns are those that the sampler asks for. GPU 1 is idle, and GPU 2 knows nothing of itself.
NVIDIA_SMI = """[[ $* == *compute-apps* ]] && { echo "$(cat pid), GPU-aa, 3000"; echo "$(cat pid), GPU-bb, 50"; exit; }
[[ $* == *" -l 1" ]] || exit 1
while echo "0, GPU-aa, 98, 1410, 0x0000000000000000, GENERATION, 4, 16, 16"; do
  echo "1, GPU-bb, 0, 210, 0x0000000000000001, 1, 4, 16, 16"
  echo "2, GPU-cc, [N/A], [N/A], [Not Supported], [N/A], [N/A], [N/A], [N/A]"
  sleep 1
done"""


@pytest.mark.parametrize(("generation", "found"), [("1", [("under-load", [0])]), ("4", [])])
def test_a_pcie_link_that_stays_at_gen_1_under_load(generation, found):
    program("mock/nvidia-smi", NVIDIA_SMI.replace("GENERATION", generation))
    rank = program("rank", "echo $$ > pid; OMPI_COMM_WORLD_RANK=0 exec bash -c 'until [ -e end ]; do sleep 0.2; done'")
    job = start(wrapped(*HERE, rank))
    wait_until(lambda: len(whole_lines("run/samples.jsonl")) >= 9)
    Path("end").touch()
    finish(job)
    analysis = analyze("run")
    assert [(slow.cause, slow.ranks) for slow in analysis.findings if slow.id == "slow-pcie"] == found
    assert [round(gpu.clock_mhz) for gpu in analysis.host_load[0].gpus] == [1410, 0, 0]


def test_a_job_runs_without_a_sampler_that_cannot_start():
    Path("helper.sh").write_text('[[ $* == *\'"marker"\'* ]] && { echo "no more processes" >&2; exit 1; }; true')
    timeline = Job(steps=70).write(".", "recorded.json")
    done = run(wrapped(*TWO_HOSTS, sys.executable, JOBS / "play_timeline.py", timeline))
    analysis = analyze("run")
    assert (done.returncode, analysis.steps.count, analysis.host_load) == (0, 70, None)
    assert "were not sampled" in finding(analysis, "incomplete-run").summary


def test_a_window_that_is_sent_again_in_one_moment_is_no_lossy_link():
    def load(*resent):
        counters = [{"eth0": {"sent": n, "segments": 5000 * n, "retransmits": sum(resent[:n])}} for n in range(10)]
        samples = Samples(Sample("a", 1, n, n, interfaces=one) for n, one in enumerate(counters))
        return samples.load([samples.span])

    assert judge_loss(load(0, 0, 450, 450)) is None
    assert judge_loss(load(*[100] * 9)).hosts == ("a",)


def test_hosts_that_lack_cores_alike_are_named_together():
    """Their waits lie on both sides of the limit."""
    waits = [{"wait_s": share, "work_wait_s": share, "turns": 50} for share in (0.17, 0.14, 0.16, 0.13)]
    analysis = sampled({}, *({"load": {"others_s": 1}, "rank": rank} for rank in waits))
    assert sorted(finding(analysis, "cpu-starved").hosts) == [f"node-{rank}" for rank in range(4)]
    assert "slow-host" not in alarms(analysis)
