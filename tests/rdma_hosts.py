"""Two QEMU guests with real verbs (Soft-RoCE) and real ssh. The wrapper runs here, and its mpirun on node-a."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from timeline_analyzer.core.settings import Settings
from timeline_analyzer.launchers.spelling import spell_settings

from .real_hosts import CACHE, JOBS, ROOT, TOOL

KIT, BUILT = ROOT / "tools" / "rdma-hosts", CACHE / "rdma-hosts"
NAMES = ("node-a", "node-b")
# The wrapper's signals do not reach the emulated mpirun, so it must end a hung job itself.
_HUNG_S = "900"
# eth1 goes down with the RDMA port, so TCP is kept on eth0.
ON_ETH0 = Settings({"btl_tcp_if_include": "eth0", "oob_tcp_if_include": "eth0"})
# Only the sampler's and the shipper's orders hold this text.
# A short job ends before they have started, which is slow here.
_WITHOUT_THE_SAMPLER = {"RDMA_HOSTS_LEAVE_OUT": '"marker":'}


@contextmanager
def booted():
    with tempfile.TemporaryDirectory(prefix="hvd-rdma-") as name:  # short, since it holds Unix sockets
        guests = Guests(Path(name))
        try:
            guests.boot()
            yield guests
        finally:
            guests.kit("down")


class Guests:
    # It has mpi4py and no Horovod. With Horovod, `doctor` would spend minutes importing TensorFlow.
    python = "/usr/bin/python3"

    def __init__(self, state):
        self.state, self.shared = state, state / "shared"
        self.env = {**os.environ, "RDMA_HOSTS_STATE": str(state), "PATH": f"{KIT / 'bin'}:{os.environ['PATH']}"}

    def boot(self):
        shutil.copytree(BUILT, self.state, dirs_exist_ok=True)
        self.state.chmod(0o755)
        self.kit("up")

    def kit(self, *arguments):
        command = [KIT / "rdma-hosts", *arguments]
        done = subprocess.run(command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def set_faults(self, on_a=(), on_b=()):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host, faults: self.kit("fault", host, "none", *faults), NAMES, (on_a, on_b)))

    def rdma_packets(self):
        """Those that node-a has sent. This does not go through the product."""
        return int(self.kit("run", "node-a", "cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"))

    def mpirun(self, settings, order=NAMES):
        options = shlex.split(spell_settings(ON_ETH0 | settings, "openmpi"))
        return ["mpirun", "-np", "2", "-H", ",".join(order), "--bind-to", "none", "--timeout", _HUNG_S, *options]

    def job(self, settings):
        return [*self.mpirun(settings), self.python, JOBS / "allreduce.py"]

    def tool(self, *arguments, user="root", is_sampled=False):
        command = [TOOL, *map(str, arguments)]
        env = self.env | {"RDMA_HOSTS_USER": user} | ({} if is_sampled else _WITHOUT_THE_SAMPLER)
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def report(self, *arguments):
        done = self.tool(arguments[0], "--format", "json", *arguments[1:])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
