"""The sweep loop under damage and failure, and stored records as input. The launcher is a mock."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from .mock_launcher import HERE, finish, is_alive, program, run, start
from .real_hosts import TOOL, need, wait_until
from .test_stored_formats import FORMAT_1

pytestmark = pytest.mark.usefixtures("mock_launcher")

RATE = 'echo "total images/sec: ${V:-100}"'


def sweep(folder="s", *flags):
    return [
        "sweep",
        "--out",
        folder,
        "--env",
        "V=200",
        "--repeats",
        "3",
        "--format",
        "json",
        *flags,
        "--",
        *HERE,
        "./job",
    ]


def runs_of(report):
    return [(row["name"], row["status"], row["runs"]) for row in report["configurations"]]


COMPLETE = [("V=200", "ok", 3), ("baseline", "ok", 3)]


def test_a_failed_diagnosed_run_does_not_lose_the_winner(cli):
    program("job", f'[ -n "$HOROVOD_TIMELINE" ] && [ -n "$V" ] && [ ! -e mended ] && exit 1; {RATE}')
    report = cli(*sweep()).json
    assert report["recommended"] == "V=200" and "does not count against it" in report["notes"][0]
    Path("mended").touch()
    assert cli(*sweep()).json["notes"] == []


@pytest.mark.parametrize(
    "damaged", [["c001-r02/trial.json"], ["c001-r02/trial.json", "c001-r02/run.json"], ["c000-diagnosed/run.json"]]
)
def test_a_damaged_record_costs_one_run(cli, damaged):
    program("job", RATE)
    cli(*sweep())
    for name in damaged:
        Path("s/runs", name).write_text("")
    assert cli("rank", "s").code == 0
    report = cli(*sweep()).json
    assert (runs_of(report), report["notes"]) == (COMPLETE, [])


def test_a_full_disk_fails_no_configuration(cli):
    program(
        "job",
        f'[ -n "$V" ] && [ ! -e room ] && {{ echo "OSError: [Errno 28] No space left on device"; exit 1; }}; {RATE}',
    )
    stopped = cli(*sweep())
    assert stopped.code == 2 and "Make room" in stopped.err
    Path("room").touch()
    assert runs_of(cli(*sweep()).json) == COMPLETE


def test_a_trial_whose_log_did_not_fit_is_made_again(cli):
    program("job", RATE)
    cli(*sweep())
    change(Path("s/runs/c001-r02/run.json"), notes=["job.log is incomplete: No space left on device"])
    change(Path("s/runs/c001-r02/trial.json"), status="failed", value=None)
    assert runs_of(cli(*sweep()).json) == COMPLETE


SLURM = "slurmstepd: error: *** STEP 123.4 ON n1 CANCELLED AT 2026-01-01T10:00:00"
TIME_LIMIT, PREEMPTION = (f"echo '{SLURM} DUE TO {why} ***'; exit 143" for why in ("TIME LIMIT", "PREEMPTION"))


def ended_in_runs(numbers, end):
    """The job counts its runs, and ends so in those."""
    program("job", f"echo >>started; case $(wc -l <started) in {numbers}) {end};; esac; {RATE}")


@pytest.mark.parametrize(
    "end",
    [TIME_LIMIT, "echo '=>> PBS: job killed: walltime 61 exceeded limit 60'; exit 1", "kill -TERM $$"],
    ids=["Slurm", "PBS", "a bare signal"],
)
def test_a_run_that_the_scheduler_ended_is_made_again(cli, end):
    ended_in_runs("4", end)
    stopped = cli(*sweep())
    assert stopped.code == 2 and "does not count" in stopped.err
    assert runs_of(cli(*sweep()).json) == COMPLETE


def test_such_a_run_is_made_again_although_an_earlier_release_stored_it_as_failed(cli):
    program("job", RATE)
    cli(*sweep())
    Path("s/runs/c001-r02/job.log").write_text(f"{SLURM} DUE TO TIME LIMIT ***\n")
    change(Path("s/runs/c001-r02/run.json"), outcome={"status": "exited", "exit_code": 143})
    change(Path("s/runs/c001-r02/trial.json"), status="failed", value=None)
    assert runs_of(cli(*sweep()).json) == COMPLETE


def test_a_setting_that_reaches_the_limit_twice_has_failed(cli):
    program("job", f'[ -z "$V" ] || {{ echo >>started; {TIME_LIMIT}; }}; {RATE}')
    assert [cli(*sweep()).code for _ in range(3)] == [2, 0, 0] and len(Path("started").read_text()) == 2
    assert runs_of(cli("rank", "s", "--format=json").json)[1] == ("V=200", "failed", 0)


def test_no_setting_is_blamed_for_preemptions(cli):
    ended_in_runs("4|5", PREEMPTION)
    assert [cli(*sweep()).code for _ in range(2)] == [2, 2]
    assert runs_of(cli(*sweep()).json) == COMPLETE


def test_a_crash_is_the_settings_fault_although_the_launcher_then_ends_the_ranks(cli):
    crash = f"echo 'ValueError: bad shape'; echo '{SLURM} ***'; exit 143"
    program("job", f'[ -z "$V" ] || {{ {crash}; }}; {RATE}')
    assert runs_of(cli(*sweep()).json)[1] == ("V=200", "failed", 0)


def test_a_ladder_makes_such_a_run_again(cli):
    ended_in_runs("2", TIME_LIMIT)
    command = ["scale", "--out", "s", "--format", "json", "--", "mpirun", "-np", "2", "./job"]
    assert cli(*command).code == 2 and "rung-failed" not in cli("scale", "s", "--format=json").out
    assert len(cli(*command).json["points"]) == 2


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


# What format 1's release shipped as `allreduce_algorithms`.
EARLIER_EDITION = """
[fixed.mca]
coll_tuned_use_dynamic_rules = 1
[grid.mca]
coll_tuned_allreduce_algorithm = ["recursive_doubling", "ring", "segmented_ring", "rabenseifner"]
"""


def test_a_sweep_that_was_begun_with_an_earlier_edition_of_a_shipped_file_resumes(cli):
    program("job", RATE)
    Path("earlier.toml").write_text(EARLIER_EDITION)
    rest = ["--out=s", "--force", "--repeats=1", "--format=json", "--", *HERE, "./job"]
    begun = cli("sweep", "earlier.toml", "--env=A=1", *rest).json
    shutil.rmtree("s/runs/c002-r01")
    resumed = cli("sweep", "allreduce_algorithms", "--env=A=1", *rest).json
    assert runs_of(resumed) == runs_of(begun) and {runs for _, _, runs in runs_of(resumed)} == {1}
    for other in (["ucx", "--env=A=1"], ["allreduce_algorithms"], ["allreduce_algorithms", "--env=A=2"]):
        assert "other configurations" in cli("sweep", *other, *rest).err
    assert "other configurations" in cli("sweep", "allreduce_algorithms", "ucx", "--env=A=1", *rest).err


def test_a_failed_rung_is_tried_again(cli):
    program("job", f"echo >>started; [ $(wc -l <started) != 2 ] && {RATE}")
    command = ["scale", "--out", "s", "--format", "json", "--", "mpirun", "-np", "2", "./job"]
    assert "rung-failed" in [found["id"] for found in cli(*command).json["findings"]]
    assert len(cli(*command).json["points"]) == 2


def test_a_ladder_multiplies_a_rate_that_counts_one_rank(cli):
    program("job", "echo Epoch 1/1; echo '10/10 - 1s - loss: 1 - 100ms/step'")
    points = cli("scale", "--out", "s", "--format", "json", "--", "mpirun", "-np", "2", "./job").json["points"]
    assert [(point["throughput"], point["efficiency"]) for point in points] == [(10, 1), (20, 1)]


HANG_ONCE = f"[ -e up ] || {{ echo $$ >pid; touch up; exec sleep 600; }}; {RATE}"


def test_resuming_a_copy_leaves_the_originals_job_alone(cli):
    program("job", HANG_ONCE)
    original = start([TOOL, *sweep()])
    wait_until(Path("up").exists)
    shutil.copytree("s", "copy")
    resumed = cli(*sweep("copy"))
    was_alive = is_alive("pid")
    original.terminate()
    assert (was_alive, finish(original).returncode) == (True, 143)
    assert runs_of(resumed.json) == COMPLETE and "left alone" in resumed.err


def test_resuming_ends_what_a_killed_supervisor_left_and_keeps_its_recording(cli):
    program("job", f"trap '' TERM; echo x >\"${{HOROVOD_TIMELINE:-/dev/null}}\"; {HANG_ONCE}")
    first = start([TOOL, *sweep()])
    wait_until(Path("up").exists)
    [supervisor] = psutil.Process(first.pid).children()
    first.send_signal(signal.SIGSTOP)
    supervisor.kill()
    first.kill()
    finish(first)
    assert is_alive("pid") and list(Path("scratch").iterdir())
    os.rename("s", "moved")
    assert runs_of(cli(*sweep("moved")).json) == COMPLETE
    assert not is_alive("pid") and [path.read_text() for path in Path("scratch").glob("*/*")] == ["x\n"]


# If the code is wrong, it signals every process that it can see. So it must see only those of this test.
_IN_A_PID_NAMESPACE = """
sleep 600 & plain=$!
HVD_TIMELINE_RUN=0123456789abcdef sleep 600 & other=$!
"$@" >/dev/null
kill -0 $plain && kill -0 $other && [ $(grep -c '^State:.S' /proc/$plain/status /proc/$other/status | grep -c :1) = 2 ]
"""


@pytest.mark.parametrize("run_id", ["x\n", "", "0123456789abcdef"])
def test_a_stored_id_never_ends_another_process(cli, run_id):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    need(sys.platform == "linux" and run([*unshare, "true"]).returncode == 0, "PID namespaces cannot be made")
    program("job", RATE)
    cli(*sweep())
    Path("s/runs/c001-r02/trial.json").unlink()
    change(Path("s/runs/c001-r02/run.json"), id=run_id, outcome={"status": "running"})
    assert run([*unshare, "sh", "-c", _IN_A_PID_NAMESPACE, "sh", TOOL, *sweep()]).returncode == 0
    assert Path("s/runs/c001-r02-attempt002/trial.json").exists()


def test_a_lock_that_is_a_link_is_not_followed(cli):
    Path("s").mkdir()
    Path("s/.lock").symlink_to(Path("victim").absolute())
    assert cli(*sweep()).code == 2 and not Path("victim").exists()


def test_the_recommended_command_has_the_shells_settings(cli, monkeypatch):
    program("job", 'echo "total images/sec: $((100 + ${NCCL_NTHREADS:-0} - ${NCCL_IB_DISABLE:-0}))"')
    for name, value, folder in (("NCCL_IB_DISABLE", "1", "before"), ("NCCL_NTHREADS", "64", "after")):
        with monkeypatch.context() as shell:
            shell.setenv(name, value)
            cli("run", "--out", folder, "--", "A=a b", *HERE, "./job")
    best = cli("rank", "before", "after", "--format", "json").json["configurations"][0]
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    assert run(["bash", "-c", best["command"]]).stdout == "total images/sec: 164\n"


RECORDS = {
    "analyze": ["run/run.json", "run/hosts.json"],
    "rank": ["sweep/sweep.json", "sweep/runs/c001-r01/trial.json", "sweep/runs/c000-diagnosed/run.json"],
    "scale": ["ladder/sweep.json", "ladder/runs/c001-r01/trial.json"],
}
ODD = {int: [0, -1, 10**30], float: [0.0, -1.0, 1e308, 1e-308], str: ["", "\n", "("], list: [[], [""]], dict: [{}]}


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [(path, value)] * bool(path) + [place for key, child in children for place in places(child, (*path, key))]


@pytest.mark.parametrize(("command", "name"), [(command, name) for command, names in RECORDS.items() for name in names])
def test_odd_stored_values_give_a_result_or_a_message(cli, command, name):
    folder = shutil.copytree(FORMAT_1 / name.partition("/")[0], name.partition("/")[0])
    text = Path(name).read_text()
    changes = [(path, odd) for path, value in places(json.loads(text)) for odd in ODD.get(type(value), [])]

    @given(st.sampled_from(changes))
    def check(change):
        (*parents, key), odd = change
        record = inner = json.loads(text)
        for parent in parents:
            inner = inner[parent]
        inner[key] = odd
        Path(name).write_text(json.dumps(record))
        assert cli(command, folder).code in (0, 2)

    check()
