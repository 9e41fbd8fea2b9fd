"""The mpiexec of HPE Cray's PALS. It hands its environment on, so that carries the settings."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...core.errors import InputError
from ...core.settings import Settings
from ..hosts import Host, allocated_hosts, parse_host_list, read_host_file, with_slots
from ..launch import Command, Flag, Launch, Option, option, read_mpiexec_flag, words_of_a_variable

_VARIABLES, _ONLY_LISTED = ("env", "genv"), ("envnone", "genvnone", "envlist", "genvlist")
_HOST_LISTS, _HOST_FILES = ("hosts", "host", "hostlist"), ("hostfile", "f", "machinefile")
_PER_HOST, _RANKS = ("ppn",), ("n", "np")
_ONE_VALUE = {
    *_HOST_LISTS, *_HOST_FILES, *_PER_HOST, *_RANKS, "d", "depth", "cpu-bind", "mem-bind", "gpu-bind", "envlist",
    "genvlist", "wdir", "path", "umask", "pmi", "rlimits", "configfile", "timeout", "soft", "arch", "file",
    "include-tasks", "exclude-tasks", "procinfo", "rankfile",
}  # fmt: skip
_SWITCHES = {
    "envall", "genvall", "envnone", "genvnone", "l", "label", "line-buffer", "transfer", "no-transfer", "no-vni",
    "single-node-vni", "abort-on-failure", "no-abort-on-failure", "shared", "exclusive", "verbose", "sstartup",
}  # fmt: skip


class Pals(Launch):
    NAME = "pals"
    HAS_APPS = True
    RANK_OPTIONS = _RANKS

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> Flag:
        counts = dict.fromkeys(_VARIABLES, words_of_a_variable(following))
        return read_mpiexec_flag(word, _SWITCHES, _ONE_VALUE, counts)

    @property
    def has_mca(self) -> bool:
        return False

    def settings(self) -> Settings:
        shell = self.shell
        if self.options(*_ONLY_LISTED):
            listed = (self.value("envlist", "genvlist") or "").split(",")
            shell = {name: value for name, value in shell.items() if name in listed}
        return Settings(env=shell | dict(map(Option.variable, self.options(*_VARIABLES))))

    def _with_settings(self, settings: Settings) -> Pals:
        launch = self.without_variables(settings.env)
        if self.options(*_ONLY_LISTED):
            added = [option("--env", f"{name}={value}") for name, value in settings.env.items()]
            return launch._edit(lambda _: False, added, everywhere=True)
        return replace(launch, env={**launch.env, **settings.env})

    def without_variables(self, names: Collection[str]) -> Pals:
        return Launch.without_variables(self._edit(lambda o: o.name in _VARIABLES and o.variable()[0] in names), names)

    def hosts(self) -> list[Host]:
        listed, path = self.value(*_HOST_LISTS), self.value(*_HOST_FILES)
        hosts = parse_host_list(listed) if listed else read_host_file(path) if path else allocated_hosts(self.shell)
        return with_slots([Host(host.name) for host in hosts], self.value(*_PER_HOST))

    def on_hosts(self, hosts: Sequence[Host]) -> Pals:
        slots = {host.slots or 1 for host in hosts}
        if len(slots) > 1:
            raise InputError("under PALS every host needs the same number of ranks: give --ppn")
        added = [
            option("-n", str(len(hosts) * max(slots))),
            option("--ppn", str(max(slots))),
            option("--hosts", ",".join(host.name for host in hosts)),
        ]
        return self._edit(lambda o: o.name in (*_HOST_LISTS, *_HOST_FILES, *_PER_HOST, *_RANKS), added)

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        hosts = [Host(host.name, 1) for host in self.hosts()]
        # Without --no-transfer, PALS copies the program to each host.
        launch = self._only(lambda o: o.name == "no-vni", [option("--no-transfer")], program)
        return [launch.on_hosts(hosts).command] if hosts else []
