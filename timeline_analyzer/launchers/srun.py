"""Slurm's srun. MCA parameters reach the ranks as OMPI_MCA_ variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..model import InputError, Settings
from .hosts import Host, allocated_hosts, expand_node_list, with_slots
from .launch import Command, Launch, as_environment, option, read_gnu_flag, split_environment

_RANKS, _NODES, _NODE_LISTS = ("n", "ntasks"), ("N", "nodes"), ("w", "nodelist")
# Options with no value, or with one that must be attached by `=`.
_SWITCHES = {
    "l", "label", "u", "unbuffered", "v", "verbose", "Q", "quiet", "O", "overcommit", "s", "oversubscribe", "K", "k",
    "kill-on-bad-exit", "no-kill", "exclusive", "exact", "overlap", "pty", "E", "preserve-env", "contiguous", "I",
    "immediate", "H", "hold", "X", "disable-status", "Z", "no-allocate", "multi-prog", "spread-job", "use-min-nodes",
    "propagate", "nice", "bcast", "compress", "reboot", "test-only", "quit-on-interrupt", "whole", "send-libs",
    "external-launcher", "h", "help", "V", "version", "usage",
}  # fmt: skip


class Srun(Launch):
    NAME = "srun"
    RANK_OPTIONS = _RANKS

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> tuple[str, tuple[str, ...], int]:
        return read_gnu_flag(word, _SWITCHES)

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

    def with_settings(self, settings: Settings) -> Srun:
        variables = as_environment(settings)
        launch = self.without_variables(variables)
        if "ALL" not in map(str.upper, launch._exports()):
            launch = launch._with_exports([*launch._exports(), *variables])
        return replace(launch, env={**launch.env, **variables})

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
        hosts = allocated_hosts(self.shell)
        if "SLURM_JOB_ID" not in self.shell or not hosts:
            return []  # a second srun would wait for an allocation of its own, perhaps on other hosts
        launch = self._only(lambda _: False, [option("--overlap"), option("--mpi", "none")], program)
        return [launch.on_hosts([Host(host.name, 1) for host in hosts]).command]

    def binds_rank0_to_one_core(self) -> bool:
        return self.value("c", "cpus-per-task") == "1"
