"""The package works when installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from .real_hosts import ROOT, further
from .synthetic import SAMPLES

pytestmark = pytest.mark.real


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", further("git")])
def test_installed_outside_the_checkout(tmp_path, way):
    source, tools = tmp_path / "source", tmp_path / "venv" / "bin"
    source.mkdir()
    for name in ("timeline_analyzer", "launch"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, source)  # by way of the source distribution
        [package] = tmp_path.glob("*.whl")
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            run("git", *step.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", tools.parent)
    run(sys.executable, "-m", "pip", "--python", tools / "python", "install", "--no-deps", package)
    shutil.rmtree(source)

    # The dependencies are borrowed from this environment; PYTHONPATH does not activate its link to the checkout.
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": sysconfig.get_path("purelib")}}
    where = run(tools / "python", "-c", "import timeline_analyzer as t; print(t.__file__)", **outside)
    assert where.startswith(str(tools.parent))
    assert "fell back" in run(tools / "hvd-timeline", "analyze", SAMPLES / "tcp-fallback", "--html=r.html", **outside)
    assert "# openib" in run(tools / "hvd-timeline", "sweep", "btl_openib", "--dry-run", "--", "mpirun", "p", **outside)
    assert "memlock" in run(tools / "hvd-timeline", "doctor", **outside)
    assert "-np 2" in run(tools / "hvd-timeline", "run", "--dry-run", "--", "mpirun", "-np", "2", "p", **outside)
    assert "usage: hvd-mpirun" in run(tools / "hvd-mpirun", "--help", **outside)
