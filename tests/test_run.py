"""The wrapper around real Open MPI on two hosts. The ranks are no MPI programs, which mpirun is worst at ending."""

import json
import os
import secrets
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from timeline_analyzer import analyze

from .real_hosts import EXCHANGE, ROOT, TOOL, wait_until
from .synthetic import sample

pytestmark = [pytest.mark.real, pytest.mark.everyday]

RECORD = f'[ "$OMPI_COMM_WORLD_RANK" != 0 ] || cp {shlex.quote(str(sample("slow-link")))} "$HOROVOD_TIMELINE"'
RECORD_JUNK = '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || echo junk >"$HOROVOD_TIMELINE"'
# Each rank leaves a detached child, and both ignore SIGTERM.
STUBBORN = f'trap "" TERM; {RECORD}; setsid sleep 600 >/dev/null 2>&1 & touch up-$(hostname); sleep 600'


def wrapped(hosts, script, *flags, options=(), order=None):
    return [TOOL, "run", "--out", "run", *flags, "--", *hosts.mpirun(order=order), *options, "sh", "-c", script]


def stored(folder="run"):
    return json.loads(Path(folder, "run.json").read_text())


def test_hvd_mpirun_runs_the_job_as_before(hosts):
    arguments = ["a b", "$(touch x)", "'\";*", "-np", "", "é"]
    program = [sys.executable, "-c", "import sys; print(f'{sys.argv[1:]}<{sys.stdin.read()}>')", *arguments]
    Path("input").write_text("typed")
    with open("input") as typed:
        done = hosts.run(sys.executable, ROOT / "launch/hvd-mpirun", *hosts.mpirun()[1:], *program, stdin=typed)
    assert done.returncode == 0, done.stderr
    assert f"{arguments}<typed>" in done.stdout and f"{arguments}<>" in done.stdout
    [folder] = Path("hvd-runs").iterdir()
    assert str(folder) in done.stderr and not Path("x").exists()
    assert stored(folder)["command"] == [*hosts.mpirun(), *program]


@pytest.mark.parametrize("form", ["x", "env-list", "contexts", "app-file"])
def test_variables_arrive_on_the_second_host(hosts, form):
    Path("show").write_text('echo "$(hostname) $NCCL_DEBUG $HOROVOD_CACHE_CAPACITY $OMPI_MCA_btl_base_verbose $MINE"')
    Path("app").write_text("".join(f"-np 1 -H {host} sh show\n" for host in hosts.names))
    one, other = (["-np", "1", "-H", host, "-x", "MINE=1", "sh", "show"] for host in hosts.names)
    reach = ["mpirun", "--mca", "plm_rsh_agent", hosts.ssh, "-mca", "plm_rsh_args", "-p 12345"]
    command = {
        "x": [*hosts.mpirun(), "-x", "NCCL_DEBUG=ERROR", "-x", "MINE=1", "-mca", "btl_base_verbose", "0", "sh", "show"],
        "env-list": [*hosts.mpirun(), "--mca", "mca_base_env_list", "NCCL_DEBUG=WARN;MINE=1", "sh", "show"],
        "contexts": [*reach, *one, ":", *other],
        "app-file": [*reach, "--mca", "mca_base_env_list", "MINE=1", "--app", "app"],
    }[form]
    done = hosts.run(TOOL, "run", "--name-late-ranks", "--", *command)
    assert all(f"{host} INFO 0 1 1" in done.stdout for host in hosts.names), done.stderr


def test_a_dry_run_prints_a_command_that_works(hosts):
    done = hosts.run(*wrapped(hosts, 'echo "$(hostname) $NCCL_DEBUG"', "--dry-run"))
    assert not Path("run").exists()
    assert f"{hosts.b} INFO" in hosts.run("sh", "-c", done.stdout).stdout


def test_debug_lines_go_to_the_log_alone(hosts, stack):
    done = hosts.run(TOOL, "run", "--out", "run", "--no-timeline", "--", *hosts.mpirun(), *EXCHANGE)
    log = Path("run/job.log").read_text()
    assert f"{hosts.b} sees INFO" in done.stdout and f"{hosts.b} sees INFO" in log
    assert "Using tcp btl" in log
    assert hosts.open_mpis_lines(done.stdout + done.stderr) == []
    assert analyze("run").transport.hosts == dict.fromkeys(hosts.names, "tcp")


def test_output_is_live(hosts):
    job = hosts.start(*wrapped(hosts, "echo ready; until [ -e go ]; do sleep 0.1; done"))
    assert any("ready" in line for line in job.stdout)
    Path("go").touch()
    job.communicate()
    assert job.returncode == 0


def test_on_a_terminal_typing_and_ctrl_c_reach_the_job(hosts):
    keyboard, terminal = os.openpty()
    command = wrapped(hosts, 'read line; echo "got $line"; sleep 600')
    job = hosts.start("setsid", "--ctty", *command, stdin=terminal)
    os.write(keyboard, b"hello\n")
    wait_until(lambda: Path("run/job.log").exists() and "got hello" in Path("run/job.log").read_text())
    os.write(keyboard, b"\x03")
    job.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert (job.returncode, hosts.processes()) == (130, [])


def test_the_timeline_comes_back_from_another_host_and_the_folder_can_move(hosts):
    variables = {"AWS_TOKEN": "hush", "HOROVOD_SECRET_KEY": "hush", "NCCL_ALGO": "Ring"}
    options = ["--tag-output", "-x", "AWS_TOKEN", "-x", "NCCL_ALGO"]
    done = hosts.run(*wrapped(hosts, RECORD, options=options, order=[hosts.b, hosts.a]), env=variables)
    assert done.returncode == 0 and "The link is too slow" in done.stderr
    assert Path("run/timeline.json").read_bytes() == sample("slow-link").read_bytes()
    assert hosts.leftover_files() == []
    assert not any(b"hush" in path.read_bytes() for path in Path("run").iterdir())
    assert (stored()["settings"]["env"], stored()["hosts"]) == ({"NCCL_ALGO": "Ring"}, [hosts.b, hosts.a])
    assert {host["name"] for host in json.loads(Path("run/hosts.json").read_text())["hosts"]} == set(hosts.names)
    before = analyze("run")
    assert analyze(shutil.move("run", "moved")) == before


def test_the_users_own_timeline_is_copied_and_left_in_place(hosts):
    own = ["-x", f"HOROVOD_TIMELINE={hosts.scratch}/mine.json"]
    hosts.run(*wrapped(hosts, RECORD, options=own, order=[hosts.b, hosts.a]))
    [left] = hosts.leftover_files()
    assert Path("run/timeline.json").read_bytes() == left.read_bytes()


def test_the_jobs_status_is_kept_and_a_run_is_never_overwritten(hosts):
    assert hosts.run(*wrapped(hosts, f"{RECORD_JUNK}; sleep 0.5; exit 3")).returncode == 3
    before = stored()
    assert (before["outcome"]["status"], before["outcome"]["exit_code"]) == ("exited", 3)
    second = hosts.run(*wrapped(hosts, "touch ran"))
    assert second.returncode == 2 and "never overwritten" in second.stderr
    assert stored() == before and not Path("ran").exists()
    assert hosts.leftover_files() == []


@pytest.mark.parametrize(
    ("number", "code", "status"),
    [
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGTERM, 143, "interrupted"),
        (signal.SIGKILL, -9, "wrapper-killed"),
        (None, 124, "timeout"),
    ],
)
def test_no_process_is_left_and_the_recording_is_kept(hosts, number, code, status):
    flags = [] if number else ["--timeout", "10"]
    job = hosts.start(*wrapped(hosts, STUBBORN, *flags, order=[hosts.b, hosts.a]), start_new_session=True)
    wait_until(lambda: len(list(Path().glob("up-*"))) == 2)
    if number:
        os.killpg(job.pid, number)  # as a terminal does
    job.communicate()
    assert job.returncode == code
    wait_until(lambda: not hosts.processes())
    assert (stored()["outcome"]["status"], stored()["notes"]) == (status, [])
    assert analyze("run").steps.count == 30 and hosts.leftover_files() == []


def test_the_second_launch_alone_ends_a_jobs_strays_and_nothing_else(hosts):
    """The test hosts share one process table, so in the test above the local search finds the other host's too."""
    run_id = secrets.token_hex(8)
    stubborn = ["sh", "-c", 'trap "" TERM; echo up; exec sleep 600']
    ours, other = (
        hosts.start(*stubborn, host=hosts.b, env={"HVD_TIMELINE_RUN": run}) for run in (run_id, f"{run_id}0")
    )
    assert ours.stdout.readline() == other.stdout.readline() == "up\n"
    end = (
        "import sys; from timeline_analyzer.jobs.remote.ending import end_remote_processes as end; "
        "from timeline_analyzer.jobs.remote.helpers import Remote; "
        "from timeline_analyzer.launchers.detect import parse_launch; "
        f"print(end('{run_id}', Remote(parse_launch(sys.argv[1:]))))"
    )
    problem = hosts.run(sys.executable, "-c", end, *hosts.mpirun(), "train").stdout
    states = ours.poll(), other.poll()
    for process in (ours, other):
        process.kill()
        process.communicate()
    assert (problem, states) == ("None\n", (-signal.SIGKILL, None))


def test_a_full_disk_costs_the_recording_and_not_the_job(hosts):
    Path("small").mkdir()
    command = wrapped(hosts, f"{RECORD}; seq 50000; echo finished")
    command[3] = "small/run"
    done = hosts.run("sh", "-c", 'mount -t tmpfs -o size=64k none small && exec "$@"', "sh", *command)
    assert (done.returncode, done.stdout.count("finished")) == (0, 2)
    assert "No space left" in done.stderr and "Traceback" not in done.stderr
    [kept] = [path for folder in hosts.leftover_files() for path in folder.iterdir()]
    assert str(kept.relative_to(kept.parents[1])) in "".join(done.stderr.split())


def test_ctrl_c_while_the_counters_are_read_starts_no_job(hosts):
    Path("ssh").write_text("#!/bin/sh\ntouch dialling; exec sleep 600")
    Path("ssh").chmod(0o755)
    command = [str(Path("ssh").absolute()) if word == hosts.ssh else word for word in hosts.mpirun()]
    job = hosts.start(TOOL, "run", "--out", "run", "--", *command, "touch", "ran")
    wait_until(Path("dialling").exists)
    job.send_signal(signal.SIGINT)
    assert job.wait() == 130 and "before the job was started" in stored()["outcome"]["reason"]
    assert not Path("ran").exists()
    wait_until(lambda: not hosts.processes())


def test_a_closed_pipe_ends_the_job_as_it_does_the_bare_one(hosts):
    script = "while :; do echo line; sleep 0.05; done"
    codes = []
    for command in ([*hosts.mpirun(), "sh", "-c", script], wrapped(hosts, script)):
        done = hosts.run("bash", "-c", '"$@" | head -1; exit ${PIPESTATUS[0]}', "bash", *command)
        codes.append(done.returncode)
    assert codes[0] == codes[1] != 0
    wait_until(lambda: not hosts.processes())


def test_sigusr1_reaches_every_rank_as_it_does_without_the_wrapper(hosts):
    script = "trap 'touch got-$(hostname)' USR1; touch up-$(hostname); until [ -e go ]; do sleep 0.1 & wait $!; done; :"
    for command in ([*hosts.mpirun(), "sh", "-c", script], wrapped(hosts, script)):
        job = hosts.start(*command)
        wait_until(lambda: len(list(Path().glob("up-*"))) == 2)
        job.send_signal(signal.SIGUSR1)
        wait_until(lambda: len(list(Path().glob("got-*"))) == 2)
        Path("go").touch()
        job.communicate()
        assert job.returncode == 0
        for path in [*Path().glob("up-*"), *Path().glob("got-*"), Path("go")]:
            path.unlink()


def test_a_script_and_a_prefix_with_rank_0_on_the_other_host(hosts):
    launcher = shlex.join([*hosts.mpirun(order=[hosts.b, hosts.a]), "sh", "-c", RECORD])
    Path("submit.sh").write_text(f"set -e\necho starting\ntimeout 300 numactl --all -l {launcher}\n")
    done = hosts.run(TOOL, "run", "--out", "run", "--", "time", "bash", "submit.sh")
    assert done.returncode == 0 and analyze("run").steps.count == 30, done.stderr
    assert stored()["hosts"] == [hosts.b, hosts.a] and hosts.leftover_files() == []


def test_an_env_list_in_a_parameter_file(hosts):
    Path("params.conf").write_text("# ours\nmca_base_env_list = MINE=1\n")
    options = ["--mca", "mca_base_param_files", Path("params.conf").absolute()]
    done = hosts.run(*wrapped(hosts, 'echo "$(hostname) $NCCL_DEBUG $MINE"', options=options))
    assert f"{hosts.b} INFO 1" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("command", "cause"), [("/no/mpirun -np 2 p", "was not found"), ("mpirun -np 2", "no program")]
)
def test_a_command_that_cannot_start_makes_no_folder(cli, tmp_path, command, cause):
    result = cli("run", "--out", tmp_path / "run", "--", *command.split())
    assert result.code == 2 and cause in result.err and not (tmp_path / "run").exists()
