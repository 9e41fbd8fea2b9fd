"""Runs the payloads on a job's hosts. Each travels as an argument, since the hosts may lack this package."""

from __future__ import annotations

import base64
import json
import secrets
import shutil
import sys
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

from ...host_state.probe_output import ProbeOutput
from ...launchers.launch import Command, Launch
from ...launchers.prefixes import prefix_length
from ...launchers.pytorch.nested import inner_launch, with_own_program
from ...launchers.pytorch.torchrun import Torchrun
from ...options.recording import PROOF_OF_MPI
from .helpers import Remote, run_helper, shell_script

_PROBE = Path(__file__).parents[2] / "payloads" / "probe.py"
# Its first argument holds some payloads' names and texts, packed. It calls the last one's `main`.
_UNPACK = """
import sys
sys.path[:] = filter(None, sys.path)  # a file in the job's folder must not stand in for a module
import base64, json, types, zlib
for name, text in json.loads(zlib.decompress(base64.b64decode(sys.argv.pop(1)))):
    module = sys.modules[name] = types.ModuleType(name)
    module.__package__ = name.rpartition(".")[0]
    setattr(sys.modules.get(module.__package__, module), name.rpartition(".")[2], module)
    exec(text, vars(module))
module.main()
"""
_WITH_A_PYTHON = 'p=$1; shift; command -v "$p" >/dev/null || p=python3; exec "$p" "$@"'
_IMPORTING_HOROVOD_S = 600
# Under srun without MPI, the probes meet on one of these. Linux gives none of them to a connection by chance.
_PORTS = range(20_000, 29_000)


def probe_program(*arguments: str, python: str = sys.executable) -> list[str]:
    return shell_script(_WITH_A_PYTHON, python, "-c", _PROBE.read_text(), *arguments)


@dataclass(frozen=True)
class Checks:
    """What the probe of `doctor` measures."""

    speeds: bool = False
    all_pairs: bool = False
    prints_all: bool = False  # each host has a command of its own, which needs all hosts' reports


def with_link_probe(launch: Launch, checks: Checks) -> Launch:
    """It runs where the job's program would: in its container, if it has one. Under torchrun, it measures with Gloo."""
    torchrun = launch if isinstance(launch, Torchrun) else inner_launch(launch)
    if isinstance(torchrun, Torchrun):
        probe = torchrun.with_one_process(_doctor_program(_python_beside(torchrun.executable), torchrun.NAME, checks))
        return probe if torchrun is launch else with_own_program(launch, probe.command.argv)
    # The probe's own command hides the container, so that gets its variables first.
    inside = launch.with_settings(PROOF_OF_MPI) if launch.container() else launch
    return inside.with_program(_in_the_container(inside, _doctor_program(_python_of(inside), launch.NAME, checks)))


def _doctor_program(python: str, launcher: str | None, checks: Checks) -> list[str]:
    parts = ["rounds", "world", "gloo_world", "slurm_world", "speeds", "links", "main"]
    order = {"launcher": launcher, **asdict(checks), "port": secrets.choice(_PORTS), "greeting": secrets.token_hex(16)}
    return [*_packed_program(python, ["probe", *(f"doctor.{part}" for part in parts)]), json.dumps(order)]


def is_probed_with_gloo(launch: Launch) -> bool:
    return isinstance(launch, Torchrun) or isinstance(inner_launch(launch), Torchrun)


def _python_beside(torchrun: str) -> str:
    """The command may be `python -m torch.distributed.run`."""
    is_python = Path(torchrun).name.startswith("python")
    return torchrun if is_python else str(Path(shutil.which(torchrun) or torchrun).with_name("python"))


def sampler_program(launch: Launch, order: dict[str, object], is_local: bool) -> list[str]:
    of_the_load = ["processes", "activity", "limit", "cores", "tcp", "peers", "network", "gpus"]
    of_the_steps = ["step_logs", "recent_rows"]
    of_the_ranks = ["dumps", "flight", "source", "sockets", "observation", "responders", "examiner"]
    return _beside_the_job(launch, [*of_the_load, *of_the_steps, *of_the_ranks, "main"], order, is_local)


def shipper_program(launch: Launch, order: dict[str, object], is_local: bool) -> list[str]:
    return _beside_the_job(launch, ["processes", "step_logs", "tail", "shipper"], order, is_local)


def _beside_the_job(launch: Launch, parts: list[str], order: dict[str, object], is_local: bool) -> list[str]:
    python = sys.executable if is_local else _python_on_the_host(launch)
    program = [*_packed_program(python, ["probe", *(f"sampler.{part}" for part in parts)]), json.dumps(order)]
    # A launcher would end the program on all hosts if it failed on one.
    return program if is_local else shell_script('"$@"; exit 0', *program)


def _packed_program(python: str, modules: list[str]) -> list[str]:
    texts = [(f"payloads.{name}", (_PROBE.parent / f"{name.replace('.', '/')}.py").read_text()) for name in modules]
    packed = zlib.compress(
        json.dumps([("payloads", ""), ("payloads.sampler", ""), ("payloads.doctor", ""), *texts]).encode()
    )
    return shell_script(_WITH_A_PYTHON, python, "-c", _UNPACK, base64.b64encode(packed).decode())


def counters_program(launch: Launch) -> list[str]:
    """It runs on the bare host, since a container can have a network of its own."""
    return probe_program("--counters", python=_python_on_the_host(launch))


def _python_on_the_host(launch: Launch) -> str:
    return sys.executable if launch.uses_containers else _python_of(launch)


def _python_of(launch: Launch) -> str:
    """The job's own interpreter, where its command shows it."""
    container = launch.container()
    program = container.program if container else launch.apps[0].program
    first = next(iter(program[prefix_length(program) :]), "")
    if Path(first).name.startswith("python"):
        return first
    return "python3" if launch.uses_containers else sys.executable


def _in_the_container(launch: Launch, program: list[str]) -> list[str]:
    """A container can have a host name of its own, so the probe is told the real one."""
    if not launch.container():
        return program
    return shell_script('exec "$@" --name "$(uname -n)"', *launch.in_the_container(program))


def survey_hosts(remote: Remote, output: ProbeOutput) -> str | None:
    """Records the quick facts after a job, and reads the counters again. Returns a remark if they are second best."""
    launch, remark = remote.launch, None
    if launch.uses_containers:
        probe = probe_program("--quick", "--no-counters", python=_python_of(launch))
        problem = remote.run(_in_the_container(launch, probe), output.take_bytes, inside=True)
        if output.hosts:
            remote.run(counters_program(launch), output.take_bytes)
            return None
        remark = f"the hosts' facts are from outside the job's container: {problem or 'no answer came from inside'}"
    remote.run(probe_program("--quick", python=_python_on_the_host(launch)), output.take_bytes)
    return remark if output.hosts else None


def survey_this_host() -> ProbeOutput:
    output = ProbeOutput()
    if failure := run_helper(
        Command(_doctor_program(sys.executable, None, Checks(speeds=True))), output.take_bytes, _IMPORTING_HOROVOD_S
    ):
        output.problems.append(failure.reason)
    return output
