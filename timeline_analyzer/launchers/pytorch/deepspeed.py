"""DeepSpeed's launcher. One command reaches all hosts of its host file, unless it has --no_ssh."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...core.errors import InputError
from ...core.settings import Settings
from ..hosts import Host, is_this_host, read_host_file
from ..launch import Command, option
from ..ssh import over_ssh
from .common import TorchLaunch, whole_number
from .deepspeed_env import FileValue, file_values

_DEFAULT_HOST_FILE = "/job/hostfile"
# Only variables that begin so reach other hosts. The last are the wrapper's own, which the job does not need.
_FORWARDED = ("NCCL", "PYTHON", "UCX", "MV2", "MLFLOW", "HVD_TIMELINE_")
# The job can run without the wrapper's value of these. Each has what that costs.
_FOR_RECORDING = {
    "NCCL_DEBUG": "So the log may not show NCCL's transport",
    "NCCL_DEBUG_SUBSYS": "So the log may not show NCCL's transport",
    "PYTHONUNBUFFERED": "",
    "PYTHONPATH": "So no step is recorded: remove that line, and export PYTHONPATH instead",
    "HVD_TIMELINE_RUN": "An earlier run left that line, so this job's processes are not recognised: remove it",
}
_CHOICE = ("i", "include", "e", "exclude", "num-nodes", "num-gpus", "num-accelerators", "force-multi")


def _read_filter(text: str | None) -> dict[str, list[str]]:
    """`a:0,1@b` names two GPUs of a, and all of b."""
    entries = (entry.partition(":") for entry in (text or "").split("@") if entry)
    return {name: slots.split(",") if slots else [] for name, _, slots in entries}


class Deepspeed(TorchLaunch):
    NAME = "deepspeed"
    PROGRAMS = ("deepspeed", "ds")
    MODULES = ("deepspeed.launcher.runner",)
    SWITCHES = (
        "h", "help", "q", "quiet", "module", "no-python", "no-local-rank", "no-ssh", "no-ssh-check", "force-multi",
        "save-pid", "bind-cores-to-rank", "elastic-training",
    )  # fmt: skip

    def _devices(self) -> dict[str, list[str]]:
        """The GPUs that the job gets, by host. A host's list is empty if it is not known."""
        path = self.value("H", "hostfile") or _DEFAULT_HOST_FILE
        visible = list(filter(None, self.shell.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        listed = read_host_file(path) if os.path.isfile(path) else []
        devices = {host.name: list(map(str, range(host.slots or 0))) for host in listed} or {"localhost": visible}
        if included := _read_filter(self.value("i", "include")):
            devices = {name: slots or devices.get(name, []) for name, slots in included.items()}
        for name, slots in _read_filter(self.value("e", "exclude")).items():
            if not (kept := [slot for slot in devices.get(name, []) if slots and slot not in slots]):
                devices.pop(name, None)
            else:
                devices[name] = kept
        names = list(devices)[: whole_number(self.value("num-nodes"))]
        count = whole_number(self.value("num-gpus", "num-accelerators"))
        return {name: list(map(str, range(count))) if count else devices[name] for name in names}

    @property
    def ranks(self) -> int | None:
        counts = list(map(len, self._devices().values()))
        return sum(counts) if counts and all(counts) else None

    @property
    def host_count(self) -> int | None:
        count = len(self._devices())
        return count if self.options("no-ssh") and count > 1 else None

    def hosts(self) -> list[Host]:
        hosts = [Host(name, len(slots) or None) for name, slots in self._devices().items()]
        return hosts if self.host_count is None else []

    def runs_only_here(self) -> bool:
        """It starts one host's ranks here, whatever that host's name."""
        hosts = self.hosts()
        return (len(hosts) <= 1 and not self.options("force-multi")) or all(is_this_host(host.name) for host in hosts)

    def settings(self) -> Settings:
        env = self.shell
        if not self.runs_only_here():
            env = {name: value for name, value in env.items() if name.startswith(_FORWARDED)}
        return Settings(env=env | {name: found.value for name, found in self._file_values().items()})

    def _file_values(self) -> dict[str, FileValue]:
        """These beat the environment. The files are read only where it starts the ranks through ssh or MPI."""
        reaches_out = not self.options("no-ssh") and (len(self._devices()) > 1 or self.options("force-multi"))
        return file_values(self.shell) if reaches_out else {}

    def overridden_recording(self) -> list[str]:
        """Warnings, for each variable that the wrapper needs and cannot set."""
        return [
            f"{found.path} sets {name}, and deepspeed lets that override the wrapper's value and --env. {loss}"
            for name, found in self._file_values().items()
            if (loss := _FOR_RECORDING.get(name)) and (name, found.value.upper()) != ("NCCL_DEBUG", "INFO")
        ]

    def _with_settings(self, settings: Settings) -> Deepspeed:
        in_files = self._file_values()
        for name, value in settings.env.items():
            if name in in_files and in_files[name].value != value and name not in _FOR_RECORDING:
                path = in_files[name].path
                raise InputError(f"{path} sets {name}, and deepspeed lets that override yours: remove that line")
        lost = [name for name in settings.env if not name.startswith(_FORWARDED) and name not in in_files]
        if lost and not self.runs_only_here():
            raise InputError(f"deepspeed would not hand {lost[0]} on to the other hosts: put it in .deepspeed_env")
        return super()._with_settings(settings)

    def on_hosts(self, hosts: Sequence[Host]) -> Deepspeed:
        devices = self._devices()
        chosen = "@".join(f"{host.name}:{','.join(devices[host.name][: host.slots])}" for host in hosts)
        if self.runs_only_here():
            return self._edit(lambda o: o.name in _CHOICE, [option("--include", chosen)])
        dropped = _CHOICE if hosts[0].name == next(iter(devices)) else (*_CHOICE, "master-addr")
        return self._edit(lambda o: o.name in dropped, [option("--include", chosen), option("--force_multi")])

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        return over_ssh([] if self.runs_only_here() else self.hosts(), program, self.env, self.value("ssh-port"))
