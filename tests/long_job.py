"""A real Horovod job on the test hosts, which goes on until a test stops it, and `watch` beside it."""

import contextlib
import json
import statistics
import subprocess
import sys
from pathlib import Path

from .real_hosts import JOBS, STACK, TOOL, wait_until

# Only there to keep a broken test from hanging.
_LIMIT_S = 300
# `watch` waits this long for a hang, in place of 10 s.
SHORTEST_SILENCE_MS = 3_000
_WATCH = f"""
import sys
from timeline_analyzer.commands.main import main
from timeline_analyzer.diagnosis import silence
silence.SHORTEST_MS = {SHORTEST_SILENCE_MS}
sys.exit(main(["watch", "--format", "json", *sys.argv[1:]]))
"""


def whole_lines(path):
    return Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []


class Clock:
    """What the job in a folder has measured by itself."""

    def __init__(self, folder="."):
        self._path = Path(folder, "clock.txt").absolute()

    def clock(self):
        """Each step's end as a time of day, and its length in ms."""
        return [tuple(map(float, line.split()[1:])) for line in whole_lines(self._path)]

    @property
    def step(self):
        """The one that runs now."""
        return len(self.clock())

    def mean_ms(self, first, stop):
        return statistics.mean(ms for _, ms in self.clock()[first:stop])


class LongJob(Clock):
    def __init__(self, process):
        super().__init__()
        self.process = process

    def go_on(self, steps):
        stop = self.step + steps
        wait_until(lambda: self.step >= stop or self.process.poll() is not None, _LIMIT_S)
        assert self.step >= stop, Path("job.out").read_text()
        return self.step

    def stop(self):
        Path("stop").touch()
        assert self.process.wait(_LIMIT_S) == 0, Path("job.out").read_text()


@contextlib.contextmanager
def long_job(hosts, *options, flags=(), rank_0_is_remote=False, wrapped=True, env=None):
    """Its link is fast until the test limits it. `options` go to tests/jobs/train_long.py."""
    hosts.limit("20gbit")
    mpirun = hosts.mpirun("slow0")
    if rank_0_is_remote:  # Open MPI 4's other mappers put rank 0 on mpirun's own host
        mpirun = [*hosts.mpirun("slow0", hosts.names[::-1]), "--mca", "rmaps", "seq"]
    wrapper = [TOOL, "run", "--out", "run", *flags, "--"] if wrapped else []
    command = [*wrapper, *mpirun, *(word for name in env or {} for word in ("-x", name))]
    with open("job.out", "w") as out:
        program = [STACK / "python", JOBS / "train_long.py", *options]
        process = hosts.start(*command, *program, env=env, stdout=out, stderr=out)
    try:
        yield LongJob(process)
    finally:
        hosts.lose_packets(0)
        process.terminate()
        process.wait(_LIMIT_S)


class Watch:
    def __init__(self, process, path):
        self.process, self._path = process, path

    def events(self, kind):
        return [event for event in map(json.loads, whole_lines(self._path)) if event["event"] == kind]

    def wait_for(self, kind, is_wanted=lambda event: True):
        def found():
            has_ended = self.process.poll() is not None
            event = next(filter(is_wanted, self.events(kind)), None)
            assert event or not has_ended, Path(self._path).read_text()
            return event

        wait_until(found, _LIMIT_S)
        return found()

    def finding(self, kind="finding", **fields):
        """Waits for the first that has these fields."""
        return self.wait_for(kind, lambda event: fields.items() <= event["finding"].items())["finding"]


@contextlib.contextmanager
def watching(path, *flags, name="watch.out", is_impatient=False):
    command = [sys.executable, "-c", _WATCH] if is_impatient else [TOOL, "watch", "--format", "json"]
    with open(name, "w") as out:
        process = subprocess.Popen([*command, str(path), *flags], stdout=out)
    try:
        yield Watch(process, name)
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def cpu_hogs(hosts, host, count):
    hogs = [hosts.start("sha256sum", "/dev/zero", host=host) for _ in range(count)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.communicate()


@contextlib.contextmanager
def small_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
