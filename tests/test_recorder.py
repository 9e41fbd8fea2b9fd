"""The recorder inside real PyTorch jobs on one host. Whatever a job does, it must end as it would without us."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from timeline_analyzer import analyze
from timeline_analyzer.jobs.remote.recorder import RecorderOrder, install_here

from .real_hosts import JOBS, TOOL, TORCH, conda, need_torch, profiled_steps
from .recorded_directly import record
from .synthetic import finding

pytestmark = pytest.mark.real

TRAIN = JOBS / "train_ddp.py"
GRADIENT_BYTES = 4 * 4 * 257 * 256
TORCHRUN = [TORCH / "torchrun", "--standalone", "--nproc_per_node=2"]


@pytest.fixture(scope="module")
def bare_loss(two_hosts):
    need_torch()
    return loss_of(two_hosts.run(*TORCHRUN, TRAIN))


def loss_of(done):
    assert done.returncode == 0, done.stderr
    [line] = [line for line in done.stdout.splitlines() if line.startswith("loss ")]
    return line


def loss_in(recorded):
    return f"loss {recorded.printed('loss')}"


def wrapped(hosts, *command, flags=(), **options):
    done = hosts.run(TOOL, "run", "--out", "run", *flags, "--", *command, path=[TORCH], **options)
    assert hosts.leftover_files() == []
    return done


def is_whole(analysis, steps=22):
    figures = (analysis.timeline.ranks, profiled_steps(analysis), analysis.steps.bytes, analysis.recorder.steps)
    return figures == (2, 11, GRADIENT_BYTES, steps) and analysis.recorder.overhead is not None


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


@pytest.mark.parametrize(
    ("option", "measured"), [("profiler=4", None), ("profiler=11", 4), ("profiler=18", 11), ("schedule", 3)]
)
def test_the_scripts_own_profiler_before_inside_and_after_the_window(hosts, tmp_path, bare_loss, option, measured):
    done = record(hosts, tmp_path, TRAIN, option)
    theirs = analyze(["own-0.json", "own-1.json"])
    assert loss_in(done) == bare_loss and theirs.timeline.collectives >= 2 and theirs.steps.measured
    if measured:
        assert profiled_steps(analyze(done.traces)) == measured
    else:
        assert done.traces == [] and "its own profiler" in done.counted.problems[0]


def test_the_profiler_gives_way_to_emit_itt(hosts, tmp_path, bare_loss):
    done = record(hosts, tmp_path, TRAIN, "itt")
    assert loss_in(done) == bare_loss and profiled_steps(analyze(done.traces)) == 5


def test_a_compiled_update_is_not_seen_and_the_user_is_told(hosts, bare_loss):
    done = wrapped(hosts, *TORCHRUN, TRAIN, "compiled")
    assert loss_of(done) == bare_loss
    assert analyze("run").steps is None and "an update that is not compiled" in " ".join(done.stderr.split())


def test_transfers_inside_a_compiled_function_compile_nothing_more(hosts):
    need_torch()
    command = [*TORCHRUN, JOBS / "compiled_transfers.py"]
    assert loss_of(wrapped(hosts, *command)) == loss_of(hosts.run(*command))
    assert analyze("run").profile


def test_updates_with_no_pass_between_them_are_one_step(hosts, tmp_path):
    done = record(hosts, tmp_path, TRAIN, "updates=3")
    analysis = analyze(done.traces)
    assert (profiled_steps(analysis), analysis.steps.bytes, done.counted.steps) == (11, GRADIENT_BYTES, 22)


def test_a_job_that_ends_inside_the_window(hosts):
    need_torch()
    loss_of(wrapped(hosts, *TORCHRUN, TRAIN, "steps=20", flags=["--profile-steps", "12:40"]))
    assert profiled_steps(analyze("run")) == 7


@pytest.mark.parametrize(("option", "sign"), [("raise", "KeyError"), ("kill", "SIGTERM")])
def test_a_job_that_dies_inside_the_window_dies_its_own_death(hosts, option, sign):
    need_torch()
    done = wrapped(hosts, *TORCHRUN, TRAIN, option)
    assert done.returncode == 1 and sign in done.stderr and "SIGSEGV" not in done.stderr
    analysis = analyze("run")
    assert (analysis.findings[0].id, analysis.recorder.steps) == ("job-failed", 12)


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


def replacing(name, old, new):
    def change(folder):
        [path] = folder.glob(f"*/{name}")
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return change


@pytest.mark.parametrize(
    ("change", "is_reported"),
    [
        (lambda folder: (folder / "out").rmdir(), False),
        (replacing("recorder.py", "import atexit", "import missing ("), False),
        (replacing("profiling.py", "steps = number -", "steps = 0 / (9 - number) + number -"), True),
    ],
    ids=["no-folder", "damaged-file", "error-in-the-window"],
)
def test_a_failure_of_the_recorder_itself(hosts, tmp_path, bare_loss, change, is_reported):
    done = record(hosts, tmp_path, TRAIN, change=change)
    assert loss_in(done) == bare_loss
    assert bool(done.counted and "ZeroDivisionError" in done.counted.problems[0]) == is_reported


def test_a_window_in_which_steps_stop_coming_is_closed(hosts, tmp_path, bare_loss):
    """The job waits until the profiler is off, as a long validation would."""
    done = record(hosts, tmp_path, TRAIN, "validate", patience_s=2)
    assert loss_in(done) == bare_loss and len(done.traces) == 2


def test_a_python_without_torch_is_left_alone(tmp_path):
    install_here(RecorderOrder(str(tmp_path), (6, 18)))
    code = "import importlib.util as u, json, sys; print(json.dumps([u.find_spec('torch'), sys.path]))"
    python = Path(TOOL).with_name("python")
    plain, ours = (
        subprocess.run([python, "-c", code], env=os.environ | more, capture_output=True, text=True)
        for more in ({}, {"PYTHONPATH": str(tmp_path)})
    )
    assert (json.loads(ours.stdout), ours.stderr) == (json.loads(plain.stdout), "")
