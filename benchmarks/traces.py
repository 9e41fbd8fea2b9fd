"""`make bench`, for PyTorch traces: speed beside Holistic Trace Analysis (HTA), and memory for large files.

usage: traces.py [FOLDER]

FOLDER holds one trace for each rank. Without it, the traces are synthetic. They need 4 GB of temporary disk.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import orjson
from reading import TOOL, measure

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.synthetic_traces import GpuJob

HTA_PYTHON = Path(__file__).parents[1] / "build" / "hta" / "bin" / "python"
# What comes nearest to our report. HTA's search for stragglers is left out, because it fails on many traces.
HTA = """
import logging, sys, warnings
warnings.simplefilter("ignore")
logging.disable()
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def in_full(event: dict, rank: int) -> dict:
    """With the further fields that a real event has, which make it about 400 bytes long."""
    arguments = {"External id": 12345, "Record function id": 0, "Ev Idx": 12345} | event["args"]
    if event["cat"] == "kernel":
        arguments |= {"device": 0, "stream": event["tid"], "grid": [128, 1, 1], "block": [256, 1, 1]}
    if event["cat"] == "cpu_op":
        arguments |= {"Input type": ["float"] * 3, "Input Dims": [[64, 256, 56, 56]] * 3, "Sequence number": 1234}
    return event | {"pid": rank if event["tid"] > 1 else 4000 + rank, "args": arguments}


def write(folder: Path, ranks: int, size: float) -> None:
    """Repeats three steps, later and later, until each file has this many bytes."""
    job = GpuJob(ranks=ranks, steps=3, layers=100, layer_bytes=1_000_000, late_rank=1, late_ms={"backward": 30})
    for rank, trace in enumerate(job.traces()):
        events = [in_full(event, rank) for event in trace.pop("traceEvents")]
        with (folder / f"rank{rank}.json").open("wb") as file:
            file.write(orjson.dumps(trace, option=orjson.OPT_INDENT_2)[:-2] + b',\n"traceEvents": [')
            repeat = 0
            while file.tell() < size:
                text = orjson.dumps([moved(event, repeat) for event in events], option=orjson.OPT_INDENT_2)
                file.write(b"," * (repeat > 0) + text[1:-2])
                repeat += 1
            file.write(b"\n]}")


def moved(event: dict, repeat: int) -> dict:
    event = event | {"ts": event["ts"] + repeat * 400_000}
    if "correlation" in event["args"]:
        event["args"] = event["args"] | {"correlation": event["args"]["correlation"] + repeat * 100_000}
    if event["name"].startswith("ProfilerStep#"):
        event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + 3 * repeat}"
    return event


def beside_hta(name: str, folder: Path) -> None:
    commands = {name: [TOOL, "analyze", str(folder)], "  HTA": [str(HTA_PYTHON), "-c", HTA, str(folder)]}
    ours, theirs = measure(commands, 5)
    print(f"  {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    if sys.argv[1:]:
        beside_hta(sys.argv[1], Path(sys.argv[1]))
        sys.exit()
    with tempfile.TemporaryDirectory(prefix="hvd-timeline-bench-") as name:
        for megabytes in (16, 128):
            write(Path(name), ranks=4, size=megabytes * 1e6)
            beside_hta(f"4 traces of {megabytes} MB", Path(name))
        write(Path(name), ranks=8, size=500e6)
        measure({"8 traces of 500 MB": [TOOL, "analyze", name]}, 1)
