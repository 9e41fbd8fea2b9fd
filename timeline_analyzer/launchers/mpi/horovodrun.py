"""horovodrun. It hands on its whole environment, but its flags and its config file override that."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...core.errors import InputError
from ...core.settings import Settings
from ...options.values import c_number
from ..hosts import Host, allocated_hosts, format_host_list, parse_host_list, read_host_file
from ..launch import (
    MCA_PREFIX,
    App,
    Command,
    Flag,
    Launch,
    Option,
    as_environment,
    option,
    read_gnu_flag,
    split_environment,
)
from ..ssh import over_ssh
from .openmpi import OpenMpi

_HOST_LISTS, _HOST_FILES, _RANKS = ("H", "hosts"), ("hostfile",), ("np", "num-proc")
_VALUE_FLAGS = {
    "timeline-filename": "HOROVOD_TIMELINE",
    "cycle-time-ms": "HOROVOD_CYCLE_TIME",
    "cache-capacity": "HOROVOD_CACHE_CAPACITY",
    "fusion-threshold-mb": "HOROVOD_FUSION_THRESHOLD",
    "num-nccl-streams": "HOROVOD_NUM_NCCL_STREAMS",
}
_SWITCH_FLAGS = {
    "timeline-mark-cycles": "HOROVOD_TIMELINE_MARK_CYCLES",
    "hierarchical-allreduce": "HOROVOD_HIERARCHICAL_ALLREDUCE",
    "hierarchical-allgather": "HOROVOD_HIERARCHICAL_ALLGATHER",
    "torus-allreduce": "HOROVOD_TORUS_ALLREDUCE",
    "autotune": "HOROVOD_AUTOTUNE",
    "tcp": "NCCL_IB_DISABLE",
}
_SWITCHES = {
    *_SWITCH_FLAGS, "v", "version", "cb", "check-build", "h", "help", "disable-cache", "verbose", "gloo", "mpi",
    "stall-check", "mpi-threads-disable", "log-with-timestamp", "log-without-timestamp", "log-hide-timestamp",
    "prefix-output-with-timestamp", "prefix-timestamp", "t", "jsrun",
}  # fmt: skip
_WITH_VALUE = {
    *_VALUE_FLAGS, *_HOST_LISTS, *_HOST_FILES, *_RANKS, "p", "ssh-port", "i", "ssh-identity-file", "start-timeout",
    "network-interface", "network-interfaces", "output-filename", "config-file", "autotune-log-file", "log-level",
    "autotune-warmup-samples", "autotune-steps-per-sample", "autotune-bayes-opt-max-samples", "min-np", "max-np",
    "autotune-gaussian-process-noise", "min-num-proc", "max-num-proc", "slots-per-host", "elastic-timeout",
    "reset-limit", "stall-check-warning-time-seconds", "stall-check-shutdown-time-seconds", "mpi-args", "binding-args",
    "thread-affinity", "gloo-timeout-seconds", "host-discovery-script",
}  # fmt: skip
_OWN_MCA = {"pml": "ob1", "btl": "^openib"}
# horovodrun always chooses interfaces, and sets these itself.
MCA_INTERFACES, INTERFACE_VARIABLES = "btl_tcp_if_include", ("NCCL_SOCKET_IFNAME", "HOROVOD_GLOO_IFACE")
_SET_BY_A_CONFIG_FILE = ("HOROVOD_", "NCCL_IB_DISABLE")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=|--unset=")


def _variable_of(option: Option) -> str | None:
    return (_VALUE_FLAGS | _SWITCH_FLAGS).get(option.name.removeprefix("no-"))


class Horovodrun(Launch):
    NAME = "horovodrun"
    RANK_OPTIONS = _RANKS

    @classmethod
    def _read_flag(cls, word: str, following: list[str]) -> Flag:
        if word.startswith("--no-"):
            return word[2:], (), 0
        if word == "--blacklist-cooldown-range":
            return word[2:], (), 2
        return read_gnu_flag(word, _SWITCHES, _WITH_VALUE)

    @property
    def has_mca(self) -> bool:
        """`version` is that of the mpirun that horovodrun calls."""
        is_gloo = self.options("gloo", "host-discovery-script", "min-np", "min-num-proc")
        return not is_gloo and not re.search("HYDRA|Intel", self.version)

    def _mpi_args(self) -> OpenMpi:
        try:
            return OpenMpi.parse(["mpirun", *shlex.split(self.value("mpi-args") or "")], self.env)
        except ValueError as error:
            raise InputError(f"cannot read --mpi-args: {error}") from error

    def _with_mpi_args(self, mpi: OpenMpi) -> Horovodrun:
        if mpi.apps == self._mpi_args().apps:
            return self
        text = shlex.join(mpi.command.argv[1:])
        return self._edit(lambda o: o.name == "mpi-args", [Option("mpi-args", (text,), (f"--mpi-args={text}",))])

    def _mpi_args_settings(self) -> Settings:
        """What --mpi-args sets by itself, without the shell's variables."""
        return replace(self._mpi_args(), env=dict.fromkeys(self.shell)).settings()

    def _own_mca(self) -> dict[str, str]:
        interfaces = self.value("network-interface", "network-interfaces")
        own = {} if "Spectrum" in self.version else _OWN_MCA
        return own | ({MCA_INTERFACES: interfaces} if interfaces else {})

    def settings(self) -> Settings:
        flags = {}
        for flag in self.apps[0].options:
            if name := _variable_of(flag):
                flags[name] = flag.values[0] if flag.values else "0" if flag.name.startswith("no-") else "1"
                if flag.name == "fusion-threshold-mb":
                    flags[name] = str(int(c_number(flags[name]) * (1 << 20)))
        inherited = super().settings()
        last_word = split_environment(
            {name: value for name, value in self._env_prefix()[0].items() if value is not None}
        )
        if not self.has_mca:
            return Settings(env=inherited.env | flags | last_word.env)
        return inherited | Settings(self._own_mca(), flags) | self._mpi_args_settings() | last_word

    def _overwrites(self, name: str) -> bool:
        from_file = bool(self.options("config-file")) and name.startswith(_SET_BY_A_CONFIG_FILE)
        return from_file or name in INTERFACE_VARIABLES

    def _env_prefix(self) -> tuple[dict[str, str | None], tuple[str, ...]]:
        """What an `env` before the program sets or unsets, and the program after it."""
        program = self.apps[0].program
        words = list(itertools.takewhile(_ASSIGNMENT.match, program[1:])) if program[:1] == ("env",) else []
        variables: dict[str, str | None] = {}
        for name, _, value in (word.partition("=") for word in words):
            variables |= {value: None} if name == "--unset" else {name: value}
        return variables, program[1 + len(words) :] if words else program

    def _with_env_prefix(self, changes: dict[str, str | None], dropped: Collection[str] = ()) -> Horovodrun:
        """`env` runs on each rank, after all that horovodrun does. So its values win."""
        own, program = self._env_prefix()
        variables = {name: value for name, value in own.items() if name not in dropped} | changes
        if variables == own:
            return self
        words = [f"--unset={name}" for name, value in variables.items() if value is None]
        words += [f"{name}={value}" for name, value in variables.items() if value is not None]
        program = program[1:] if program[:1] == ("--",) else program
        return replace(self, apps=(App(self.apps[0].options, ("env", *words, *program) if words else program),))

    def _with_settings(self, settings: Settings) -> Horovodrun:
        launch = self.without_variables(settings.env)
        mpi = launch._mpi_args()
        # Open MPI refuses a repeated --mca, but lets `-x OMPI_MCA_name` override it.
        taken = {MCA_INTERFACES, *_OWN_MCA, *launch._mpi_args_settings().mca}
        overrides = {MCA_PREFIX + name: value for name, value in settings.mca.items() if name in taken}
        if self.has_mca:
            added = [option("-x", f"{name}={value}") for name, value in overrides.items()]
            launch = launch._with_mpi_args(mpi.without_variables(overrides)._edit(lambda _: False, added))
        rest = Settings({n: v for n, v in settings.mca.items() if n not in taken and self.has_mca}, settings.env)
        launch = launch._with_env_prefix(
            {name: value for name, value in settings.env.items() if self._overwrites(name)}
        )
        return replace(launch, env={**launch.env, **as_environment(rest)})

    def without_variables(self, names: Collection[str]) -> Horovodrun:
        launch = self._edit(lambda o: _variable_of(o) in names)._with_mpi_args(
            self._mpi_args().without_variables(names)
        )
        launch = launch._with_env_prefix({name: None for name in names if self._overwrites(name)}, dropped=names)
        return Launch.without_variables(launch, names)

    def hosts(self) -> list[Host]:
        listed, path = self.value(*_HOST_LISTS), self.value(*_HOST_FILES)
        if listed or path:
            return parse_host_list(listed) if listed else read_host_file(path or "")
        return allocated_hosts(self.shell) if "LSB_HOSTS" in self.shell else []

    def on_hosts(self, hosts: Sequence[Host]) -> Horovodrun:
        added = [option("-np", str(sum(host.slots or 1 for host in hosts))), option("-H", format_host_list(hosts))]
        return self._edit(lambda o: o.name in (*_HOST_LISTS, *_HOST_FILES, *_RANKS), added)

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        """By ssh, which horovodrun needs anyway: horovodrun itself takes many seconds to start."""
        if self._may_find_hosts():
            return []  # an elastic job's hosts, and its rank 0, change while it runs
        port, key = self.value("p", "ssh-port"), self.value("i", "ssh-identity-file")
        return over_ssh(self.hosts(), program, self.env, port, key)

    def _may_find_hosts(self) -> bool:
        return bool(self.options("host-discovery-script"))
