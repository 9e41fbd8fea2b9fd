"""Runs a job on the test hosts, and keeps its timeline beside the step time that its own clock measured."""

from __future__ import annotations

import gzip
import hashlib
import json
import re
import shutil
import statistics
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from tests.real_hosts import CACHE, STACK, TOOL, Hosts, spare_cores
from timeline_analyzer.payloads import bench

from .hybrid_pairs import HybridJob
from .pairs import Job

_JOB = Path(__file__).with_name("job.py")
_MPICH = CACHE / "mpich" / "bin"
_WARM_STEPS = slice(3, None)
# The steps that the recorder profiles, without the two that hold its start and its end.
_PROFILED_STEPS = slice(7, 17)
STEP_FILE = "step_ms.json"

# What is analysed of a job that was recorded under a root folder.
View = Callable[[Job | HybridJob, Path], Path | list[Path]]


def folder_of(job: Job | HybridJob, root: Path) -> Path:
    """Equal jobs share a folder, so a twin of several jobs is recorded once."""
    return root / hashlib.sha256(json.dumps(asdict(job)).encode()).hexdigest()[:12]


def own_step_ms(job: Job | HybridJob, root: Path) -> float | None:
    """The job's mean step by its own clock. None if it has not been recorded."""
    path = folder_of(job, root) / STEP_FILE
    return float(path.read_text()) if path.exists() else None


def own_compute_ms(job: Job, root: Path) -> float | None:
    """How long a usual rank computed in a mean step, by the ranks' own clocks. None for `bench`."""
    ranks_ms = [json.loads(path.read_text()) for path in folder_of(job, root).glob("computed-*.json")]
    steps_ms = list(zip(*ranks_ms, strict=True))[_PROFILED_STEPS if job.framework == "ddp" else _WARM_STEPS]
    return statistics.mean(map(statistics.median_low, steps_ms)) if steps_ms else None


def record(job: Job | HybridJob, root: Path, hosts: Hosts) -> None:
    folder = folder_of(job, root)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    if job.link_mbit_s:
        hosts.limit(f"{job.link_mbit_s}mbit")
    if isinstance(job, HybridJob) and job.slow_host is not None:
        hosts.limit("10gbit", only=[name for number, name in enumerate(hosts.names) if number != job.slow_host])
    if isinstance(job, HybridJob) or job.framework == "ddp":
        (folder / STEP_FILE).write_text(str(_record_pytorch(job, folder, hosts)))
        return
    program = (
        [bench.__file__, *job.bench_flags] if job.bench_flags else [_JOB, folder / "job.json", folder / "steps.json"]
    )
    environment = job.environment | {"HOROVOD_TIMELINE": str(folder / "timeline.json"), "TF_CPP_MIN_LOG_LEVEL": "2"}
    environment["LD_PRELOAD"] = str(spare_cores())
    done = hosts.run(*launcher(job, hosts, environment, job.hosts), *program)
    if done.returncode:
        raise RuntimeError(f"the job in {folder} failed:\n{done.stdout}{done.stderr}")
    if job.bench_flags:
        [images] = re.findall(r"Batch size: +(\d+) global", done.stdout)
        [images_per_s] = re.findall(r"total images/sec: (\S+)", done.stdout)
        step_ms = int(images) / float(images_per_s) * 1e3
    else:
        step_ms = statistics.mean(json.loads((folder / "steps.json").read_text())[_WARM_STEPS])
    (folder / STEP_FILE).write_text(str(step_ms))


def _record_pytorch(job: Job | HybridJob, folder: Path, hosts: Hosts) -> float:
    """As a user would: the same wrapped command on each host."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    script, per_host = ("hybrid_job.py", job.ranks // job.hosts) if isinstance(job, HybridJob) else ("ddp_job.py", 1)
    program = [f"--nproc_per_node={per_host}", _JOB.with_name(script), folder / "job.json", folder / "steps.json"]
    wrapper = [TOOL, "run", "--out", folder / "run", "--"]
    for done in hosts.torchrun_on_each(*program, before=wrapper, link="slow0" if job.link_mbit_s else "fast0"):
        if done.returncode:
            raise RuntimeError(f"the job in {folder} failed:\n{done.stdout}{done.stderr}")
    return _mean_profiled_step_ms(folder)


def _mean_profiled_step_ms(folder: Path) -> float:
    """By the job's own clock. A rank that reaches its memory budget writes its trace early. That pause is left out."""
    steps_ms = json.loads((folder / "steps.json").read_text())
    kept = set(range(len(steps_ms))[_PROFILED_STEPS])
    for log in folder.glob("run/*/traces/*.steps.gz"):
        for line in map(json.loads, gzip.decompress(log.read_bytes()).splitlines()):
            if line["is"] == "steps" and line["state"] != "profiled":
                kept -= set(range(line["last"] - line["count"], line["last"]))
    mean_ms: float = statistics.mean(steps_ms[step] for step in kept)
    return mean_ms


def recording_of(job: Job | HybridJob, root: Path) -> Path | list[Path]:
    """The timeline, or the traces, with no word of the job's settings or its hosts."""
    folder = folder_of(job, root)
    is_traced = isinstance(job, HybridJob) or job.framework == "ddp"
    return sorted(folder.glob("run/*/traces/*.json.gz")) if is_traced else folder / "timeline.json"


def run_of(job: Job | HybridJob, root: Path) -> Path:
    """A PyTorch job's whole run folder, as its user would give it."""
    return folder_of(job, root) / "run"


def light_record_of(job: Job | HybridJob, root: Path) -> Path:
    """A copy of that without the traces."""
    copy = folder_of(job, root) / "light"
    shutil.rmtree(copy, ignore_errors=True)
    return Path(shutil.copytree(run_of(job, root), copy, ignore=shutil.ignore_patterns("rank-*.json.gz")))


def launcher(job: Job, hosts: Hosts, environment: dict[str, str], ranks: int) -> list[str | Path]:
    """TensorFlow runs on Open MPI, and PyTorch on MPICH."""
    link = "slow0" if job.link_mbit_s else "fast0"
    if job.framework == "tensorflow":
        exports = [word for name, value in environment.items() for word in ("-x", f"{name}={value}")]
        return [*hosts.mpirun(link, slots=ranks // len(hosts.names)), *exports, STACK / "python"]
    # MPICH would see that the hosts are one machine, and use shared memory.
    environment = environment | {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": link}
    if job.real_compute:
        environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # like Open MPI's mpi_yield_when_idle
    return [
        *(_MPICH / "mpiexec", "-n", str(ranks), "-hosts", ",".join(hosts.names), "-iface", "fast0"),
        *("-ppn", str(ranks // len(hosts.names))),
        *("-launcher", "rsh", "-launcher-exec", hosts.ssh),
        *(word for name, value in environment.items() for word in ("-genv", name, value)),
        _MPICH / "python",
    ]
