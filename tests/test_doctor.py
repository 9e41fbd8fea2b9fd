"""`doctor`'s rounds on simulated fabrics, its verdicts on built figures, and its probes on this machine."""

import json
import os
import socket
import statistics
import subprocess
from pathlib import Path

import pytest

from timeline_analyzer.diagnosis.checks.speeds import Speed, best_of_each, speed_findings
from timeline_analyzer.host_state.probe_output import ProbeOutput
from timeline_analyzer.jobs.remote.survey import Checks, with_link_probe
from timeline_analyzer.launchers.detect import parse_launch
from timeline_analyzer.payloads.doctor import speeds
from timeline_analyzer.payloads.doctor.slurm_world import first_host

from .real_hosts import wait_until
from .synthetic_cluster import Fabric, name_of


def named(findings):
    return [(found.id, found.severity, found.hosts) for found in findings]


@pytest.mark.parametrize("count", [3, 4, 5, 8, 17])
@pytest.mark.parametrize("has_all_pairs", [False, True])
def test_a_link_at_60_percent_is_found_in_a_few_rounds(count, has_all_pairs):
    fabrics = [Fabric.with_bad_hosts(count, bad=1 + count // 8, seed=seed) for seed in range(20)]
    for fabric in fabrics:
        assert named(fabric.findings(has_all_pairs)) == [("slow-host", "warning", sorted(fabric.bad))]
    assert has_all_pairs or statistics.median(fabric.rounds for fabric in fabrics) <= 5


def test_the_rounds_do_not_grow_with_the_hosts():
    fabric = Fabric.with_bad_hosts(256, bad=10, seed=0)
    assert named(fabric.findings()) == [("slow-host", "warning", sorted(fabric.bad))] and fabric.rounds <= 6


@pytest.mark.parametrize("count", [2, 3, 8, 64])
def test_equal_links_get_no_finding_although_other_traffic_slows_some_measurements(count):
    assert [found for seed in range(30) for found in Fabric(count, seed=seed).findings()] == []


def test_a_link_that_only_receives_slowly():
    fabric = Fabric(16, lambda _, receiver: 40 if receiver == 9 else 100)
    assert named(fabric.findings()) == [("slow-host", "warning", [name_of(9)])]


def test_a_slow_uplink_is_one_finding_that_blames_no_host():
    [found] = Fabric(16, lambda sender, receiver: 100 if sender // 8 == receiver // 8 else 30).findings()
    assert (found.id, found.severity) == ("slow-link", "warning")
    assert f"{name_of(7)} and the hosts {name_of(8)}" in found.summary


def test_a_bad_host_beside_a_slow_uplink():
    def gbit_s(sender, receiver):
        return min(50 if 3 in (sender, receiver) else 100, 100 if sender // 8 == receiver // 8 else 30)

    host, uplink = Fabric(16, gbit_s).findings()
    assert (host.hosts, uplink.id) == ([name_of(3)], "slow-link")


def test_slower_cards_are_different_and_a_slow_link_among_the_faster_ones_is_bad():
    def gbit_s(*ends):
        return min(25 if end >= 6 else 60 if end == 2 else 100 for end in ends)

    findings = Fabric(16, gbit_s, cards=lambda host: "15b3:1015" if host >= 6 else "15b3:101b").findings()
    assert named(findings) == [("slow-host", "warning", [name_of(2)]), ("hosts-differ", "note", [])]


def figures(test, *values, model="Xeon"):
    gpu = 0 if test.startswith("gpu") else None
    return [Speed(f"{model}-{number}", test, gpu, model, value) for number, value in enumerate(values)]


@pytest.mark.parametrize(
    ("test", "cause"), [("core", "cpu"), ("memory", "memory"), ("gpu-compute", "gpu"), ("gpu-copy", "gpu-copy")]
)
def test_a_host_is_compared_with_the_median_and_not_with_the_best(test, cause):
    [found] = speed_findings(figures(test, 10, 25, 10.3, 6, 9.8, 10.1))
    assert (found.id, found.cause, found.hosts) == ("slow-host", cause, ["Xeon-3"])


def test_a_figure_within_the_others_spread_is_not_low():
    assert list(speed_findings(figures("core", 7, 8, 9, 10, 11, 12, 13))) == []


def test_a_slower_model_is_different_and_not_bad():
    found = speed_findings([*figures("core", 10, 10, 10), *figures("core", 5, model="Atom")])
    assert named(found) == [("hosts-differ", "note", [])]


def test_a_low_figure_that_a_second_measurement_does_not_repeat_is_no_fault():
    assert list(speed_findings(best_of_each([*figures("core", 5, 10, 10), *figures("core", 10)]))) == []


# It emulates PyTorch with three GPUs. Each call takes its time when the stream is synchronised.
_TORCH = """
import time, types
float16, state = None, types.SimpleNamespace(gpu=0, queued_s=0)
class Tensor:
    def __matmul__(self, other): state.queued_s += 0.02 * (1 + (state.gpu == 1))
    def copy_(self, other, non_blocking): state.queued_s += 0.02
    def pin_memory(self): return self
def randn(*sizes, dtype, device):
    if state.gpu == 2: raise RuntimeError("CUDA error: uncorrectable ECC error encountered\\nmore")
    return Tensor()
def empty_like(tensor, device): return Tensor()
def synchronize():
    time.sleep(state.queued_s)
    state.queued_s = 0
cuda = types.SimpleNamespace(
    device_count=lambda: 3, set_device=lambda gpu: setattr(state, "gpu", gpu), get_device_name=lambda gpu: "H100",
    synchronize=synchronize,
)
"""


def test_each_emulated_gpu_is_measured_and_one_that_fails_is_told(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(_TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(speeds, "_GPU_DEVICES", [tmp_path])
    measured = [Speed(**{name: raw[name] for name in raw.keys() - {"kind"}}) for raw in speeds.measure_speeds()]
    of_gpus = {(speed.gpu, speed.test): speed.value for speed in measured if speed.gpu is not None}
    assert of_gpus.keys() == {
        *((gpu, test) for gpu in (0, 1) for test in ("gpu-compute", "gpu-copy")),
        (2, "gpu-compute"),
    }
    # A busy machine can only lower a figure.
    assert 0 < of_gpus[0, "gpu-compute"] <= 2 * 4096**3 / 0.02 / 1e12 and of_gpus[1, "gpu-compute"] <= 3.44
    [failed] = [found for found in speed_findings(measured) if found.id == "not-checked"]
    assert failed.evidence[0].endswith("GPU 2: CUDA error: uncorrectable ECC error encountered")


@pytest.mark.parametrize(
    ("nodes", "first"), [("a", "a"), ("a,b", "a"), ("n[007-012,015],x", "n007"), ("r[1-2]n[03,05]", "r1n03")]
)
def test_the_first_host_of_slurms_list(nodes, first):
    assert first_host(nodes) == first


def test_probes_without_mpi_meet_over_tcp_and_let_no_stranger_in(tmp_path):
    """Three probes on this machine, with the variables that srun would give them."""
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    *program, order = with_link_probe(parse_launch(["srun", "-N3"]), Checks()).apps[0].program
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    command = [*program, json.dumps(json.loads(order) | {"port": address[1]})]
    slurm = {"SLURM_STEP_NODELIST": "127.0.0.[1-3]", "SLURM_STEP_NUM_NODES": "3", "PYTHONPATH": str(tmp_path)}

    def start(number):
        with (tmp_path / f"{number}.out").open("w") as out:
            return subprocess.Popen(command, env=os.environ | slurm | {"SLURM_NODEID": str(number)}, stdout=out)

    probes = [start(0)]
    try:
        with socket.socket() as stranger:
            wait_until(lambda: stranger.connect_ex(address) == 0)
            stranger.sendall(b"x" * 32)
            assert stranger.recv(1) == b""
        probes += [start(1), start(2)]
        assert [probe.wait(120) for probe in probes] == [0] * 3
    finally:
        for probe in probes:
            probe.kill()
    output = ProbeOutput()
    for path in Path(tmp_path).glob("*.out"):
        output.take_bytes(path.read_bytes())
    assert (output.carrier, output.has_ended, len(output.hosts)) == ("tcp", True, 3)
    assert sum(link["is_survey"] for link in output.links) == 6


def test_this_host_alone_gets_its_speeds_and_passes_the_gate(cli):
    report = cli("doctor", "--format", "json", "--fail-on", "critical").json
    assert {"core", "memory"} <= {speed["test"] for speed in report["speeds"] if speed["value"] > 0}
