"""A launcher behind a prefix, or inside a script, is wrapped too. The launcher is a mock."""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from timeline_analyzer import analyze

from .mock_launcher import finish, is_alive, program, run, start, stored, wrapped
from .real_hosts import TOOL, wait_until
from .synthetic import alarms, sample

pytestmark = pytest.mark.usefixtures("mock_launcher")

TRAIN = f'echo "sees $NCCL_DEBUG $MINE"; cp {shlex.quote(str(sample("slow-link")))} "$HOROVOD_TIMELINE"'
CALL = "mpirun -np 1 ./train"
COMMANDS = {
    "timeout": f"timeout -s TERM 100 env MINE=1 {CALL}",
    "a full path behind prefixes": "MINE=1 nice -n 1 stdbuf -oL env -u OTHER mock/mpirun -np 1 ./train",
    "bash -c": f"bash -c 'MINE=1 {CALL}'",
    "sh, with exec": f"sh -c 'export MINE=1; exec {CALL}'",
    "a module comes first on PATH": f"bash -c 'export PATH=$PWD/mock:$PATH MINE=1 PYTHONHOME=/none; {CALL}'",
    "a module is loaded in a function": f"bash -c 'f() {{ PATH=$PWD/mock:$PATH; MINE=1 {CALL}; }}; (f)'",
    "a change of folder": "bash -c 'cd mock && MINE=1 mpirun -np 1 ../train'",
    "in the background": f"bash -c 'MINE=1 {CALL} & sleep 1'",
    "Python": f"python3 -c \"import os; os.system('MINE=1 {CALL}')\"",
    "the version is asked first": f"bash -c 'mpirun --version >&2 && MINE=1 {CALL}'",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_launcher_is_wrapped(name):
    program("train", f"sleep 2; {TRAIN}" if "background" in name else TRAIN)
    done = run(wrapped(*shlex.split(COMMANDS[name])))
    assert (done.returncode, done.stdout) == (0, "sees INFO 1\n"), done.stderr
    assert analyze("run").steps.count == 30 and (stored()["launcher"], stored()["notes"]) == ("openmpi", [])
    assert list(Path("scratch").iterdir()) == []


# It loads a module that brings horovodrun, and then unloads it.
ASKS = """
ask() { command -v horovodrun >/dev/null; echo $?; type horovodrun &>/dev/null; echo $?; hash horovodrun; echo $?; }
ask 2>/dev/null; horovodrun 2>/dev/null; echo $?
before=$PATH; PATH=$PWD/module:$PATH; ask 2>/dev/null
PATH=$before; ask 2>/dev/null
"""
# Each line shows some state of the shell that a trap could disturb.
STATE = """
set -eu
echo "$FROM_STARTUP"
true last; PATH=/nowhere:$PATH; : word; echo "$_"
set +e; (exit 3) | PATH=/other:$PATH true; echo "$? ${PIPESTATUS[*]}"
PATH=/next:$PATH; false; echo $?
(set -x; PATH=/usr/bin:/bin; echo traced) 2>&1
mpiexec() { echo mine; }; PATH=$PWD/module:$PATH; mpiexec
inner() { echo inner; }; outer() { trap 'echo returned' RETURN; inner; echo outer; trap - RETURN; }; outer
mpirun -np 1 sh -c 'echo "$BASH_ENV"; env | grep -c _hvd'
"""


@pytest.mark.parametrize("text", [ASKS, STATE, f"set -a{STATE}"], ids=["asks", "state", "exports all"])
def test_a_script_sees_what_it_sees_without_the_wrapper(monkeypatch, text):
    for name in ("horovodrun", "mpiexec"):
        program(f"module/{name}", "true")
    Path("startup").write_text("FROM_STARTUP=yes")
    monkeypatch.setenv("BASH_ENV", "$PWD/startup")
    monkeypatch.setenv("PATH", f"{Path('mock').absolute()}:/usr/bin:/bin")
    program("submit", text)
    bare, under_the_wrapper = run(["./submit"]).stdout, run(wrapped("./submit")).stdout
    assert under_the_wrapper == bare and len(bare.split()) >= 10


def test_a_launcher_that_only_a_module_brings_is_wrapped(monkeypatch):
    program("train", TRAIN)
    program("bare/placeholder", "")
    for name in ("sh", "bash", "cp"):
        Path("bare", name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(Path("bare").absolute()))
    done = run(wrapped("bash", "-c", f"command -v mpirun || echo none; PATH=$PWD/mock:$PATH; {CALL}"))
    assert done.stdout.split() == ["none", "sees", "INFO"] and analyze("run").steps.count == 30


def test_of_several_launches_the_one_that_trains_becomes_the_run():
    program("train", TRAIN)
    program("submit", f'name=$(mpirun -np 1 echo a); echo "on $name"; {CALL} >train.out; mpirun -np 1 sleep 1')
    assert run(wrapped("./submit")).stdout == "on a\n"
    assert analyze("run").steps.count == 30 and stored()["command"] == ["./submit"]
    assert "sees INFO" in Path("run/job.log").read_text() and "on a" in Path("run/script.log").read_text()
    assert sorted(path.name for path in Path("run").glob("launch-*")) == ["launch-1", "launch-3"]


def test_a_script_that_hides_its_jobs_failure_keeps_its_own_status():
    done = run(wrapped("bash", "-c", "mpirun -np 1 sh -c 'exit 5'; echo status $?"))
    assert (done.returncode, done.stdout, alarms(analyze("run"))) == (0, "status 5\n", ["job-failed"])


def test_a_command_that_calls_no_launcher_still_runs():
    done = run(wrapped("sh", "-c", "mock/mpirun -np 1 echo hello; exit 4"))
    assert (done.returncode, done.stdout) == (4, "hello\n") and "called no launcher" in stored()["notes"][0]


def test_a_script_that_calls_the_wrapper_itself_is_not_wrapped_twice():
    program("train", TRAIN)
    run(wrapped("bash", "-c", f"hvd-timeline run --out inner -- {CALL}"))
    assert analyze("inner").steps.count == 30 and list(Path("run").glob("launch-*")) == []


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9), (None, 124)]
)
def test_ending_a_script_ends_its_job_and_keeps_the_recording(number, code):
    program("train", f"{TRAIN}; echo $$ >pid; touch up; sleep 600")
    process = start(wrapped("bash", "-c", f"{CALL}; touch went-on", flags=[] if number else ["--timeout", "10"]))
    wait_until(Path("up").exists)
    if number:
        os.killpg(process.pid, number)
    assert finish(process).returncode == code
    assert not is_alive("pid") and not Path("went-on").exists() and analyze("run").steps.count == 30


def test_a_sweep_of_a_script_recommends_a_command_that_works():
    program("train", 'echo "total images/sec: $((100 + ${OMPI_MCA_btl_tcp_links:-0} * ${BOOST:-0}))"')
    program("submit", "mpirun -np 1 --mca btl_tcp_links 1 -x BOOST=0 ./train")
    flags = ["--mca", "btl_tcp_links=4", "--env", "BOOST=10", "--repeats", "3", "--format", "json"]
    done = run([TOOL, "sweep", "--out", "s", *flags, "--", "./submit"])
    best, baseline = json.loads(done.stdout)["configurations"]
    assert (round(best["value"]), round(baseline["value"])) == (140, 100)
    assert run(["bash", "-c", best["command"]]).stdout == "total images/sec: 140\n"


def test_a_sweep_stops_if_no_setting_can_reach_the_job():
    done = run([TOOL, "sweep", "--out", "s", "--env", "A=1", "--", "sh", "-c", "echo total images/sec: 5"])
    assert done.returncode == 1 and "called no launcher" in done.stderr


@pytest.mark.parametrize("command", [["scale", "--out", "s"], ["doctor"]])
def test_what_must_change_the_hosts_refuses_a_script(cli, command):
    result = cli(*command, "--", "bash", "submit.sh")
    assert result.code == 2 and "is not a launcher" in result.err


@pytest.mark.parametrize(("form", "use"), [("sh", 'eval "$(%s)"; env'), ("line", 'eval "$(%s) env"')])
def test_the_variables_to_set_by_hand(form, use):
    printing = shlex.join([shutil.which(TOOL), "env", "--format", form, "--timeline", "a b.json"])
    seen = run(["sh", "-c", use % printing]).stdout.splitlines()
    assert {"NCCL_DEBUG=INFO", f"HOROVOD_TIMELINE={Path('a b.json').absolute()}"} <= set(seen)
