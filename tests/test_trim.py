import io
import json
import sys

import pytest
from pytest import approx

from timeline_analyzer import load_timeline

from .synthetic import Job, sample
from .synthetic_traces import GpuJob


@pytest.mark.parametrize("name", ["healthy", "queue-stall-emulated", "old-format"])
def test_the_chosen_steps_become_a_small_valid_trace(cli, tmp_path, name):
    out = tmp_path / "out.json"
    assert cli("trim", sample(name), "--steps", "5:8", "-o", out).code == 0
    depth, named = {}, set()
    for record in json.loads(out.read_text()):
        if record["ph"] == "M":
            named.add(record["pid"])
        elif record["ph"] in "BE":
            depth[record["pid"]] = depth.get(record["pid"], 0) + (1 if record["ph"] == "B" else -1)
            assert depth[record["pid"]] >= 0
    assert set(depth.values()) == {0} and named == set(depth)
    whole, part = load_timeline(sample(name)).steps, load_timeline(out).steps
    assert list(part.bytes) == list(whole.bytes[5:8])
    assert list(part.duration_ms[1:]) == approx(list(whole.duration_ms[6:8]))


def test_standard_input_an_open_range_and_an_unescaped_name(cli, tmp_path, monkeypatch):
    text = Job().write(tmp_path).read_bytes().replace(b"layer0", 'a"b\\é'.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert "wrote 2 steps" in cli("trim", "-", "--steps", "12:", "-o", tmp_path / "out.json").err
    assert json.loads((tmp_path / "out.json").read_text())[0]["args"]["name"] == 'allreduce.a"b\\é.weight'


@pytest.mark.parametrize(("steps", "cause"), [("5", "write A:B"), ("7:3", "A below B"), ("99:100", "no step 99")])
def test_steps_that_are_not_there(cli, tmp_path, steps, cause):
    result = cli("trim", sample("healthy"), "--steps", steps, "-o", tmp_path / "out.json")
    assert result.code == 2 and cause in result.err and not (tmp_path / "out.json").exists()


def test_no_file_is_overwritten(cli, tmp_path):
    path = Job().write(tmp_path)
    before = path.read_bytes()
    assert cli("trim", path, "--steps", "1:2", "-o", path).code == 2
    assert path.read_bytes() == before


def test_all_ranks_traces_become_one_on_one_clock(cli, tmp_path):
    """The traces are synthetic. Two hosts' clocks are hours apart, and rank 3 is late."""
    folder, out = tmp_path / "traces", tmp_path / "out.json"
    folder.mkdir()
    job = GpuJob(late_rank=3, late_ms={"forward": 40}, clock_ms={2: 7_200_000, 3: -25})
    assert "wrote 2 steps" in cli("trim", job.write(folder), "--steps", "4:6", "-o", out).err
    events = json.loads(out.read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event.get("name") == "process_name"}
    ends_us = {}
    for event in events:
        if event.get("cat") == "kernel" and "nccl" in event["name"] and event["ts"] > 0:
            ends_us.setdefault(names[event["pid"]].split()[1].rstrip(","), []).append(event["ts"] + event["dur"])
    assert sorted(ends_us) == ["0", "1", "2", "3"] and len(ends_us["0"]) == 2 * job.layers
    assert all(sorted(ends) == approx(sorted(ends_us["0"]), abs=200) for ends in ends_us.values())
    assert max(ends_us["0"]) == approx(2e3 * job.own_step_ms(), rel=0.05)
    result = cli("trim", folder, "--steps", "40:50", "-o", tmp_path / "none.json")
    assert result.code == 2 and "no profiled step" in result.err


def test_traces_of_one_name_keep_their_ranks(cli, tmp_path):
    paths = [tmp_path / f"host-{rank}" / "trace.json" for rank in range(4)]
    for path, trace in zip(paths, GpuJob(late_rank=1, late_ms={"forward": 40}).traces(), strict=True):
        path.parent.mkdir()
        path.write_text(json.dumps(trace))
    assert cli("trim", *paths, "-o", tmp_path / "out.json").code == 0
    waits_us = [0] * 4
    for event in json.loads((tmp_path / "out.json").read_text())["traceEvents"]:
        if event.get("cat") == "kernel" and "nccl" in event["name"]:
            waits_us[event["pid"] // 100 - 1] += event["dur"]
    assert 2 * waits_us[1] < min(waits_us[0], *waits_us[2:])
