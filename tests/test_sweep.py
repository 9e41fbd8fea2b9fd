"""Sweeps and ladders of quick jobs, under real Open MPI on two hosts."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from timeline_analyzer.experiments.configurations.grid import expand
from timeline_analyzer.store.sweep_file import read_sweep_file

from .real_hosts import EXCHANGE, ROOT, STACK, TOOL, wait_until

pytestmark = pytest.mark.real

# Logs each run, and hangs for as long as a file says so.
COUNTING = """
[ $OMPI_COMM_WORLD_RANK = 0 ] && echo "$SPEED" >>started
[ -e "hang-$SPEED" ] && [ $(wc -l <started) -gt 3 ] && touch hanging && sleep 600
case $SPEED in crash) echo "Error: no such layer"; exit 3;; hang) sleep 600;; mute) exit 0;; esac
echo "total images/sec: ${SPEED:-100}"
"""


def sweep(hosts, *flags, job=("sh", "-c", COUNTING)):
    return [TOOL, "sweep", "--out", "s", "--format", "json", *flags, "--", *hosts.mpirun(), *job]


def rows(done):
    assert done.returncode == 0, done.stderr
    return {row["name"]: row for row in json.loads(done.stdout)["configurations"]}


def trials():
    return {path: path.read_bytes() for path in Path("s").glob("runs/*/trial.json")}


def test_a_bad_trial_is_a_row_and_the_sweep_goes_on(hosts, cli):
    speeds = [f"--env=SPEED={speed}" for speed in ("crash", "hang", "mute", "200")]
    done = hosts.run(*sweep(hosts, *speeds, "--repeats", "3", "--timeout", "12"))
    found = rows(done)
    assert [(row["status"], row["runs"]) for row in found.values()] == [
        *[("ok", 3), ("ok", 3)],
        *[("failed", 0), ("failed", 0), ("timeout", 0)],
    ]
    assert "no such layer" in found["SPEED=crash"]["reason"] and "no throughput" in found["SPEED=mute"]["reason"]
    assert json.loads(done.stdout)["recommended"] == "SPEED=200"
    assert re.search(r"run \d+ of at most \d+: .*, at most \d+:\d\d:\d\d left", done.stderr)
    recorded = {
        path.parent.name for path in Path("s").glob("runs/*/run.json") if "HOROVOD_TIMELINE" in path.read_text()
    }
    assert recorded == {"c000-diagnosed", "c004-diagnosed"}
    assert cli("rank", "s", "--format", "json").json == json.loads(done.stdout)
    assert hosts.processes() == []


def test_a_failing_baseline_stops_the_sweep(hosts):
    done = hosts.run(*sweep(hosts, "--env", "A=1", job=["sh", "-c", "echo 'No module named horovod'; exit 1"]))
    assert (done.returncode, len(trials())) == (1, 1) and "No module named horovod" in done.stderr


@pytest.mark.parametrize("how", ["ctrl-c", "kill-9", "kill-9-of-its-supervisor-too"])
def test_the_same_command_resumes(hosts, how):
    command = sweep(hosts, "--env", "SPEED=200", "--repeats", "2")
    Path("hang-200").touch()
    first = hosts.start(*command, start_new_session=True)
    wait_until(Path("hanging").exists)
    second = hosts.run(*command)
    assert second.returncode == 2 and "another sweep is running" in second.stderr
    supervisors = psutil.Process(first.pid).children()
    if how == "kill-9-of-its-supervisor-too":
        for process in (psutil.Process(first.pid), *supervisors, *supervisors[0].children()):
            process.suspend()
        for process in (*supervisors[0].children(), *supervisors):
            process.kill()
    os.killpg(first.pid, signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    assert first.wait() == (130 if how == "ctrl-c" else -9)
    finished = trials()
    Path("hang-200").unlink()

    other = hosts.run(*command, "extra")
    assert other.returncode == 2 and "a different command" in other.stderr
    assert [row["runs"] for row in rows(hosts.run(*command)).values()] == [2, 2]
    assert finished.items() < trials().items()
    assert len(Path("started").read_text().splitlines()) == 2 * 2 + 2 + 1  # the diagnosed two, and the one cut short
    wait_until(lambda: not hosts.processes())


def test_a_budget_ends_the_sweep_with_a_ranking(hosts):
    job = ["sh", "-c", "sleep 1; echo total images/sec: 100"]
    done = hosts.run(*sweep(hosts, "--env", "A=1", "--repeats", "100", "--budget", "5", job=job))
    assert "budget ran out" in json.loads(done.stdout)["notes"][0]
    assert len(trials()) < 5


def test_receive_queues_with_no_rdma_device_are_skipped(hosts, stack):
    done = hosts.run(*sweep(hosts, "btl_openib", job=EXCHANGE))
    found = rows(done)
    assert json.loads(done.stdout)["recommended"] == "baseline"
    assert found.pop("baseline")["value"] > 0 and len(trials()) == 1
    assert "skipping 7 configurations: there is no RDMA device" in done.stderr
    assert {(row["status"], row["reason"][:26]) for row in found.values()} == {
        ("skipped", "there is no RDMA device on")
    }


def test_only_a_trial_that_asked_for_rdma_is_marked_as_fallen_back(hosts, stack):
    lists = ["--mca", "pml=ob1", "--mca", "btl=self,tcp,openib", "--mca", "btl=self,tcp"]
    found = rows(hosts.run(*sweep(hosts, *lists, "--force", "--repeats", "1", job=EXCHANGE)))
    assert {name for name, row in found.items() if row["fallback"]} == {"pml=ob1 btl=self,tcp,openib"}
    assert {row["transport"] for row in found.values()} == {"tcp"}


def test_with_force_every_openib_and_nccl_setting_arrives_on_the_second_host(hosts):
    """Through the shipped script, with a stand-in for the benchmark that prints what it was given."""
    Path("bin").mkdir()
    Path("bin/hvd-timeline").write_text(
        f'#!/bin/sh\n[ $1 = bench ] || exec {TOOL} "$@"\n'
        "env >env-$HVD_TIMELINE_RUN-$(hostname); echo total images/sec: 9"
    )
    Path("bin/hvd-timeline").chmod(0o755)
    env = {"OUT": "s", "SWEEP_OPTIONS": "--force --repeats 1", "MPIRUN_OPTIONS": " ".join(hosts.mpirun()[7:])}
    done = hosts.run(ROOT / "launch/sweep-benchmark.sh", ",".join(hosts.names), env=env, path=[Path("bin").absolute()])
    assert done.returncode == 0 and "Recommended command" in done.stdout, done.stderr
    for index, configuration in enumerate(expand([read_sweep_file(name) for name in ("btl_openib", "nccl")], [], [])):
        run_id = json.loads(Path(f"s/runs/c{index:03}-r01/run.json").read_text())["id"]
        settings = configuration.settings
        expected = [f"OMPI_MCA_{n}={v}" for n, v in settings.mca.items()] + [
            f"{n}={v}" for n, v in settings.env.items()
        ]
        assert set(expected) <= set(Path(f"env-{run_id}-{hosts.b}").read_text().splitlines())


def test_a_ladder_places_the_loss_between_the_hosts(hosts, stack, cli):
    hosts.limit("50mbit")
    done = hosts.run(TOOL, "scale", "--out=s", "--repeats=1", "--format=json", "--", *hosts.mpirun("slow0"), *EXCHANGE)
    report = json.loads(done.stdout)
    assert [point["host_names"] for point in report["points"]] == [[hosts.a], [hosts.b], [hosts.a, hosts.b]]
    assert report["findings"][0]["id"] == "loss-between-hosts"
    assert report["diagnosis"]["transport"]["verdict"] == "tcp"
    assert cli("scale", "s", "--format", "json", "--html", "r.html").json == report


def test_a_ladder_needs_a_figure(hosts):
    done = hosts.run(TOOL, "scale", "--out", "s", "--", *hosts.mpirun(), "true")
    assert done.returncode == 1 and "--metric" in done.stderr


@pytest.mark.timing
def test_doctor_measures_a_rate_limited_link(hosts, stack):
    done = hosts.run(STACK / "hvd-timeline", "doctor", "--format", "json", "--", *hosts.mpirun("slow0", slots=2))
    report = json.loads(done.stdout)
    # A busy machine can lower the rate, but nothing can raise it above the limit of 0.2 Gbit/s.
    assert [(link["from"], link["to"], link["gbit_s"], link["interfaces"]) for link in report["links"]] == [
        (*pair, pytest.approx(0.14, abs=0.08), ["slow0"]) for pair in (hosts.names, hosts.names[::-1])
    ]
    assert [(host["name"], host["horovod_built"]) for host in report["hosts"]] == [(n, ["mpi"]) for n in hosts.names]
    assert (report["transport"]["verdict"], report["transport"]["basis"]) == ("tcp", "counters")
    assert [rate["name"] for rate in report["interfaces"] if rate["gbit_s"]] == ["fast0", "slow0"]
    [advice] = [found["settings"] for found in report["findings"] if found["id"] == "faster-interface"]
    assert advice["mca"] == {"btl_tcp_if_include": "fast0"}


def test_without_mpi4py_doctor_says_that_links_were_not_checked(hosts):
    Path("mpi4py.py").write_text("raise ImportError('not here')")
    done = hosts.run(TOOL, "doctor", "--", *hosts.mpirun())
    assert done.returncode == 0 and "Links: not checked" in done.stdout and "2 hosts" in done.stdout
    assert hosts.run(TOOL, "doctor", "--fail-on", "critical", "--", *hosts.mpirun()).returncode == 1
