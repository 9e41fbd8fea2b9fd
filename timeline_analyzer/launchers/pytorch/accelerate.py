"""Hugging Face's `accelerate launch`. The user starts one on each host, and its sizes may be in its config file."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import InputError
from ...streams import Source
from ..hosts import Host
from ..launch import Command, option
from .common import TorchLaunch, whole_number


class Accelerate(TorchLaunch):
    NAME = "accelerate"
    PROGRAMS = ("accelerate launch", "accelerate-launch")
    MODULES = ("accelerate.commands.launch",)
    SWITCHES = (
        "h", "help", "m", "module", "q", "quiet", "cpu", "tpu", "multi-gpu", "debug", "no-python", "same-network",
        "use-deepspeed", "use-fsdp", "use-megatron-lm", "use-parallelism-config", "downcast-bf16", "tpu-cluster",
        "no-tpu-cluster", "tpu-use-sudo", "enable-cpu-affinity", "dynamo-use-dynamic", "dynamo-use-fullgraph",
        "dynamo-use-regional-compilation", "fp8-use-autocast-during-eval",
    )  # fmt: skip

    def _config_file(self) -> Path:
        shell = self.shell
        home = shell.get("HF_HOME") or os.path.join(shell.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
        return Path(
            os.path.expanduser(self.value("config-file") or os.path.join(home, "accelerate/default_config.yaml"))
        )

    def _config(self) -> str:
        """YAML or JSON."""
        with contextlib.suppress(InputError):
            return Source(self._config_file()).text()
        return ""

    def _size(self, name: str) -> int | None:
        found = re.search(rf"""(?m)(?:^|")\b{name.replace("-", "_")}"?: *['"]?(\d+)""", self._config())
        return whole_number(self.value(name) or (found[1] if found else None))

    def on_each_host(self, program: Sequence[str]) -> list[Command]:
        """With a host file it starts DeepSpeed or MPI, whose hosts are not read here."""
        has_host_file = self.options("deepspeed-hostfile", "mpirun-hostfile") or "_hostfile" in self._config()
        return [] if has_host_file else super().on_each_host(program)

    @property
    def ranks(self) -> int | None:
        return self._size("num-processes")

    @property
    def host_count(self) -> int | None:
        count = self._size("num-machines")
        return count if count and count > 1 else None

    def on_hosts(self, hosts: Sequence[Host]) -> Accelerate:
        """It refuses --multi_gpu for one process, and then ignores that choice in its config file."""
        ranks = sum(host.slots or 1 for host in hosts)
        dropped = ("num-processes", "multi-gpu") if ranks == 1 else ("num-processes",)
        return self._edit(lambda o: o.name in dropped, [option("--num_processes", str(ranks))])
