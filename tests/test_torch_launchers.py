"""The commands of PyTorch's launchers, alone and under srun or mpirun."""

import json
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from timeline_analyzer.core.errors import InputError
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.ladder import derive_ladder
from timeline_analyzer.experiments.trials import launch_of
from timeline_analyzer.jobs.planning.plan import RecordOptions, plan_run
from timeline_analyzer.launchers.detect import parse_launch

from .mock_launcher import run, stored, wrapped

pytestmark = pytest.mark.usefixtures("mock_launcher")


def launch(line):
    return parse_launch(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "name", "ranks", "host_count", "program"),
    [
        ("torchrun t.py --nnodes 9", "torchrun", 1, None, "t.py --nnodes 9"),
        ("torchrun --nproc 4 --standalone -m pkg.train", "torchrun", 4, None, "pkg.train"),
        ("torchrun --nnodes=2 --nproc-per-node 8 -r 3 --no_python ./t", "torchrun", 16, 2, "./t"),
        ("torchrun --nnodes 1:4 --nproc_per_node gpu t.py", "torchrun", None, 0, "t.py"),
        ("PET_NNODES=3 torchrun --nproc_per_node 2 t.py", "torchrun", 6, 3, "t.py"),
        ("python -u -m torch.distributed.launch --use_env --nproc_per_node=2 t.py", "torchrun", 2, None, "t.py"),
        ("timeout 9 python3.11 -W ignore -mtorch.distributed.run t.py -m x", "torchrun", 1, None, "t.py -m x"),
        ("accelerate launch --multi_gpu --num_processes 16 --num_machines=2 t.py", "accelerate", 16, 2, "t.py"),
        ("accelerate launch --config_file c.yaml --a_new_switch t.py", "accelerate", 24, 3, "t.py"),
        ("deepspeed --num_gpus=2 t.py --deepspeed d.json", "deepspeed", 2, None, "t.py --deepspeed d.json"),
        ("deepspeed --num_gpus=2 --elastic_training train", "deepspeed", 2, None, "train"),
        ("deepspeed -H hosts --exclude a:0@c t.py", "deepspeed", 7, None, "t.py"),
        ("deepspeed --hostfile=hosts --no_ssh --node_rank 1 t.py", "deepspeed", 12, 3, "t.py"),
    ],
)
def test_a_command_is_read_and_printed_again(line, name, ranks, host_count, program):
    Path("c.yaml").write_text("distributed_type: MULTI_GPU\nnum_machines: 3\nnum_processes: 24\n")
    Path("hosts").write_text("a slots=4\nb slots=4\nc slots=4\n")
    parsed = launch(line)
    assert (parsed.NAME, parsed.ranks, parsed.host_count) == (name, ranks, host_count)
    assert (" ".join(parsed.apps[0].program), str(parsed.command)) == (program, line)


@pytest.mark.parametrize("line", ["python t.py -m torch.distributed.run", "accelerate config", "python -c torchrun"])
def test_what_only_looks_like_a_launcher(line):
    assert launch(line).NAME == "script"


def test_the_users_python_path_stays_and_horovod_gets_no_variable(tmp_path):
    plan, _ = plan_run(launch("PYTHONPATH=src torchrun t.py"), tmp_path)
    assert plan.command.env["PYTHONPATH"] == f"{plan.recorder.folder}:src"
    assert not [name for name in plan.command.env if name.startswith(("HOROVOD", "OMPI", "UCX"))]
    assert "PYTHONPATH" not in plan_run(launch("torchrun t.py"), tmp_path, RecordOptions(timeline=False))[0].command.env


def test_a_horovod_timeline_in_the_shell_does_not_keep_the_recorder_from_a_ddp_script(tmp_path):
    Path("t.py").write_text("import torch.distributed")
    plan, _ = plan_run(launch("HOROVOD_TIMELINE=/mine.json mpirun -np 2 -H a,b python t.py"), tmp_path)
    assert plan.recorder and plan.timeline == "/mine.json"


def test_folders_of_one_name_keep_each_hosts_outcome(cli):
    parts = sorted((Path(__file__).parent / "stored" / "format-1-pytorch" / "run").iterdir())
    for part, copy in zip(parts, ("a/run", "b/run"), strict=True):
        shutil.copytree(part, copy)
    record = json.loads(Path("a/run/run.json").read_text())
    record["outcome"]["exit_code"] = 3
    Path("a/run/run.json").write_text(json.dumps(record))
    assert cli("analyze", "a/run", "b/run", "--format", "json").json["run"]["outcome"]["exit_code"] == 3


def test_another_hosts_own_python_path_is_kept(tmp_path):
    plan, _ = plan_run(launch("mpirun -np 2 -H a,b sh -c 'echo $PYTHONPATH'"), tmp_path)
    rank = subprocess.run(
        plan.command.argv, env=os.environ | {"PYTHONPATH": "/of/login"}, capture_output=True, text=True
    )
    assert rank.stdout == f"{plan.recorder.folder}:/of/login\n"


@pytest.mark.parametrize(
    ("script", "has_recorder"),
    [
        ("import horovod.torch as hvd", False),
        ("import horovod\nimport torch.distributed", True),
        ("import mine  # see ~/hvd-timeline", True),
        ("from mpi4py import MPI", False),
        ("import torch, mine\nimport mpi4py", True),
    ],
)
def test_a_script_of_another_framework_gets_no_recorder(tmp_path, script, has_recorder):
    Path("t.py").write_text(script)
    assert bool(plan_run(launch("mpirun -np 2 -H a,b python -u t.py"), tmp_path)[0].recorder) == has_recorder


@pytest.mark.parametrize(
    ("program", "ranks"),
    [
        ("torchrun --nnodes 2 --nproc-per-node 8 t.py", 16),
        ("bash -c 'torchrun --nnodes $N t.py'", None),
        ("bash j.sh", None),
    ],
)
def test_agents_are_not_counted_as_ranks(tmp_path, program, ranks):
    Path("j.sh").write_text("accelerate launch t.py")
    record = plan_run(launch(f"srun -w a,b --ntasks-per-node=1 {program}"), tmp_path)[0].record
    assert (record.ranks, record.hosts) == (ranks, ["a", "b"])


def rungs(line):
    return [str(launch_of(launch(line), rung).command) for rung in derive_ladder(launch(line))]


def test_a_ladder_resizes_the_inner_launcher_too():
    meeting = "--rdzv-backend c10d --rdzv-endpoint a:1"
    assert rungs(f"mpirun -np 2 -H a,b torchrun --nnodes 2 --nproc-per-node 4 {meeting} t.py") == [
        "mpirun -np 1 -H a:1 torchrun --standalone --nnodes 1 --nproc_per_node 1 t.py",
        "mpirun -np 1 -H a:1 torchrun --standalone --nnodes 1 --nproc_per_node 4 t.py",
        "mpirun -np 1 -H b:1 torchrun --standalone --nnodes 1 --nproc_per_node 4 t.py",
        f"mpirun -np 2 -H a:1,b:1 torchrun --nnodes 2 --nproc_per_node 4 {meeting} t.py",
    ]


def test_a_deepspeed_ladder_keeps_to_the_chosen_gpus():
    Path("hosts").write_text("a slots=8\nb slots=8\n")
    assert [line.split()[2] for line in rungs("deepspeed -H hosts -i a:4,5@b:6,7 t.py")] == [
        *("a:4", "a:4,5", "b:6,7", "a:4,5@b:6,7")
    ]


def test_deepspeed_refuses_a_variable_that_it_would_drop():
    Path("hosts").write_text("a slots=1\nb slots=1\n")
    with pytest.raises(InputError, match=r"GLOO_SOCKET_IFNAME.*\.deepspeed_env"):
        launch("deepspeed -H hosts t.py").with_settings(Settings(env={"GLOO_SOCKET_IFNAME": "x"}))


@pytest.mark.parametrize("verb", [["sweep", "--env", "NCCL_ALGO=Tree"], ["scale"]])
def test_a_series_needs_one_command_that_starts_all_ranks(cli, verb):
    result = cli(*verb, "--dry-run", "--", "torchrun", "--nnodes=2", "t.py")
    assert result.code == 2 and "starts only one host's ranks" in result.err


def test_any_program_gets_its_log_its_hosts_facts_and_its_counters(cli):
    assert run(wrapped("sh", "-c", "echo $NCCL_DEBUG")).stdout == "INFO\n"
    [host] = json.loads(Path("run/hosts.json").read_text())["hosts"]
    assert socket.gethostname() in host.values() and len(host["counters"]) == 2
    assert list(Path("scratch").iterdir()) == []


def test_a_shared_folder_is_never_mixed_with_a_finished_run():
    command = wrapped("true", flags=["--per-host"])
    assert run(command).returncode == 0 and stored(next(Path("run").glob("host-*")))["host_count"] == 0
    again = run(command)
    assert again.returncode == 2 and "holds an earlier run" in again.stderr


@pytest.mark.parametrize("line", ["bash job.sh", "accelerate launch --deepspeed_hostfile h t.py"])
def test_a_python_path_that_may_reach_unknown_hosts_is_not_in_tmp(tmp_path, line):
    """There, another user could put a sitecustomize.py of their own."""
    plan, _ = plan_run(launch(line), tmp_path / "run")
    assert plan.command.env["PYTHONPATH"].partition(":")[0] == str(tmp_path / "run" / "recorder")
