"""Draws jobs on four to eight hosts from a seed, with and without bad hosts, and records each as a user would."""

from __future__ import annotations

import json
import random
import shutil
import statistics
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tests.real_hosts import TOOL, Hosts, spare_cores

from .pairs import Job, healthy_job
from .record import STEP_FILE, folder_of, launcher, run_of

FAULTS = (
    *("slow-cable", "slow-host", "two-cables", "slow-uplink", "lossy-cable"),
    *("cable-and-host", "slow-pair", "two-cables-and-host"),
)
_FRAMEWORKS, _LOOPS = ("tensorflow", "ddp", "torch"), ("plain", "gan", "accumulate", "metrics", "groups", "by-hand")
# Each size is the number of hosts, and of the ranks on each.
_SIZES = ((4, 1), (6, 1), (5, 1), (4, 2), (8, 1))
_WARM_STEPS = slice(3, None)


@dataclass(frozen=True)
class HostJob(Job):
    """Hosts are given by their numbers. `link_mbit_s` is the rate of every healthy link."""

    ranks_per_host: int = 1
    slow_mbit_s: int = 0
    slow_cables: list[int] = field(default_factory=list)
    slow_between: list[list[int]] = field(default_factory=list)  # two sides
    lossy_hosts: list[int] = field(default_factory=list)
    slow_hosts: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class HostPair:
    name: str
    faulty: HostJob
    twin: HostJob


def bad_host_pairs(seed: int, count: int) -> list[HostPair]:
    """Two pairs in a row share their twin."""
    pairs = []
    for number in range(count):
        fault, twin = FAULTS[number % len(FAULTS)], _twin(random.Random(f"{seed}/hosts/{number // 2}"), number // 2)
        faulty = _with_fault(random.Random(f"{seed}/bad/{number}"), twin, fault)
        size = f"{twin.hosts}x{twin.ranks_per_host}"
        pairs.append(HostPair(f"{number:02}-{fault}-{twin.framework}-{twin.loop}-{size}", faulty, twin))
    return pairs


def _twin(draw: random.Random, number: int) -> HostJob:
    framework, (hosts, ranks_per_host) = _FRAMEWORKS[number % len(_FRAMEWORKS)], _SIZES[number % len(_SIZES)]
    loop = draw.choice([loop for loop in _LOOPS if (loop, framework) != ("groups", "ddp")])
    job = HostJob(**asdict(healthy_job(draw, loop, hosts)))
    job = replace(job, framework=framework, ranks_per_host=ranks_per_host, steps=24, environment={})
    transfer_ms = (job.forward_ms + job.backward_ms) * draw.uniform(1.1, 2)
    slow_mbit_s = round(sum(job.sizes) * 2 * (hosts - 1) / hosts * 8 / transfer_ms / 1e3)
    return replace(job, slow_mbit_s=slow_mbit_s, link_mbit_s=slow_mbit_s * draw.choice([8, 20, 60]))


def _with_fault(draw: random.Random, job: HostJob, fault: str) -> HostJob:
    """Two slow cables among four or five hosts can leave no fast path, and then no run can place them."""
    others = draw.sample(range(job.hosts), job.hosts)
    first, two_cables = others[0], sorted(others[:2]) if job.hosts > 5 else [job.hosts - 2, job.hosts - 1]
    cables = {"slow-cable": [first], "cable-and-host": [first], "two-cables": two_cables}
    job = replace(job, slow_cables=(cables | {"two-cables-and-host": two_cables}).get(fault, []))
    if fault.endswith("host"):
        host = draw.choice([host for host in others if host not in job.slow_cables])
        ranks = list(range(host * job.ranks_per_host, (host + 1) * job.ranks_per_host))
        # Beside a slow link, a host must be slower still to cost any time.
        slowdown = draw.uniform(1.4, 2) + 1.5 * bool(job.slow_cables)
        return replace(job, slow_hosts=[host], slow_ranks=ranks, slowdown=slowdown)
    if fault == "slow-uplink":
        return replace(job, slow_between=[list(range(job.hosts // 2)), list(range(job.hosts // 2, job.hosts))])
    if fault == "slow-pair":  # every kind of allreduce sends between the last two hosts
        return replace(job, slow_between=[[job.hosts - 2], [job.hosts - 1]])
    return replace(job, lossy_hosts=[first]) if fault == "lossy-cable" else job


def record_on_hosts(job: HostJob, root: Path, hosts: Hosts) -> None:
    folder = folder_of(job, root)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    (folder / "hosts.json").write_text(json.dumps(hosts.names))
    _set_the_links(job, hosts)
    files, wrapper = [folder / "job.json", folder / "steps.json"], [TOOL, "run", "--out", run_of(job, root)]
    if job.framework == "ddp":
        program = [f"--nproc_per_node={job.ranks_per_host}", Path(__file__).with_name("ddp_job.py"), *files]
        ended = hosts.torchrun_on_each(*program, before=[*wrapper, "--"], link="slow0")
    else:
        environment = {"TF_CPP_MIN_LOG_LEVEL": "2", "LD_PRELOAD": str(spare_cores("-DEVERY_CALLER"))}
        environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # else MPICH's ranks spin, and there are only a few cores
        command = launcher(job, hosts, environment, job.hosts * job.ranks_per_host)
        # A sleep stands for compute, so only the timeline can name a slow host.
        flags = ["--name-late-ranks"] if job.slow_hosts else []
        ended = [hosts.run(*wrapper, *flags, "--", *command, Path(__file__).with_name("job.py"), *files)]
    hosts.heal()
    if failed := next((done for done in ended if done.returncode), None):
        raise RuntimeError(f"the job in {folder} failed:\n{failed.stdout}{failed.stderr}")
    (folder / STEP_FILE).write_text(str(statistics.mean(json.loads(files[1].read_text())[_WARM_STEPS])))


def _set_the_links(job: HostJob, hosts: Hosts) -> None:
    for number in range(job.hosts):
        hosts.limit_the_cable(number, f"{job.slow_mbit_s if number in job.slow_cables else job.link_mbit_s}mbit")
    if job.slow_between:
        hosts.limit_between(*job.slow_between, f"{job.slow_mbit_s}mbit")
    if job.lossy_hosts:
        hosts.lose_packets(10, only=[hosts.names[number] for number in job.lossy_hosts])
