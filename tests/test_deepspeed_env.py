"""`.deepspeed_env` keeps nothing of ours, and overrides nothing in silence."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest

from .mock_launcher import finish, program, run, start, supervisor_of, wrapped
from .real_hosts import TORCH, need_torch, wait_until

pytestmark = pytest.mark.usefixtures("mock_launcher")

USERS_LINES = "NCCL_DEBUG=INFO\nMINE=1\n"
# A mock of what accelerate does to the file. The last test has the real one.
ACCELERATE = 'PYTHONPATH=$PYTHONPATH:$PWD env | grep -v "[ ()]" >> "${DS_ENV_FILE:-.deepspeed_env}"; touch up'
DEEPSPEED = ["deepspeed", "-H", "hosts", "t.py"]


@pytest.fixture(autouse=True)
def home(mock_launcher, monkeypatch):
    Path("home").mkdir()
    Path("hosts").write_text("a slots=1\nb slots=1\n")
    for name in os.environ.keys() - {
        "PATH",
        "HVD_TIMELINE_SCRATCH",
        "PYTEST_CURRENT_TEST",
    }:  # they would go into a file
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("EXPORTED", "1")


def is_clean(path=".deepspeed_env"):
    text = Path(path).read_text()
    added = text.removeprefix(USERS_LINES).splitlines()
    ours = [line for line in added if line.startswith(("NCCL_", "PYTHON", "TRIED", "BASH_ENV", "HVD_TIMELINE_RUN"))]
    return (
        text.startswith(USERS_LINES)
        and "EXPORTED=1" in added
        and not ours
        and not re.search(r"hvd-timeline-\w{8}", text)
    )


@pytest.mark.parametrize(
    "end", ["success", "failure", "script", "full path", "SIGTERM", "SIGKILL", "supervisor killed"]
)
def test_only_our_lines_are_removed(end):
    Path(".deepspeed_env").write_text(USERS_LINES)
    hangs = end.startswith(("SIG", "supervisor"))
    program("mock/accelerate", f"{ACCELERATE}; {'exec sleep 600' if hangs else 'exit 1' if end == 'failure' else ''}")
    command = {
        "script": ["sh", "-c", "accelerate launch t.py"],
        "full path": ["sh", "-c", "mock/accelerate launch t.py"],
    }
    process = start(wrapped(*command.get(end, ["accelerate", "launch", "t.py"]), flags=["--env=TRIED=1"]))
    wait_until(Path("up").exists)
    if end == "supervisor killed":
        supervisor_of(process).kill()
    elif hangs:
        process.send_signal(getattr(signal, end))
    finish(process)
    assert is_clean(), Path(".deepspeed_env").read_text()


@pytest.mark.parametrize("path", [".deepspeed_env", "home/.deepspeed_env", "renamed"])
@pytest.mark.parametrize("verb", [["run"], ["sweep"], ["sweep", "--runs=3"]])
def test_a_value_that_the_file_would_override_is_refused(cli, monkeypatch, verb, path):
    Path(path).write_text("NCCL_MIN_NCHANNELS = 2\n")
    if path == "renamed":
        monkeypatch.setenv("DS_ENV_FILE", path)
    refused = cli(*verb, "--dry-run", "--env=NCCL_MIN_NCHANNELS=8", "--", *DEEPSPEED)
    assert refused.code == 2 and f"{path} sets NCCL_MIN_NCHANNELS" in refused.err
    assert cli(*verb, "--dry-run", "--env=NCCL_MIN_NCHANNELS=2", "--", *DEEPSPEED).code == 0
    assert cli(*verb, "--dry-run", "--env=NCCL_MIN_NCHANNELS=8", "--", "deepspeed", "--num_gpus=2", "t.py").code == 0


def test_a_script_does_not_run_without_such_a_value():
    Path(".deepspeed_env").write_text("NCCL_ALGO=Ring\n")
    program("mock/deepspeed", "touch started")
    done = run(wrapped("sh", "-c", " ".join(DEEPSPEED), flags=["--env=NCCL_ALGO=Tree"]))
    assert done.returncode == 2 and "sets NCCL_ALGO" in done.stderr and not Path("started").exists()


def test_a_file_that_overrides_the_recording_gets_a_warning(cli):
    Path(".deepspeed_env").write_text("PYTHONPATH=/src\nNCCL_DEBUG=WARN\n")
    result = cli("run", "--dry-run", "--", *DEEPSPEED)
    assert result.code == 0 and "no step is recorded" in result.err and "sets NCCL_DEBUG" in result.err


@pytest.mark.real
def test_real_accelerate_leaves_nothing_of_ours(monkeypatch):
    """A mock stands in for the deepspeed that it calls, so no host is contacted."""
    need_torch()
    Path(".deepspeed_env").write_text(USERS_LINES)
    Path("hosts").write_text("localhost slots=1\n")
    program("mock/deepspeed", "cp .deepspeed_env during")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{TORCH}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = "--use_deepspeed --num_machines=2 --num_processes=2 --machine_rank=0 --deepspeed_hostfile=hosts"
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={port}", "--deepspeed_multinode_launcher=pdsh"]
    done = run(wrapped(TORCH / "accelerate", "launch", *flags.split(), *address, "t.py", flags=["--env=TRIED=1"]))
    assert done.returncode == 0, done.stderr
    assert "TRIED=1" in Path("during").read_text().split() and is_clean()
