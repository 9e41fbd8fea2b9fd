"""Makes large timelines and logs, for speed and memory measurements only."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "sample_timelines"
_RECORD = re.compile(r'\{"[^{}]*(?:\{[^{}]*\})?[^{}]*\}')
_STAMP = re.compile(r'"ts": (\d+)')
_IDLE_US = 50_000
_TENSORS = 100


def _quiet_points(text: str) -> list[tuple[int, int]]:
    """Offset and time of each record that ends an idle stretch, after the last tensor was registered."""
    depth, last_us = 0, 0
    points: list[tuple[int, int]] = []
    for record in _RECORD.finditer(text):
        if not (stamp := _STAMP.search(record[0])):
            points.clear()
            continue
        if depth == 0 and int(stamp[1]) - last_us > _IDLE_US:
            points.append((record.start(), int(stamp[1])))
        depth += ('"ph": "B"' in record[0]) - ('"ph": "E"' in record[0])
        last_us = int(stamp[1])
    return points


def enlarged(sample: str, size: float) -> Iterator[str]:
    """A sample whose later steps are repeated with shifted timestamps."""
    text = (SAMPLES / sample / "timeline.json").read_text()
    (start, first_us), *_, (end, last_us) = _quiet_points(text)[2:]
    stamps = list(map(int, _STAMP.findall(text[start:end])))
    template = _STAMP.sub('"ts": %d', text[start:end].replace("%", "%%"))
    yield text[:start]
    written, shift_us = start, 0
    while written < size:
        yield (block := template % tuple(stamp + shift_us for stamp in stamps))
        written, shift_us = written + len(block), shift_us + last_us - first_us
    yield _STAMP.sub(lambda stamp: f'"ts": {int(stamp[1]) + shift_us + first_us - last_us}', text[end:])


def _synthetic(calls: int, ranks: int, tensor_of: Callable[[int], int]) -> Iterator[str]:
    yield "["
    named = 0
    for call in range(calls):
        pid, now_us = tensor_of(call) + 1, call * 5000 + call // _TENSORS * 100_000
        if pid > named:
            named = pid
            yield f'{{"name": "process_name", "ph": "M", "pid": {pid}, "args": {{"name": "allreduce.noname.{pid}"}}}},'
            yield f'{{"name": "process_sort_index", "ph": "M", "pid": {pid}, "args": {{"sort_index": {pid}}}}},'
        early, late = (f'"ts": {at_us}, "pid": {pid}' for at_us in (now_us, now_us + 2000))
        yield f'{{"ph": "B", "name": "NEGOTIATE_ALLREDUCE", {early}}},'
        yield "".join(
            f'{{"ph": "X", "name": "{n}", {early if n < ranks - 1 else late}, "dur": 0}},' for n in range(ranks)
        )
        yield (
            f'{{"ph": "E", {late}}},{{"ph": "B", "name": "ALLREDUCE", {late}}},'
            f'{{"ph": "B", "name": "MPI_ALLREDUCE", {late}}},{{"ph": "E", "ts": {now_us + 3000}, "pid": {pid}}},'
            f'{{"ph": "E", "ts": {now_us + 3000}, "pid": {pid}, '
            f'"args": {{"dtype": "float32", "shape": "[{1000 + call % _TENSORS}]"}}}},'
        )


def distinct_names(count: int) -> Iterator[str]:
    """As PyTorch's unnamed calls give."""
    return _synthetic(count, 2, lambda call: call)


def many_ranks(steps: int) -> Iterator[str]:
    return _synthetic(steps * _TENSORS, 1024, lambda call: call % _TENSORS)


def long_log(size: float) -> Iterator[str]:
    """A sample's start-up lines, then training output with NCCL's lines for each call."""
    yield (SAMPLES / "tcp-fallback" / "job.log").read_text()
    block = "".join(
        f"[1,{n % 8}]<stdout>:step {n} loss 2.3456 lr 0.001 images/sec: 195.1 +/- 0.4 (jitter = 1.2)\n"
        f"[1,{n % 8}]<stdout>:node-a:10{n % 8}:2 [0] NCCL INFO AllReduce: opCount {n:x} count 1048576 datatype 7 op 0\n"
        for n in range(5000)
    )
    yield from [block] * round(size / len(block))


_WRITER = re.compile(r"([\w.-]+):(\d+):(?=\d+ \[)")
_RANK = re.compile(r"rank (\d+) (n[rR]anks) (\d+)")
# One rank's start under NCCL_DEBUG=INFO: each kind of line, and how often it comes. The shares follow a public log of
# NCCL 2.26 on two hosts with RoCE, in which one line in 36 names the network.
_NCCL_START = [
    (1, "NCCL_SOCKET_IFNAME set to eth2,eth3"),
    (1, "NCCL_IB_HCA set to mlx5_2,mlx5_3"),
    (1, "NCCL version 2.26.2+cuda12.2"),
    (1, "NET/Plugin: Could not find: libnccl-net.so. Using internal net plugin."),
    (2, "TUNER/Plugin: Could not find: libnccl-tuner.so. Using internal tuner plugin."),
    (1, "NET/IB : Using [0]mlx5_2:1/RoCE [1]mlx5_3:1/RoCE [RO]; OOB eth2:10.1.{host}.5<0>"),
    (1, "Using network IB"),
    (4, "ncclCommInitRankConfig comm 0x{pid:x} rank {rank} nranks 8000 cudaDev {gpu} commId 0x{n:x} - Init START"),
    (1, "comm 0x{pid:x} rank {rank} nRanks 8000 nNodes 1000 localRanks 8 localRank {gpu} MNNVL 0"),
    (12, "NET/IB : GPU Direct RDMA Disabled for HCA {n} 'mlx5_{n}'"),
    (8, "NET/IB : Made virtual device [{n}] name=mlx5_{n} speed=400000 ndevs=1"),
    (12, "ncclTopoPopulateNics : Filled mlx5_{n} in topo with pciPath=/sys/devices/pci0000:00/0000:00:0{n}.0 keep=1"),
    (112, "              + PCI[48.0] - NIC/0-{pid:x}, GPU/0-{n} (2/48.0/PHB)"),
    (88, "New proxy send connection {n} from local rank {gpu}, transport 2"),
    (17, "Channel {n:02}/0 : {rank}[{gpu}] -> {n}[1] via P2P/CUMEM"),
    (7, "Channel {n:02}/0 : {rank}[{gpu}] -> {n}[1] [send] via NET/IB/{gpu}"),
    (6, "NET/IB: NCCL Dev {n} IbDev {n} Port 1 qpn {pid} mtu 5 query_ece={{supported=1, vendor_id=0x15b3}} GID 3"),
]


def nccl_log(size: float) -> Iterator[str]:
    """The start of a job of 1,000 hosts. No two lines are equal."""
    written = rank = 0
    while written < size:
        place = {"rank": rank % 8000, "host": rank // 8 % 250, "gpu": rank % 8, "pid": 360_000 + rank}
        prefix = f"rack04-node-{rank // 8 % 1000:03}:{place['pid']}:{place['pid'] + 70} [{rank % 8}] NCCL INFO "
        block = "".join(f"{prefix}{text.format(n=n, **place)}\n" for count, text in _NCCL_START for n in range(count))
        yield block
        written, rank = written + len(block), rank + 1


def enlarged_nccl_log(path: Path, size: float) -> Iterator[str]:
    """A real log, and then its NCCL lines again and again, each time as those of new processes and ranks.

    Two copies in a row share their hosts.
    """
    text = path.read_text()
    lines = "".join(line for line in text.splitlines(keepends=True) if " NCCL INFO " in line)
    if not lines:
        raise SystemExit(f"{path} has no line of NCCL_DEBUG=INFO")
    yield text
    for copy in range(1, round(size / len(lines))):
        moved = _WRITER.sub(lambda found, copy=copy: f"{found[1]}-{copy // 2}:{int(found[2]) + 16 * copy}:", lines)
        yield _RANK.sub(lambda found, copy=copy: f"rank {int(found[1]) + copy * int(found[3])} {found[2]} 99999", moved)
