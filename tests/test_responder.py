"""The responder in real Python processes: it answers without py-spy, and the program notices nothing."""

import contextlib
import os
import socket
import stat
import subprocess
import sys
import threading
import time

import psutil
import pytest

from timeline_analyzer.jobs.remote.recorder import ANSWERS, RecorderOrder, install_here
from timeline_analyzer.payloads.sampler.responders import Responders, ask_all
from timeline_analyzer.payloads.sampler.sockets import ask_ras

from .real_hosts import wait_until


@pytest.fixture
def as_a_rank(tmp_path):
    """The options that start a program with the responder."""
    install_here(RecorderOrder(str(tmp_path / "recorder"), None, counts_steps=False, answers=True))
    return {"env": os.environ | {"PYTHONPATH": str(tmp_path / "recorder"), "PMI_RANK": "0"}, "cwd": tmp_path}


@contextlib.contextmanager
def responding(code, options):
    """The program prints a line when it is ready."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **streams, **options) as process:
        try:
            process.stdout.readline()
            responders = Responders(str(options["cwd"] / "recorder" / ANSWERS))
            responders.refresh()
            yield process, responders.by_pid.get(process.pid)
        finally:
            process.kill()


def still_s_after_a_while(responder):
    for _ in range(3):
        assert ask_all([responder], "status", 60)
        time.sleep(0.3)
    wait_until(lambda: ask_all([responder], "status", 60))
    return responder.status["still_s"]


def test_its_thread_has_ended_before_python_does(as_a_rank):
    """With a thread that still wants the GIL then, Python 3.9 hangs for ever."""
    count = "print(len(os.listdir('/proc/self/task')))"
    code = f"import atexit, os; {count}; atexit._run_exitfuncs(); {count}"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, **as_a_rank).stdout == b"2\n1\n"


def test_one_long_call_is_told_from_many_short_ones(as_a_rank):
    with responding("import time; print(flush=True); time.sleep(600)", as_a_rank) as (_, responder):
        wait_until(lambda: still_s_after_a_while(responder) > 0.5)
    with responding("import time\nprint(flush=True)\nwhile True: time.sleep(0.01)", as_a_rank) as (_, responder):
        wait_until(lambda: still_s_after_a_while(responder) < 0.1)


def test_the_stack_comes_while_a_call_holds_the_gil_and_that_call_is_not_interrupted(as_a_rank):
    """A signal would end poll() early, with -1."""
    code = "import ctypes, struct\nprint(flush=True)\n"
    code += "print(ctypes.PyDLL(None).poll(struct.pack('ihh', 0, 1, 0), 1, -1), flush=True)"
    with responding(code, as_a_rank) as (process, responder):
        wait_until(lambda: not ask_all([responder], "stacks", 0.5) and responder.dump_by_signal())
        wait_until(lambda: responder.dump_by_signal() and responder.take_threads()[:1] != [])
        wait_until(responder.dump_by_signal)
        time.sleep(0.5)
        assert responder.take_threads()[0].frames == [("<string>", 3, "<module>")]
        assert process.communicate("\n")[0] == "1\n" and process.returncode == 0


PROGRAMS = {
    "lists its threads": "import threading; print(threading.enumerate()[1:])",
    "takes its signals by sigwait": "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [15]); "
    "os.kill(os.getpid(), 15); import time; time.sleep(0.2); print(signal.sigwait([15]))",
    "exits with a text": "import sys; sys.exit('no data')",
    "pickles sys.exit": "import pickle, sys; pickle.loads(pickle.dumps(sys.exit))(3)",
    "raises": "raise KeyError(1)",
    "forks": "import os; os.waitpid(pid, 0) if (pid := os.fork()) else print(len(os.listdir('/proc/self/task')))",
    "uses a pool": "import multiprocessing as m\nwith m.get_context('fork').Pool(2) as p: print(p.map(abs, [-1, -2]))",
    "closes all descriptors": "import os; os.closerange(3, 999); files = [open(f'f{n}', 'w') for n in range(9)]; "
    "[print(1, file=file, flush=True) for file in files]",
    "has modules of its own with common names": "import sys; "
    "print({'json', 'ast', 'socket', 'signal', 'token'} & set(sys.modules))",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_the_same_with_the_responder(as_a_rank, name):
    def outcome(**options):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAMS[name]]
        done = subprocess.run(command, capture_output=True, timeout=120, **options)
        return done.returncode, done.stdout, done.stderr

    assert outcome(**as_a_rank) == outcome(cwd=as_a_rank["cwd"])
    assert list((as_a_rank["cwd"] / "recorder" / ANSWERS).glob("*.socket"))


def test_only_the_owner_can_enter_the_folder_and_no_port_is_opened(as_a_rank):
    with responding("print(flush=True); input()", as_a_rank) as (process, responder):
        own = psutil.Process(process.pid)
        connections = getattr(own, "net_connections", None) or own.connections  # its name before psutil 6
        assert responder and connections("inet") == []
    assert stat.S_IMODE((as_a_rank["cwd"] / "recorder" / ANSWERS).stat().st_mode) == 0o700


def test_ras_is_asked_only_if_the_job_itself_holds_its_port():
    """The server is a mock."""
    asked = []

    def serve():
        with server.accept()[0] as connection:
            asked.append(connection.recv(100))
            connection.sendall(b"Job summary\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        options = {"env": {"NCCL_RAS_ADDR": f"localhost:{server.getsockname()[1]}"}, "stdin": subprocess.PIPE}
        with (
            subprocess.Popen(["cat"], **options) as other,
            subprocess.Popen(["cat"], pass_fds=[server.fileno()], **options) as own,
        ):
            assert (ask_ras([other.pid]), asked) == ("", [])
            assert (ask_ras([own.pid]), asked) == ("Job summary\n", [b"verbose status\n"])
