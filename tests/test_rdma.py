"""Faults on real verbs. Each is named with its host, and following the advice brings the job onto RDMA."""

import json
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.configurations.grid import expand
from timeline_analyzer.host_state.samples import read_samples
from timeline_analyzer.store.sweep_file import read_sweep_file

from .rdma_hosts import BUILT, NAMES, booted
from .real_hosts import JOBS, STACK, TOOL, further, need, need_horovod, wait_until
from .synthetic import alarms, finding

pytestmark = [pytest.mark.rdma, pytest.mark.timeout(1800)]

# The job sends 12 MiB from each host, and an RDMA packet holds 4 KiB at most.
JOB_PACKETS = 12 * 256
STOCK = Settings()
OPENIB = Settings({"pml": "ob1", "btl": "openib,tcp,vader,self"})
ALLOWED = OPENIB | Settings({"btl_openib_allow_ib": "1"})
# Without the last two, Open MPI stops where UCX has only TCP.
UCX = Settings({"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"})
INFINIBAND, RDMACM = ["as-infiniband"], ["with-rdmacm"]


@pytest.fixture(scope="module")
def both_guests():
    need_horovod()
    need(os.geteuid() == 0 and (BUILT / "ready").exists(), "the guests are not built (tools/setup-stack rdma)")
    with booted() as guests:
        yield guests


@pytest.fixture
def guests(both_guests, monkeypatch):
    folder = Path(tempfile.mkdtemp(dir=both_guests.shared))
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    return both_guests


def wrapped(guests, name, settings, user="root", flags=()):
    """The analysis, and the RDMA packets that node-a really sent."""
    before = guests.rdma_packets()
    guests.tool("run", "--no-timeline", "--out", name, *flags, "--", *guests.job(settings), user=user)
    return analyze(name), guests.rdma_packets() - before


def fallback_of(guests, settings, user="root"):
    analysis, packets = wrapped(guests, "faulty", settings, user)
    assert packets < JOB_PACKETS / 10
    assert (analysis.transport.verdict, analysis.transport.basis) == ("tcp", "counters"), analysis.transport
    assert alarms(analysis) == ["tcp-fallback"]
    return analysis.findings[0]


def assert_runs_on_rdma(guests, settings):
    analysis, packets = wrapped(guests, "cured", settings)
    assert packets >= JOB_PACKETS and analysis.throughput
    assert (analysis.transport.verdict, analysis.transport.basis) == ("rdma", "counters"), analysis.transport
    assert {entry.name for entry in analysis.transport.traffic if entry.in_use} == {"rxe0:1"}
    assert alarms(analysis) == []


def assert_sends_by_rdma(guests, settings, user="root"):
    """The bare job, by the port's own counter. A wrapped one takes three more launches, which are slow here."""
    before = guests.rdma_packets()
    env = guests.env | {"RDMA_HOSTS_USER": user}
    done = subprocess.run(guests.job(settings), env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert guests.rdma_packets() - before >= JOB_PACKETS


WRONG_SETTINGS = {
    "debians-file": ([], STOCK, "mpi-rdma-off", "openmpi-mca-params.conf"),
    "roce-without-rdmacm": ([], OPENIB, "no-connection-scheme", "rdmacm"),
    "roce-with-threads": (RDMACM, OPENIB, "no-connection-scheme", "rdmacm"),
    "openib-not-allowed": (INFINIBAND, OPENIB, "openib-not-allowed", "allow openib"),
    "bad-queues": (
        INFINIBAND,
        ALLOWED | Settings({"btl_openib_receive_queues": "P,128,32,64:S,65536,256"}),
        "queues-rejected",
        "The value below works",
    ),
    "ucx-on-tcp": ([], UCX | Settings(env={"UCX_TLS": "tcp,self"}), "ucx-restricted", "UCX_TLS"),
}
# One of each way onto RDMA: UCX, openib on RoCE, and openib on InfiniBand.
WRAPPED_AFTER_THE_CURE = ("debians-file", "roce-with-threads", "openib-not-allowed")


@pytest.mark.parametrize("case", [further(case) if case == "roce-without-rdmacm" else case for case in WRONG_SETTINGS])
def test_a_pasted_cure(guests, case):
    set_up, settings, cause, words = WRONG_SETTINGS[case]
    guests.set_faults(set_up, set_up)
    found = fallback_of(guests, settings)
    assert found.cause == cause and words in " ".join([found.summary, found.advice, *found.evidence])
    check = assert_runs_on_rdma if case in WRAPPED_AFTER_THE_CURE else assert_sends_by_rdma
    check(guests, settings | found.settings)


@dataclass(frozen=True)
class HostFault:
    causes: tuple
    told: str  # words of the advice
    mend: str  # what those words mean on a guest
    user: str = "root"


LIBRARIES = "/usr/lib/x86_64-linux-gnu"
HOST_FAULTS = {
    "port-down": HostFault(("port-down", "rdma-port-down"), "Bring the port up", "ip link set eth1 up"),
    "no-device": HostFault(
        ("no-device",), "the same RDMA device", "rdma link add rxe0 type rxe netdev eth1; chmod 666 /dev/infiniband/*"
    ),
    "no-dev-files": HostFault(("rdma-device-closed",), "pass the devices in", "mv /dev/{.hidden-,}infiniband"),
    "dev-files-closed": HostFault(("rdma-device-closed",), "read and write", "chmod 666 /dev/infiniband/*", "mpi"),
    "no-provider": HostFault(
        ("libibverbs-missing",), "ibverbs-providers", f"mv {LIBRARIES}/libibverbs/{{.hidden-,}}librxe-rdmav34.so"
    ),
    "no-libibverbs": HostFault(("libibverbs-missing",), "libibverbs1", f"mv {LIBRARIES}/{{.hidden-,}}libibverbs.so.1"),
    "memlock=64": HostFault(("memlock",), "memlock unlimited", "guest-fault memlock=unlimited", "mpi"),
}
# Under UCX, these have tests of their own below: of `tune`, of `doctor`, and of the hang.
ONLY_OPENIB = ("no-device", "no-provider", "memlock=64")
CASES = [(name, "openib") for name in HOST_FAULTS if name != "dev-files-closed"]
CASES += [further("dev-files-closed", "openib"), ("port-down", "ucx")]
CASES += [further(name, "ucx") for name in HOST_FAULTS if name not in (*ONLY_OPENIB, "port-down")]


@pytest.mark.parametrize(("name", "library"), CASES)
def test_a_host_that_is_mended_as_told(guests, name, library):
    fault = HOST_FAULTS[name]
    set_up, settings = (INFINIBAND, ALLOWED) if library == "openib" else ([], UCX)
    if name == "port-down":  # UCX would try TCP on the dead interface, and hang
        settings |= Settings(env={"UCX_NET_DEVICES": "rxe0:1,eth0"})
    if name == "no-libibverbs" and library == "openib":  # a list that names openib would stop the job
        settings |= Settings({"btl": "^uct,ofi"})
    broken = NAMES if name.startswith("memlock") else NAMES[1:]  # with a low limit on one host, the job would die
    guests.set_faults(*([*set_up, name] if host in broken else set_up for host in NAMES))
    found = fallback_of(guests, settings, fault.user)
    assert found.cause in fault.causes and fault.told in found.advice
    assert found.hosts == list(broken) and f"on {', '.join(broken)}" in found.summary
    for host in found.hosts:
        guests.kit("run", host, f"PATH=$PATH:/usr/sbin; {fault.mend}")
    assert_sends_by_rdma(guests, settings, fault.user)


def test_under_a_low_memlock_limit_ucx_hangs_and_the_host_is_named(guests):
    guests.set_faults(on_b=["memlock=64"])
    # The rank is ended once it has logged the error a few times.
    until_error = '"$@" 2>&1 | { grep -m 3 "max locked memory" && pkill -KILL -P $$; }'
    job = [*guests.mpirun(UCX), "sh", "-c", until_error, "sh", guests.python, JOBS / "allreduce.py"]
    guests.tool("run", "--no-timeline", "--out", "run", "--", *job, user="mpi")
    found = finding(analyze("run"), "memlock-limit")
    assert (found.severity, found.hosts) == ("critical", ["node-b"])
    guests.kit("fault", "node-b", "memlock=unlimited")
    assert_sends_by_rdma(guests, UCX, "mpi")


def test_the_counters_decide_when_the_log_is_silent(guests):
    guests.set_faults()
    job = [*guests.mpirun(UCX), "sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh", guests.python, JOBS / "allreduce.py"]
    guests.tool("run", "--no-timeline", "--out", "run", "--", *job)
    assert Path("run/job.log").read_text() == ""
    assert (analyze("run").transport.verdict, analyze("run").transport.basis) == ("rdma", "counters")


def sweep(guests, name, baseline):
    report = guests.report("sweep", name, "--out", "s", "--repeats", "1", "--", *guests.job(baseline))
    return {row["name"]: row for row in report["configurations"]}


def transports(rows):
    return {name: row["transport"] if row["status"] == "ok" else row["status"] for name, row in rows.items()}


def test_the_openib_sweep_on_roce(guests):
    guests.set_faults(RDMACM, RDMACM)
    rows = sweep(guests, "btl_openib", STOCK)
    assert rows.pop("baseline")["fallback"] and "type P" in rows.pop("openib, shared queues only")["reason"]
    assert set(transports(rows).values()) == {"rdma"} and len(rows) == 6


def test_the_openib_sweep_says_first_that_debians_build_cannot_connect_on_roce(guests):
    guests.set_faults()
    done = guests.tool("sweep", "btl_openib", "--out", "s", "--format", "json", "--", *guests.job(STOCK))
    assert "skipping 7 configurations: on RoCE openib needs rdmacm" in done.stderr
    assert [path.name for path in Path("s/runs").iterdir()] == ["c000-diagnosed"]
    assert json.loads(done.stdout)["configurations"][0]["value"] > 0


@pytest.mark.further
def test_the_ucx_sweep(guests):
    guests.set_faults()
    found = transports(sweep(guests, "ucx", Settings({"pml": "ucx"})))
    assert {name for name in found if found[name] != "rdma"} == {"ucx", "ucx, dc", "ucx, 1 rail", "ucx, 4 rails"}
    assert set(found.values()) == {"rdma", "skipped"}


@pytest.mark.further
def test_the_sweep_of_rdma_against_tcp(guests):
    guests.set_faults(INFINIBAND, INFINIBAND)
    assert transports(sweep(guests, "rdma_vs_tcp", ALLOWED)) == {
        **dict.fromkeys(["baseline", "MPI on RDMA, by UCX", "MPI on RDMA, by openib"], "rdma"),
        **dict.fromkeys(["NCCL on RDMA", "NCCL on TCP"], "skipped"),
        "MPI on TCP": "tcp",
    }


def test_a_failed_trial_gives_its_cause(guests):
    guests.set_faults()
    flags = ["--mca", "pml=ob1", "--mca", "btl=self,openib", "--force", "--repeats", "1"]
    loses_no_message = Settings({"orte_base_help_aggregate": "0"})
    report = guests.report("sweep", "--out", "s", *flags, "--", *guests.job(loses_no_message))
    assert "openib has no way to connect" in report["configurations"][1]["reason"]


@pytest.mark.parametrize(("faults", "causes"), [([], []), (["no-provider"], ["libibverbs-missing"])])
def test_doctor(guests, faults, causes):
    guests.set_faults(on_b=faults)
    report = guests.report("doctor", "--timeout", "900", "--", *guests.job(UCX))
    fallbacks = [found for found in report["findings"] if found["severity"] == "critical"]
    assert [(found["cause"], found["hosts"]) for found in fallbacks] == [(cause, ["node-b"]) for cause in causes]
    assert report["transport"]["verdict"] == ("tcp" if faults else "rdma")
    assert {rate["name"] for rate in report["interfaces"] if rate["gbit_s"]} == {"eth0", "eth1"}
    assert "hvd-timeline doctor" not in json.dumps(report)


def test_horovod_runs_on_roce_with_the_openib_sweeps_settings_and_its_timeline_is_fetched_by_ssh(guests):
    guests.set_faults(RDMACM, RDMACM)
    settings = expand([read_sweep_file("btl_openib")], [], [])[1].settings
    job = [*guests.mpirun(settings, order=NAMES[::-1]), STACK / "python", JOBS / "allreduce_horovod.py"]
    done = guests.tool("run", "--out", "run", "--", *job, is_sampled=True)
    analysis = analyze("run")
    assert done.returncode == 0 and analysis.steps.bytes == 1_000_000, done.stderr
    assert (analysis.transport.verdict, analysis.transport.basis) == ("rdma", "counters")
    assert set(read_samples([Path("run/samples.jsonl")]).host_of_rank.values()) == set(NAMES)
    # A guest also sees this machine's /tmp, where another run may have left its folder.
    scratch = Path(json.loads(Path("run/run.json").read_text())["added"]["env"]["HOROVOD_TIMELINE"]).parent
    assert scratch.name.startswith("hvd-timeline-")
    assert scratch.name not in guests.kit("run", "node-b", f"ls {scratch.parent}").split()


def test_ctrl_c_ends_the_ranks_over_real_ssh(guests):
    """Here the wrapper itself runs on node-a. Its ranks ignore the launcher's signal."""
    guests.set_faults()
    ranks = ["sh", "-c", 'trap "" TERM INT; touch up-$(hostname); exec sleep 987']
    wrapper = shlex.join([TOOL, "run", "--no-timeline", "--out", "run", "--", *guests.mpirun(STOCK), *ranks])
    in_background = f"env --default-signal=INT {wrapper} &"  # a shell would make it ignore Ctrl-C
    script = f"cd {shlex.quote(os.getcwd())}; {in_background} echo $! >pid; wait $!; echo $? >status"
    guests.kit("run", "node-a", f"setsid --fork bash -c {shlex.quote(script)} </dev/null >/dev/null 2>&1")
    wait_until(lambda: all(Path(f"up-{name}").exists() for name in NAMES), limit_s=900)
    guests.kit("run", "node-a", f"kill -INT {Path('pid').read_text()}")
    wait_until(lambda: Path("status").exists() and Path("status").read_text(), limit_s=900)
    assert Path("status").read_text() == "130\n"
    assert [guests.kit("run", name, "pgrep -cxf 'sleep 987' || true") for name in NAMES] == ["0\n", "0\n"]


def test_tune_turns_debians_fallback_into_rdma_and_says_what_it_measured(guests):
    guests.set_faults()
    report = guests.report("tune", "--out", "t", "--runs", "7", "--", *guests.job(STOCK))
    tuning = report["tuning"]
    before, after = (
        (tuning[name]["verdict"], tuning[name]["basis"]) for name in ("transport_before", "transport_after")
    )
    assert (before, after) == (("tcp", "counters"), ("rdma", "counters"))
    pick = next(row for row in report["configurations"] if row["name"] == tuning["pick"])
    packets = guests.rdma_packets()
    subprocess.run(pick["command"], shell=True, env=guests.env, stdin=subprocess.DEVNULL, check=True)
    assert guests.rdma_packets() - packets >= JOB_PACKETS
    # Emulated RDMA is not faster, so the report must follow the figures.
    text = " ".join(guests.tool("rank", "t").stdout.split())
    assert f"{'slower' if pick['change'] < 0 else 'fast'}" in text and pick["command"] in text
    assert (tuning["command"] is not None) == (pick["change_interval"][0] > 0)


def test_tune_spends_nothing_on_a_host_without_a_device(guests):
    guests.set_faults(on_b=["no-device"])
    done = guests.tool("tune", "--out", "t", "--", *guests.job(UCX))
    assert "no option can cure this" in done.stderr and "node-b" in done.stderr
    assert len(list(Path("t/runs").iterdir())) == 1
