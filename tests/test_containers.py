"""Ranks in containers. bubblewrap and Apptainer are real; for Docker and Pyxis, only the command is checked."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.jobs.planning.plan import plan_run
from timeline_analyzer.jobs.planning.preflight import setting_warnings
from timeline_analyzer.jobs.remote.survey import Checks, with_link_probe

from .mock_launcher import program, run, wrapped
from .real_hosts import ROOT, TOOL, conda, need
from .synthetic import sample
from .test_launchers import again, launch

IN_AN_ALLOCATION = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a,b"}
CONTAINERS = [
    "apptainer exec --containall --env NCCL_ALGO=Ring,A=1 -B /data i.sif python t.py",
    "numactl -N 0 singularity --silent run -e --nv i.sif t.py",
    "docker run --rm -it --gpus all --name job -e NCCL_ALGO=Ring -v /d:/d image python t.py",
    "bwrap --ro-bind / / --tmpfs /tmp --clearenv --setenv NCCL_ALGO Ring -- python t.py",
]


@pytest.mark.parametrize("container", CONTAINERS)
def test_variables_and_the_timelines_folder_get_in(tmp_path, container):
    before = launch(f"mpirun -np 2 -H a,b {container}")
    plan, _ = plan_run(before.with_settings(Settings({"btl": "self,tcp"}, {"NCCL_ALGO": "Tree"})), tmp_path)
    after = again(type(before).parse(plan.command.argv, plan.command.env, before.version))
    inside = after.settings_of_the_program()
    assert (inside.env["NCCL_ALGO"], inside.mca["btl"], inside.env["HOROVOD_TIMELINE"]) == (
        "Tree",
        "self,tcp",
        plan.timeline,
    )
    assert after.container().program[-2:] == before.container().program
    assert any(plan.scratch in option[-1] and "TIMELINE" not in "".join(option) for option in after.container().options)


def test_a_programs_own_arguments_are_no_container():
    assert launch("mpirun python t.py --backend docker run image").container() is None


def test_a_variable_that_stops_at_the_container_is_warned_of():
    warnings = setting_warnings(launch("mpirun -H a,b -x NCCL_IB_HCA=mlx5 docker run image t.py"))
    assert warnings == ["NCCL_IB_HCA is set, but does not get into the container"]


def test_dockers_probe_neither_runs_the_job_nor_takes_its_name():
    probe = with_link_probe(launch(f"mpirun -H a,b {CONTAINERS[2]}"), Checks()).apps[0].program
    options = probe[probe.index("run") : probe.index("image")]
    assert options[-2:] == ("--entrypoint", "sh") and not {"job", "-it"} & set(options) and "t.py" not in probe


def test_pyxis(tmp_path):
    before = launch(
        "srun --container-image=i.sqsh --container-mounts=/d:/d --container-save=s ./t.sh", **IN_AN_ALLOCATION
    )
    plan, _ = plan_run(before.with_settings(Settings(env={"NCCL_DEBUG": "WARN"})), tmp_path)
    assert f"--container-mounts=/d:/d,{plan.scratch}:{plan.scratch}" in plan.command.argv
    words = plan.command.argv[plan.command.argv.index("env") :]
    assert "NCCL_DEBUG=INFO" in words and "NCCL_DEBUG=WARN" not in words and words[-1] == "./t.sh"
    [bare], [inside] = before.on_each_host(["true"]), before.in_each_container(["true"])
    assert "--container-image=i.sqsh" in set(inside.argv) - set(bare.argv) and "--container-save=s" not in inside.argv


def test_pyxis_keeps_the_mounts_of_its_variable(tmp_path):
    before = launch("srun --container-image=i.sqsh ./t.sh", PYXIS_CONTAINER_MOUNTS="/d:/d", **IN_AN_ALLOCATION)
    plan, _ = plan_run(before, tmp_path)
    assert f"--container-mounts=/d:/d,{plan.scratch}:{plan.scratch}" in plan.command.argv


# A mock of srun with Pyxis. It runs one task here, and refuses any mount of the scratch folder if a file says so.
_SRUN = """
[ "$1" = --version ] && { echo slurm 23.11; exit; }
[[ $* == *--container-mounts=*scratch* && -e refuses ]] && { echo "pyxis: container start failed" >&2; exit 1; }
[[ $* == *--container-name* ]] && echo >> named
while [[ $1 == -* ]]; do [[ $1 == *=* ]] && shift || shift 2; done
exec "$@"
"""


@pytest.mark.parametrize("refuses", [False, True])
def test_a_mount_that_pyxis_refuses_does_not_end_the_job(mock_launcher, monkeypatch, refuses):
    program("mock/srun", _SRUN)
    program("train", f'echo "$HOROVOD_TIMELINE"; cp {shlex.quote(str(sample("healthy")))} "$HOROVOD_TIMELINE"')
    if refuses:
        Path("refuses").touch()
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "localhost")
    done = run(wrapped("srun", "--container-image=i.sqsh", "--container-name=job", "./train"))
    assert done.returncode == 0 and analyze("run").steps.count, done.stderr
    assert Path(done.stdout.strip()).relative_to(Path.cwd()).parts[0] == ("run" if refuses else "scratch")
    assert Path("named").read_text() == "\n"  # only the job itself made the named container


def verbs_library():
    return next(Path("/usr/lib").glob("*/libibverbs.so.1")).resolve()


@pytest.fixture(params=["bubblewrap", pytest.param("apptainer", marks=pytest.mark.launchers)])
def container(request, hosts, tmp_path):
    """One with a /tmp of its own and an empty environment, in which libibverbs is broken."""
    Path("empty").touch()
    broken = tmp_path / "empty", verbs_library()
    if request.param == "bubblewrap":
        need(shutil.which("bwrap"), "bubblewrap is not installed")
        isolated = [
            "--unshare-user",
            "--unshare-uts",
            "--hostname",
            "inside",
            "--clearenv",
            "--setenv",
            "PATH",
            "/usr/bin",
        ]
        return ["bwrap", "--dev-bind", "/", "/", "--ro-bind", *broken, "--tmpfs", "/tmp", "--chdir", "/", *isolated]
    image = tmp_path / "image"
    for name in ("usr", "etc", "tmp", "var/tmp", "proc", "sys", "dev", "root"):
        (image / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (image / name).symlink_to(f"usr/{name}")
    binds = f"/usr,/etc/alternatives,{ROOT},{broken[0]}:{broken[1]}"
    return [conda("apptainer") / "apptainer", "exec", "--userns", "--containall", "--bind", binds, image]


@pytest.mark.real
def test_a_job_in_a_real_container(hosts, container):
    record = f'cp {shlex.quote(str(sample("slow-link")))} "$HOROVOD_TIMELINE"; echo "sees $NCCL_DEBUG $NCCL_ALGO"'
    launcher = hosts.mpirun(order=[hosts.b, hosts.a])
    done = hosts.run(
        TOOL, "run", "--out", "run", "--env", "NCCL_ALGO=Ring,Tree", "--", *launcher, *container, "sh", "-c", record
    )
    assert done.stdout.count("sees INFO Ring,Tree") == 2, done.stderr
    assert analyze("run").steps.count == 30 and hosts.leftover_files() == []
    recorded = json.loads(Path("run/hosts.json").read_text())["hosts"]
    facts = sorted((host["name"], host["libibverbs"], bool(host["counters"])) for host in recorded)
    assert facts == [(name, False, True) for name in hosts.names]


@pytest.mark.real
def test_a_container_that_refuses_the_mount_still_runs(hosts):
    need(shutil.which("bwrap"), "bubblewrap is not installed")
    Path("root/usr").mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        Path("root", name).symlink_to(f"usr/{name}")
    read_only = ["bwrap", "--ro-bind", Path("root").absolute(), "/", "--ro-bind", "/usr", "/usr"]
    done = hosts.run(TOOL, "run", "--out", "run", "--", *hosts.mpirun(), *read_only, "echo", "it ran")
    assert (done.returncode, done.stdout.count("it ran"), hosts.leftover_files()) == (0, 2, [])
    assert "the container cannot write there" in json.loads(Path("run/run.json").read_text())["notes"][0]


@pytest.mark.real
def test_doctor_looks_from_inside(hosts, container):
    def libibverbs(*program):
        done = hosts.run(TOOL, "doctor", "--format", "json", "--", *hosts.mpirun(), *program)
        return [(host["name"], host["libibverbs"]) for host in json.loads(done.stdout)["hosts"]]

    assert libibverbs(*container, "python3", "train.py") == [(name, False) for name in hosts.names]
    assert libibverbs("/usr/bin/python3", "train.py") == [(name, True) for name in hosts.names]
