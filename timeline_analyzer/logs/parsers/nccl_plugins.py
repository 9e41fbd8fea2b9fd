"""What NCCL's lines say of its network plugins, and of NVLink between hosts."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..facts import Kind

WORDS = (
    "NET/OFI",
    "NET/Plugin",
    "Plugin name",
    "P2P plugin",
    "NET/gIB",
    "NET/FasTrak",
    "NET/GPUDirectTCPX",
    "MNNVL busId",
    "P2P/MNNVL",
)

_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is ([\w;-]{1,40})")
_OFI_FAILED = re.compile("aws-ofi-nccl initialization failed|No eligible providers|Only EFA provider is supported")
_LOADED = re.compile(r"(?:NET/Plugin ?: Loaded net plugin|P2P plugin(?: v\d+)?) (\w[\w ]{0,40}?)(?: \(v\d+\))?\s*$")
_SPEAKS = re.compile(r"NET/(gIB|FasTrak|GPUDirectTCPX)\b")
_NAMED = re.compile(r"(?:NET/Plugin ?: )?Plugin name set by env to (\S+)")
_NOT_FOUND = re.compile(r"NET/Plugin ?:.*(?:No plugin found|Could not find)")
# A GPU outside any NVLink domain has the UUID 0.0.
_NVLINK_DOMAIN = re.compile(r"MNNVL busId \S+ fabric UUID (?!0\.0 )")


def plugin_facts(message: str) -> Iterator[tuple[Kind, str]]:
    if "NET/OFI" in message:
        yield Kind.OFI_PLUGIN, ""
        if provider := _PROVIDER.search(message):
            yield Kind.NCCL_PROVIDER, provider[1]
        elif _OFI_FAILED.search(message):
            yield Kind.OFI_FAILED, ""
    elif plugin := _LOADED.match(message) or _SPEAKS.match(message):
        yield Kind.NCCL_PLUGIN, plugin[1]
    elif named := _NAMED.match(message):
        yield Kind.NCCL_PLUGIN_NAMED, named[1]
    elif _NOT_FOUND.match(message):
        yield Kind.NCCL_PLUGIN_MISSING, ""
    elif "via P2P/MNNVL" in message:
        yield Kind.NVLINK_USED, ""
    elif _NVLINK_DOMAIN.match(message):
        yield Kind.NVLINK_DOMAIN, ""
