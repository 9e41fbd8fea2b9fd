"""Hydra: the mpiexec of MPICH and Intel MPI."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...core.settings import Settings
from ..hosts import Host, allocated_hosts, format_host_list, parse_host_list, read_host_file, with_slots
from ..launch import Command, Flag, Launch, Option, option, read_mpiexec_flag, words_of_a_variable

_VARIABLES = ("genv", "env")
_HOST_LISTS, _HOST_FILES = (
    ("hosts", "host", "hostlist", "machines", "machinelist"),
    ("f", "hostfile", "machinefile", "machine"),
)
_PER_HOST, _RANKS = ("ppn", "perhost", "grr"), ("n", "np")
_ACCESS = ("launcher", "launcher-exec", "bootstrap", "bootstrap-exec", "bootstrap-exec-args", "iface", "localhost",
           "rmk", "wdir", *_VARIABLES)  # fmt: skip
_ONE_VALUE = {
    *_ACCESS, *_HOST_LISTS, *_HOST_FILES, *_PER_HOST, *_RANKS, "genvlist", "envlist", "configfile", "bind-to",
    "map-by", "membind", "topolib", "demux", "outfile-pattern", "errfile-pattern", "outfile", "errfile", "nameserver",
    "prepend-pattern", "usize", "path", "gwdir", "gpath", "s", "tune", "gtool", "hosts-group", "gpus-per-proc", "soft",
    "order-nodes", "ckpoint-interval", "ckpoint-prefix", "ckpoint-num", "ckpointlib", "memory-alloc-kinds", "timeout",
    "binding", "rankmap", "g", "output-from", "gpu-subdevs-per-proc", "pmi-port", "profile", "genvexcl", "envexcl",
}  # fmt: skip
_SWITCHES = {
    "genvall", "genvnone", "envall", "envnone", "l", "prepend-rank", "v", "verbose", "enable-x", "disable-x", "info",
    "disable-auto-cleanup", "disable-hostname-propagation", "print-all-exitcodes", "print-rank-map", "hybrid-hosts",
    "skip-launch-node", "ordered-output", "nolocal", "rr", "version", "V", "h", "help",
}  # fmt: skip


class Hydra(Launch):
    NAME = "hydra"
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
        if self.options("genvnone", "envnone", "genvlist", "envlist"):
            listed = (self.value("genvlist", "envlist") or "").split(",")
            shell = {name: value for name, value in shell.items() if name in listed}
        return Settings(env=shell | dict(map(Option.variable, self.options("genv") + self.options("env"))))

    def _with_settings(self, settings: Settings) -> Hydra:
        added = [option("-genv", name, value) for name, value in settings.env.items()]
        return self._edit(lambda o: o.name in _VARIABLES and o.variable()[0] in settings.env, added)

    def without_variables(self, names: Collection[str]) -> Hydra:
        return Launch.without_variables(self._edit(lambda o: o.name in _VARIABLES and o.variable()[0] in names), names)

    def hosts(self) -> list[Host]:
        listed, path = ",".join(o.values[0] for o in self.options(*_HOST_LISTS)), self.value(*_HOST_FILES)
        hosts = parse_host_list(listed) if listed else read_host_file(path) if path else allocated_hosts(self.shell)
        return with_slots(hosts, self.value(*_PER_HOST))

    def on_hosts(self, hosts: Sequence[Host]) -> Hydra:
        slots = [host.slots or 1 for host in hosts]
        added = [option("-n", str(sum(slots)))]
        if len(set(slots)) == 1:  # Intel MPI knows no `host:slots`
            added += [option("-ppn", str(slots[0])), option("-hosts", ",".join(host.name for host in hosts))]
        else:
            added.append(option("-hosts", format_host_list(hosts)))
        return self._edit(lambda o: o.name in (*_HOST_LISTS, *_HOST_FILES, *_PER_HOST, *_RANKS), added)

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        launch = self._only(lambda o: o.name in _ACCESS, [], program)
        hosts = [Host(host.name, 1) for host in self.hosts()]
        if hosts:
            return [launch.on_hosts(hosts).command]
        return [Command(list(program), self.env)] if self.runs_only_here() else []

    def _may_find_hosts(self) -> bool:
        return bool(self.options("configfile", "hosts-group"))

    def binds_rank0_to_one_core(self) -> bool:
        return self.value("bind-to") in ("core", "core:1", "hwthread")
