"""What one of NCCL's messages shows. It covers NCCL 2.0 to 2.30, and AMD's RCCL, whose messages are the same."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from ..facts import Kind
from . import nccl_plugins

# Most of a long log is per-call and topology lines, which have none of these.
WORDS = (
    *("via NET", "via COLLNET", "Using network", "ternal Network", "Init START", "Init COMPLETE", " nNodes "),
    *("NET/Socket : Using", "NET/Socket: Using [", "NET/IB : Using"),
    *("NET/IB: [", "NET/IB : [", "NET/IB : No", "NET/IB : Un", "INFO NET : "),
    *("Bootstrap :", "Bootstrap:", "CUDA Dev", "libibverbs", "INFO NCCL_", " WARN ", *nccl_plugins.WORDS),
)

_VIA_NETWORK = re.compile(r"via (?:NET|COLLNET)/([A-Za-z][\w .-]{0,40})/\d{1,4}(?:\(\d+\))?((?:/[A-Za-z()]+)*)")
_VIA_LOCAL = re.compile(r"(\d{1,6})\[\w+\] -> (\d{1,6})\[\w+\] via (?:P2P/(?!MNNVL)|SHM|direct shared)")
_CHOICE = re.compile(r"Using (?:network|(?:internal|external) Network) ([A-Za-z][\w .-]{0,40})")
_SIZE = re.compile(r"rank (\d{1,6}) n[rR]anks (\d{1,6})(?: nNodes (\d{1,6}))?")
_INTERFACE = re.compile(r"(?:\]|Using (?:interface )?|OOB )([A-Za-z][\w.@-]{0,30}):([\da-fA-F.:]{3,45})")
_PORT = re.compile(r"\] ?([A-Za-z][\w+]{0,60}:\d{1,3})/(?:IB|RoCE)")
_ECHO = re.compile(r"(NCCL_\w{1,60}) set (?:by environment )?to (\S{1,200}?)\.?(?:\s|$)")
# Rank 0 lists each ring. Of a long ring, it prints only the start.
_RING = re.compile(r"Channel \d+/\d+ :((?: +\d{1,2}){1,16})\s*$")
_COMPLETION = re.compile(r"Got completion\b.*?(?:error |status=(?:\w+\()?)(\d+)")
_GPUDIRECT_OFF = re.compile(r"GPU Direct RDMA Disabled(?:.*\((no module|distance)\b)?")
_SIGNS = {
    Kind.VERBS_MISSING: re.compile(r"Failed to open libibverbs|Coul?[dn]t? not open \S*libibverbs"),
    Kind.NO_DEVICE: re.compile(r"NET/IB ?: No device found"),
    Kind.DEVICE_UNUSABLE: re.compile(
        r"NET/IB ?: (?:Unable to open device|No IP interface found)|ibv_open_device failed"
    ),
    Kind.NCCL_RDMA_PORT: re.compile(
        r"NET/IB ?: (?:Using )?\[\d+\]\S* ?\S+:\d+/|NET/IB ?: Using \[\d+\]=|IB Ports : \w"
    ),
    Kind.GPUDIRECT_ON: re.compile(r"GPU Direct RDMA Enabled"),
    Kind.NETWORK_DEMAND_FAILED: re.compile(r"Error: network .{1,40} not found|Failed to initialize any NET plugin"),
}

_Fact = tuple[Kind, str]


@lru_cache(maxsize=256)  # a host's ranks print many of the same messages
def message_facts(message: str, is_whole: bool) -> tuple[_Fact, ...]:
    """A message is not whole if another rank's line has cut into it."""
    if match := _VIA_NETWORK.search(message):
        # The cut may have taken the GDRDMA off its end.
        return tuple(_connection(match, message)) if is_whole else ()
    if match := _SIZE.search(message):
        return tuple(_communicator(match, message))
    return (*_statement(message, is_whole), *_devices(message))


def _connection(via: re.Match[str], message: str) -> Iterator[_Fact]:
    if "/GDRDMA" in via[2]:
        yield Kind.NCCL_VIA, f"{via[1]}/GDRDMA"
    else:
        yield Kind.NCCL_VIA, via[1]
        yield Kind.NCCL_STAGED, "send" if "[send]" in message else "receive"


def _communicator(size: re.Match[str], message: str) -> Iterator[_Fact]:
    yield Kind.NCCL_RANK, f"{size[1]}/{size[2]}"
    if size[3]:
        yield Kind.NCCL_NODES, f"{size[3]}/{size[2]}"
    if message.rstrip().endswith("MNNVL 1"):
        yield Kind.NVLINK_USED, ""


def _statement(message: str, is_whole: bool) -> Iterator[_Fact]:
    if " via " in message and (match := _VIA_LOCAL.search(message)):
        yield Kind.NCCL_NEIGHBOUR, match[1]
        yield Kind.NCCL_NEIGHBOUR, match[2]
    elif match := _CHOICE.match(message):
        yield Kind.NCCL_CHOICE, match[1].strip()
    elif match := _RING.match(message):
        ranks = set(map(int, match[1].split()))
        if is_whole and ranks == set(range(len(ranks))):
            yield Kind.NCCL_RING, str(len(ranks))
    elif match := _ECHO.match(message):
        yield Kind.ENV, f"{match[1]}={match[2]}"
    elif match := _COMPLETION.search(message):
        yield Kind.COMPLETION_ERROR, match[1]
    elif (match := _GPUDIRECT_OFF.search(message)) and not message.startswith("NET/Socket"):
        yield Kind.GPUDIRECT_OFF, match[1] or ""
    elif sign := next((kind for kind, pattern in _SIGNS.items() if pattern.search(message)), None):
        yield sign, "nccl"
    else:
        yield from nccl_plugins.plugin_facts(message)


def _devices(message: str) -> Iterator[_Fact]:
    if message.startswith("NET/IB") and "Using" in message and "OOB" in message:  # the list is whole
        for port in _PORT.findall(message):
            yield Kind.NCCL_PORT_LISTED, port
    if message.startswith("CUDA Dev"):  # up to NCCL 2.3 these name the choice
        if "IB Ports" in message:
            yield Kind.NCCL_CHOICE, "IB"
        elif "IP Interfaces" in message:
            yield Kind.NCCL_CHOICE, "Socket"
    if message.startswith(("NET", "Bootstrap")):
        for_data = message.startswith(("NET/Socket", "NET :"))
        listed = _INTERFACE.findall(message.partition("OOB")[0] if for_data else message)
        # An RDMA device's `mlx5_0:1` looks alike.
        interfaces = [(name, address) for name, address in listed if "." in address or ":" in address]
        for name, address in interfaces if for_data else interfaces[:1]:  # the set-up uses only the first
            yield Kind.NCCL_SOCKET_INTERFACE if for_data else Kind.NCCL_SET_UP_INTERFACE, name
            yield Kind.ADDRESS, f"{name}={address}"
