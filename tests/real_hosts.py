"""Test hosts: network namespaces joined by two links, `slow0` and `fast0`, each with a disk of its own."""

import contextlib
import functools
import os
import shutil
import string
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STACK = ROOT / ".venv-stack" / "bin"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hvd-timeline-tests"
TORCH = CACHE / "torch" / "bin"
TOOL = str(Path(sys.executable).with_name("hvd-timeline"))
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
LINKS = ("slow0", "fast0")
JOBS = ROOT / "tests" / "jobs"
EXCHANGE, TRAIN = ([STACK / "python", JOBS / name] for name in ("exchange.py", "train.py"))

_ENTER = """#!/bin/bash
host=$1
shift
[[ ! -e {folder}/cores-$host ]] || taskset -pc "$(<{folder}/cores-$host)" $$ >/dev/null
[[ ! -e {folder}/group-$host ]] || echo $$ >{folder}/group-$host/cgroup.procs
{preload}
exec ip netns exec "$host" unshare --uts bash -c '
  hostname "$0"
  mount --bind {folder}/hosts /etc/hosts
  mount --bind /dev/null /etc/resolv.conf
  mount --bind "{folder}/disk-$0" {folder}/scratch
  exec "$@"' "$host" "$@"
"""
# Like ssh, it hands on no variable, so a missing -x shows; and it prints a banner, as many logins do.
_SSH = """#!/bin/bash
host=
while [[ $1 == -* || -z $host ]]; do
  [[ $1 == -* ]] || host=$1
  [[ $1 == -[opil] ]] && shift
  shift
done
echo "Welcome to $host"
exec env -i PATH="$PATH" HOME="$HOME" {folder}/enter "$host" bash -c "$*"
"""


def need(condition, reason):
    if not condition:
        pytest.skip(reason)


def further(*values):
    """A case that CI leaves to `make test-all`."""
    return pytest.param(*values, marks=pytest.mark.further)


def need_open_mpi():
    need(shutil.which("mpirun"), "Open MPI is not installed (tools/setup-stack needs root for that)")


def need_horovod():
    need((STACK.parent / "ready").exists(), "Horovod is not built (tools/setup-stack says why)")


def need_torch():
    need((TORCH.parent / "ready").exists(), "PyTorch is not installed (tools/setup-stack says why)")


def conda(name):
    need((CACHE / name / "ready").exists(), f"{name} is not installed (tools/setup-stack all needs micromamba)")
    return CACHE / name / "bin"


def wait_until(condition, limit_s=120):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def found_all(analysis, steps):
    """At exit Horovod drops the events that its writer has not reached, which can cut the last step off."""
    return analysis.steps.count in (steps - 1, steps)


def profiled_steps(analysis):
    """On a busy machine, a step can take long enough to be set aside as a pause."""
    return analysis.steps.measured + len(analysis.profile.pauses)


@functools.cache
def spare_cores(*flags):
    """Builds spare_cores.c. The library lies outside /tmp, so that a container sees it too."""
    library = CACHE / f"spare_cores{''.join(flags)}.so"
    unfinished = library.with_suffix(f".{os.getpid()}")  # other test processes build and use it meanwhile
    source = Path(__file__).with_name("spare_cores.c")
    CACHE.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", *flags, "-o", unfinished, source, "-ldl"], check=True)
    return unfinished.replace(library)


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True).stdout.decode()


def _shape(namespace, interface, rate):
    tc, root = ("netns", "exec", namespace, "tc", "qdisc"), ("dev", interface, "root")
    if rate:
        _ip(*tc, "replace", *root, "tbf", "rate", rate, "burst", "64kb", "latency", "100ms")
    else:
        with contextlib.suppress(subprocess.CalledProcessError):  # it has none
            _ip(*tc, "del", *root)


@contextlib.contextmanager
def cpu_limit(cores, name):
    """Gives the folder of a new control group."""
    is_version_2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    group, quota_us = Path("/sys/fs/cgroup", "" if is_version_2 else "cpu", name), round(cores * 100_000)
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a control group: {error}")
    try:
        limit = group / ("cpu.max" if is_version_2 else "cpu.cfs_quota_us")
        need(limit.exists(), "the CPU controller is not enabled")
        limit.write_text(str(quota_us))
        yield group
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


class Hosts:
    def __init__(self, folder, count=2):
        self.folder = folder
        self.prefix = f"hvdtest{os.getpid()}" if count == 2 else f"hvdtest{os.getpid()}of{count}"
        self.names = tuple(f"{self.prefix}{letter}" for letter in string.ascii_lowercase[:count])
        self.a, self.b = self.names[:2]
        self.switch = f"{self.prefix}-switch" if count > 2 else None
        self.ssh, self.scratch = str(folder / "bin" / "ssh"), folder / "scratch"

    def create(self, is_beside_other_tests=False):
        preload = f"export LD_PRELOAD={spare_cores('-DEVERY_CALLER')}" if is_beside_other_tests else ""
        for name in ("bin", "scratch", *(f"disk-{host}" for host in self.names)):
            (self.folder / name).mkdir()
        for name, script in (("enter", _ENTER), ("bin/ssh", _SSH)):
            (self.folder / name).write_text(script.format(folder=self.folder, preload=preload))
            (self.folder / name).chmod(0o755)
        addresses = "".join(f"10.78.0.{number} {host}\n" for number, host in enumerate(self.names, 1))
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{addresses}")
        for host in self.names:
            _ip("netns", "add", host)
            _ip("-n", host, "link", "set", "lo", "up")
        if self.switch:
            _ip("netns", "add", self.switch)
        for subnet, link in enumerate(LINKS):
            self._connect(link)
            for number, host in enumerate(self.names, 1):
                _ip("-n", host, "addr", "add", f"10.78.{subnet}.{number}/24", "dev", link)
                _ip("-n", host, "link", "set", link, "up")
        # Linux can take a second to mark a link as running, and until then UCX does not use it.
        wait_until(lambda: all(_ip("-n", host, "link").count("state UP") == len(LINKS) for host in self.names))

    def _connect(self, link):
        """Two hosts get a cable between them. More get a bridge."""
        if not self.switch:
            _ip("link", "add", link, "netns", self.a, "type", "veth", "peer", "name", link, "netns", self.b)
            return
        _ip("-n", self.switch, "link", "add", link, "up", "type", "bridge")
        for number, host in enumerate(self.names):
            port = f"{link}p{number}"
            _ip("link", "add", link, "netns", host, "type", "veth", "peer", "name", port, "netns", self.switch)
            _ip("-n", self.switch, "link", "set", port, "master", link, "up")

    def remove(self):
        for host in filter(None, (*self.names, self.switch)):
            for pid in self.processes(host):
                subprocess.run(["kill", "-9", str(pid)], capture_output=True)
            subprocess.run(["ip", "netns", "del", host], capture_output=True)

    def limit(self, rate, only=None):
        """Sets the rate at which the hosts send on slow0, as tc spells it."""
        for host in only or self.names:
            _shape(host, "slow0", rate)

    def limit_the_cable(self, number, rate, directions=("sent", "received")):
        """Of one host among three or more, on slow0. With None as the rate, the limit is taken away."""
        ends = {"sent": (self.names[number], "slow0"), "received": (self.switch, f"slow0p{number}")}
        for direction in directions:
            _shape(*ends[direction], rate)

    def limit_between(self, first, second, rate):
        """Limits what each of some hosts sends on slow0 to each of some others, and back. They are given by number."""
        for senders, receivers in ((first, second), (second, first)):
            for sender in senders:
                tc = ("netns", "exec", self.names[sender], "tc")
                _shape(self.names[sender], "slow0", None)
                _ip(*tc, "qdisc", "add", "dev", "slow0", "root", "handle", "1:", "htb")
                limit = ("classid", "1:1", "htb", "rate", rate, "burst", "64kb", "quantum", "60000")
                _ip(*tc, "class", "add", "dev", "slow0", "parent", "1:", *limit)
                for receiver in receivers:
                    match = ("u32", "match", "ip", "dst", f"10.78.0.{receiver + 1}", "flowid", "1:1")
                    _ip(*tc, "filter", "add", "dev", "slow0", "parent", "1:", "protocol", "ip", *match)

    def heal(self):
        """Takes every limit and loss away."""
        self.lose_packets(0)
        for number in range(len(self.names)):
            self.limit_the_cable(number, None, ("sent", "received") if self.switch else ("sent",))

    def lose_packets(self, percent, only=None):
        """Each host drops this share of the large packets that reach it on slow0."""
        rule = f"iifname slow0 meta length gt 500 numgen random mod 100 lt {percent} drop"
        for host in only or self.names:
            _ip("netns", "exec", host, "nft", "flush ruleset")
            if percent:
                _ip(
                    "netns",
                    "exec",
                    host,
                    "nft",
                    f"table ip t {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}",
                )

    @contextlib.contextmanager
    def own_cores(self):
        """Meanwhile, what is started on a host runs on a core that no other host has."""
        cores = sorted(os.sched_getaffinity(0))
        need(len(cores) >= len(self.names), "each host needs a core of its own")
        paths = [self.folder / f"cores-{host}" for host in self.names]
        for path, core in zip(paths, cores, strict=False):
            path.write_text(str(core))
        try:
            yield
        finally:
            for path in paths:
                path.unlink()

    @contextlib.contextmanager
    def slow_cpu(self, host, cores):
        """Meanwhile, what is started on that host gets no more CPU time than this many cores have."""
        link = self.folder / f"group-{host}"
        with cpu_limit(cores, host) as group:
            link.symlink_to(f"/proc/{os.getpid()}/root{group}")  # a host has a /sys of its own
            try:
                yield
            finally:
                link.unlink()

    def python_with_mpi4py(self):
        """It lacks Horovod, whose import would take most of `doctor`'s time where many hosts share a few cores."""
        python, packages = self.folder / "bin" / "python", self.folder / "packages"
        if not python.exists():
            [mpi4py] = STACK.parent.glob("lib/*/site-packages/mpi4py")
            packages.mkdir()
            (packages / "mpi4py").symlink_to(mpi4py)
            python.write_text(f'#!/bin/sh\nPYTHONPATH={packages} exec {(STACK / "python").resolve()} "$@"\n')
            python.chmod(0o755)
        return python

    def processes(self, *hosts):
        listings = [subprocess.run(["ip", "netns", "pids", host], capture_output=True) for host in hosts or self.names]
        return [int(pid) for listing in listings for pid in listing.stdout.split()]

    def open_mpis_lines(self, output):
        """All but one: the bare mpirun too warns now and then, when ssh starts before mpirun has set its group."""
        lines = [line for line in output.splitlines() if line.startswith(f"[{self.prefix}")]
        return [line for line in lines if "Warning: setpgid(" not in line]

    def leftover_files(self):
        return [path for host in self.names for path in (self.folder / f"disk-{host}").iterdir()]

    def mpirun(self, link="fast0", order=None, slots=1):
        hosts = ",".join(f"{host}:{slots}" for host in order or self.names)
        return [
            *("mpirun", "-np", str(len(self.names) * slots), "-H", hosts, "--bind-to", "none"),
            *("--mca", "plm_rsh_agent", self.ssh, "--mca", "mpi_yield_when_idle", "1"),
            *("--mca", "btl_tcp_if_include", link),
        ]

    def start(self, *argv, env=None, host=None, path=(), **options):
        """Starts a command as a user logged in on the first host would."""
        search = os.pathsep.join([*map(str, path), str(self.folder / "bin"), os.environ["PATH"]])
        return subprocess.Popen(
            [self.folder / "enter", host or self.a, *map(str, argv)],
            env={**os.environ, **AS_ROOT, "PATH": search, "HVD_TIMELINE_SCRATCH": str(self.scratch), **(env or {})},
            text=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )

    def torchrun_on_each(self, *program, before=(), link="fast0"):
        """Starts torchrun on every host, as its users do. `before` wraps it, and may hold {host}."""
        agents = []
        for number, host in enumerate(self.names):
            torchrun = [TORCH / "torchrun", f"--nnodes={len(self.names)}", f"--node_rank={number}"]
            wrapper = [str(word).format(host=host) for word in before]
            command = [*wrapper, *torchrun, "--master_addr=10.78.1.1", *program]
            agents.append(self.start(*command, host=host, env={"GLOO_SOCKET_IFNAME": link}))
        return [_finished(agent) for agent in agents]

    def run(self, *argv, **options):
        return _finished(self.start(*argv, **options))


def _finished(process):
    try:
        out, err = process.communicate(timeout=900)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)
