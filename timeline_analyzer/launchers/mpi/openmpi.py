"""Open MPI 3, 4 and 5's mpirun."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...core.settings import Settings
from ..hosts import Host, allocated_hosts, format_host_list, merged, parse_host_list, read_host_file, with_slots
from ..launch import MCA_PREFIX, Command, Flag, Launch, Option, option, read_mpiexec_flag, split_environment
from .openmpi_files import file_parameters, has_default_hosts

MCA_OPTIONS = ("mca", "gmca", "omca", "gomca", "prtemca", "gprtemca", "pmixmca", "gpmixmca")
_HOST_LISTS, _HOST_FILES = ("H", "host"), ("hostfile", "machinefile", "default-hostfile")
_PER_HOST, _RANKS = ("N", "npernode"), ("np", "n", "c")
_PLACEMENT = (*_HOST_LISTS, *_HOST_FILES, *_PER_HOST, *_RANKS, "pernode", "rf", "rankfile")
# What it takes to reach the hosts, as opposed to placing ranks and dressing their output.
_ACCESS = (*MCA_OPTIONS, *_HOST_LISTS, *_HOST_FILES, "x", "allow-run-as-root", "prefix", "noprefix", "launch-agent",
           "tune", "am", "wdir", "wd", "tmpdir", "nolocal")  # fmt: skip
_ONE_VALUE = {
    *_HOST_LISTS, *_HOST_FILES, *_PER_HOST, *_RANKS, "x", "am", "app", "tune", "bind-to", "map-by", "rank-by", "ppr",
    "cartofile", "cf", "cpu-list", "cpu-set", "slot-list", "cpus-per-proc", "cpus-per-rank", "npersocket", "rankfile",
    "rf", "debugger", "hnp", "launch-agent", "max-restarts", "max-vm-size", "ompi-server", "output-filename",
    "output-directory", "output", "display", "path", "personality", "prefix", "preload-files", "report-events",
    "report-pid", "report-uri", "stdin", "timeout", "spawn-timeout", "tmpdir", "wd", "wdir", "xml-file", "xterm",
    "add-host", "add-hostfile", "runtime-options", "rtos", "pset", "forward-signals", "with-ft", "dvm", "arch", "file",
    "initial-errhandler", "soft", "memory-alloc-kinds", "exec-agent", "stream-buffering", "keepalive",
    "gpu-support", "amca", "app-pmix-prefix", "app-prefix", "pmix-prefix", "unset-env",
}  # fmt: skip
_TWO_VALUES = (*MCA_OPTIONS, "prepend-env", "append-env")
_SWITCHES = {
    "V", "version", "h", "help", "v", "verbose", "q", "quiet", "s", "preload-binary", "d", "debug", "debug-daemons",
    "debug-daemons-file", "debug-devel", "allow-run-as-root", "bind-to-core", "bind-to-socket", "bind-to-none",
    "bycore", "bynode", "byslot", "continuous", "disable-recovery", "enable-recovery", "display-allocation",
    "display-map",
    "display-devel-allocation", "display-devel-map", "display-topo", "do-not-launch", "do-not-resolve",
    "fwd-mpirun-port", "get-stack-traces", "index-argv-by-rank", "leave-session-attached", "merge-stderr-to-stdout",
    "nolocal", "noprefix", "nooversubscribe", "oversubscribe", "pernode", "novm", "report-bindings", "show-progress",
    "report-child-jobs-separately", "report-state-on-timeout", "set-cwd-to-session-dir", "tag-output", "xml",
    "timestamp-output", "use-hwthread-cpus", "gpu", "tcp",
}  # fmt: skip
# These name hosts in a way that is not read here.
_OTHER_HOST_SOURCES = ("app", "rf", "rankfile", "add-host", "add-hostfile", "hnp", "dvm")
_ENV_LIST = "mca_base_env_list"


def major_version_of(version_line: str) -> int | None:
    match = re.search(r"\((?:Open MPI|OpenRTE)\) (\d+)\.", version_line)
    return int(match[1]) if match else None


# Open MPI refuses these two together, so setting one removes the other.
_CHOOSE_INTERFACES = ("btl_tcp_if_include", "btl_tcp_if_exclude")


class OpenMpi(Launch):
    NAME = "openmpi"
    HAS_APPS = True
    RANK_OPTIONS = _RANKS

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> Flag:
        counts = dict.fromkeys(_TWO_VALUES, 2)
        return read_mpiexec_flag(word, _SWITCHES, _ONE_VALUE, counts)

    @property
    def major_version(self) -> int | None:
        return major_version_of(self.version)

    def _mca(self) -> dict[str, str]:
        given = {o.values[0]: o.values[1] for o in self.options(*MCA_OPTIONS) if len(o.values) == 2}
        return split_environment(self.shell).mca | given

    def _mca_with_files(self) -> dict[str, str]:
        mca = self._mca()
        return file_parameters(self.executable, self.shell, mca) | mca

    def _listed(self) -> tuple[list[str], str] | None:
        """The entries and delimiter of mca_base_env_list, where it must be used in place of -x."""
        mca = self._mca_with_files()
        if _ENV_LIST not in mca and (not self.options("app") or self.options("x")):
            return None  # Open MPI 4 refuses the two together, and drops -x under --app
        delimiter = mca.get(f"{_ENV_LIST}_delimiter", ";")[:1] or ";"
        return [entry for entry in mca.get(_ENV_LIST, "").split(delimiter) if entry], delimiter

    def settings(self) -> Settings:
        shell, forwarded = self.shell, {}
        entries = [option.values[0] for option in self.options("x")]
        if self.major_version == 5:
            entries.reverse()  # there the first of a repeated -x wins
        for entry in entries + (self._listed() or ([], ""))[0]:
            name, equals, value = entry.partition("=")
            if equals:
                forwarded[name] = value
            else:
                forwarded |= {
                    n: v for n, v in shell.items() if n == name or (name[-1:] == "*" and n.startswith(name[:-1]))
                }
        # Under a scheduler the daemons inherit the environment, and on one host the ranks do.
        inherited = split_environment(shell).env if self.inherits_environment() else {}
        return Settings(self._mca(), inherited) | split_environment(forwarded)

    def inherits_environment(self) -> bool:
        return "SLURM_JOB_ID" in self.shell or not self.options(*_HOST_LISTS, *_HOST_FILES, "app", "rf", "rankfile")

    def _with_settings(self, settings: Settings) -> OpenMpi:
        settings = split_environment(settings.env) | Settings(mca=settings.mca)
        launch = self._stop_forwarding([*settings.env, *(MCA_PREFIX + name for name in settings.mca)])
        mca = dict(settings.mca)
        if listed := launch._listed():
            entries, delimiter = listed
            awkward = {name: value for name, value in settings.env.items() if delimiter in value or not value}
            entries += [name if name in awkward else f"{name}={value}" for name, value in settings.env.items()]
            mca[_ENV_LIST] = delimiter.join(entries)
            launch = replace(launch, env={**launch.env, **awkward})
        else:  # Open MPI 4 applies -x to its own app only
            added = [option("-x", f"{name}={value}") for name, value in settings.env.items()]
            launch = launch._edit(lambda _: False, added, everywhere=True)
        for one, other in itertools.permutations(_CHOOSE_INTERFACES):
            if one in mca and other not in mca:
                launch = launch._without_mca(other)
        return launch._set_mca(mca)

    def _without_mca(self, name: str) -> OpenMpi:
        launch = self._edit(lambda o: o.name in MCA_OPTIONS and o.values[0] == name)
        return launch.without_variables([MCA_PREFIX + name])

    def _set_mca(self, mca: dict[str, str]) -> OpenMpi:
        if _ENV_LIST in mca and not any(o.values[0] == _ENV_LIST for o in self.options(*MCA_OPTIONS)):
            # The list can hold secrets, so it must not move onto the command line, which every user can read.
            launch = replace(self, env={**self.env, MCA_PREFIX + _ENV_LIST: mca[_ENV_LIST]})
            return launch._set_mca({name: value for name, value in mca.items() if name != _ENV_LIST})
        added = [option("--mca", name, value) for name, value in mca.items()]
        return self._edit(lambda o: o.name in MCA_OPTIONS and o.values[0] in mca, added)

    def _stop_forwarding(self, names: Collection[str]) -> OpenMpi:
        launch = self._edit(lambda o: o.name == "x" and o.values[0].partition("=")[0] in names)
        entries, delimiter = self._listed() or ([], "")
        kept = [entry for entry in entries if entry.partition("=")[0] not in names]
        return launch._set_mca({_ENV_LIST: delimiter.join(kept)}) if kept != entries else launch

    def without_variables(self, names: Collection[str]) -> OpenMpi:
        return Launch.without_variables(self._stop_forwarding(names), names)

    def hosts(self) -> list[Host]:
        listed = [host for option in self.options(*_HOST_LISTS) for host in parse_host_list(option.values[0])]
        filed = [host for option in self.options(*_HOST_FILES) for host in read_host_file(option.values[0])]
        pattern = re.match(r"ppr:(\d+):node", self.value("map-by") or "")
        per_host = pattern[1] if pattern else "1" if self.options("pernode") else self.value(*_PER_HOST)
        return with_slots(merged(listed or filed) or allocated_hosts(self.shell), per_host)

    @property
    def spreads_ranks(self) -> bool:
        """Whether ranks are dealt to the hosts in turn, instead of filling one after another."""
        return bool(self.options("bynode")) or bool(
            re.match(r"node\b|.*:span", self.value("map-by") or "", re.IGNORECASE)
        )

    def on_hosts(self, hosts: Sequence[Host]) -> OpenMpi:
        ranks = sum(host.slots or 1 for host in hosts)
        return self._edit(
            lambda o: o.name in _PLACEMENT, [option("-np", str(ranks)), option("-H", format_host_list(hosts))]
        )

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        def keep(option: Option) -> bool:
            about_ranks = option.name in MCA_OPTIONS and option.values[0].startswith(("rmaps", "hwloc", "orte_tag"))
            return option.name in _ACCESS and option.name not in _HOST_LISTS and not about_ranks

        if self.options(*_OTHER_HOST_SOURCES) and not self.hosts():
            return []
        added = [option("--map-by", "ppr:1:node"), option("--bind-to", "none")]
        if self.options(*_HOST_LISTS):
            added.append(option("-H", ",".join(host.name for host in self.hosts())))
        return [self._only(keep, added, program).command]

    def _may_find_hosts(self) -> bool:
        mca = self._mca_with_files()
        by_parameter = any(name.endswith(("default_hostfile", "default_dash_host", "rankfile")) for name in mca)
        return (
            bool(self.options(*_OTHER_HOST_SOURCES)) or by_parameter or has_default_hosts(self.executable, self.shell)
        )

    def binds_rank0_to_one_core(self) -> bool:
        mapping = self.value("map-by") or ""
        cores = re.search(r"pe=(\d+)", mapping, re.IGNORECASE)
        if count := cores[1] if cores else self.value("cpus-per-proc", "cpus-per-rank"):
            return count == "1"
        if binding := self.value("bind-to") or self._mca().get("hwloc_base_binding_policy"):
            return binding.lower().startswith(("core", "hwthread"))
        if self.options("bind-to-core"):
            return True
        if re.match(r"(?i)(?:core|hwthread)\b(?!.*oversubscribe)|ppr:\d+:core", mapping):  # it binds where it maps
            return True
        by_default = not re.search(r"socket|package|numa|cache|oversubscribe", mapping, re.IGNORECASE)
        return by_default and not self.options("oversubscribe", "bind-to-socket") and (self.ranks or 3) <= 2

    def unbound(self) -> OpenMpi | None:
        """A command that gives each rank its cores by number was bound on purpose."""
        if "pe=" in (self.value("map-by") or "").lower() or self.options(
            "rf", "rankfile", "cpus-per-proc", "cpus-per-rank"
        ):
            return None

        def binds(given: Option) -> bool:
            return given.name.startswith("bind-to") or given.values[:1] == ("hwloc_base_binding_policy",)

        return self._edit(binds, [option("--bind-to", "none")])
