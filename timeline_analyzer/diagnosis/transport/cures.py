"""A cause of a fallback, and the cures that several causes share."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...core.settings import Settings

MEMLOCK_ADVICE = (
    "Raise the locked-memory limit where the ranks run: `* - memlock unlimited` in /etc/security/limits.conf, "
    "`--ulimit memlock=-1` for Docker, LimitMEMLOCK=infinity for slurmd. Check it with `ulimit -l` in a rank."
)
QUEUES_ADVICE = (
    "Remove btl_openib_receive_queues, or correct it and give every rank the same value; "
    "`hvd-timeline sweep --dry-run --mca btl_openib_receive_queues=VALUE -- COMMAND` checks a value."
)
VERBS_ADVICE = (
    "Install the RDMA user-space libraries where the ranks run, inside the container if there is one "
    "(`apt-get install libibverbs1 ibverbs-providers`, or MLNX_OFED's), and pass in /dev/infiniband."
)
PROVIDER_ADVICE = (
    "Install the card's provider library where the ranks run, inside the container if there is one: "
    "`apt-get install ibverbs-providers`, or MLNX_OFED's. Then `ibv_devices` lists the card."
)
PORT_ADVICE = (
    "Bring the port up: `ibstat` must say Active. DOWN means a cable, a switch port or, on RoCE, an Ethernet "
    "interface that is down. INIT means that no subnet manager runs."
)
CLOSED_ADVICE = (
    "In a container, pass the devices in (`--device /dev/infiniband --cap-add IPC_LOCK`, or the RDMA device plugin). "
    "On a host, load ib_uverbs, and let the job's user read and write /dev/infiniband/*."
)
DEVICE_ADVICE = (
    "In a container, pass the devices in (`--device /dev/infiniband --cap-add IPC_LOCK`, or the RDMA device plugin) "
    "and install ibverbs-providers. Otherwise check that `ibv_devinfo` shows an ACTIVE port."
)


@dataclass(frozen=True)
class Cause:
    id: str
    clause: str  # completes "because ..."
    advice: str
    evidence: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    hosts: list[str] = field(default_factory=list)  # empty if it is no particular host's
    is_symptom: bool = False  # a fault that the probe found on a host explains it better
