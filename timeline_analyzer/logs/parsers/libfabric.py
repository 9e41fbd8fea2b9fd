"""What libfabric's providers run on."""

from __future__ import annotations

import re

from ...core.transport import Verdict

_RDMA_PROVIDERS = {"efa", "efa-direct", "cxi", "verbs", "mlx", "ucx", "psm", "psm2", "opx", "gni", "portals4"}
_TCP_PROVIDERS = {"tcp", "sockets", "net"}
# Some versions of Open MPI print the device where they say "provider".
_DEVICES = {"efa": r"(?:rdmap\w+|efa_\d+)-rdm", "cxi": r"cxi\d+", "verbs": r"mlx\d_\w+"}


def core_provider(name: str) -> str:
    """`tcp;ofi_rxm` is `tcp` with a helper on top."""
    core = name.lower().partition(";")[0]
    return next((provider for provider, device in _DEVICES.items() if re.fullmatch(device, core)), core)


def provider_verdict(name: str) -> Verdict:
    """psm3 can run on either, and so is unknown."""
    core = core_provider(name)
    return "rdma" if core in _RDMA_PROVIDERS else "tcp" if core in _TCP_PROVIDERS else "unknown"
