"""`rank` on two runs, the commands that it prints, and the flags for CI. The launcher is a mock."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

from .mock_launcher import HERE, program, run, wrapped
from .synthetic import sample
from .test_stored_formats import FORMAT_1

pytestmark = pytest.mark.usefixtures("mock_launcher")
RATE = 'echo "total images/sec: $((${V:-$(cat rate)} * 100 + RANDOM % 20))"'


def recorded(name, *command, rate=10):
    program("job", RATE)
    Path("rate").write_text(str(rate))
    assert run(wrapped(*command or [*HERE, "./job"], flags=["--no-timeline"])).returncode == 0
    return Path("run").rename(name)


def pasted(commands):
    done = run(["bash", "-ec", commands])
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_it_opens_with_the_change_and_lists_what_differs(cli):
    before = recorded("before", *HERE, "-x", "NCCL_ALGO=Ring", "./job", "--batch", "32")
    after = recorded("after", "UCX_TLS=rc", *HERE, "./job", "--batch", "64", rate=30)
    record = json.loads((after / "run.json").read_text())
    (after / "run.json").write_text(json.dumps(record | {"versions": {"launcher": "mpirun (Open MPI) 5.0.8"}}))
    result = cli("rank", before, after)
    assert result.out.startswith("after is 3.0 times as fast") and "Recommended command" not in result.out
    report = cli("rank", before, after, "--format=json").json
    assert [list(difference.values()) for difference in report["differences"]] == [
        ["setting", "NCCL_ALGO", "Ring", None],
        ["setting", "UCX_TLS", None, "rc"],
        ["command", "--batch", "32", "64"],
        ["version", "launcher", "mpirun (Open MPI) 4.1.4", "mpirun (Open MPI) 5.0.8"],
    ]
    assert (report["recommended"], report["unconfirmed"]["name"]) == ("before", "after")


def test_the_command_that_would_confirm_it_does(cli):
    before, after = recorded("before"), recorded("after", *HERE, "-x", "V=20", "./job")
    unconfirmed = cli("rank", before, after, "--format=json").json["unconfirmed"]
    out = pasted(unconfirmed["confirm_with"])
    assert "confirm/after-1 is" in out and "That is beyond noise" in out
    assert out.endswith("Recommended command mpirun -np 1 -x V=20 ./job")


def test_so_does_that_of_a_script_in_a_sweep_of_single_runs(cli):
    recorded("unused")
    program("train.sh", "mpirun -np 1 ./job")
    metric = ["--metric", r"sec: (\d+)"]
    report = cli("sweep", "--out=s", "--env=V=20", "--repeats=1", *metric, "--format=json", "--", "./train.sh").json
    assert "That is beyond noise" in pasted(report["unconfirmed"]["confirm_with"])


@pytest.mark.parametrize(("limit", "code"), [("10%", 1), ("30 %", 0)])
def test_the_same_command_has_become_slower(cli, limit, code):
    result = cli("rank", recorded("monday", rate=50), recorded("tuesday", rate=40), "--max-slowdown", limit)
    assert result.code == code and result.out.startswith("tuesday is ") and "slower" in result.out


def test_a_large_loss_is_given_as_a_factor(cli):
    result = cli("rank", recorded("monday", rate=60), recorded("tuesday", rate=20))
    assert result.out.startswith("tuesday is 3.0 times as slow")


@pytest.mark.parametrize(
    ("before", "after", "code", "said"),
    [
        ([100, 70, 130], [90, 60, 110], 0, "not shown to be more than noise"),
        ([100, 101, 99], [85, 86, 84], 1, "longer for the same work"),
        ([100, 120], [50, 60], 1, "longer for the same work"),  # too few for the test, but no run comes near
        ([100, 90, 110], [98, 85, 108], 0, "too noisy to rule out"),
        ([100, 101, 99], [99, 100, 98], 0, ""),
    ],
)
def test_with_repeats_a_slowdown_must_be_more_than_noise(cli, before, after, code, said):
    template = json.loads((FORMAT_1 / "run/run.json").read_text())
    for name, rates in (("a", before), ("b", after)):
        for number, rate in enumerate(rates):
            (folder := Path(f"{name}{number}")).mkdir()
            (folder / "run.json").write_text(json.dumps(template | {"id": folder.name, "command": ["mpirun", name]}))
            (folder / "job.log").write_text(f"total images/sec: {rate}\n")
    result = cli("rank", *sorted(Path().glob("[ab][0-9]")), "--max-slowdown=10%")
    assert result.code == code and said in result.err and bool(said) == ("--max-slowdown" in result.err)


def test_a_run_that_failed_passes_no_limit(cli):
    before = recorded("before")
    run(wrapped(*HERE, "false"))
    result = cli("rank", before, "run", "--max-slowdown=50%")
    assert result.code == 1 and "gave no figure" in result.err


def test_a_limit_needs_its_sign(cli):
    result = cli("rank", "a", "b", "--max-slowdown=0.1")
    assert result.code == 2 and "10%" in result.err


@pytest.mark.parametrize(("least", "code"), [("80%", 1), ("70%", 0)])
def test_the_least_efficiency(cli, least, code):
    Path("t.csv").write_text("hosts,ranks,throughput\n1,8,1000\n2,16,1900\n4,32,3000\n")
    assert cli("scale", "t.csv", "--min-efficiency", least).code == code


def ladder_job(rates):
    """It prints each size's rates in turn. The mock launcher is taught to tell the job its size."""
    mpirun = Path("mock/mpirun")
    mpirun.write_text(mpirun.read_text().replace("    -x)", "    -np) export SIZE=$2; shift 2;;\n    -x)"))
    for size, values in rates.items():
        Path(f"rates{size}").write_text("".join(f"{value}\n" for value in values))
    program("job", 'echo "total images/sec: $(head -1 rates$SIZE)"; sed -i "1{\\$!d}" rates$SIZE')


@pytest.mark.parametrize(
    ("rates", "flags", "runs", "found"),
    [
        ([196], [], 1, []),
        ([100], [], 1, ["loss-inside-host"]),
        ([156, 192, 194], [], 5, ["near-threshold"]),  # its first run alone would raise an alarm
        ([164, 150, 152], [], 5, ["loss-inside-host", "near-threshold"]),  # and here it would raise none
        ([166, 168, 167], [], 3, []),
        ([196], ["--min-efficiency=95%"], 3, []),
    ],
)
def test_a_ladder_repeats_only_near_a_threshold(cli, rates, flags, runs, found):
    ladder_job({1: [100], 2: rates})
    report = cli("scale", "--out=l", "--format=json", *flags, "--", "mpirun", "-np", "2", "./job").json
    remarks = [f["id"] for f in report["findings"] if f["severity"] != "note" or f["id"] == "near-threshold"]
    assert (len(list(Path("l/runs").glob("c001-r*"))), remarks) == (runs, found)


@pytest.mark.smoke
def test_a_ladder_takes_the_repeats_that_it_advises(cli):
    ladder_job({1: [100] * 3, 2: [166] * 3})
    command = ["--", "mpirun", "-np", "2", "./job"]
    assert "--repeats 3" in cli("scale", "--out=l", "--repeats=1", *command).out
    assert "--repeats 3" not in cli("scale", "--out=l", "--repeats=3", *command).out
    assert len(list(Path("l/runs").glob("c*-r*"))) == 6


@pytest.mark.parametrize(("name", "status", "code"), [("slow-link", 0, 1), ("healthy", 0, 0), ("slow-link", 7, 7)])
def test_a_run_fails_on_a_finding(name, status, code):
    job = program("job", f"cp {sample(name)} $HOROVOD_TIMELINE; exit {status}")
    assert run(wrapped(*HERE, job, flags=["--fail-on", "critical"])).returncode == code


def test_an_option_that_makes_up_for_a_fallback_is_not_denied(cli, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "sweep", tmp_path / "s")
    (folder / "runs/c000-diagnosed/hosts.json").unlink()
    shutil.copy(sample("tcp-fallback").with_name("job.log"), folder / "runs/c000-diagnosed/job.log")
    out = " ".join(cli("rank", folder).out.split())
    assert out.startswith("Use btl_tcp_if_include=fast0") and "fell back to TCP" in out and "make up" not in out
    assert cli("rank", folder, "--format=json").json["configurations"][0]["change"] == approx(
        37.39 / 7.098 - 1, abs=0.01
    )
