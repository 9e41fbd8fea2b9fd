"""A signal that ends the live view leaves the terminal as it was."""

import os
import pty
import select
import signal
import subprocess
import time

import pytest

from .mock_launcher import LIMIT_S
from .real_hosts import TOOL

HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


def read_until(terminal, wanted):
    shown, deadline = b"", time.monotonic() + LIMIT_S
    while wanted not in shown:
        assert time.monotonic() < deadline, shown
        shown += os.read(terminal, 1 << 16) if select.select([terminal], [], [], 1)[0] else b""
    return shown


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_cursor_comes_back_and_the_signal_still_ends_it(tmp_path, number):
    ours, its = pty.openpty()
    with (tmp_path / "timeline.json").open("w"):  # while it is open, the job counts as running
        command = [TOOL, "watch", tmp_path / "timeline.json"]
        watch = subprocess.Popen(command, stdout=its, env=os.environ | {"TERM": "xterm"})
        try:
            read_until(ours, HIDE_CURSOR)
            watch.send_signal(number)
            assert watch.wait(LIMIT_S) == -number
        finally:
            watch.kill()
    os.write(its, b"the end")
    assert SHOW_CURSOR in read_until(ours, b"the end")
    os.close(ours)
    os.close(its)
