"""What docs/contributing.md says: a detector is one file, and a source is one folder."""

import json
import shutil
import subprocess
import sys

import pytest

from .real_hosts import ROOT
from .synthetic import sample

DETECTOR = """
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....replay.scenario import Scenario
from ...faults import Cure, Fault, Words


class Idle(Struct, frozen=True):
    ports: int

    def words(self, job):
        return Words(f"{self.ports} ports are idle {job.in_each_step}.")


def detect_in_stretch(evidence):
    if evidence.replay:
        cure = Cure(Scenario(bandwidth_factor=2))
        yield Fault(id=FindingId.IDLE_PORTS, facts=Idle(ports=2), cure=cure)
"""
# Its files only name a Horovod timeline.
SOURCE = """
from pathlib import Path

from ...core.frameworks import PYTORCH
from ..horovod.job import read_recording
from ..reader import Reader


class Pointers(Reader):
    framework = PYTORCH

    def recognises(self, path):
        return str(path).endswith(".pointer")

    def files_in(self, folder):
        return sorted(folder.glob("*.pointer"))

    def read(self, paths, context, progress):
        return read_recording(Path(paths[0]).read_text(), context, progress)


READER = Pointers()
"""


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(ROOT / "timeline_analyzer", tmp_path / "timeline_analyzer")


def run(package, *arguments):
    command = [sys.executable, "-m", "timeline_analyzer", *map(str, arguments), "--format=json"]
    done = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_new_detector_is_run_and_priced(package):
    (package / "diagnosis/detectors/speed/new.py").write_text(DETECTOR)
    report = run(package, "analyze", sample("slow-link"))
    [found] = [found for found in report["findings"] if found["summary"] == "2 ports are idle in each step."]
    [answer] = run(package, "forecast", sample("slow-link"), "--bandwidth=2x")["scenarios"]
    assert found["cost_ms_per_step"] == pytest.approx(report["steps"]["mean_ms"] - answer["step_ms"], rel=0.01)


def test_a_new_source_is_read_from_a_file_and_from_a_folder(package, tmp_path):
    (package / "readers/pointer").mkdir()
    (package / "readers/pointer/__init__.py").touch()
    (package / "readers/pointer/source.py").write_text(SOURCE)
    (folder := tmp_path / "job").mkdir()
    (folder / "a.pointer").write_text(str(sample("slow-link")))
    for path in (folder, folder / "a.pointer"):
        found = run(package, "analyze", path)["findings"][0]
        assert found["id"] == "slow-transfer" and "fp16_compress_hook" in found["advice"]
        assert run(package, "forecast", path, "--fp16")["scenarios"][0]["step_ms"] > 0
