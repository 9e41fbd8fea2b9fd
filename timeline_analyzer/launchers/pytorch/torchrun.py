"""torchrun, and the older `python -m torch.distributed.launch`. The user starts one of them on each host."""

from __future__ import annotations

from collections.abc import Sequence

from ..hosts import Host
from ..launch import option
from .common import TorchLaunch, whole_number

_SIZES = ("nnodes", "nproc-per-node")
_RENDEZVOUS = ("node-rank", "master-addr", "master-port", "rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf")


class Torchrun(TorchLaunch):
    NAME = "torchrun"
    PROGRAMS = ("torchrun",)
    MODULES = ("torch.distributed.run", "torch.distributed.launch")
    SWITCHES = ("h", "help", "m", "module", "no-python", "run-path", "standalone", "virtual-local-rank", "use-env")

    @classmethod
    def _full_name(cls, name: str) -> str:
        """torchrun takes the start of a name, such as --nproc, for the whole."""
        longer = [known for known in (*_SIZES, *_RENDEZVOUS, *cls.SWITCHES) if known.startswith(name)]
        return longer[0] if len(longer) == 1 else name

    def _setting(self, name: str) -> str:
        return self.value(name) or self.shell.get("PET_" + name.upper().replace("-", "_")) or "1"

    @property
    def ranks_per_host(self) -> int | None:
        """None for `gpu` and `auto`."""
        return whole_number(self._setting("nproc-per-node"))

    @property
    def host_count(self) -> int | None:
        fewest, _, most = self._setting("nnodes").partition(":")
        count = whole_number(fewest) if most in ("", fewest) else None  # an elastic job gives a range
        return None if count == 1 or self.options("standalone") else count or 0

    @property
    def ranks(self) -> int | None:
        return (self.ranks_per_host or 0) * (1 if self.host_count is None else self.host_count) or None

    @property
    def node_rank(self) -> int | None:
        return whole_number(self.value("node-rank") or self.shell.get("PET_NODE_RANK"))

    def with_one_process(self, program: Sequence[str]) -> Torchrun:
        """On each host, it starts this program once, in place of the script's ranks."""
        dropped = ("nproc-per-node", "m", "module", "no-python", "run-path", "redirects", "r", "tee", "t", "use-env")
        added = [option("--nproc_per_node", "1"), option("--no_python")]
        added += [option("--use_env")] if "torch.distributed.launch" in "".join(self.entry) else []
        return self._edit(lambda o: o.name in dropped, added).with_program(program)

    def on_hosts(self, hosts: Sequence[Host]) -> Torchrun:
        """This host's command. One host alone needs no rendezvous with the host that the command names."""
        added = [option("--nnodes", str(len(hosts))), option("--nproc_per_node", str(hosts[0].slots or 1))]
        if len(hosts) > 1 or self.host_count is None:
            return self._edit(lambda o: o.name in _SIZES, added)
        return self._edit(lambda o: o.name in (*_SIZES, *_RENDEZVOUS), [option("--standalone"), *added])
