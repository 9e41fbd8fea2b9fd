"""A command that is no launcher, but may call one. `jobs/planning/stand_ins.py` wraps that call when it comes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..core.errors import InputError
from ..core.settings import Settings
from .hosts import Host
from .launch import App, Command, Launch


@dataclass(frozen=True)
class Script(Launch):
    NAME = "script"
    RANK_OPTIONS = ()

    wanted: Settings = field(default_factory=Settings)  # for every launcher that it calls

    @classmethod
    def _parse_app(cls, words: list[str]) -> App:
        return App((), tuple(words))

    @property
    def pasteable(self) -> Command:
        """Only the wrapper can bring settings to a launcher inside a script."""
        if not self.wanted:
            return self.command
        flags = [f"--mca={name}={value}" for name, value in self.wanted.mca.items()]
        flags += [f"--env={name}={value}" for name, value in self.wanted.env.items()]
        return Command(["hvd-timeline", "run", "--no-timeline", *flags, "--", *self.command.argv], self.env)

    def with_settings(self, settings: Settings) -> Script:
        return replace(self, wanted=self.wanted | settings)

    def container(self) -> None:
        return None

    def hosts(self) -> list[Host]:
        return []

    @property
    def host_count(self) -> int:
        """The user may start it on other hosts too."""
        return 0

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        return [Command(list(program), self.env)]

    def runs_only_here(self) -> bool:
        """The launchers that it calls see to their own hosts."""
        return True


def require_a_launcher(launch: Launch, who: str) -> None:
    if isinstance(launch, Script):
        raise InputError(
            f"{launch.executable} is not a launcher, and {who} must change the launcher's own command: give the line "
            "that starts with mpirun, mpiexec, horovodrun, srun or torchrun"
        )


def require_all_ranks(launch: Launch, who: str) -> None:
    if launch.host_count is not None and not isinstance(launch, Script):
        raise InputError(
            f"this {launch.NAME} starts only one host's ranks, and {who} needs one command that starts all. "
            "Let srun or mpirun start torchrun on each host, with --rdzv-backend=c10d"
        )
