"""Reading and rewriting launchers' command lines. No job runs here."""

import os
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from timeline_analyzer.core.errors import InputError
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.ladder import derive_ladder
from timeline_analyzer.jobs.planning.plan import RecordOptions, plan_run
from timeline_analyzer.jobs.planning.preflight import setting_warnings
from timeline_analyzer.launchers.detect import LAUNCHERS, parse_launch
from timeline_analyzer.launchers.hosts import Host, expand_node_list
from timeline_analyzer.launchers.placement import placement
from timeline_analyzer.launchers.spelling import spell_settings

from .mock_launcher import program

KINDS = {"mpirun": "openmpi", "mpiexec": "hydra", "horovodrun": "horovodrun", "srun": "srun"}
SWEPT = Settings({"btl": "self,tcp"}, {"NCCL_ALGO": "Tree"})


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    for name in os.environ:
        if name.startswith(("NCCL_", "HOROVOD_", "UCX_", "OMPI_", "SLURM_", "PBS_", "LSB_")):
            monkeypatch.delenv(name)


def launch(line, version="4.1.4", **env):
    argv = shlex.split(line)
    return LAUNCHERS[KINDS[argv[0]]].parse(argv, env, f"mpirun (Open MPI) {version}")


def again(rewritten):
    """As the launcher will read it."""
    return type(rewritten).parse(rewritten.command.argv, rewritten.command.env, rewritten.version)


COMMANDS = [
    "mpirun -np 2 -H a,b python t.py",
    "mpirun -np 2 -H a,b -mca btl ^openib -x NCCL_ALGO=Ring python t.py --mca btl x -x y",
    "mpirun -np 2 -H a,b -x OMPI_MCA_btl=self,openib --gmca btl vader -x NCCL_ALGO python t.py",
    "mpirun -np 2 -H a,b --mca mca_base_env_list 'NCCL_ALGO=Ring;A=1' python t.py",
    "mpirun -mca plm_rsh_args '-p 12345' -np 1 -H a python t.py : -np 1 -H b -x NCCL_ALGO=Ring python u.py",
    "mpiexec -n 2 -hosts a,b -genv NCCL_ALGO Ring -env NCCL_ALGO=Ring python t.py",
    "horovodrun -np 2 -H a:1,b:1 --mpi-args='-x NCCL_ALGO=Ring -mca btl vader' python t.py -np 3",
    "srun -N2 -n 2 --export=NCCL_ALGO=Ring,PATH python t.py",
]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_is_printed_again_word_for_word(line):
    assert launch(line).command.argv == shlex.split(line)


@pytest.mark.parametrize("version", ["3.1.6", "4.1.4", "5.0.8"])
@pytest.mark.parametrize("line", COMMANDS)
def test_a_swept_value_replaces_the_commands_own_however_it_was_spelt(line, version):
    before = launch(line, version, NCCL_ALGO="Ring", OMPI_MCA_btl="sm")
    after = again(before.with_settings(SWEPT))
    assert after.settings().env["NCCL_ALGO"] == "Tree"
    assert not after.has_mca or after.settings().mca["btl"] == "self,tcp"
    assert [app.program for app in after.apps] == [app.program for app in before.apps]
    names = [option.values[0] for option in after.options("mca", "gmca")]
    assert len(names) == len(set(names))


def test_variables_go_to_every_app_context():
    after = launch(COMMANDS[4]).with_settings(SWEPT)
    assert [[o.values[0] for o in app.options if o.name == "x"] for app in after.apps] == [["NCCL_ALGO=Tree"]] * 2
    assert after.settings().mca["plm_rsh_args"] == "-p 12345"


def test_no_x_is_added_beside_mca_base_env_list():
    after = launch(COMMANDS[3]).with_settings(SWEPT)
    assert not after.options("x")
    assert after.settings().mca["mca_base_env_list"] == "A=1;NCCL_ALGO=Tree"


def test_horovodruns_own_mca_options_are_overridden_and_not_repeated():
    argv = launch("horovodrun -np 2 python t.py").with_settings(Settings({"pml": "ucx"})).command.argv
    assert argv[1] == "--mpi-args=-x OMPI_MCA_pml=ucx"


@pytest.mark.parametrize(
    ("flags", "name"),
    [("", "NCCL_SOCKET_IFNAME"), ("--gloo", "HOROVOD_GLOO_IFACE"), ("--config-file c.yaml", "HOROVOD_CYCLE_TIME")],
)
def test_what_horovodrun_would_overwrite_is_set_after_it(flags, name):
    first = again(launch(f"horovodrun -np 2 {flags} python t.py").with_settings(Settings(env={name: "1"})))
    second = again(first.with_settings(Settings(env={name: "2"})))
    assert second.apps[0].program == ("env", f"{name}=2", "python", "t.py")
    assert second.settings().env[name] == "2"


def test_a_config_files_timeline_can_be_turned_off(tmp_path):
    plan, _ = plan_run(launch("horovodrun -np 2 --config-file c.yaml p"), tmp_path, RecordOptions(timeline=False))
    assert plan.command.argv[-3:] == ["env", "--unset=HOROVOD_TIMELINE", "p"]


@pytest.mark.parametrize(("version", "winner"), [("4.1.4", "2"), ("5.0.8", "1")])
def test_a_repeated_x(version, winner):
    assert launch("mpirun -H a,b -x A=1 -x A=2 p", version).settings().env["A"] == winner


@given(st.lists(st.text(st.characters(blacklist_categories=["Cs"], blacklist_characters="\0")).filter(":".__ne__)))
def test_the_programs_arguments_survive_rewriting_and_pasting(arguments):
    original = LAUNCHERS["openmpi"].parse(["mpirun", "-np", "2", "prog", *arguments], {})
    line = str(original.with_settings(SWEPT).command)
    pasted = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout
    assert line.isprintable() and pasted.decode().split("\0")[-2 - len(arguments) : -1] == ["prog", *arguments]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mpirun -np 6 -H a:4,b:4 p", {"a": 4, "b": 2}),
        ("mpirun -np 6 -H a:4,b:4 --map-by node p", {"a": 3, "b": 3}),
        ("mpirun -np 2 -H a:4,b:4 p", {"a": 2}),
        ("mpirun -H a,a,b p", {"a": 2, "b": 1}),
        ("mpirun -H a,b -N 4 p", {"a": 4, "b": 4}),
        ("mpirun -np 4 --hostfile hosts p", {"a": 2, "b": 2}),
        ("mpirun -np 4 p", {}),
        ("mpiexec -n 4 -ppn 2 -hosts a,b p", {"a": 2, "b": 2}),
        ("horovodrun -np 4 -H a:2,b:2 p", {"a": 2, "b": 2}),
        ("srun -w gpu[01-02] --ntasks-per-node=4 p", {"gpu01": 4, "gpu02": 4}),
    ],
)
def test_placement(tmp_path, monkeypatch, line, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# ours\r\na slots=2 max_slots=8\r\n\r\nb slots = 2\r\n")
    assert dict(placement(launch(line))) == expected


def test_an_allocation_names_the_hosts():
    inside = launch("mpirun p", SLURM_JOB_NODELIST="n[08-09,12]", SLURM_TASKS_PER_NODE="4(x2),1")
    assert inside.hosts() == [Host("n08", 4), Host("n09", 4), Host("n12", 1)]
    assert expand_node_list("r[1-2]n[1,3],login") == ["r1n1", "r1n3", "r2n1", "r2n3", "login"]


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        ("-np 2", True),
        ("-np 8", False),
        ("-np 2 -bind-to none", False),
        ("-np 8 --bind-to core", True),
        ("-np 2 --map-by slot:PE=4", False),
        ("-np 8 --map-by core", True),
        ("-np 8 --map-by core --bind-to none", False),
    ],
)
def test_rank_0_on_one_core_is_warned_of(tmp_path, options, bound):
    plan, remarks = plan_run(launch(f"mpirun {options} p"), tmp_path)
    assert plan.record.rank0_on_one_core == bound == any("one core" in remark for remark in remarks)


def test_recording_changes_nothing_that_affects_performance_unless_asked(tmp_path):
    plain = plan_run(launch("mpirun -np 4 p"), tmp_path)[0].record.added
    assert set(plain.env) == {
        "NCCL_DEBUG",
        "NCCL_DEBUG_SUBSYS",
        "UCX_LOG_LEVEL",
        "HOROVOD_TIMELINE",
        "HVD_TIMELINE_RUN",
        "PYTHONPATH",
    }
    assert set(plain.mca) == {
        *(f"{name}_verbose" for name in ("pml_base", "btl_base", "mtl_base", "opal_common_ofi")),
        "mpi_show_mca_params",
    }
    named = plan_run(launch("mpirun -np 4 p"), tmp_path, RecordOptions(name_late_ranks=True))[0]
    assert named.record.added.env["HOROVOD_CACHE_CAPACITY"] == "0"


@pytest.mark.parametrize("line", ["mpirun -x HOROVOD_TIMELINE=t p", "horovodrun -np 2 --timeline-filename t p"])
def test_the_users_timeline_path_is_respected_and_no_timeline_removes_it(tmp_path, line):
    plan, _ = plan_run(launch(line), tmp_path)
    assert (plan.users_timeline, plan.our_timeline) == ("t", None)
    plan, _ = plan_run(launch(line, HOROVOD_TIMELINE="u"), tmp_path, RecordOptions(timeline=False))
    assert "HOROVOD_TIMELINE" not in plan.command.environment() and "timeline" not in str(
        plan.command.argv
    ).lower().replace("hvd_timeline", "")


def test_debug_levels_are_raised_but_never_lowered(tmp_path):
    plan, remarks = plan_run(launch("mpirun -np 4 -x NCCL_DEBUG=ERROR --mca btl_base_verbose 100 p"), tmp_path)
    assert plan.record.added.env["NCCL_DEBUG"] == "INFO" and "from ERROR to INFO" in remarks[0]
    assert "btl_base_verbose" not in [*plan.record.added.mca, *plan.hidden]
    plan, _ = plan_run(launch("mpirun -np 4 -x NCCL_DEBUG=TRACE -x NCCL_DEBUG_SUBSYS=COLL p"), tmp_path)
    assert "nccl" not in plan.hidden and plan.record.added.env["NCCL_DEBUG_SUBSYS"] == "COLL,INIT,NET,ENV,BOOTSTRAP"


def test_subsystems_that_were_silent_stay_off(tmp_path):
    plan, _ = plan_run(launch("mpirun -np 4 -x NCCL_DEBUG=WARN -x NCCL_DEBUG_SUBSYS=ALL p"), tmp_path)
    assert plan.record.added.env["NCCL_DEBUG_SUBSYS"] == "INIT,NET,ENV,BOOTSTRAP"


def test_nccls_own_log_files_are_warned_of(tmp_path):
    _, remarks = plan_run(launch("mpirun -np 4 -x NCCL_DEBUG=WARN -x NCCL_DEBUG_FILE=n.%h p"), tmp_path)
    assert "--log n.%h" in remarks[0] and remarks[1].endswith("go to n.%h")


@pytest.mark.parametrize(
    ("version", "mca"),
    [
        ("Intel(R) MPI Library for Linux* OS, Version 2021.9", {}),
        ("mpirun (IBM Spectrum MPI) 10.4", {}),
        ("mpirun (Open MPI) 4.1.4", {"pml": "ob1", "btl": "^openib"}),
    ],
)
def test_horovodrun_sets_its_mca_options_only_for_open_mpi(tmp_path, monkeypatch, version, mca):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\necho '{version}'\n")
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    record = plan_run(parse_launch(["horovodrun", "-np", "2", "p"]), tmp_path)[0].record
    assert record.settings.mca == mca and ("I_MPI_DEBUG" in record.added.env) == ("Intel" in version)


@pytest.mark.parametrize(
    ("options", "env", "warning"),
    [
        ("--mca btl_openib_recieve_queues P,128,32", {}, "nearest known name is btl_openib_receive_queues"),
        ("-x NCCL_IB_DISABLED=1", {}, "nearest known name is NCCL_IB_DISABLE"),
        ("-x HOROVOD_CYCLE_TIMES=1", {}, "nearest known name is HOROVOD_CYCLE_TIME"),
        ("-x HOROVOD_FUSION_THRESHOLD=64M", {}, "read as 64; write a plain number, such as 67108864"),
        ("-x NCCL_IB_DISABLE=true", {}, "means off"),
        ("", {"NCCL_IB_HCA": "mlx5"}, "add -x NCCL_IB_HCA"),
        ("-x NCCL_IB_HCA -x MY_OWN=1 --mca pml ob1", {"NCCL_IB_HCA": "mlx5", "NCCL_VERSION": "2"}, None),
    ],
)
def test_settings_that_would_be_ignored_or_misread(options, env, warning):
    warnings = setting_warnings(launch(f"mpirun -np 2 -H a,b {options} p", **env))
    assert [warning in text for text in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("launcher", "spelt"),
    [
        ("openmpi", "--mca btl self,tcp -x NCCL_ALGO=Tree"),
        ("hydra", "-genv NCCL_ALGO Tree"),
        ("srun", "OMPI_MCA_btl=self,tcp NCCL_ALGO=Tree srun ..."),
        ("horovodrun", "NCCL_ALGO=Tree horovodrun '--mpi-args=-x OMPI_MCA_btl=self,tcp' ..."),
    ],
)
def test_advice_is_spelt_for_the_launcher(launcher, spelt):
    assert spell_settings(SWEPT, launcher) == spelt


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "command is missing"),
        (["aprun", "t.py"], "NCCL_DEBUG=INFO"),
        (["sbatch", "j.sh"], "inside the script"),
        (["srun", "-n"], "needs 1 value"),
    ],
)
def test_a_command_that_cannot_be_wrapped(words, cause):
    with pytest.raises(InputError, match=cause):
        parse_launch(words)


@pytest.mark.parametrize(
    "line",
    [
        "srun --x11 -n 4 -w a,b prog",
        "srun --container-image=i --no-container-mount-home -lN 2 -n4 -w a,b prog",
        "srun --new-switch -n 4 --new-option 7 -w a,b prog",
        "mpirun --gpu-support false --prepend-env PATH /x -np 4 -H a:2,b:2 prog",
        "mpirun --new-option 7 -np 4 -H a:2,b:2 prog",
        "mpiexec -rankmap x -g 1 -n 4 -machines a,b prog",
        "horovodrun -prefix-timestamp --blacklist-cooldown-range 1 9 -np 4 -H a:2,b:2 prog",
    ],
)
def test_no_option_swallows_the_next_one(line):
    parsed = launch(line)
    assert (parsed.ranks, [host.name for host in parsed.hosts()], parsed.apps[0].program) == (4, ["a", "b"], ("prog",))
    assert parsed.value("p") is None
    assert ["--new-option" in warning for warning in setting_warnings(parsed)] == [True] * ("--new-option" in line)


def test_an_unknown_switch_before_the_program_is_warned_of():
    parsed = launch("srun --new-switch python t.py")
    assert parsed.apps[0].program == ("python", "t.py") and "no value" in setting_warnings(parsed)[0]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("mpiexec version 1.8.0 revision 0", "pals"),
        ("a warning\nmpirun (Open MPI) 4.1.4", "openmpi"),
        ("MPT 2.25", None),
        ("", None),
    ],
)
def test_a_launcher_is_what_it_says_it_is(tmp_path, answer, kind):
    mpiexec = str(program(tmp_path / "mpiexec", f"echo '{answer}'"))
    if kind:
        assert kind == parse_launch([mpiexec, "p"]).NAME
    else:
        with pytest.raises(InputError, match=r"NCCL_DEBUG=INFO"):
            parse_launch([mpiexec, "p"])


@pytest.mark.parametrize("flags", [[], ["--envnone"]])
def test_pals_gets_no_option_of_open_mpis(tmp_path, flags):
    argv = ["mpiexec", "-n", "8", "--ppn", "4", "--hosts", "a,b", "--env", "NCCL_DEBUG=WARN", *flags, "p"]
    plan, _ = plan_run(LAUNCHERS["pals"].parse(argv, {}), tmp_path)
    assert not {"-x", "--mca", "NCCL_DEBUG=WARN"} & set(plan.command.argv) and plan.record.hosts == ["a", "b"]
    assert LAUNCHERS["pals"].parse(plan.command.argv, plan.command.env).settings().env["NCCL_DEBUG"] == "INFO"


def test_a_dynamic_timeline_is_left_to_the_program(tmp_path):
    plan, _ = plan_run(launch("mpirun -H a,b p", HOROVOD_TIMELINE="DYNAMIC"), tmp_path, RecordOptions(timeline=False))
    assert "HOROVOD_TIMELINE=DYNAMIC" in plan.command.argv and plan.timeline is None


def test_horovodruns_cycle_marks_are_kept(tmp_path):
    plan, _ = plan_run(launch("horovodrun -np 2 --timeline-filename t --timeline-mark-cycles p"), tmp_path)
    assert plan.command.env["HOROVOD_TIMELINE_MARK_CYCLES"] == "1"


@pytest.mark.parametrize(
    "line", ["horovodrun -np 2 --host-discovery-script d.sh p", "mpirun --app file", "srun -n 2 p"]
)
def test_with_unknown_hosts_the_timeline_goes_to_the_run_folder(tmp_path, line):
    plan, remarks = plan_run(launch(line), tmp_path)
    assert plan.timeline == str(tmp_path / "timeline.json") and "straight to the run folder" in remarks[0]


@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("srun -n 8 p", {}),
        ("mpirun -np 8 p", {"PE_HOSTFILE": "f"}),
        ("mpirun -np 8 --rankfile f p", {}),
        ("mpiexec -n 8 p", {"HYDRA_HOST_FILE": "f"}),
    ],
)
def test_a_ladder_never_assumes_this_host(line, env):
    with pytest.raises(InputError, match="does not show its hosts"):
        derive_ladder(launch(line, **env))


def test_sruns_helper_drops_what_clashes_with_one_task_a_host():
    allocation = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a,b", "SLURM_NTASKS_PER_GPU": "2"}
    [helper] = launch("srun p", **allocation).on_each_host(["true"])
    assert "SLURM_NTASKS_PER_GPU" not in helper.environment() and "--overlap" not in helper.argv
