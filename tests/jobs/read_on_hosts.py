"""Lets a job's hosts read even small files. The first argument chooses what is done, and the launcher follows it."""

import socket
import sys
from pathlib import Path

from timeline_analyzer.jobs.remote import reading
from timeline_analyzer.launchers.detect import parse_launch
from timeline_analyzer.readers.pool import read_each, reading_on


def host_that_reads(*_):
    return socket.gethostname()


def print_the_hosts():
    from read_on_hosts import host_that_reads  # the other hosts cannot find it in __main__

    with reading_on(reading.workers_after(parse_launch(sys.argv[2:]), Path("run"))):
        print(*read_each(host_that_reads, sorted(Path("run").iterdir()), None))


def run_and_note_the_reads():
    from timeline_analyzer.commands.main import main

    result_in = reading._result_in
    reading._result_in = lambda path, _: print("a host has read a trace") or result_in(path, None)
    return main(["run", "--out", "run", "--", *sys.argv[2:]])


if __name__ == "__main__":
    reading._BYTES_OF_A_CORE = 0
    if sys.argv[1] == "another-release":
        reading._fingerprint = lambda: "another"
    sys.exit(run_and_note_the_reads() if sys.argv[1] == "run" else print_the_hosts())
