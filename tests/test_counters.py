"""The counters' verdict, and the ports and interfaces in use. The sysfs trees and traffic are synthetic."""

import subprocess
import sys

import pytest

from timeline_analyzer import InputError, analyze
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.host_state.probe_output import ProbeOutput
from timeline_analyzer.payloads import probe
from timeline_analyzer.store.run import RunRecord, write_hosts, write_run

from .synthetic import MB, Job, alarms, finding
from .test_host_checks import Tree
from .test_logs import IB, MPI_TCP, mpi, nccl, sockets

JOB_BYTES = 14 * 24 * MB  # of the synthetic job
SECONDS = 10


class Host(Tree):
    """Its counters hold what has been sent so far. Each kind of card counts in its driver's way."""

    def __init__(self, root, card, ports=1, speeds=None):
        super().__init__(root)
        self.card_kind, self.ports, self.speeds = card, ports, speeds or {"eth0": 25_000}
        self.files("dev/infiniband", uverbs0="")
        self.output = ProbeOutput()

    def count(self, uptime_s, rdma=0, tcp=0, received_only=0, on="eth0", ports_used=1):
        """`on` may be `card`: the RDMA card's own interface."""
        self.files("proc", uptime=f"{uptime_s} 0")
        self.files("proc/net", snmp=f"Tcp: InSegs OutSegs\nTcp: {(tcp + received_only) // 1400} {tcp // 1400}")
        on_card = tcp * (on == "card")
        sent = {name: tcp * (on == name) for name in self.speeds}
        if self.card_kind:
            sent["card"] = on_card + rdma * (self.card_kind == "roce-counted-twice")
        for name, count in sent.items():
            received = count + received_only * (name == on)
            self.files(f"sys/class/net/{name}", operstate="up", mtu=1500, speed=self.speeds.get(name, -1))
            self.files(f"sys/class/net/{name}/statistics", tx_bytes=count, rx_bytes=received)
        for number in range(self.ports * bool(self.card_kind)):
            self._port(number, rdma // ports_used * (number < ports_used), on_card * (number == 0))
        flag = "--quick" if uptime_s else "--counters"
        command = [sys.executable, "-I", "-S", probe.__file__, flag, "--root", self.root]
        self.output.take(subprocess.run(command, capture_output=True, text=True, check=True).stdout)

    def _port(self, number, rdma, tcp):
        if self.card_kind == "slingshot":
            device, both = f"sys/class/cxi/cxi{number}/device", f"{rdma + tcp}@1700000000.5"
            self.files(f"{device}/telemetry", hni_sts_tx_ok_octets=both, hni_sts_rx_ok_octets=both)
            self.files(f"{device}/net", card="")
            return
        device = f"sys/class/infiniband/mlx5_{number}"
        layer = {"infiniband": "InfiniBand", "efa": "Unspecified"}.get(self.card_kind, "Ethernet")
        self.files(f"{device}/ports/1", state="4: ACTIVE", rate="100 Gb/sec", link_layer=layer)
        self.files(f"{device}/device/net", **{"card": ""} if number == 0 and self.card_kind != "efa" else {})
        if self.card_kind == "efa":
            self.files(f"{device}/ports/1/hw_counters", tx_bytes=rdma, rx_bytes=rdma)
        elif self.card_kind != "uncounted":
            words = (rdma + round(1.04 * tcp) * (self.card_kind == "infiniband")) // 4
            self.files(f"{device}/ports/1/counters", port_xmit_data=words, port_rcv_data=words)


@pytest.fixture
def run(tmp_path):
    def analyse(card, log="", job=None, ports=1, speeds=None, env=None, launcher="openmpi", change=None, **traffic):
        host = Host(tmp_path / "root", card, ports, speeds)
        host.count(0)
        host.count(SECONDS, **traffic)
        [raw] = host.output.hosts_with_counters()
        raw |= {"libibverbs": True, "memlock_bytes": -1}
        hosts = [raw | {"name": name} for name in ("gpu1", "gpu2")]
        if change:
            change(hosts)
        folder = tmp_path / "run"
        folder.mkdir()
        (folder / "job.log").write_text(log)
        if job:
            job.write(folder)
        known = {"launcher": launcher, "hosts": ["gpu1", "gpu2"], "ranks": 16, "settings": Settings(env=env or {})}
        known["versions"] = {"launcher": "mpirun (Open MPI) 4.1.4" * (launcher == "openmpi")}
        write_run(folder, RunRecord(format=1, id="", started="", command=[], **known))
        write_hosts(folder, hosts)
        return analyze(folder)

    return analyse


def verdict(analysis):
    return analysis.transport.verdict, analysis.transport.basis


@pytest.mark.parametrize("job", [Job(style="nccl"), None], ids=["timeline", "no-timeline"])
@pytest.mark.parametrize("card", ["infiniband", "roce", "roce-counted-twice", "efa", "slingshot"])
def test_rdma_is_proved_with_no_log(run, card, job):
    analysis = run(card, job=job, rdma=JOB_BYTES, tcp=MB)
    assert (*verdict(analysis), alarms(analysis)) == ("rdma", "counters", [])


@pytest.mark.parametrize("job", [Job(style="nccl"), None], ids=["timeline", "no-timeline"])
@pytest.mark.parametrize("card", ["infiniband", "roce", "slingshot"])
def test_tcp_on_the_rdma_cards_own_interface_is_a_fallback(run, card, job):
    analysis = run(card, job=job, tcp=JOB_BYTES, on="card")
    assert (*verdict(analysis), alarms(analysis)) == ("tcp", "counters", ["tcp-fallback"])
    assert {entry.name for entry in analysis.transport.traffic if entry.in_use} == {"card"}


def test_reading_a_data_set_over_tcp_hides_nothing(run):
    assert verdict(run("infiniband", job=Job(), rdma=JOB_BYTES, received_only=50 * JOB_BYTES)) == ("rdma", "counters")


def test_the_counters_overrule_the_log(run):
    analysis = run("infiniband", nccl(*IB), Job(style="nccl"), tcp=JOB_BYTES)
    assert verdict(analysis) == ("tcp", "counters") and "overrule the log" in analysis.transport.evidence[-1]


@pytest.mark.parametrize(
    ("card", "job", "traffic", "doubt"),
    [
        ("infiniband", Job(), {"rdma": 90 * JOB_BYTES, "tcp": JOB_BYTES}, "either could be the job's"),
        ("infiniband", None, {"rdma": 90 * JOB_BYTES, "tcp": JOB_BYTES}, "either could be the job's"),
        ("infiniband", None, {"rdma": JOB_BYTES, "tcp": MB}, "another job's traffic"),
        ("uncounted", Job(), {"tcp": JOB_BYTES}, "an unknown amount by RDMA"),
        ("infiniband", Job(), {"rdma": JOB_BYTES // 10}, "too little for the job's 336 MB"),
        (None, None, {"tcp": 5 * MB, "received_only": 500 * MB}, "either could be"),
    ],
    ids=["shared-card", "shared-card-no-timeline", "job-died-early", "no-counter", "too-little", "only-input"],
)
def test_where_the_counters_cannot_decide_they_say_so_and_the_log_stands(run, card, job, traffic, doubt):
    analysis = run(card, MPI_TCP, job, **traffic)
    assert verdict(analysis) == ("tcp", "log") and doubt in analysis.transport.counters_doubt


def test_a_host_that_was_not_read_leaves_it_open(run):
    analysis = run("roce", job=Job(), rdma=JOB_BYTES, change=lambda hosts: hosts[1].update(counters=None))
    assert verdict(analysis) == ("unknown", "none") and "only on gpu1" in analysis.transport.counters_doubt


def test_damaged_counters_are_an_error_that_names_the_file(run):
    with pytest.raises(InputError, match=r"hosts\.json is damaged"):
        run("roce", change=lambda hosts: hosts[1].update(counters=[{"boot": 1}]))


@pytest.mark.parametrize(
    ("card", "settings", "cause"),
    [
        ("roce", ["btl=openib,tcp,self"], "no-connection-scheme"),
        ("infiniband", ["btl=openib,tcp,self"], "openib-not-allowed"),
        ("infiniband", ["btl=openib,tcp,self", "btl_openib_receive_queues=P,128,32,64"], "queues-rejected"),
        ("infiniband", [], "ucx-not-chosen"),
    ],
)
def test_the_settings_and_the_ports_name_the_cause_where_mpirun_lost_its_message(run, card, settings, cause):
    log = MPI_TCP + mpi(*(f"{setting} (environment)" for setting in settings))
    assert finding(run(card, log, tcp=JOB_BYTES), "tcp-fallback").cause == cause


def test_one_port_of_eight(run, tmp_path):
    sizes = (800 * MB, 200 * MB, 400 * MB)
    slow, twin = (Job(style="nccl", ranks=16, sizes=sizes, gbit_s=rate) for rate in (45, 8 * 45))
    analysis = run("infiniband", nccl(*IB), slow, ports=8, env={"NCCL_IB_HCA": "mlx5_0"}, rdma=14 * sum(sizes))
    found = analysis.findings[0]
    assert (found.id, found.hosts, found.settings.env["NCCL_IB_HCA"].count("mlx5")) == (
        "idle-ports",
        ["gpu1", "gpu2"],
        8,
    )
    true_ms = analysis.steps.mean_ms - analyze(twin.write(tmp_path)).steps.mean_ms
    assert found.cost_ms_per_step == pytest.approx(true_ms, rel=0.1)
    assert "no option will help" not in finding(analysis, "slow-transfer").advice


def test_all_ports_in_use_are_no_finding(run):
    analysis = run("infiniband", job=Job(style="nccl"), ports=8, rdma=JOB_BYTES, ports_used=8)
    assert "idle-ports" not in [found.id for found in analysis.findings]


@pytest.mark.parametrize(
    ("log", "style", "launcher", "spelt"),
    [
        (MPI_TCP, "mpi", "openmpi", "--mca btl_tcp_if_include eth1"),
        (nccl(*sockets()), "nccl", "openmpi", "-x NCCL_SOCKET_IFNAME==eth1"),
        (nccl(*sockets()), "nccl", "horovodrun", "horovodrun --network-interface eth1 ..."),
        ("", "gloo", "horovodrun", "horovodrun --network-interface eth1 ..."),
        ("", "mpi", "hydra", "-genv UCX_NET_DEVICES eth1"),
    ],
)
def test_an_idle_faster_interface(run, cli, tmp_path, log, style, launcher, spelt):
    speeds, job = {"eth0": 1_000, "eth1": 25_000}, Job(style=style, gbit_s=0.5)
    analysis = run(None, log, job, speeds=speeds, launcher=launcher, tcp=JOB_BYTES)
    assert (analysis.findings[0].id, analysis.findings[0].severity) == ("faster-interface", "critical")
    assert spelt in cli("analyze", tmp_path / "run").out


def test_a_job_on_the_fastest_interface_is_not_sent_elsewhere(run):
    speeds = {"eth0": 25_000, "eth1": 1_000, "eth2": 25_000}
    analysis = run(None, MPI_TCP, Job(gbit_s=2), speeds=speeds, tcp=JOB_BYTES)
    assert "faster-interface" not in [found.id for found in analysis.findings]
