"""Synthetic exports of Nsight Systems, with the tables of a real one. `GpuJob` simulates the job."""

import contextlib
import sqlite3
import struct

from .synthetic_traces import EPOCH_NS, LOADER

SECRET = "hunter2-in-the-environment"
_TABLES = """
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name TEXT, value TEXT);
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (domainId, schemaId, name, offset);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, binaryData);
"""
CUDA_TABLES = """
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, correlationId, globalTid);
"""
_FIELDS = [
    *((1, 1, name, at) for name, at in (("NCCL communicator ID", None), ("No. of ranks", 8), ("Rank", 12))),
    *((1, 2, name, at) for name, at in (("NCCL communicator ID", None), ("Message size [bytes]", 8))),
]
_NCCL_NAMES = {"allreduce": "AllReduce", "allgather": "AllGather", "reducescatter": "ReduceScatter"}


def write_exports(job, folder, nvtx=(), per_file=2):
    """`nvtx` may hold "pytorch" for emit_nvtx, "steps", "nccl" for the calls' payloads, and "init"."""
    folder.mkdir(exist_ok=True)
    traces = job.traces()
    for first in range(0, job.ranks, per_file):
        with contextlib.closing(sqlite3.connect(folder / f"report{first}.sqlite")) as export, export:
            export.executescript(_TABLES + CUDA_TABLES)
            facts = [("DeviceEnvironment", f"TOKEN={SECRET}"), ("Hostname", f"node-{first // 2}")]
            export.executemany("INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES (?, ?)", facts)
            export.execute("INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (?)", [EPOCH_NS])
            export.executemany("INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES (?, ?, ?, ?)", _FIELDS)
            names = {}
            for rank in range(first, first + per_file):
                _Process(export, names, rank, nvtx).write(traces[rank]["traceEvents"], job.ranks)
            export.executemany("INSERT INTO StringIds VALUES (?, ?)", [(key, name) for name, key in names.items()])
    return folder


def _times_ns(event):
    return round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)


class _Process:
    def __init__(self, export, names, rank, nvtx):
        self.export, self.names, self.rank, self.nvtx = export, names, rank, nvtx
        self.process = (1 << 48) + ((100 + rank) << 24)

    def add(self, table, *values):
        self.export.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)

    def add_range(self, times_ns, name, schema=0, fields=b""):
        payload = struct.pack("<4Q", 1, schema, len(fields), 32) + fields if schema else None
        self.add("NVTX_EVENTS", *times_ns, 59, name, None, self.process + 1, payload)

    def write(self, events, world):
        if "init" in self.nvtx:
            self.add_range((0, 1), "ncclCommInitRankConfig", 1, struct.pack("<Qii", _hash_of("0"), world, self.rank))
        launches = {one["args"]["correlation"]: one for one in events if one["cat"] == "cuda_runtime"}
        stages = sorted((one["ts"], one["name"]) for one in events if one["name"].endswith(_STAGES))
        follows_the_loader = False
        for event in events:
            correlation, name = event["args"].get("correlation"), event["name"]
            follows_the_loader |= name == LOADER
            if event["cat"] == "cuda_runtime":
                self.add("CUPTI_ACTIVITY_KIND_RUNTIME", *_times_ns(event), correlation, self.process + 1)
            elif event["cat"] == "kernel" and name == "gemm":
                stage = [stage for begin, stage in stages if begin <= launches[correlation]["ts"]][-1]
                self.add_kernel(event, "embedding" if follows_the_loader else f"kernel of {stage}")
                follows_the_loader = False
            elif event["cat"] == "kernel":
                self.add_collective(event, _times_ns(launches[correlation]))
            elif name.startswith("ProfilerStep#"):
                if "steps" in self.nvtx:
                    self.add_range(_times_ns(event), name.replace("ProfilerStep#", "iteration "))
            elif "pytorch" in self.nvtx and event["cat"] != "gpu_user_annotation" and name != "step":
                self.add_range(_times_ns(event), f"{name}, seq = 7, op_id = 12")

    def add_kernel(self, event, name):
        key, correlation = self.names.setdefault(name, len(self.names)), event["args"]["correlation"]
        place = self.rank % 2, event["tid"], correlation, self.process
        self.add("CUPTI_ACTIVITY_KIND_KERNEL", *_times_ns(event), *place, key)

    def add_collective(self, event, launch_ns):
        details = event["args"]
        kind = next(name for word, name in _NCCL_NAMES.items() if word in details["Collective name"].replace("_", ""))
        self.add_kernel(event, f"ncclDevKernel_{kind}_RING_LL(ncclDevKernelArgsStorage<4096ul>)")
        if "nccl" in self.nvtx:
            size = 4 * min(details["In msg nelems"], details["Out msg nelems"])
            fields = struct.pack("<QQ", _hash_of(details["Process Group Name"]), size)
            self.add_range((launch_ns[0] - 1000, launch_ns[1]), f"nccl{kind}", 2, fields)


_STAGES = (".forward", "Backward0", ".step")


def _hash_of(group):
    return int.from_bytes(group.encode(), "big") | 1 << 63
