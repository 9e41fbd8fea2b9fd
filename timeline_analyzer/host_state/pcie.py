"""What a card's PCIe link can do, and what the ports above it allow."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

# GT/s: generation, and GB/s a lane.
_GENERATIONS = {2.5: (1, 0.25), 5.0: (2, 0.5), 8.0: (3, 0.985), 16.0: (4, 1.969), 32.0: (5, 3.938), 64.0: (6, 7.563)}
_LANE_GB_S = dict(_GENERATIONS.values())
_GPU_VENDORS = {"0x10de", "0x1002"}
_MELLANOX = "0x15b3"
# How the vendor and device numbers of each fabric's cards start.
_FABRICS = {
    "EFA": ("0x1d0f:0xefa",),
    "Slingshot": ("0x17db:0x0501", "0x1590:0x0371"),
    "Omni-Path": ("0x8086:0x24f0", "0x8086:0x24f1", "0x434e:"),
}
# A display controller; and an accelerator, which is what AMD's MI300 calls itself.
_GPU_CLASSES = ("0x03", "0x12")


@dataclass(frozen=True)
class PcieLink:
    generation: int
    width: int

    @property
    def gb_s(self) -> float:
        return _LANE_GB_S[self.generation] * self.width

    def __str__(self) -> str:
        return f"Gen {self.generation} x{self.width}"


@dataclass(frozen=True)
class Card:
    address: str
    kind: Literal["gpu", "rdma-nic", "nic"]
    capable: PcieLink | None
    allowed: PcieLink | None  # the tightest link on the way to the CPU, by the ports' own limits
    current: PcieLink | None  # an idle GPU lowers this
    fabric: str | None = None


def read_card(raw: dict[str, Any]) -> Card | None:
    """None for a display controller that is no compute GPU."""
    vendor, kind = raw.get("vendor"), raw.get("class") or ""
    if kind.startswith(_GPU_CLASSES) and vendor not in _GPU_VENDORS:
        return None
    numbers = f"{vendor}:{raw.get('device')}"
    fabric = next((name for name, starts in _FABRICS.items() if numbers.startswith(starts)), None)
    is_rdma = vendor == _MELLANOX or fabric == "EFA"  # these have a verbs device, once their driver is loaded
    chain = [_link(port, "max") for port in [raw, *raw.get("upstream", [])]]
    # From the card up, devices pair off at the two ends of a link; inside a switch there is none.
    links = [
        PcieLink(min(lower.generation, upper.generation), min(lower.width, upper.width))
        for lower, upper in zip(chain[::2], chain[1::2], strict=False)
        if lower and upper
    ]
    return Card(
        address=raw["address"],
        kind="gpu" if kind.startswith(_GPU_CLASSES) else "rdma-nic" if is_rdma else "nic",
        capable=chain[0],
        allowed=min(links, key=lambda link: link.gb_s) if links and chain[0] and chain[1] else None,
        current=_link(raw, "current"),
        fabric=fabric,
    )


def _link(raw: dict[str, Any], which: str) -> PcieLink | None:
    speed, width = (
        re.match(r"(\d+(?:\.\d+)?) GT/s", raw.get(f"{which}_link_speed") or ""),
        raw.get(f"{which}_link_width") or "",
    )
    if speed and float(speed[1]) in _GENERATIONS and width.isdecimal() and 0 < int(width) <= 32:
        return PcieLink(_GENERATIONS[float(speed[1])][0], int(width))
    return None
