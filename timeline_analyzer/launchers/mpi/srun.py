"""Slurm's srun. MCA parameters reach the ranks as OMPI_MCA_ variables."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...core.errors import InputError
from ...core.settings import Settings
from ..hosts import Host, allocated_hosts, expand_node_list, with_slots
from ..launch import Command, Flag, Launch, Option, as_environment, option, read_gnu_flag, split_environment
from ..prefixes import ASSIGNMENT

_RANKS, _NODES, _NODE_LISTS = ("n", "ntasks"), ("N", "nodes"), ("w", "nodelist")
# Options with no value, or with one that must be attached by `=`.
_SWITCHES = {
    "l", "label", "u", "unbuffered", "v", "verbose", "Q", "quiet", "O", "overcommit", "s", "oversubscribe", "K", "k",
    "kill-on-bad-exit", "no-kill", "exclusive", "exact", "overlap", "pty", "E", "preserve-env", "contiguous", "I",
    "immediate", "H", "hold", "X", "disable-status", "Z", "no-allocate", "multi-prog", "spread-job", "use-min-nodes",
    "propagate", "nice", "bcast", "compress", "reboot", "test-only", "quit-on-interrupt", "whole", "send-libs",
    "external-launcher", "h", "help", "V", "version", "usage", "x11", "resv-ports", "oom-kill-step", "stepmgr",
    "wait-for-children", "interactive", "consolidate-segments", "spread-segments", "container-mount-home",
    "no-container-mount-home", "container-remap-root", "no-container-remap-root", "container-entrypoint",
    "no-container-entrypoint", "container-entrypoint-log", "container-writable", "container-readonly",
}  # fmt: skip
_WITH_VALUE = {
    *_RANKS, *_NODES, *_NODE_LISTS, *"ABbCcDdeFGiJLMmopqrSTtWx", "account", "acctg-freq", "bb", "bbf", "bcast-exclude",
    "begin", "cpus-per-task", "comment", "container", "cpu-freq", "cpu-bind", "cpu_bind", "mem-bind", "hint", "chdir",
    "dependency", "deadline", "export", "error", "epilog", "gres", "gres-flags", "input", "jobid", "job-name", "mpi",
    "licenses", "clusters", "distribution", "mail-type", "mail-user", "ntasks-per-node", "tasks-per-node", "output",
    "het-group", "partition", "priority", "prolog", "profile", "qos", "relative", "core-spec", "signal", "switches",
    "task-epilog", "task-prolog", "threads", "time", "time-min", "wait", "wckey", "constraint", "mem", "mincpus", "tmp",
    "reservation", "exclude", "mem-per-cpu", "mem-per-gpu", "sockets-per-node", "cores-per-socket", "threads-per-core",
    "ntasks-per-core", "ntasks-per-socket", "ntasks-per-gpu", "cpus-per-gpu", "gpus", "gpu-bind", "gpu-freq", "network",
    "gpus-per-node", "gpus-per-socket", "gpus-per-task", "open-mode", "nodefile", "environment", "tres-per-task",
    "container-image", "container-mounts", "container-workdir", "container-name", "container-save", "container-env",
}  # fmt: skip
# An allocation sets these for the job's own tasks. They clash with a step of one task on each host.
_NOT_FOR_A_HELPER = ("SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES", "SLURM_NTASKS_PER_SOCKET", "SLURM_DISTRIBUTION")


class Srun(Launch):
    NAME = "srun"
    RANK_OPTIONS = _RANKS

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> Flag:
        return read_gnu_flag(word, _SWITCHES, _WITH_VALUE)

    @property
    def ranks(self) -> int | None:
        slots = [host.slots for host in self.hosts()]
        return super().ranks or (sum(filter(None, slots)) if slots and all(slots) else None)

    def _exports(self) -> list[str]:
        listed = self.value("export") or self.shell.get("SLURM_EXPORT_ENV") or "ALL"
        return [entry for entry in re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*')+""", listed) if entry.upper() != "NONE"]

    def _with_exports(self, entries: list[str]) -> Srun:
        if entries == self._exports():
            return self
        return self._edit(lambda o: o.name == "export", [option("--export", ",".join(entries) or "NONE")])

    def settings(self) -> Settings:
        shell, entries = self.shell, [entry.partition("=") for entry in self._exports()]
        given = {name: value.strip("\"'") for name, equals, value in entries if equals}
        if any(name.upper() == "ALL" for name, _, _ in entries):
            return split_environment(given | shell)  # the caller's own value wins
        return split_environment({name: shell[name] for name, _, _ in entries if name in shell} | given)

    def _with_settings(self, settings: Settings) -> Srun:
        variables = as_environment(settings)
        launch = self.without_variables(variables)
        if "ALL" not in map(str.upper, launch._exports()):
            launch = launch._with_exports([*launch._exports(), *variables])
        if self._has_pyxis:  # there the image's variables beat the environment's
            launch = launch.with_program(["env", *map("=".join, variables.items()), *self._program_after(variables)])
        return replace(launch, env={**launch.env, **variables}, prefix=self.prefix)

    def _program_after(self, variables: Collection[str]) -> list[str]:
        """The program, without the assignments to these variables that an earlier rewrite put before it."""
        program = list(self.apps[0].program)
        assigned = list(itertools.takewhile(ASSIGNMENT.match, program[1:])) if program[:1] == ["env"] else []
        kept = [word for word in assigned if word.partition("=")[0] not in variables]
        return [*kept, *program[1 + len(assigned) :]] if assigned else program[program[:1] == ["--"] :]

    @property
    def _has_pyxis(self) -> bool:
        return bool(self.options("container-image", "container-name"))

    @property
    def uses_containers(self) -> bool:
        return self._has_pyxis or super().uses_containers

    def with_folder(self, folder: str) -> Srun | None:
        if not self._has_pyxis:
            return super().with_folder(folder)
        if set(folder) & set(",:"):
            return None
        # Pyxis ignores its variable beside the option.
        own = [o.values[0] for o in self.options("container-mounts")] or [self.shell.get("PYXIS_CONTAINER_MOUNTS", "")]
        mounts = ",".join([*filter(None, own), f"{folder}:{folder}"])
        added = Option("container-mounts", (mounts,), (f"--container-mounts={mounts}",))
        return self._edit(lambda o: o.name == "container-mounts", [added])

    def without_variables(self, names: Collection[str]) -> Srun:
        launch = self._with_exports([entry for entry in self._exports() if entry.partition("=")[0] not in names])
        return Launch.without_variables(launch, names)

    def hosts(self) -> list[Host]:
        listed, count = self.value(*_NODE_LISTS), self.value(*_NODES) or ""
        hosts = [Host(name) for name in expand_node_list(listed)] if listed else allocated_hosts(self.shell)
        if count.isdecimal():
            hosts = hosts[: int(count)] if len(hosts) >= int(count) else []
        if self.value(*_RANKS):
            hosts = [Host(host.name) for host in hosts]  # Slurm then spreads them evenly
        return with_slots(hosts, self.value("ntasks-per-node"))

    def on_hosts(self, hosts: Sequence[Host]) -> Srun:
        slots = {host.slots or 1 for host in hosts}
        if len(slots) > 1:
            raise InputError("under srun every host needs the same number of ranks: give --ntasks-per-node")
        added = [
            option("-N", str(len(hosts))),
            option("-n", str(len(hosts) * max(slots))),
            option("--ntasks-per-node", str(max(slots))),
            option("-w", ",".join(host.name for host in hosts)),
        ]
        return self._edit(lambda o: o.name in (*_RANKS, *_NODES, *_NODE_LISTS, "ntasks-per-node"), added)

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        return self._one_task_a_host(program, keep=lambda _: False)

    def in_each_container(self, program: Sequence[str]) -> list[Command]:
        """With an image, it gets a container of its own. The job would reuse a named one, even if half made."""
        dropped = ("container-save", "container-name") if self.options("container-image") else ("container-save",)
        return self._one_task_a_host(program, keep=lambda o: "container-" in o.name and o.name not in dropped)

    def _one_task_a_host(self, program: Sequence[str], keep: Callable[[Option], bool]) -> list[Command]:
        hosts = allocated_hosts(self.shell)
        if "SLURM_JOB_ID" not in self.shell or not hosts:
            return []  # a second srun would wait for an allocation of its own, perhaps on other hosts
        launch = Launch.without_variables(self._only(keep, [option("--mpi", "none")], program), _NOT_FOR_A_HELPER)
        # As a variable, since Slurm before 20.11 refuses --overlap.
        launch = replace(launch, env=launch.env | {"SLURM_OVERLAP": "1"})
        return [launch.on_hosts([Host(host.name, 1) for host in hosts]).command]

    def runs_only_here(self) -> bool:
        return False  # even on this host, Slurm can give a step a /tmp of its own

    def binds_rank0_to_one_core(self) -> bool:
        return self.value("c", "cpus-per-task") == "1"
