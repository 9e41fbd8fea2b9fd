"""No value that we choose is unsafe, or widens what the user or the site has restricted. The job is a mock of NCCL."""

from pathlib import Path

import pytest

from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.configurations.grid import expand
from timeline_analyzer.experiments.configurations.restrictions import why_unsafe, without_presets
from timeline_analyzer.experiments.configurations.safety import Guard
from timeline_analyzer.experiments.tuning import options
from timeline_analyzer.store.sweep_file import read_sweep_file, shipped_files
from timeline_analyzer.store.sweep_record import Configuration

from .mock_launcher import program

MPIRUN = ["mpirun", "-np", "2", "--bind-to", "none"]
SHIPPED = Path(shipped_files()["nccl"]).parent
LL_ROW = '[[configuration]]\nname = "LL protocol"\nenv = { NCCL_PROTO = "LL" }\n\n'
# It notes the NCCL variables of each run. LL is fastest, and Tree comes second.
JOB = """
env | grep ^NCCL_ >> seen
for rank in 0 1; do
  for text in "NCCL version 2.27.7+cuda12.8" "$ECHO" "Using network ${NETWORK:=IB}" \\
    "Channel 00/0 : $rank[0] -> $((1 - rank))[0] [send] via NET/$NETWORK/0/GDRDMA" \\
    "comm 0x1 rank $rank nranks 2 cudaDev 0 - Init COMPLETE"; do
    echo "gpu$rank:40:49 [0] NCCL INFO $text"
  done
done
rate=$((1000 + RANDOM % 5))
[ "$NCCL_PROTO" = LL ] && rate=$((rate + 500))
[ "$NCCL_ALGO" = allreduce:Tree ] && rate=$((rate + 200))
echo "total images/sec: $rate"
"""


@pytest.fixture
def job(mock_launcher, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    program("job", JOB)


def seen():
    return set(Path("seen").read_text().split())


def settings_of(text):
    pairs = [word.split("=", 1) for word in text.split()]
    return Settings({n: v for n, v in pairs if n.islower()}, {n: v for n, v in pairs if not n.islower()})


def test_no_shipped_file_and_no_tuning_holds_an_unsafe_value():
    shipped = [
        entry.settings for path in SHIPPED.rglob("*.toml") for entry in expand([read_sweep_file(str(path))], [], [])
    ]
    tuned = [settings for family in options.FAMILIES for axis in family.axes for settings in axis]
    assert {settings.env.get("NCCL_PROTO") for settings in shipped + tuned} == {None, "Simple"}
    assert all(why_unsafe(settings_of(f"NCCL_PROTO={value}")) for value in ("LL", "ll128", "^Simple", "Simple,LL"))


@pytest.mark.parametrize(
    ("own", "widening", "within"),
    [
        ("NCCL_ALGO=ring", "NCCL_ALGO=allreduce:Tree", "NCCL_ALGO=Ring"),
        ("NCCL_ALGO=^Tree", "NCCL_ALGO=Tree", "NCCL_ALGO=Ring"),
        ("NCCL_NET_GDR_LEVEL=PHB", "NCCL_NET_GDR_LEVEL=SYS", "NCCL_NET_GDR_LEVEL=LOC"),
        ("NCCL_IB_GDR_LEVEL=0", "NCCL_NET_GDR_LEVEL=PHB", "NCCL_NET_GDR_LEVEL=LOC"),
        ("NCCL_NET_GDR_READ=0", "NCCL_NET_GDR_READ=1", "NCCL_IB_QPS_PER_CONNECTION=4"),
        ("NCCL_MAX_NCHANNELS=4", "NCCL_MIN_NCHANNELS=8", "NCCL_MAX_NCHANNELS=2"),
        ("NCCL_IB_DISABLE=1", "NCCL_IB_DISABLE=0", "NCCL_SOCKET_NTHREADS=2"),
        ("NCCL_IB_HCA=mlx5_0:1", "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1", "NCCL_IB_HCA==mlx5_0:1"),
        ("NCCL_SOCKET_IFNAME=^ib", "NCCL_SOCKET_IFNAME==ib0", "NCCL_SOCKET_IFNAME==eth1"),
        ("UCX_TLS=^cuda_ipc", "UCX_TLS=rc,sm,self,cuda", "UCX_RNDV_THRESH=16384"),
        ("UCX_TLS=tcp", "UCX_TLS=all", "UCX_RNDV_SCHEME=put_zcopy"),
        ("UCX_NET_DEVICES=eth0", "UCX_NET_DEVICES=all", "UCX_NET_DEVICES=eth1"),
        ("UCX_RNDV_SCHEME=get_zcopy", "UCX_RNDV_SCHEME=put_zcopy", "UCX_MAX_RNDV_RAILS=4"),
        ("UCX_RNDV_THRESH=inf", "UCX_RNDV_THRESH=16384", "UCX_MAX_RNDV_RAILS=4"),
        ("UCX_MAX_RNDV_RAILS=2", "UCX_MAX_RNDV_RAILS=4", "UCX_MAX_RNDV_RAILS=1"),
        ("pml=ob1 btl=self,tcp", "pml=ucx", "btl_tcp_links=4"),
        ("btl_tcp_if_exclude=lo,ib0", "btl_tcp_if_include=ib0", "btl_tcp_if_include=eth1"),
    ],
)
def test_a_tuning_stays_within_a_restriction(own, widening, within):
    guard, free = Guard(True, without_presets(settings_of(own))), Guard(True, Settings())
    wide, narrow = (Configuration(name="", settings=settings_of(text)) for text in (widening, within))
    assert f"would lift {own.split()[0]}." in guard.why_withheld(wide)
    assert (guard.why_withheld(narrow), free.why_withheld(wide)) == (None, None)


@pytest.mark.parametrize("preset", ["pml=ob1 btl=^openib", "pml=^ucx btl=^uct,openib,ofi mtl=^ofi"])
def test_what_horovodrun_and_debian_set_for_everyone_is_no_restriction(preset):
    guard = Guard(True, without_presets(settings_of(preset)))
    assert guard.why_withheld(Configuration(name="", settings=settings_of("pml=ucx"))) is None


@pytest.mark.parametrize(
    ("sweep", "own", "name", "expected"),
    [
        ("allreduce_algorithms", "coll=^sm,hcoll", "coll", "^han,hcoll,ucc,sm"),
        ("allreduce_algorithms", "coll=basic,han,tuned,self", "coll", "basic,tuned,self"),
        ("btl_tcp", "btl=^vader", "btl", "self,tcp"),
        ("btl_openib", "btl=self,tcp", "btl", "self,openib"),
    ],
)
def test_a_list_leaves_out_what_the_jobs_own_does(job, cli, sweep, own, name, expected):
    Path(".openmpi").mkdir()
    Path(".openmpi/mca-params.conf").write_text(own)
    program("job", f'echo "$OMPI_MCA_{name}" >> seen; echo total images/sec: 5')
    report = cli("sweep", sweep, "--out=s", "--force", "--runs=4", "--format=json", "--", *MPIRUN, "./job").json
    ran = [row for row in report["configurations"] if row["runs"] and row["name"] != "baseline"]
    assert seen() == {expected} and ran and all(expected in row["command"] for row in ran)


@pytest.mark.parametrize("place", ["command", "shell", "nccl.conf", "NCCL_CONF_FILE", "another host's file"])
def test_a_restriction_holds_wherever_it_stands(job, cli, monkeypatch, place):
    if place == "shell":
        monkeypatch.setenv("NCCL_ALGO", "Ring")
    elif place == "nccl.conf":
        Path(".nccl.conf").write_bytes(b"# Tree hangs here\r\nNCCL_ALGO=Ring\r\n")
    elif place == "NCCL_CONF_FILE":
        Path("site.conf").write_text("NCCL_ALGO=Ring")
        monkeypatch.setenv("NCCL_CONF_FILE", "site.conf")
    elif place == "another host's file":
        monkeypatch.setenv("ECHO", "NCCL_ALGO set by environment to Ring")
    own = ["-x", "NCCL_ALGO=Ring"] if place == "command" else []
    # The budget ends the sweep after its first run, when it has decided what to skip.
    flags = ["--out=s", "--force", "--budget=0.001", "--format=json"]
    report = cli("sweep", "nccl", *flags, "--", *MPIRUN, *own, "./job").json
    withheld = [row["name"] for row in report["configurations"] if "would lift NCCL_ALGO=Ring" in (row["reason"] or "")]
    assert withheld == ["tree (NCCL 2.7 to 2.23)", "tree (NCCL 2.24+)"]


def test_no_run_of_a_tuning_leaves_the_restrictions(job, cli):
    Path(".nccl.conf").write_text("NCCL_ALGO=Ring\nNCCL_NET_GDR_LEVEL=PIX\n")
    own = ["-x", "NCCL_PROTO=simple", "-x", "NCCL_MAX_NCHANNELS=4"]
    assert cli("tune", "--out=t", "--force", "--runs=14", "--repeats=1", "--", *MPIRUN, *own, "./job").code == 0
    tried = {word for word in seen() if not word.startswith("NCCL_DEBUG")}
    assert "NCCL_IB_QPS_PER_CONNECTION=4" in tried
    assert not [word for word in tried if "Tree" in word or "=LL" in word or "GDR_LEVEL" in word or "MIN_" in word]


def test_a_cure_that_would_lift_a_restriction_is_named_and_not_run(job, cli, monkeypatch):
    monkeypatch.setenv("NETWORK", "Socket")
    monkeypatch.setenv("ECHO", "NCCL_IB_DISABLE set by environment to 1.")
    monkeypatch.setenv("NCCL_IB_HCA", "mlx5")  # so RDMA is expected
    command = ["tune", "--out=t", "--runs=4", "--format=json", "--", *MPIRUN, "./job"]
    for _ in range(2):
        [note] = cli(*command).json["notes"]
        assert note.startswith("The cure NCCL_IB_DISABLE=0 is not safe to try: it would lift NCCL_IB_DISABLE=1.")
    assert "NCCL_IB_DISABLE=0" not in seen()


def test_a_value_that_the_user_names_is_run_with_a_warning(job, cli):
    flags = ["--out=s", "--env=NCCL_PROTO=LL", "--repeats=1", "--format=json"]
    result = cli("sweep", *flags, "--", *MPIRUN, "-x", "NCCL_PROTO=simple", "./job")
    assert "NCCL_PROTO=LL" in seen() and "can corrupt data" in result.err and "can corrupt" in result.json["notes"][0]


@pytest.fixture
def as_released(job, cli, monkeypatch):
    """Emulates the releases that tried LL: the row is put back, and the guard is off."""

    def run(*command):
        last_row = '[[configuration]]\nname = "at least 8'
        Path("nccl").write_text((SHIPPED / "nccl.toml").read_text().replace(last_row, LL_ROW + last_row))
        family = options.Family("", lambda _: True, [[settings_of("NCCL_PROTO=LL")], [settings_of("NCCL_ALGO=Ring")]])
        with monkeypatch.context() as released:
            released.setattr(Guard, "why_withheld", lambda *_: None)
            released.setattr(options, "FAMILIES", [family])
            report = cli(*command).json
        Path("nccl").unlink()
        Path("seen").write_text("")
        return report

    return run


def test_a_stored_sweep_resumes_without_ll(as_released, cli):
    command = ["sweep", "nccl", "--out=s", "--repeats=1", "--format=json", "--", *MPIRUN, "./job"]
    assert as_released(*command)["configurations"][0]["name"] == "LL protocol"
    ranked = cli("rank", "s", "--format=json").json
    for path in Path("s/runs").glob("c01*/trial.json"):
        (path.parent / "run.json").unlink()
        path.unlink()
    for report in (ranked, cli(*command).json):
        rows = {row["name"]: row for row in report["configurations"]}
        assert next(iter(rows)) == "tree (NCCL 2.24+)" and "can corrupt data" in rows["LL protocol"]["reason"]
    assert "NCCL_PROTO=Simple" in seen() and "NCCL_PROTO=LL" not in seen()


@pytest.mark.parametrize("verb", [["tune", "--force", "--runs=12"], ["sweep", "nccl", "--runs=24", "--repeats=3"]])
def test_a_stored_pick_of_ll_is_neither_recommended_nor_confirmed(as_released, cli, verb):
    command = [*verb, "--out=s", "--format=json", "--", *MPIRUN, "./job"]
    assert "LL" in as_released(*command)["recommended"]
    assert cli("rank", "s", "--format=json").json["recommended"] == "baseline"
    assert "can corrupt data" in " ".join(cli("rank", "s").out.split())
    for path in Path("s/runs").glob("c*-r0[123]/trial.json"):
        (path.parent / "run.json").unlink()
        path.unlink()
    report = cli(*command).json
    assert "LL" not in report["recommended"] and "NCCL_PROTO=LL" not in seen()
