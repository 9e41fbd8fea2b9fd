"""The wrapped command behaves as the bare one does, and nothing makes the wrapper hang. The launcher is a mock."""

import ctypes
import os
import shlex
import signal
import stat
import sys
import time
from pathlib import Path

import psutil
import pytest

from timeline_analyzer import analyze

from .mock_launcher import HERE, TWO_HOSTS, finish, is_alive, program, run, start, stored, wrapped
from .real_hosts import wait_until
from .synthetic import sample

pytestmark = pytest.mark.usefixtures("mock_launcher")

WAIT = "echo $$ >pid; touch up; until [ -e go ]; do sleep 0.05 & wait $!; done"
RECORD = f'cp {shlex.quote(str(sample("slow-link")))} "$HOROVOD_TIMELINE"'


def side_by_side(job, act):
    """What `act` gives for the bare command, and for the wrapped one."""
    results = []
    for argv in ([*HERE, "./job"], wrapped(*HERE, "./job")):
        program("job", job)
        for name in ("up", "go", "got"):
            Path(name).unlink(missing_ok=True)
        results.append(act(argv))
    return results


@pytest.mark.parametrize("name", ["USR1", "USR2", "ALRM", "TERM", "INT", "HUP"])
def test_a_signal_that_the_job_deals_with(name):
    def act(argv):
        process = start(argv)
        wait_until(Path("up").exists)
        process.send_signal(signal.Signals[f"SIG{name}"])
        wait_until(Path("got").exists)
        Path("go").touch()
        done = finish(process)
        return done.returncode, done.stdout

    bare, ours = side_by_side(f"trap 'echo checkpoint; touch got' {name}; {WAIT}; echo finished", act)
    assert bare == ours == (0, "checkpoint\nfinished\n")


def test_a_signal_that_a_scheduler_sends_to_every_process_arrives_once():
    program("job", f"trap 'echo checkpoint; touch got' USR1; {WAIT}; sleep 1")
    process = start(wrapped(*HERE, "./job"))
    wait_until(Path("up").exists)
    children = [child.pid for child in psutil.Process(process.pid).children()]
    for pid in (*children, process.pid, int(Path("pid").read_text())):
        os.kill(pid, signal.SIGUSR1)
    wait_until(Path("got").exists)
    Path("go").touch()
    assert finish(process).stdout == "checkpoint\n"


def test_a_second_signal_ends_a_job_that_ignores_the_first():
    program("job", f"trap 'touch got' INT; {WAIT}")
    process = start(wrapped(*HERE, "./job"))
    wait_until(Path("up").exists)
    process.send_signal(signal.SIGINT)
    wait_until(Path("got").exists)
    time.sleep(1)  # two signals at the same moment count as one
    process.send_signal(signal.SIGINT)
    assert (finish(process).returncode, is_alive("pid")) == (130, False)


def test_ctrl_z_pauses_the_job_too():
    program("job", WAIT)
    process = start(wrapped(*HERE, "./job"))
    wait_until(Path("up").exists)
    job = psutil.Process(int(Path("pid").read_text()))
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: job.status() == psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    Path("go").touch()
    process.send_signal(signal.SIGCONT)
    assert finish(process).returncode == 0


@pytest.mark.parametrize(
    ("job", "redirection", "code"),
    [
        ("exit 7", "", 7),
        ("kill -SEGV $$", "", 139),
        ("echo out; echo err >&2; exit 7", ">/dev/full 2>&1", 7),
        ("echo out; echo err >&2; exit 7", ">&- 2>&- <&-", 7),
        ("while :; do echo line; sleep 0.05; done", "| head -1", 141),
        ("seq 200000; exit 7", "| (sleep 3; tail -1)", 7),
    ],
)
def test_streams_and_the_exit_status(job, redirection, code):
    def act(argv):
        done = run(["bash", "-c", f"{shlex.join(argv)} {redirection}; exit ${{PIPESTATUS[0]}}"])
        return done.returncode, done.stdout

    bare, ours = side_by_side(job, act)
    assert bare == ours and ours[0] == code


@pytest.mark.parametrize(
    ("job", "how", "code"), [("; sleep 600", "timeout", 124), ("; sleep 600", "TERM", 143), ("", "timeout", 0)]
)
def test_output_that_nobody_reads(job, how, code):
    lines = 1_000_000 if job else 20_000
    program("job", f"touch up; seq {lines}{job}")
    reader, writer = os.pipe()
    flags = ["--timeout", "5" if job else "8"] if how == "timeout" else []
    process = start(wrapped(*HERE, "./job", flags=flags), stdout=writer, stderr=writer)
    wait_until(Path("up").exists)
    if how == "TERM":
        process.terminate()
    assert finish(process).returncode == code == stored()["outcome"]["exit_code"]
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(
    "helper", ["set -m; sleep 600 & echo $! >ssh; exit 1", "set -m; sleep 600 & echo $! >ssh; wait"]
)
def test_a_hung_ssh_outlasts_no_timeout(helper):
    Path("helper.sh").write_text(helper)
    done = run(wrapped(*TWO_HOSTS, "sleep", "600", flags=["--timeout", "1"]))
    assert (done.returncode, is_alive("ssh")) == (124, False)
    assert "could not be checked" in " ".join(stored()["notes"])


def test_a_signal_while_a_finished_job_is_filed_keeps_its_status():
    Path("helper.sh").write_text("[ ! -e ran ] || { touch filing; sleep 600; }")
    process = start(wrapped(*TWO_HOSTS, "sh", "-c", "touch ran; exit 3"))
    wait_until(Path("filing").exists)
    process.terminate()
    assert finish(process).returncode == 3 == stored()["outcome"]["exit_code"]


def test_an_error_while_filing_keeps_the_status():
    Path("hosts").write_text("a\nb\n")
    program(
        "hydra/mpiexec", '[ "$1" = --version ] && echo "HYDRA build details:" || { [ "${*: -1}" != job ] || rm hosts; }'
    )
    done = run(wrapped("hydra/mpiexec", "-f", "hosts", "-n", "2", "job"))
    assert (done.returncode, stored()["outcome"]["status"]) == (0, "exited") and "Traceback" not in done.stderr


@pytest.mark.parametrize("launcher", [HERE, TWO_HOSTS])
def test_the_timeline_goes_to_a_private_folder_that_is_removed(launcher):
    program("job", f'stat -c %a "$(dirname "$HOROVOD_TIMELINE")"; {RECORD}')
    assert run(wrapped(*launcher, "./job")).stdout == "700\n"
    assert analyze("run").steps.count == 30 and list(Path("scratch").iterdir()) == []


def test_a_link_that_was_planted_first_is_not_followed():
    Path("victim").mkdir()
    Path("victim/timeline.json").write_text("mine")
    Path("helper.sh").write_text('for word; do [[ $word != */scratch/* ]] || ln -sT "$PWD/victim" "$word"; done')
    program("job", RECORD)
    run(wrapped(*TWO_HOSTS, "./job"))
    assert Path("victim/timeline.json").read_text() == "mine" and analyze("run").steps.count == 30
    assert stat.S_IMODE(Path("victim").stat().st_mode) != 0o700


def test_a_timeline_that_is_cut_off_is_said_to_be():
    program("job", f'head -c 65536 {sample("slow-link")} >"$HOROVOD_TIMELINE"')
    assert "cut off" in run(wrapped(*HERE, "./job")).stderr


@pytest.mark.smoke
def test_secrets_are_not_stored_or_shown(cli, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_mca_base_env_list", "HF_TOKEN=hush1;MY_LOGIN=hush2;NCCL_ALGO=Ring")
    for name in ("OMPI_MCA_my_secret_token", "NCCL_PLUGIN_APIKEY", "FI_X_PASSWD", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "hush-hush-hush")
    program(
        "job",
        'echo "$OMPI_MCA_mca_base_env_list $DB_PASSWORD $*" >seen; env | grep ^AWS_SECRET_ACCESS_KEY=; '
        'echo "arguments: $*"; '
        'echo "[a:1] mca_base_env_list=${OMPI_MCA_mca_base_env_list%%Ring*}Ring (environment)"; '
        "echo total images/sec: 5",
    )
    command = ["DB_PASSWORD=hush3", *HERE, "./job", "--hf-token", "hush4", "--api_key=hush5", "--pad_token", "x"]
    run(wrapped(*command))
    shown = [cli("analyze", "run", "--format", form).out for form in ("markdown", "json")] + [cli("rank", "run").out]
    assert all(f"hush{number}" in Path("seen").read_text() for number in range(1, 6))
    assert Path("run/job.log").read_text().splitlines() == [
        "AWS_SECRET_ACCESS_KEY=${AWS_SECRET_ACCESS_KEY}",
        "arguments: --hf-token ${HF_TOKEN} --api_key=${API_KEY} --pad_token x",
        "[a:1] mca_base_env_list=HF_TOKEN;MY_LOGIN;NCCL_ALGO=Ring (environment)",
        "total images/sec: 5",
    ]
    assert [text for text in (*shown, *(path.read_text() for path in Path("run").iterdir())) if "hush" in text] == []
    assert 'DB_PASSWORD="${DB_PASSWORD}"' in shown[-1] and "--pad_token x" in shown[-1]
    assert "NCCL_ALGO=Ring" in stored()["settings"]["mca"]["mca_base_env_list"]


def test_a_signal_that_another_thread_of_the_wrapper_takes_is_handed_on():
    """When a stopped process goes on, any of its threads may take the signal. A library can start such a thread."""
    starting = "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()"
    running = "from timeline_analyzer.commands.main import main; raise SystemExit(main())"
    program("job", f"trap 'exit 7' USR1; {WAIT}")
    process = start([sys.executable, "-c", f"{starting}; {running}", *wrapped(*HERE, "./job")[1:]])
    wait_until(Path("up").exists)
    other = min(thread.id for thread in psutil.Process(process.pid).threads() if thread.id != process.pid)
    assert ctypes.CDLL(None).tgkill(process.pid, other, signal.SIGUSR1) == 0
    assert finish(process).returncode == 7
