"""What a sweep would try, what it refuses, and what it skips. No job runs here."""

import pytest

from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.configurations.grid import expand
from timeline_analyzer.experiments.configurations.relevance import skip_reasons
from timeline_analyzer.experiments.configurations.situation import Situation
from timeline_analyzer.host_state.facts import RdmaPort
from timeline_analyzer.options.receive_queues import queue_problems
from timeline_analyzer.store.sweep_file import read_sweep_file, shipped_files

JOB = ("--dry-run", "--", "mpirun", "-np", "2", "-H", "a,b", "python", "train.py")
QUEUES = "btl_openib_receive_queues=P,128,32:P,2048,32:P,65536,32"


def test_flags_span_a_grid_and_values_are_never_split():
    found = expand([], [QUEUES, "pml=ob1"], ["A=1", "A=x=y", "A=1"])
    queues = {"btl_openib_receive_queues": "P,128,32:P,2048,32:P,65536,32", "pml": "ob1"}
    assert [entry.settings for entry in found] == [
        Settings(),
        Settings(queues, {"A": "1"}),
        Settings(queues, {"A": "x=y"}),
    ]


@pytest.mark.parametrize("name", shipped_files())
def test_every_shipped_file_passes_a_dry_run(cli, name):
    result = cli("sweep", name, *JOB)
    assert result.code == 0 and "warning" not in result.err
    assert result.out.startswith("# baseline\nmpirun -np 2 -H a,b python train.py\n") and result.out.count("# ") > 4


def test_the_openib_file_has_a_trial_with_only_the_switch():
    switch = {"pml": "ob1", "btl": "self,vader,openib", "btl_openib_allow_ib": "1"}
    _, first, *others = expand([read_sweep_file("btl_openib")], [], [])
    assert first.settings.mca.keys() - switch.keys() == {"btl_openib_receive_queues"}
    assert all(switch.items() < entry.settings.mca.items() for entry in (first, *others))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "nothing to try"),
        (["--mca", "pml"], "NAME=VALUE"),
        (["--mca", "btl_tcp_if_inclde=eth0"], "nearest known name is btl_tcp_if_include"),
        (["--env", "OMPI_MCA_btl_tcp_if_inclde=eth0"], "nearest known name is btl_tcp_if_include"),
        (["--mca", "btl=self,opnib"], "nearest known name is openib"),
        (["--mca", "btl_openib_receive_queues=P,2048,32:P,128,32", "--force"], "must ascend"),
        (["--mca", "btl_tcp_sndbuf=lots"], "whole number"),
        (["--env", "NCCL_ALGO=Rng"], "none of Ring"),
        (["--env", "HOROVOD_FUSION_THRESHOLD=64M"], "read as 64"),
        (["--env", "A B=1"], "not a name"),
        (["--env", "HOROVOD_TIMELINE=x"], "cannot be swept"),
        (["--env", "A=1", "--metric", "(a)(b)"], "exactly one group"),
        (["--env", "A=1", "--lower-is-better"], "needs --metric"),
        (["--env", "A=1", "--repeats", "0"], "whole number"),
        (["nosuch.toml"], "The shipped sweeps are"),
        ([f"--env=V{name}={value}" for name in range(40) for value in range(10)], "over the limit of 10,000"),
    ],
)
def test_refusals(cli, flags, cause):
    result = cli("sweep", *flags, *JOB)
    assert (result.code, result.out) == (2, "") and cause in result.err


@pytest.mark.parametrize(
    ("flags", "warned"),
    [
        (["--env", "NCCL_ALGOS=1"], True),
        (["--mca", "btl_new_thing=1", "--force"], True),
        (["--env", "MINE=1"], False),
        (["--env", "NCCL_IGNORE_DISABLED_P2P=1", "--env", "NCCL_P2P_LEVEL=NVB"], False),
    ],
)
def test_unknown_names_that_are_let_through(cli, flags, warned):
    result = cli("sweep", *flags, *JOB)
    assert (result.code, "warning" in result.err) == (0, warned)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid.env]\nA = []", "empty list"),
        ("[gird.env]\nA = [1]", "unknown field `gird`"),
        ("[grid.env\n", "line 1"),
        ("[[configuration]]\nenv = {A = 1}", "missing required field `name`"),
        ("format = 2\nnew = 1", "newer hvd-timeline"),
    ],
)
def test_a_bad_sweep_file(cli, tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    result = cli("sweep", tmp_path / "s.toml", *JOB)
    assert result.code == 2 and cause in result.err


@pytest.mark.parametrize(
    ("queues", "beside", "problem"),
    [
        ("P,128,32:P,2048,32:P,12288,32:P,131072,32", {}, None),
        ("S,128,256,192,128:S,2048,1024,1008,64:S,65536,1024,1008,64", {}, None),
        ("X,128,256", {}, "compiled out"),
        ("p,128,32", {}, "upper case"),
        ("P,128", {}, "needs 2 to 5"),
        ("P,128,32:", {}, "must start with"),
        ("P,64k,32", {}, "plain decimal"),
        ("P,128,32,32", {}, "low watermark"),
        ("P,128,32,16,0", {}, "credit window"),
        ("S,128,32,16,4,64", {}, "initial number"),
        ("P,128,32:P,2048,32", {"btl_openib_max_send_size": "64k"}, "is below"),
        ("S,65536,32", {"btl_openib_cpc_include": "rdmacm"}, "type P"),
        ("P,65536,256", {"btl_openib_free_list_max": "100"}, "exceed btl_openib_free_list_max"),
    ],
)
def test_receive_queues(queues, beside, problem):
    assert [problem in text for text in queue_problems(queues, beside)] == [True] * bool(problem)


ON_OPENIB = {"verdict": "rdma", "carrier": "mpi", "pml": "ob1", "open_mpi": 4}
ON_NCCL = {"carrier": "nccl", "uses_nccl": True}
ONE_PORT = {"ports": [RdmaPort("rxe0:1", "ACTIVE", 2.5, "Ethernet")]}
ON_ROCE = {"on_roce": True, "has_rdmacm": True, "uses_horovod": True, "verdict": "tcp", **ONE_PORT}
ON_SOCKETS = {**ON_NCCL, "verdict": "tcp", "nccl_networks": frozenset({"Socket"})}
OPENIB, RULES = ["pml=ob1", "btl=self,openib"], "coll_tuned_use_dynamic_rules=1"
RING = "coll_tuned_allreduce_algorithm=ring"


@pytest.mark.parametrize(
    ("situation", "mca", "env", "reason"),
    [
        ({}, [QUEUES], [], None),
        ({"open_mpi": 5}, [QUEUES], [], "Open MPI 5 has no openib"),
        ({**ON_NCCL, "fabric_without_verbs": "EFA"}, [], ["NCCL_NET=IB"], "would stop the job"),
        ({"pml": "ucx"}, [QUEUES], [], "under the ucx PML"),
        ({"pml": "ucx"}, [QUEUES, "pml=ob1", "btl=self,openib"], [], None),
        ({"verdict": "tcp", "host_without_rdma": "b"}, [QUEUES], [], "no RDMA device on b"),
        ({"verdict": "unknown", "open_mpi": 5, **ON_NCCL}, [QUEUES], [], None),
        (ON_NCCL, [QUEUES], [], "NCCL carries the gradients"),
        (ON_NCCL, [QUEUES], ["HOROVOD_HIERARCHICAL_ALLREDUCE=1"], None),
        (ON_NCCL, [], ["NCCL_SOCKET_NTHREADS=4"], "NCCL uses RDMA"),
        (ON_NCCL, [], ["NCCL_SOCKET_NTHREADS=4", "NCCL_IB_DISABLE=1"], None),
        ({}, [], ["NCCL_ALGO=Ring"], "does not use NCCL"),
        ({}, [RING], [], "needs coll_tuned_use_dynamic_rules=1"),
        ({}, [RING, "coll_tuned_use_dynamic_rules=1"], [], None),
        ({"settings": Settings({"coll_tuned_use_dynamic_rules": "true"})}, [RING], [], None),
        ({"settings": Settings({"pml": "ob1"})}, ["pml=ob1"], [], "already has these settings"),
        ({"settings": Settings({"btl": "^uct,openib,ofi"})}, [QUEUES], [], "leaves openib out"),
        ({"verdict": "tcp", "btls": {"tcp"}}, ["pml=ob1", "btl=self,vader,tcp"], [], "uses the TCP BTL already"),
        ({**ON_ROCE, "has_rdmacm": False}, OPENIB, [], "built without it"),
        (ON_ROCE, OPENIB, ["HOROVOD_MPI_THREADS_DISABLE=1"], "type P"),
        (ON_ROCE, [*OPENIB, QUEUES], [], "needs HOROVOD_MPI_THREADS_DISABLE=1"),
        (ON_ROCE, [*OPENIB, QUEUES], ["HOROVOD_MPI_THREADS_DISABLE=1"], None),
        (ON_NCCL, ["btl_tcp_if_include=ib0"], [], None),
        ({}, [], ["UCX_RNDV_THRESH=1"], "nothing else in the job uses UCX"),
        ({"uses_ucx": True}, [], ["UCX_RNDV_THRESH=1"], None),
        ({**ON_NCCL, "nccl_networks": frozenset({"UCX"})}, [], ["UCX_RNDV_THRESH=1"], None),
        ({"pml": "ucx", **ONE_PORT}, [], ["UCX_TLS=dc,self"], "needs an mlx5 card"),
        ({"pml": "ucx", **ONE_PORT}, [], ["UCX_MAX_RNDV_RAILS=4"], "one rail"),
        ({"open_mpi": 5, "ranks_share_hosts": True, "settings": Settings({RULES[:-2]: "1"})}, [RING], [], "han makes"),
        ({"open_mpi": 5, "ranks_share_hosts": True}, [RING, RULES, "coll=^han"], [], None),
        ({**ON_NCCL, "verdict": "single-host"}, [], ["NCCL_IB_DISABLE=1"], "does not use the network"),
        ({**ON_NCCL, "verdict": "single-host"}, [], ["NCCL_NET_DISABLE_INTRA=1"], None),
        ({**ON_NCCL, "verdict": "single-host", "nccl_connects_by_network": True}, [], ["NCCL_IB_DISABLE=1"], None),
        (ON_SOCKETS, [], ["NCCL_IB_DISABLE=1", "NCCL_NET=Socket"], "uses sockets already"),
        (ON_SOCKETS, [], ["NCCL_IB_DISABLE=0", "NCCL_IB_QPS_PER_CONNECTION=4"], None),
        ({**ON_NCCL, "nccl": (2, 9)}, [], ["NCCL_IB_QPS_PER_CONNECTION=4"], "came with 2.10"),
        ({**ON_NCCL, "nccl": (2, 18)}, [], ["NCCL_TREE_THRESHOLD=0"], "no longer reads"),
    ],
)
def test_what_cannot_affect_the_gradients_is_skipped(situation, mca, env, reason):
    reasons = skip_reasons(expand([], mca, env), Situation(**{"settings": Settings(), **ON_OPENIB, **situation}))
    assert [reason in text for text in reasons.values()] == [True] * bool(reason)


def test_of_configurations_that_differ_only_in_inert_settings_one_runs():
    configurations = expand([], [], ["NCCL_ALGO=Ring", "NCCL_ALGO=Tree", "HOROVOD_CYCLE_TIME=5"])
    reasons = skip_reasons(configurations, Situation(settings=Settings(), **ON_OPENIB))
    assert list(reasons) == ["NCCL_ALGO=Tree HOROVOD_CYCLE_TIME=5"]


@pytest.mark.parametrize(("version", "tried"), [((2, 6), []), ((2, 9), ["Tree"]), ((2, 27), ["allreduce:Tree"])])
def test_the_shipped_file_tries_tree_in_the_spelling_that_the_version_knows(version, tried):
    configurations = expand([read_sweep_file("nccl")], [], [])
    situation = Situation(settings=Settings(), verdict="rdma", nccl=version, nccl_broadcasts=True, **ON_NCCL)
    skipped = skip_reasons(configurations, situation)
    algorithms = [entry.settings.env.get("NCCL_ALGO", "") for entry in configurations if entry.name not in skipped]
    assert [name for name in algorithms if "Tree" in name] == tried


def test_a_segmented_ring_with_no_segments_repeats_the_ring():
    configurations = expand([], [RULES, RING, "coll_tuned_allreduce_algorithm=segmented_ring"], [])
    [reason] = skip_reasons(configurations, Situation(settings=Settings(), **ON_OPENIB)).values()
    assert "segmented_ring is ring" in reason
