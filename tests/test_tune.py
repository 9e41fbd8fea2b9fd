"""`tune` on a mock launcher, whose job hands in sample and synthetic timelines."""

import re
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.core.settings import Settings
from timeline_analyzer.experiments.configurations.safety import Guard
from timeline_analyzer.experiments.configurations.situation import Situation
from timeline_analyzer.experiments.tuning.options import axes_for
from timeline_analyzer.launchers.detect import parse_launch

from .mock_launcher import program, run
from .synthetic import Job, finding, recording, sample

pytestmark = pytest.mark.usefixtures("mock_launcher")
MPIRUN = ["mpirun", "-np", "2", "--bind-to", "none"]


def job(timeline, rate):
    """Both are words of bash."""
    copy = f'[ -z "$HOROVOD_TIMELINE" ] || zcat -f {timeline} > $HOROVOD_TIMELINE'
    return program("job", f'echo x >> started; {copy}; echo "total images/sec: $(({rate} + RANDOM % 5))"')


def tune(*flags, mpirun=MPIRUN):
    return ["tune", "--out", "t", *flags, "--", *mpirun, "./job"]


def started():
    return len(Path("started").read_text().split())


@pytest.mark.smoke
def test_a_long_cycle_is_cured_and_the_gain_is_proved(cli):
    by_cycle = 'if [ "$HOROVOD_CYCLE_TIME" = 1 ]; then echo {}; else echo {}; fi'
    job(f"$({by_cycle.format(sample('healthy'), recording('cpu-long-cycle'))})", f"$({by_cycle.format(1500, 1000)})")
    command = tune("--runs=18", mpirun=[*MPIRUN, "-x", "HOROVOD_CYCLE_TIME=100"])
    text = cli(*command).out
    places = [text.index(heading) for heading in ("What was wrong", "What fixed it", "The gain", "The command")]
    assert places == sorted(places)
    ends = re.search(r"95% interval: \+([\d.]+)% to \+([\d.]+)%", " ".join(text.split())).groups()
    assert [float(end) for end in ends] == approx([50, 50], abs=2)
    assert started() == 8  # the baseline, the cure and three pairs; nothing was left to search for
    report = cli("rank", "t", "--format=json").json
    assert [(cure["fault"], cure["kept"], cure["fault_is_gone"]) for cure in report["tuning"]["cures"]] == [
        ("long-cycle", True, True)
    ]
    assert text.endswith(f"{report['tuning']['command']}\n")
    assert float(run(["bash", "-c", report["tuning"]["command"]]).stdout.split()[-1]) == approx(1502, abs=3)


def test_a_healthy_job_costs_one_run_and_gets_no_advice(cli):
    job(sample("healthy"), 1000)
    report = cli(*tune("--format=json")).json
    assert (started(), report["recommended"], report["tuning"]["command"]) == (1, "baseline", None)
    assert "Nothing is recommended" in cli("rank", "t").out


def test_what_no_option_can_cure_is_said_at_once(cli):
    job(Job(ticks=True, late=lambda step: {1: 150}).write(".", "late.json"), 1000)
    result = cli(*tune("--runs=16", "--format=json"))
    assert started() == 1 and "no option can cure this: Rank 1 is late" in result.err
    assert result.json["tuning"]["incurable"] == ["negotiation-delay"]
    assert cli(*tune("--runs=16", "--force")).code == 0 and 8 < started() <= 16


def test_the_search_keeps_only_the_setting_that_matters(cli):
    job(sample("slow-link"), "1000 + 300 * (${HOROVOD_FUSION_THRESHOLD:-0} == 33554432)")
    result = cli(*tune("--runs=24", "--format=json"))
    tuning = result.json["tuning"]
    assert started() <= 24 and result.json["recommended"] == "HOROVOD_FUSION_THRESHOLD=33554432"
    assert [answer["name"] for answer in tuning["suggestions"]] == ["fp16 gradients", "2 passes for each update"]
    assert "fp16" not in tuning["command"]
    runs = started()
    assert cli(*tune("--runs=24", "--format=json")).json == result.json and started() == runs


def test_a_cure_that_fails_is_dropped(cli):
    job(recording("cpu-long-cycle"), "1000")
    Path("job").write_text(Path("job").read_text().replace("echo x", "[ $HOROVOD_CYCLE_TIME = 1 ] && exit 4; echo x"))
    report = cli(*tune("--runs=6", "--format=json", mpirun=[*MPIRUN, "-x", "HOROVOD_CYCLE_TIME=100"])).json
    [cure] = report["tuning"]["cures"]
    assert (cure["kept"], report["recommended"]) == (False, "baseline") and "status 4" in cure["reason"]


def test_a_cure_that_the_scheduler_ended_is_tried_again(cli):
    job(recording("cpu-long-cycle"), "1000 + 500 * ($HOROVOD_CYCLE_TIME == 1)")
    end = '[ "$(wc -l < started)" = 1 ] && mkdir once && echo "STEP 1.2 CANCELLED DUE TO TIME LIMIT" && exit 143'
    Path("job").write_text(Path("job").read_text().replace("echo x >> started", f"{end}; echo x >> started"))
    command = tune("--runs=10", "--format=json", mpirun=[*MPIRUN, "-x", "HOROVOD_CYCLE_TIME=100"])
    assert cli(*command).code == 2
    assert cli(*command).json["recommended"] == "HOROVOD_CYCLE_TIME=1"


@pytest.mark.parametrize(("bound_s", "recommended"), [(0, "baseline"), (2, "--bind-to none")])
def test_unbinding_is_confirmed_with_the_timeline_off(cli, bound_s, recommended):
    """The job prints no throughput. Bound, its timeline shows far longer steps, whatever the run takes."""
    mpirun = Path("mock/mpirun")
    mpirun.write_text(mpirun.read_text().replace("    -x)", "    --bind-to) export BINDING=$2; shift 2;;\n    -x)"))
    for name, forward_ms in (("bound", 400), ("none", 100)):
        Job(forward_ms=forward_ms).write(".", f"{name}.json")
    copy = '[ -z "$HOROVOD_TIMELINE" ] || cp ${BINDING:-bound}.json $HOROVOD_TIMELINE'
    program("job", f'{copy}; if [ -z "$BINDING" ]; then sleep {bound_s}; else sleep 0.3; fi')
    report = cli(*tune("--runs=10", "--format=json", mpirun=MPIRUN[:3])).json
    assert report["tuning"]["cures"][0]["change"] < -0.3 and report["tuning"]["pick"] == "--bind-to none"
    assert (report["metric"], list(Path("t/runs").glob("c*-r*/timeline.json"))) == ("run-time", [])
    assert report["recommended"] == recommended


def test_a_tuning_resumes(cli):
    job(sample("slow-link"), "1000 + 300 * (${HOROVOD_CYCLE_TIME:-0} == 10)")
    stop = '[ "$(wc -l < started)" = 5 ] && [ ! -e once ] && touch once && kill -INT $PPID && sleep 60; echo x'
    Path("job").write_text(Path("job").read_text().replace("echo x", stop).replace("TIME:-0}", "TIME%.*}+0"))
    assert cli(*tune("--runs=20")).code == 130
    assert "Nothing is recommended yet" in cli("rank", "t").out
    assert cli(*tune("--runs=20", "--format=json")).json["recommended"] == "HOROVOD_CYCLE_TIME=10"
    assert started() <= 20


def test_the_plan_runs_nothing(cli):
    job(sample("healthy"), 1000)
    result = cli(*tune("--dry-run"))
    assert "at most 30 runs" in result.out and "NCCL_PROTO" in result.out
    assert not Path("started").exists() and not Path("t").exists()


@pytest.mark.parametrize(
    ("situation", "prefixes"),
    [
        ({"carrier": "mpi", "verdict": "tcp", "open_mpi": 4, "pml": "ob1", "btls": {"tcp"}}, {"coll", "btl"}),
        (
            {"carrier": "mpi", "verdict": "rdma", "open_mpi": 5, "pml": "ucx", "uses_horovod": True},
            {"coll", "UCX", "HOROVOD"},
        ),
        ({"carrier": "nccl", "verdict": "rdma", "open_mpi": 4, "btls": {"tcp"}, "uses_nccl": True}, {"NCCL"}),
        ({"carrier": "gloo", "verdict": "tcp"}, set()),
    ],
)
def test_only_what_carries_the_gradients_is_searched(situation, prefixes):
    axes = axes_for(Situation(settings=Settings(), **situation), True, Guard(is_tuning=True, own=Settings()))
    choices = [choice.settings for axis in axes for choice in axis]
    assert {name.partition("_")[0] for settings in choices for name in settings.mca | settings.env} == prefixes


@pytest.mark.parametrize("own", [["--mca", "btl_tcp_if_exclude", "lo"], ["-x", "OMPI_MCA_btl_tcp_if_exclude=lo"]])
def test_naming_an_interface_removes_the_exclusion_that_open_mpi_would_refuse(own):
    launch = parse_launch([*MPIRUN, *own, "train"]).with_settings(Settings({"btl_tcp_if_include": "ib0"}))
    assert "exclude" not in str(launch.command)


def test_a_cure_is_not_undone_by_the_next(cli):
    """With a cycle of 1 ms, this job's timeline asks for a longer one."""
    unfused = Job(style="nccl", sizes=(1000,) * 200, call_us=900, backward_ms=100, forward_ms=10).write(
        ".", "many.json"
    )
    by_cycle = 'if [ "$HOROVOD_CYCLE_TIME" = 100 ]; then echo {}; else echo {}; fi'
    job(f"$({by_cycle.format(recording('cpu-long-cycle'), unfused)})", f"$({by_cycle.format(1000, 1500)})")
    report = cli(*tune("--runs=9", "--format=json", mpirun=[*MPIRUN, "-x", "HOROVOD_CYCLE_TIME=100"])).json
    assert finding(analyze("t/runs/c001-diagnosed"), "unfused").settings.env == {"HOROVOD_CYCLE_TIME": "5"}
    assert [cure["name"] for cure in report["tuning"]["cures"]] == ["HOROVOD_CYCLE_TIME=1"]
