"""What users stored with a release opens whole in every later one."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.configurations.grid import expand
from timeline_analyzer.store.sweep_file import read_sweep_file

from .mock_launcher import HERE, program

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


def test_a_run(cli):
    report = cli("analyze", FORMAT_1 / "run", "--format", "json").json
    assert (report["run"]["hosts"], report["run"]["outcome"]["exit_code"]) == (["node-a", "node-b"], 0)
    assert report["steps"]["mean_ms"] == approx(496, abs=1)
    assert report["transport"]["fallback"] is False  # only hosts.json shows that there was no RDMA card


def test_a_sweep(cli):
    report = cli("rank", FORMAT_1 / "sweep", "--format", "json").json
    assert report["recommended"] == "btl_tcp_if_include=fast0"
    assert [(row["status"], row["runs"], row["value"]) for row in report["configurations"]] == [
        ("ok", 3, approx(37.39, abs=0.01)),
        ("ok", 3, approx(7.098, abs=0.001)),
        ("failed", 0, None),
        ("skipped", 0, None),
    ]


def test_a_ladder(cli):
    report = cli("scale", FORMAT_1 / "ladder", "--format", "json").json
    assert [point["throughput"] for point in report["points"]] == approx([19.9, 19.92, 5.41], abs=0.01)
    assert report["diagnosis"]["transport"]["verdict"] == "tcp"


def test_a_ladder_that_failed_and_stopped_says_both(cli, tmp_path):
    ladder = shutil.copytree(FORMAT_1 / "ladder", tmp_path / "ladder")
    failure = {"status": "failed", "reason": "exit status 1", "value": None}
    for record, change in (("sweep.json", {"state": "unfinished"}), ("runs/c001-r01/trial.json", failure)):
        (ladder / record).write_text(json.dumps(json.loads((ladder / record).read_text()) | change))
    findings = {found["id"]: found for found in cli("scale", ladder, "--format", "json").json["findings"]}
    assert "exit status 1" in findings["rung-failed"]["summary"]
    assert "1 size unmeasured" in findings["ladder-unfinished"]["summary"]


def test_a_sweep_file():
    def gridded(interface, cycle, threshold):
        env = {"NCCL_IB_DISABLE": "0", "HOROVOD_CYCLE_TIME": cycle, "HOROVOD_FUSION_THRESHOLD": threshold}
        return Settings({"pml": "ob1", "btl_tcp_if_include": interface}, env)

    assert [entry.settings for entry in expand([read_sweep_file(str(FORMAT_1 / "sweep-file.toml"))], [], [])] == [
        Settings(),
        Settings({"pml": "ob1", "btl_tcp_links": "4"}),
        gridded("eth0", "1", "8388608"),
        gridded("ib0", "1", "8388608"),
        gridded("ib0", "3.5", "134217728"),
    ]


@pytest.mark.parametrize(
    ("command", "record"),
    [
        ("analyze", "run/run.json"),
        ("analyze", "run/hosts.json"),
        ("rank", "sweep/sweep.json"),
        ("rank", "sweep/runs/c001-r01/trial.json"),
    ],
)
def test_a_newer_or_damaged_record_is_named(cli, tmp_path, command, record):
    folder = record.partition("/")[0]
    shutil.copytree(FORMAT_1 / folder, tmp_path / folder)
    text = (tmp_path / record).read_text()
    for content, cause in ((json.dumps(json.loads(text) | {"format": 99}), "upgrade"), (text[:50], "damaged")):
        (tmp_path / record).write_text(content)
        result = cli(command, tmp_path / folder)
        is_left_out = cause == "damaged" and record.endswith("trial.json")  # the other runs are still ranked
        said = "".join((result.out if is_left_out else result.err).split())
        assert result.code == (0 if is_left_out else 2) and cause in said and record in said


def test_a_pytorch_run_with_a_folder_for_each_host(cli):
    report = cli("analyze", FORMAT_1.with_name("format-1-pytorch") / "run", "--format", "json").json
    late = report["findings"][0]
    assert (late["ranks"], late["hosts"], late["cause"]) == ([1], ["node-b"], "input")
    assert late["cost_ms_per_step"] == approx(80, abs=3)  # the job slept for that long
    assert (report["recorder"]["steps"], report["transport"]["basis"]) == (22, "counters")


def test_a_run_whose_timeline_was_bounded(cli):
    """By its own clock, the job ran 268 steps. Its link was limited in step 110, and a step went from 119 to 285 ms."""
    report = cli("analyze", FORMAT_1.with_name("format-1-bounded") / "run", "--format", "json").json
    slow = next(found for found in report["findings"] if found["link_state"] == "full")
    assert (report["steps"]["count"], slow["from_step"], slow["cost_ms_per_step"]) == (
        approx(268, abs=1),
        110,
        approx(166, rel=0.1),
    )
    assert [host["host"] for host in report["host_load"]] == ["node-a", "node-b"]


@pytest.mark.parametrize("name", ["steps.csv.gz", "samples.jsonl.gz"])
def test_a_summary_or_samples_in_another_form_are_named(cli, tmp_path, name):
    folder = shutil.copytree(FORMAT_1.with_name("format-1-bounded") / "run", tmp_path / "run")
    lines = gzip.decompress((folder / name).read_bytes()).splitlines()
    (folder / name).write_bytes(gzip.compress(b"".join(b",".join(line.split(b",")[::-1]) + b"\n" for line in lines)))
    notes = [found["summary"] for found in cli("analyze", folder, "--format", "json").json["findings"]]
    assert any(f"{name} is damaged" in note for note in notes)


def test_a_tuning(cli):
    report = cli("rank", FORMAT_2 / "tuning", "--format", "json").json
    assert [row["value"] for row in report["configurations"]] == approx([163.5, 889.2], abs=0.1)
    assert report["tuning"]["command"].startswith("mpirun --mca btl_tcp_if_include fast0")
    assert report["tuning"]["faults"][0]["id"] == report["tuning"]["cures"][0]["fault"] == "faster-interface"


@pytest.mark.smoke
def test_an_unfinished_search_resumes(cli, mock_launcher):
    shutil.copytree(FORMAT_2 / "search", "s")
    program("job", 'echo x >> started; echo "total images/sec: $((1000 + 100 * ${A:-0} + $2 + RANDOM % 5))"')
    grid = [*(f"--env=A={value}" for value in "012"), "--arg=size=10", "--arg=size=50"]
    report = cli("sweep", "--out=s", *grid, "--runs=18", "--format=json", "--", *HERE, "./job", "--size", "0").json
    assert (report["recommended"], len(Path("started").read_text().split())) == ("A=2 size=50", 12)


def test_a_run_that_hung(cli):
    run = FORMAT_1.with_name("format-1-hang") / "run"
    hang, error = cli("analyze", run, "--format", "json").json["findings"][:2]
    assert (hang["id"], hang["cause"], hang["ranks"], error["ranks"]) == ("stalled-rank", "exited", [2], [2])
    assert [stack["ranks"] for stack in cli("stacks", run, "--format", "json").json["stacks"]] == [[2], [0, 1, 3]]


@pytest.mark.parametrize("content", ["", "{}", '{"time": 1, "verdict": 5}'])
def test_a_damaged_record_of_a_hang_is_said_to_be_so(cli, tmp_path, content):
    run = shutil.copytree(FORMAT_1.with_name("format-1-hang") / "run", tmp_path / "run")
    (run / "hang.json").write_text(content)
    findings = cli("analyze", run, "--format", "json").json["findings"]
    assert any("hang.json is damaged" in found["summary"] for found in findings)


def test_a_run_with_a_light_record(cli):
    report = cli("analyze", FORMAT_1.with_name("format-1-phases"), "--format", "json").json
    late, saves = (found for found in report["findings"] if found["severity"] != "note")
    assert (late["ranks"], late["cause"], late["from_step"]) == ([1], "input", 35)
    # A checkpoint takes 500 ms. Two of the three hide rank 1's 60 ms.
    assert (saves["cause"], saves["cost_ms_per_step"]) == ("checkpoint", approx((500 + 440 + 440) / 3 / 20, rel=0.03))
