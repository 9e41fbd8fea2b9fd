"""Reports what a rank sees of its host.

It only reads, needs no root, and judges nothing: what it cannot read is null. It runs on Python 3.7 and later.
The job waits until the counters are read, so what only the other facts need is imported where it is used.

    --quick         does not import Horovod
    --counters      reports the traffic counters alone; --no-counters leaves them out
    --root FOLDER   says where sys, dev and proc are
    --name HOST     gives the host's name, and must come last
"""

from __future__ import annotations

import base64
import fcntl
import json
import os
import re
import resource
import sys
import time
import zlib
from typing import Any

_LINK_FILES = ("current_link_speed", "max_link_speed", "current_link_width", "max_link_width")
_VIRTUAL_INTERFACE = re.compile(r"lo$|docker|virbr|veth|br-|cni|flannel|cali|lxc|tun|tap|bonding_masters")
_MOST_INTERFACES = 64
_IDLE_IMPORT_S = 30.0
# Each driver has its own counters, under a port's folder: InfiniBand's, EFA's and Broadcom's, Intel's, Soft-RoCE's.
_PORT_COUNTERS = (
    *("counters/port_xmit_data", "counters/port_rcv_data", "hw_counters/tx_bytes", "hw_counters/rx_bytes"),
    *("hw_counters/ip4OutOctets", "hw_counters/ip4InOctets", "hw_counters/sent_pkts", "hw_counters/rcvd_pkts"),
)
_SLINGSHOT_COUNTERS = ("hni_sts_tx_ok_octets", "hni_sts_rx_ok_octets")
_INTERFACE_COUNTERS = ("tx_bytes", "rx_bytes", "tx_packets", "rx_packets")
# Linux's numbers.
_CAP_IPC_LOCK, _SIOCGIFADDR, _SIOCGIFNETMASK = 14, 0x8915, 0x891B

_ASK_HOROVOD = """
import importlib, json, horovod
for name in ("torch", "tensorflow", "mxnet"):
    try:
        hvd = importlib.import_module("horovod." + name)
        hvd.mpi_built  # a framework that Horovod was not built for imports all the same, but lacks this
        built = [part for part in ("nccl", "mpi", "gloo", "ccl") if getattr(hvd, part + "_built", bool)()]
    except Exception:
        continue
    print(json.dumps({"version": horovod.__version__, "built": built}))
    break
"""


def host_name() -> str:
    """In a container, the real one comes as the last argument."""
    return sys.argv[-1] if sys.argv[-2:-1] == ["--name"] else os.uname().nodename


def read(*parts: str) -> str | None:
    try:
        with open(os.path.join(*parts)) as file:
            return file.read().strip()
    except (OSError, ValueError):
        return None


def listing(*parts: str) -> list[str] | None:
    try:
        return sorted(os.listdir(os.path.join(*parts)))
    except OSError:
        return None


def rdma_ports(sysfs: str) -> list[dict[str, Any]] | None:
    base = os.path.join(sysfs, "class", "infiniband")
    if listing(sysfs, "class") is None or (os.path.exists(base) and listing(base) is None):
        return None
    return [
        {
            "device": device,
            "port": port,
            **{n: read(base, device, "ports", port, n) for n in ("state", "rate", "link_layer")},
        }
        for device in listing(base) or []
        for port in listing(base, device, "ports") or []
    ]


def verbs_devices(root: str) -> dict[str, bool]:
    """Whether each device file opens. A container's device rules can refuse what the file's mode allows."""
    opens, folder = {}, os.path.join(root, "dev", "infiniband")
    for name in sorted(name for name in listing(folder) or [] if name.startswith("uverbs")):
        try:
            os.close(os.open(os.path.join(folder, name), os.O_RDWR))
            opens[name] = True
        except OSError:
            opens[name] = False
    return opens


def libibverbs_devices() -> list[str] | None:
    """The devices that libibverbs lists, or None if it does not load. It leaves out those that lack a provider."""
    import ctypes

    try:
        verbs = ctypes.CDLL("libibverbs.so.1")
    except OSError:
        return None
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_get_device_name.restype = ctypes.c_char_p
    count = ctypes.c_int(0)
    devices = verbs.ibv_get_device_list(ctypes.byref(count))
    return [verbs.ibv_get_device_name(ctypes.c_void_p(devices[n])).decode() for n in range(count.value)]


def may_lock_any_memory(root: str) -> bool:
    """CAP_IPC_LOCK lifts the memlock limit, but not inside a user namespace, as rootless containers have."""
    capabilities = re.search(r"CapEff:\s*(\w+)", read(root, "proc/self/status") or "")
    is_outermost = (read(root, "proc/self/uid_map") or "").split() in ([], ["0", "0", "4294967295"])
    return bool(capabilities and int(capabilities[1], 16) >> _CAP_IPC_LOCK & 1 and is_outermost)


def pci_devices(sysfs: str) -> list[dict[str, Any]] | None:
    """Network and display controllers, each with the ports above it."""
    base = os.path.join(sysfs, "bus", "pci", "devices")
    addresses = listing(base)
    if not addresses:
        return None
    devices = []
    for address in addresses:
        if (read(base, address, "class") or "").startswith(("0x02", "0x03", "0x0c06", "0x12")):
            device: dict[str, Any] = {n: read(base, address, n) for n in ("class", "vendor", "device", *_LINK_FILES)}
            device.update(address=address, upstream=[])
            port = os.path.dirname(os.path.realpath(os.path.join(base, address)))
            while os.path.basename(port) in addresses:
                device["upstream"].append(
                    {"address": os.path.basename(port), **{n: read(port, n) for n in _LINK_FILES}}
                )
                port = os.path.dirname(port)
            devices.append(device)
    return devices


def interface_names(sysfs: str) -> list[str] | None:
    """Those that can lead to another host. A host with containers has hundreds of others."""
    names = listing(sysfs, "class", "net")
    return names and [name for name in names if not _VIRTUAL_INTERFACE.match(name)][:_MOST_INTERFACES]


def address_of(interface: str) -> str | None:
    """Its first IPv4 address, with the netmask."""
    import socket

    request = interface.encode().ljust(256, b"\0")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            answers = [fcntl.ioctl(handle, question, request) for question in (_SIOCGIFADDR, _SIOCGIFNETMASK)]
    except OSError:
        return None
    return "/".join(socket.inet_ntoa(answer[20:24]) for answer in answers)


def interfaces(sysfs: str) -> list[dict[str, Any]] | None:
    names = interface_names(sysfs)
    if names is None:
        return None
    return [
        {
            "name": name,
            "address": address_of(name) if sysfs == "/sys" else None,
            **{n: read(sysfs, "class", "net", name, n) for n in ("speed", "operstate", "mtu")},
        }
        for name in names
    ]


def numbers_in(folder: str, files: tuple[str, ...]) -> dict[str, int]:
    """Slingshot writes a time after each number, as in `123@1700000000.5`."""
    texts = {os.path.basename(file): (read(folder, file) or "").partition("@")[0] for file in files}
    return {name: int(text) for name, text in texts.items() if text.isdecimal()}


def port_counters(sysfs: str) -> dict[str, Any]:
    """For each RDMA port: its counters, and the network interfaces that share it."""
    ports = {}
    for port in rdma_ports(sysfs) or []:
        device = os.path.join(sysfs, "class", "infiniband", port["device"])
        parent = read(device, "parent")  # Soft-RoCE's
        ports[f"{port['device']}:{port['port']}"] = {
            "values": numbers_in(os.path.join(device, "ports", port["port"]), _PORT_COUNTERS),
            "interfaces": [parent] if parent else listing(device, "device", "net") or [],
        }
    for name in listing(sysfs, "class", "cxi") or []:
        device = os.path.join(sysfs, "class", "cxi", name, "device")
        values = numbers_in(os.path.join(device, "telemetry"), _SLINGSHOT_COUNTERS)
        ports[name] = {"values": values, "interfaces": listing(device, "net") or []}
    return ports


def counters_report(root: str) -> dict[str, Any]:
    sysfs = os.path.join(root, "sys")
    folders = {name: os.path.join(sysfs, "class", "net", name) for name in interface_names(sysfs) or []}
    tcp = [line.split() for line in (read(root, "proc/net/snmp") or "").splitlines() if line.startswith("Tcp:")]
    return {
        "kind": "counters",
        "name": host_name(),
        "boot": read(root, "proc/sys/kernel/random/boot_id"),
        "uptime_s": float((read(root, "proc/uptime") or "0").split()[0]),
        "ports": port_counters(sysfs),
        "interfaces": {
            name: {
                "values": numbers_in(os.path.join(folder, "statistics"), _INTERFACE_COUNTERS),
                # A bond, bridge or VLAN counts the same bytes as the interfaces under it.
                "over": [entry[len("lower_") :] for entry in listing(folder) or [] if entry.startswith("lower_")],
            }
            for name, folder in folders.items()
        },
        "tcp": {row[0]: int(row[1]) for row in zip(*tcp) if row[0] in ("OutSegs", "InSegs")},  # noqa: B905
    }


def horovod_build() -> Any:
    """In a process of its own, since importing a framework can crash.

    On a busy host that import can take minutes.
    So it is given up only when it neither uses a core nor waits for one.
    """
    import subprocess

    try:
        child = subprocess.Popen(
            [sys.executable, "-c", _ASK_HOROVOD], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None
    used: list[str] | None = None
    while True:
        try:
            return json.loads(child.communicate(timeout=_IDLE_IMPORT_S)[0].splitlines()[-1])
        except (ValueError, IndexError):
            return None
        except subprocess.TimeoutExpired:
            stat = (read("/proc", str(child.pid), "stat") or "").rpartition(")")[2].split()
            before, used = used, stat[11:13]
            is_runnable = stat[:1] == ["R"]
            if used == before and not is_runnable:
                child.kill()
                return None


def package_versions() -> dict[str, str]:
    versions = {}
    for folder in reversed(sys.path):
        for entry in listing(folder) or []:
            name, _, version = entry[: -len(".dist-info")].partition("-")
            if entry.endswith(".dist-info") and name in ("horovod", "tensorflow", "tensorflow_cpu", "torch", "mxnet"):
                versions[name] = version
    return versions


def host_report(root: str, quick: bool) -> dict[str, Any]:
    sysfs = os.path.join(root, "sys")
    # The kernel applies the soft limit, and no library raises it.
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    listed = libibverbs_devices()
    return {
        "kind": "host",
        "name": host_name(),
        "rdma_ports": rdma_ports(sysfs),
        "verbs_devices": verbs_devices(root),
        "libibverbs": listed is not None,
        "libibverbs_devices": listed if root == "/" else None,
        "pci": pci_devices(sysfs),
        "interfaces": interfaces(sysfs),
        "memlock_bytes": -1 if memlock == resource.RLIM_INFINITY else memlock,
        "may_lock_any_memory": may_lock_any_memory(root),
        "cpus": os.cpu_count(),
        "rank_cpus": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") and not quick else None,
        "virtual": " hypervisor" in (read(root, "proc", "cpuinfo") or ""),
        "packages": package_versions(),
        "horovod": None if quick else horovod_build(),
    }


def emit(report: dict[str, Any], pause_s: float = 0.005) -> None:
    """In short numbered lines, since launchers splice the long lines of different hosts."""
    text = base64.b64encode(zlib.compress(json.dumps(report).encode(), 1)).decode()
    parts, sender = [text[start : start + 800] for start in range(0, len(text), 800)], os.urandom(6).hex()
    for number, part in enumerate(parts, 1):
        os.write(1, f"\nhvd-timeline-probe {sender} {number}/{len(parts)} {part};\n".encode())
        time.sleep(pause_s)


def main() -> None:
    flags = sys.argv[1:]
    root = flags[flags.index("--root") + 1] if "--root" in flags else "/"
    if "--no-counters" not in flags:
        emit(counters_report(root))
    if "--counters" not in flags:
        emit(host_report(root, quick="--quick" in flags))


if __name__ == "__main__":
    main()
