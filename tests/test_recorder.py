"""The recorder inside real PyTorch jobs on one host. Whatever a job does, it must end as it would without us."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.jobs.recorder import RecorderOrder, install_here
from timeline_analyzer.timeline.kineto.step_logs import read_step_logs

from .real_hosts import JOBS, TOOL, TORCH, conda, need_torch
from .synthetic import finding

pytestmark = pytest.mark.real

TRAIN = JOBS / "train_ddp.py"
TORCHRUN = [TORCH / "torchrun", "--standalone", "--nproc_per_node=2"]


@pytest.fixture(scope="module")
def bare_loss(two_hosts):
    need_torch()
    return loss_of(two_hosts.run(*TORCHRUN, TRAIN))


def loss_of(done):
    assert done.returncode == 0, done.stderr
    [line] = [line for line in done.stdout.splitlines() if line.startswith("loss ")]
    return line


def wrapped(hosts, *command, flags=(), **options):
    done = hosts.run(TOOL, "run", "--out", "run", *flags, "--", *command, path=[TORCH], **options)
    assert hosts.leftover_files() == []
    return done


def is_whole(analysis, steps=22):
    figures = (analysis.timeline.ranks, analysis.steps.measured, analysis.steps.bytes, analysis.recorder.steps)
    return figures == (2, 11, 4 * 4 * 257 * 256, steps) and analysis.recorder.overhead is not None


@pytest.mark.parametrize(
    "command",
    [
        [*TORCHRUN, TRAIN, "workers", "strict"],
        ["python", "-m", "torch.distributed.launch", "--nproc_per_node=2", TRAIN],
        ["accelerate", "launch", "--multi_gpu", "--num_processes=2", TRAIN],
        ["deepspeed", "--num_accelerators=2", TRAIN],
        ["python", TRAIN, "spawn"],
        ["bash", "-c", f"export PYTHONPATH=/mine; torchrun --nproc_per_node=2 {TRAIN}"],
    ],
    ids=["torchrun", "launch", "accelerate", "deepspeed", "spawn", "script"],
)
def test_a_job_is_recorded_and_computes_the_same(hosts, bare_loss, command):
    done = wrapped(hosts, *command)
    assert loss_of(done) == bare_loss and "profiler_start" not in done.stderr
    analysis = analyze("run")
    assert is_whole(analysis) and analysis.transport.verdict == "single-host"
    assert "incomplete-run" not in [found.id for found in analysis.findings]


@pytest.mark.parametrize("option", ["profiler=4", "profiler=11", "profiler=18", "schedule"])
def test_the_scripts_own_profiler_before_inside_and_after_the_window(hosts, bare_loss, option):
    assert loss_of(wrapped(hosts, *TORCHRUN, TRAIN, option)) == bare_loss
    theirs, ours = analyze(["own-0.json", "own-1.json"]), analyze("run")
    assert theirs.timeline.collectives >= 2 and theirs.steps.measured
    if option == "profiler=4":
        assert "its own profiler" in finding(ours, "not-profiled").summary
    else:
        assert ours.steps.measured >= 3


@pytest.mark.parametrize("option", ["itt", "compiled"])
def test_other_things_that_a_profiler_could_break(hosts, bare_loss, option):
    done = wrapped(hosts, *TORCHRUN, TRAIN, option)
    assert loss_of(done) == bare_loss
    assert analyze("run").steps or "an update that is not compiled" in " ".join(done.stderr.split())


def test_updates_with_no_pass_between_them_are_one_step(hosts):
    need_torch()
    loss_of(wrapped(hosts, *TORCHRUN, TRAIN, "updates=3"))
    assert is_whole(analyze("run"))


def test_a_job_that_ends_inside_the_window(hosts):
    need_torch()
    loss_of(wrapped(hosts, *TORCHRUN, TRAIN, "steps=20", flags=["--profile-steps", "12:40"]))
    assert analyze("run").steps.measured == 7


@pytest.mark.parametrize(("option", "sign"), [("raise", "KeyError"), ("kill", "SIGTERM")])
def test_a_job_that_dies_inside_the_window_dies_its_own_death(hosts, option, sign):
    need_torch()
    done = wrapped(hosts, *TORCHRUN, TRAIN, option)
    assert done.returncode == 1 and sign in done.stderr and "SIGSEGV" not in done.stderr
    assert analyze("run").findings[0].id == "job-failed"


def test_the_users_sitecustomize_still_runs(hosts):
    need_torch()
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("VALUE = 42")
    Path("t.py").write_text(
        f"import runpy, sitecustomize\nprint(sitecustomize.VALUE)\nrunpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    )
    done = wrapped(hosts, *TORCHRUN, "t.py", env={"PYTHONPATH": os.path.abspath("mine")})
    assert done.stdout.count("42") >= 2 and is_whole(analyze("run"))


@pytest.mark.launchers
def test_a_torch_without_kineto(hosts):
    loss_of(wrapped(hosts, conda("mpich") / "torchrun", *TORCHRUN[1:], TRAIN))
    analysis = analyze("run")
    assert "lacks Kineto" in finding(analysis, "not-profiled").summary and analysis.recorder.step_ms >= 10


def with_changed_recorder(hosts, change, *options):
    folder = Path("recorder").absolute()
    install_here(RecorderOrder(str(folder), (6, 18)))
    change(folder)
    done = hosts.run(*TORCHRUN, TRAIN, *options, env={"PYTHONPATH": str(folder)})
    return loss_of(done), read_step_logs(sorted(folder.glob("out/*.steps")))[0]


def replacing(name, old, new):
    def change(folder):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))

    return change


@pytest.mark.parametrize(
    ("change", "is_reported"),
    [
        (lambda folder: (folder / "out").rmdir(), False),
        (replacing("recorder.py", "import atexit", "import missing ("), False),
        (replacing("recorder.py", "window.steps += 1", "window.steps += 1 / (9 - self._steps)"), True),
    ],
    ids=["no-folder", "damaged-file", "error-in-the-window"],
)
def test_a_failure_of_the_recorder_itself(hosts, bare_loss, change, is_reported):
    loss, counted = with_changed_recorder(hosts, change)
    assert loss == bare_loss and bool(counted and "ZeroDivisionError" in counted.problems[0]) == is_reported


def test_a_window_in_which_steps_stop_coming_is_closed(hosts, bare_loss):
    """The job waits until the profiler is off, as a long validation would."""
    loss, _ = with_changed_recorder(hosts, replacing("order.json", '"patience_s": 60', '"patience_s": 2'), "validate")
    assert loss == bare_loss and len(list(Path("recorder/out").glob("*.json"))) == 2


def test_a_python_without_torch_is_left_alone(tmp_path):
    install_here(RecorderOrder(str(tmp_path), (6, 18)))
    code = "import importlib.util as u, json, sys; print(json.dumps([u.find_spec('torch'), sys.path]))"
    python = Path(TOOL).with_name("python")
    plain, ours = (
        subprocess.run([python, "-c", code], env=os.environ | more, capture_output=True, text=True)
        for more in ({}, {"PYTHONPATH": str(tmp_path)})
    )
    assert (json.loads(ours.stdout), ours.stderr) == (json.loads(plain.stdout), "")
