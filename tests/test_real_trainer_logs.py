"""What real trainers print, on four ranks and with no wrapper. The job's own clock gives the truth."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze

from .long_job import watching
from .real_hosts import AS_ROOT, JOBS, TOOL, TORCH, further, need_open_mpi, need_torch, wait_until
from .synthetic import alarms, finding
from .whole_runs import own_script, own_step_ms

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def torchrun(*options, flags=(), ranks=4):
    return [TORCH / "torchrun", "--standalone", f"--nproc_per_node={ranks}", *flags, own_script(), *options]


@pytest.mark.timing
@pytest.mark.parametrize(
    "options", ["loop=trainer bar", "loop=lightning bar=tqdm", "loop=deepspeed", further("loop=lightning bar")]
)
def test_the_log_gives_the_jobs_own_step_time(options):
    with open("job.log", "w") as log:
        subprocess.run(torchrun(*options.split(), "steps=60", "step_ms=100"), stdout=log, stderr=log, check=True)
    analysis = analyze("job.log")
    assert (analysis.steps.mean_ms, alarms(analysis)) == (approx(own_step_ms(3), rel=0.02), [])


@pytest.mark.timing
@pytest.mark.parametrize(
    ("parts", "flags"),
    [
        ("download with_titles", "--tag-output"),
        ("preprocess without_titles", ""),
        further("download with_titles", ""),
        further("preprocess without_titles", "--tag-output"),
        further("download without_a_total", "--tag-output"),
    ],
)
def test_the_bar_of_the_training_among_others_under_mpirun(parts, flags):
    need_open_mpi()
    need_torch()
    mpirun = f"mpirun -np 4 --oversubscribe --bind-to none {flags}".split()
    with open("job.log", "w") as log:
        command = [*mpirun, TORCH / "python", JOBS / "bars.py", *parts.split()]
        subprocess.run(command, stdout=log, stderr=log, env=os.environ | AS_ROOT, check=True)
    epochs = [starts_s for starts_s in json.loads(Path("starts.json").read_text()) if starts_s]
    own_s = sum(starts_s[-1] - starts_s[0] for starts_s in epochs) / sum(len(starts_s) - 1 for starts_s in epochs)
    assert analyze("job.log").throughput.value == approx(1 / own_s, rel=0.05)


@pytest.mark.timing
def test_watch_follows_the_log_of_a_job_that_slows_down():
    options = ("loop=trainer", "bar", "steps=110", "step_ms=100", "late=input", "late_from=60", "late_ms=100")
    with open("job.log", "w") as log:
        job = subprocess.Popen(torchrun(*options, ranks=2), stdout=log, stderr=log)
    with job, watching("job.log") as watch:
        told, end = watch.finding(id="slowdown"), watch.wait_for("end")
    true_ms = own_step_ms(62) - own_step_ms(5, 58)
    assert (told["from_step"], told["cost_ms_per_step"]) == (approx(61, abs=2), approx(true_ms, rel=0.15))
    assert "closed its log" in end["reason"] and end["analysis"]["findings"][0]["from_step"] == approx(61, abs=2)


def test_a_rank_whose_output_torchrun_has_redirected_is_still_heard():
    Path("train.py").write_text("import os, time\ntime.sleep(2 * (os.environ['RANK'] != '2') * 60)\nimport not_there\n")
    flags = ("--redirects", "3", "--log-dir", "logs")
    done = subprocess.run([TOOL, "run", "--out", "run", "--", *torchrun(flags=flags)], capture_output=True, text=True)
    found = finding(analyze("run"), "job-failed")
    assert (done.returncode, found.ranks) == (1, [2]) and "not_there" in found.summary
    assert "not_there" not in Path("run/job.log").read_text() and not Path("run/traces").exists()


@pytest.mark.parametrize(("signal", "cause"), [(15, "terminated"), further(1, "hung-up")])
def test_a_torchrun_that_is_ended_from_outside(signal, cause):
    Path("train.py").write_text("import os, time\nopen(os.environ['RANK'], 'w')\ntime.sleep(600)\n")
    with open("job.log", "w") as log, subprocess.Popen(torchrun(), stdout=log, stderr=log) as job:
        wait_until(lambda: all(Path(str(rank)).exists() for rank in range(4)))
        job.send_signal(signal)
    report = subprocess.run([TOOL, "analyze", "job.log", "--format", "json"], capture_output=True).stdout
    assert json.loads(report)["findings"][0]["cause"] == cause
