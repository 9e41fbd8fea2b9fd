"""The probe and the host checks on built sysfs trees, since a test machine has no GPU or RDMA card."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.diagnosis.checks.hosts import host_faults
from timeline_analyzer.diagnosis.checks.links import Link, link_findings
from timeline_analyzer.diagnosis.checks.properties import PROPERTIES, differences
from timeline_analyzer.host_state.facts import read_host
from timeline_analyzer.host_state.probe_output import ProbeOutput
from timeline_analyzer.payloads import probe
from timeline_analyzer.payloads.doctor.rounds import all_pairs as rounds_of
from timeline_analyzer.store.run import RunRecord, write_hosts, write_run

from .synthetic import Job, finding

GPU = {"class": "0x030200", "vendor": "0x10de"}
MELLANOX = {"class": "0x020700", "vendor": "0x15b3"}
EFA = {"class": "0x020000", "vendor": "0x1d0f", "device": "0xefa1"}
GT_S = {1: "2.5", 3: "8.0", 4: "16.0"}


class Tree:
    def __init__(self, root):
        self.root, self._addresses = root, (f"0000:{bus:02x}:00.0" for bus in itertools.count())
        (root / "sys/class").mkdir(parents=True)
        self.card({"class": "0x030000", "vendor": "0x1a03"})  # a server's management display

    def files(self, folder, **values):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in values.items():
            (self.root / folder / name).write_text(f"{value}\n")

    def card(self, identity, can=(4, 16), now=None, ports=((4, 16),)):
        """`ports` run from the CPU down to the card."""
        folder = "sys/devices/pci0000:00"
        self.files("sys/bus/pci/devices")
        for kind, most, current in [
            *(({"class": "0x060400"}, port, port) for port in ports),
            (identity, can, now or can),
        ]:
            address = next(self._addresses)
            folder += f"/{address}"
            self.files(folder, **kind, max_link_speed=f"{GT_S[most[0]]} GT/s PCIe", max_link_width=most[1])
            self.files(folder, current_link_speed=f"{GT_S[current[0]]} GT/s PCIe", current_link_width=current[1])
            (self.root / "sys/bus/pci/devices" / address).symlink_to(self.root / folder)
        return self

    def rdma(self, state="4: ACTIVE", device_file=True):
        port = "sys/class/infiniband/mlx5_0/ports/1"
        self.files(port, state=state, rate="100 Gb/sec (4X EDR)", link_layer="InfiniBand")
        self.files("dev/infiniband", **{"uverbs0": ""} if device_file else {})
        return self.card(MELLANOX)

    def raw(self, **overrides):
        """The probe runs as a plain file with no packages. What is not read from the tree is set to a good value."""
        command = [sys.executable, "-I", "-S", probe.__file__, "--quick", "--root", self.root]
        output = ProbeOutput()
        output.take(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        return output.hosts[0] | {"name": "a", "libibverbs": True, "memlock_bytes": -1} | overrides

    def findings(self, **overrides):
        return [(found.id, found.severity) for found in host_faults([read_host(self.raw(**overrides))])]


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "root")


def test_a_good_host(tree):
    host = read_host(tree.rdma().card(GPU).raw())
    assert tree.findings() == []
    assert PROPERTIES["RDMA ports"](host) == "mlx5_0:1 ACTIVE 100 Gbit/s InfiniBand"
    assert PROPERTIES["GPUs' PCIe"](host) == "1 at Gen 4 x16"


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({"identity": GPU, "now": (1, 16), "ports": [(1, 16)]}, "warning"),
        ({"identity": GPU, "now": (1, 16)}, None),
        ({"identity": GPU, "ports": [(3, 16)]}, "note"),
        ({"identity": GPU, "ports": [(4, 4)]}, "warning"),
        ({"identity": GPU, "ports": [(1, 16), (4, 16), (4, 16)]}, "warning"),
        ({"identity": GPU, "now": (1, 16), "ports": []}, None),
        ({"identity": {"class": "0x020000", "vendor": "0x8086"}, "now": (4, 4)}, "warning"),
    ],
    ids=["gen-1-port", "idle-gen-4-gpu", "gen-3-port", "x4-slot", "switch-uplink", "no-port-seen", "nic-trained-x4"],
)
def test_pcie(tree, card, expected):
    assert tree.card(**card).findings() == [("slow-pcie", expected)] * bool(expected)


@pytest.mark.parametrize("card", [MELLANOX, EFA])
def test_a_card_with_no_driver(tree, card):
    assert tree.card(card).findings() == [("rdma-driver-missing", "critical")]


@pytest.mark.parametrize(
    ("port", "overrides", "expected"),
    [
        ({"state": "2: INIT"}, {}, "rdma-port-down"),
        ({"device_file": False}, {}, "rdma-device-closed"),
        ({}, {"libibverbs": False}, "libibverbs-missing"),
        ({}, {"libibverbs_devices": []}, "libibverbs-missing"),
        ({"device_file": False}, {"libibverbs_devices": []}, "rdma-device-closed"),
        ({}, {"memlock_bytes": 65536}, "memlock-limit"),
        ({}, {"rank_cpus": 2, "cpus": 64}, "bound-to-one-core"),
        ({}, {"horovod": {"version": "0.28.1", "built": ["mpi"]}}, "built-without-nccl"),
    ],
)
def test_a_hosts_faults(tree, port, overrides, expected):
    assert [name for name, _ in tree.rdma(**port).card(GPU).findings(**overrides)] == [expected]


def test_an_ethernet_host_needs_no_rdma_set_up(tree):
    assert tree.findings(libibverbs=False, memlock_bytes=65536) == []


def test_what_cannot_be_read_is_not_checked(tree, tmp_path):
    tree.root = tmp_path / "no-sysfs"
    host = read_host(tree.raw())
    assert {PROPERTIES[name](host) for name in ("RDMA ports", "interfaces", "GPUs' PCIe")} == {"not checked"}
    assert host.has_rdma_hardware is None


def test_hosts_that_differ(tree):
    good = read_host(tree.rdma().raw())
    [found] = differences([good, replace(good, name="b"), replace(good, name="c", libibverbs=False)])
    assert found.evidence == ["libibverbs loads: yes on a, b; no on c"]
    assert not list(differences([good, replace(good, name="b", libibverbs=None)]))


def test_versions_are_compared_although_one_build_was_not_checked(tree):
    new = read_host(tree.raw(horovod={"version": "0.28.1", "built": ["mpi"]}))
    assert "Horovod" in next(differences([new, replace(new, horovod_version="0.19.0", horovod_built=None)])).summary
    assert not list(differences([new, replace(new, horovod_built=None)]))


def test_containers_interfaces_do_not_crowd_out_the_real_one(tree):
    for name in [*(f"cali{number}" for number in range(70)), "eth0"]:
        tree.files(f"sys/class/net/{name}", speed=1000, operstate="up", mtu=1500)
    assert [interface.name for interface in read_host(tree.raw()).interfaces] == ["eth0"]


@pytest.mark.parametrize(
    ("capabilities", "user_map", "limit"),
    [("0", "0 0 4294967295", 32768), ("4000", "0 0 4294967295", -1), ("4000", "0 1000 1", 32768)],
    ids=["plain", "cap-ipc-lock", "rootless-container"],
)
def test_the_memlock_limit_that_applies_is_the_soft_one(tree, capabilities, user_map, limit):
    tree.files("proc/self", status=f"CapEff:\t{capabilities}", uid_map=user_map)
    command = ["sh", "-c", 'ulimit -Sl 32; exec "$@"', "sh", sys.executable, probe.__file__, "--quick", "--root"]
    output = ProbeOutput()
    output.take(subprocess.run([*command, tree.root], capture_output=True, text=True, check=True).stdout)
    assert read_host(output.hosts[0]).memlock_bytes == limit


def test_a_host_that_lacks_the_device_which_the_others_have(tree):
    bare = read_host(tree.raw(name="b"))
    [found] = host_faults([read_host(tree.rdma().raw()), bare])
    assert (found.id, found.hosts) == ("rdma-device-missing", ["b"])


@pytest.mark.parametrize("count", range(2, 10))
def test_all_pairs_are_measured_in_linear_rounds(count):
    rounds = rounds_of(count)
    assert len(rounds) <= count
    assert sorted(tuple(sorted(pair)) for pairs in rounds for pair in pairs) == list(
        itertools.combinations(range(count), 2)
    )
    assert all(len({host for pair in pairs for host in pair}) == 2 * len(pairs) for pairs in rounds)


@pytest.mark.parametrize(
    ("is_slow", "summary"),
    [
        (lambda pair: "c" in pair, "Every link to or from c is slow."),
        (lambda pair: pair == ("a", "d"), "The link from a to d is slow."),
        (lambda pair: False, None),
    ],
)
def test_the_slow_host_or_link_is_named(is_slow, summary):
    links = [Link(*pair, 10 if is_slow(pair) else 95, 2, []) for pair in itertools.permutations("abcd", 2)]
    assert [found.summary for found in link_findings(links, [])] == [summary] * bool(summary)


def test_a_link_far_below_its_ports_rate(tree):
    tree.rdma()
    hosts = [read_host(tree.raw(name=name)) for name in "ab"]
    links = [Link(*pair, 5, 2, []) for pair in ("ab", "ba")]
    assert [found.id for found in link_findings(links, hosts)] == ["link-below-rate"]
    [found] = link_findings([Link(*pair, 0.04, 2, []) for pair in ("ab", "ba")], hosts)
    assert found.summary.startswith("No link reaches more than 1% of")


def test_two_faults_with_one_id_are_both_reported(tree, tmp_path):
    raw = tree.card(GPU, ports=[(4, 4)]).card({"class": "0x020000", "vendor": "0x8086"}, now=(4, 4)).raw()
    write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi", hosts=["a"]))
    write_hosts(tmp_path, [raw])
    summaries = [found.summary for found in analyze(tmp_path).findings if found.id == "slow-pcie"]
    assert len(summaries) == 2 and "GPU" in "".join(summaries) and "NIC" in "".join(summaries)


@pytest.mark.parametrize(("state", "fallback"), [("4: ACTIVE", True), ("1: DOWN", None)])
def test_an_active_ports_rate_stands_in_for_link(tree, tmp_path, state, fallback):
    Job(gbit_s=1).write(tmp_path)
    write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi", hosts=["a", "b"]))
    write_hosts(tmp_path, [tree.rdma(state).raw(), tree.raw(name="b")])
    assert analyze(tmp_path).transport.fallback is fallback


def test_an_ethernet_ports_rate_only_tells_whether_the_link_is_full(tree, tmp_path):
    tree.files("sys/class/net/eth0", speed=1000, operstate="up", mtu=1500)
    Job(gbit_s=0.9).write(tmp_path)
    (tmp_path / "job.log").write_text("[a:1] mca: bml: Using tcp btl for send to [[1,1],1] on node b\n")
    write_run(tmp_path, RunRecord(format=1, id="", started="", command=[], launcher="openmpi", hosts=["a", "b"]))
    write_hosts(tmp_path, [tree.raw(), tree.raw(name="b")])
    analysis = analyze(tmp_path)
    assert (analysis.transport.verdict, analysis.transport.fallback) == ("tcp", False)
    assert "a full link" in finding(analysis, "slow-transfer").advice


def test_without_a_launcher_this_host_is_checked_with_no_mpi():
    command = [sys.executable, "-m", "timeline_analyzer", "doctor", "--format", "json"]
    report = json.loads(subprocess.run(command, env={"PATH": "/bin"}, capture_output=True, check=True).stdout)
    assert (len(report["hosts"]), report["links"]) == (1, [])
    assert report["hosts"][0]["cpus"] >= 1


@pytest.mark.parametrize(
    ("start", "built"), [("while time.process_time() < 3: pass", ["mpi"]), ("time.sleep(600)", None)]
)
def test_a_slow_import_of_horovod_is_waited_for_but_a_hung_one_is_not(tmp_path, monkeypatch, start, built):
    (tmp_path / "horovod").mkdir()
    (tmp_path / "horovod/__init__.py").write_text(f"import time\n__version__ = '1'\n{start}\n")
    (tmp_path / "horovod/torch.py").write_text("def mpi_built(): return True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(probe, "_IDLE_IMPORT_S", 1.0)
    assert (probe.horovod_build() or {}).get("built") == built


@pytest.mark.parametrize(
    ("slow_paths", "slow_cpus", "named"),
    [
        (["ab"], "", [("slow-link", ["a", "b"])]),
        (["ab"], "b", []),
        (["ab", "cd"], "b", [("slow-link", ["c", "d"])]),
        (["ab", "cb", "db", "eb"], "b", [("slow-host", ["b"])]),
    ],
)
def test_a_path_that_a_slow_cpu_explains_names_no_sound_host(slow_paths, slow_cpus, named):
    paths = [source + target for source in "abcde" for target in "abcde" if source != target]
    links = [Link(*path, 4 if path in slow_paths else 10, 2, []) for path in paths]
    assert [(found.id, found.hosts) for found in link_findings(links, [], slow_cpus=list(slow_cpus))] == named
