"""Real Horovod with TensorFlow, over real Open MPI, on two hosts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from timeline_analyzer import analyze
from timeline_analyzer.payloads import bench

from .real_hosts import JOBS, ROOT, STACK, TOOL, TRAIN, found_all, need_horovod
from .synthetic import alarms, finding

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("stack")]
# Enough steps for a diagnosis, and enough for a step time or the transport.
JOB, SHORT_JOB = [*TRAIN, "--steps=10"], [*TRAIN, "--steps=6"]


def diagnosed(hosts, *command, flags=(), folder="run"):
    done = hosts.run(TOOL, "run", "--out", folder, *flags, "--", *command)
    assert done.returncode == 0, done.stderr
    return analyze(folder)


@pytest.fixture(scope="module")
def slow_run(two_hosts, tmp_path_factory):
    """The folder and the analysis of a job on a link of 50 Mbit/s."""
    need_horovod()
    two_hosts.limit("50mbit")
    folder = tmp_path_factory.mktemp("slow") / "run"
    return folder, diagnosed(two_hosts, *two_hosts.mpirun("slow0"), *JOB, folder=folder)


def test_the_benchmarks_step_time_agrees_with_the_timelines(hosts):
    flags = ["--model=small", "--batch_size", "8", "--num_batches", "30", "--num_warmup_batches", "3"]
    flags += ["--use_fp16", "--fp16_allreduce"]
    env = {"OUT": "run", "MPIRUN_OPTIONS": " ".join(hosts.mpirun()[7:])}
    done = hosts.run(ROOT / "launch/benchmark.sh", f"{hosts.b}:1,{hosts.a}:1", *flags, env=env, path=[STACK])
    assert done.returncode == 0 and "30\timages/sec: " in done.stdout, done.stderr
    analysis = analyze("run")
    assert found_all(analysis, 33) and analysis.timeline.ranks == 2
    assert analysis.steps.mean_ms == approx(2 * 8 / analysis.throughput.value * 1000, rel=0.15)
    assert analysis.steps.bytes == 2 * 1_429_256  # the model's parameters, in fp16
    assert hosts.leftover_files() == []


def test_the_benchmark_takes_tf_cnn_benchmarks_flags_and_reads_its_records(hosts):
    Path("images").mkdir()
    subprocess.run([STACK / "python", JOBS / "write_records.py", "images/train-00000-of-00001"], check=True)
    flags = ["--model=small", "--batch_size=2", "--num_batches=5", "--num_warmup_batches=2", "--use_fp16", "--xla"]
    flags += ["--data_dir=images", "--data_name=imagenet", "--data_format=NHWC", "--optimizer=momentum"]
    analysis = diagnosed(hosts, *hosts.mpirun(), STACK / "python", bench.__file__, *flags)
    assert analysis.steps.bytes == 4 * 1_429_256 and "Dataset:     imagenet" in Path("run/job.log").read_text()


def test_resnet_v1_5_halves_the_image_in_the_3x3_convolution():
    show = (
        "import tensorflow as tf; from timeline_analyzer.payloads import bench; "
        "model = bench._build_model(tf, 'resnet50_v1.5', (32, 32, 3)); "
        "print([model.get_layer(f'conv4_block1_{n}_conv').strides for n in (1, 2)], model.count_params())"
    )
    done = subprocess.run([STACK / "python", "-c", show], capture_output=True, text=True, check=True)
    assert done.stdout == "[(1, 1), (2, 2)] 25636712\n"  # Keras' own count for ResNet50


@pytest.mark.timing
def test_a_rate_limited_link(slow_run):
    folder, analysis = slow_run
    assert finding(analysis, "slow-transfer").severity == "critical"
    assert {entry.name for entry in analysis.transport.traffic if entry.in_use} == {"slow0"}
    assert json.loads((folder / "run.json").read_text())["versions"]["horovod"] == "0.28.1"
    assert 0.01 < analysis.bandwidth.bus_gbit_s < 0.075  # a busy machine only lowers it
    assert (analysis.transport.verdict, bool(analysis.transport.fallback)) == ("tcp", False)


@pytest.mark.timing
def test_following_the_advice_on_an_idle_fast_interface(hosts, slow_run):
    _, slow = slow_run
    advice = finding(slow, "faster-interface")
    cured = diagnosed(hosts, *hosts.mpirun(advice.settings.mca["btl_tcp_if_include"]), *JOB)
    assert {entry.name for entry in cured.transport.traffic if entry.in_use} == {"fast0"}
    assert slow.steps.mean_ms - cured.steps.mean_ms > advice.cost_ms_per_step / 2


@pytest.mark.timing
def test_a_delayed_rank_is_named(hosts):
    analysis = diagnosed(hosts, *hosts.mpirun(), *JOB, "1", flags=["--name-late-ranks"])
    assert (alarms(analysis)[0], analysis.findings[0].ranks) == ("negotiation-delay", [1])
    assert analysis.findings[0].cost_ms_per_step > 125  # the rank sleeps 250 ms longer


def test_openib_asked_for_without_rdma(hosts):
    openib = ["--mca", "pml", "ob1", "--mca", "btl", "openib,vader,tcp,self"]
    analysis = diagnosed(hosts, *hosts.mpirun(), *openib, *SHORT_JOB)
    assert (analysis.transport.verdict, analysis.transport.basis) == ("tcp", "counters")
    assert finding(analysis, "tcp-fallback").cause in ("no-hardware", "no-device")


def test_ucx_over_tcp_is_tcp(hosts):
    ucx = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
    only_tcp = ["-x", "UCX_TLS=tcp,self", "-x", "UCX_NET_DEVICES=fast0"]
    transport = diagnosed(hosts, *hosts.mpirun(), *ucx, *only_tcp, *SHORT_JOB).transport
    assert transport.verdict == "tcp" and "UCX" in transport.evidence[0]


@pytest.mark.further
def test_a_sweep_recommends_the_fast_link(hosts):
    hosts.limit("50mbit")
    flags = ["--mca", "btl_tcp_if_include=fast0", "--repeats", "3", "--format", "json", "--html", "r.html"]
    done = hosts.run(TOOL, "sweep", "--out", "s", *flags, "--", *hosts.mpirun("slow0"), *SHORT_JOB)
    report = json.loads(done.stdout)
    assert (report["recommended"], report["metric"]) == ("btl_tcp_if_include=fast0", "step-time")
    assert [row["runs"] for row in report["configurations"]] == [3, 3]
    assert "slow0" not in report["configurations"][0]["command"]
    assert "Where the time moved" in Path("r.html").read_text()


def test_without_tensorflow_the_benchmark_says_how_to_install_it():
    done = subprocess.run([sys.executable, "-I", "-S", bench.__file__], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install" in done.stderr and "Traceback" not in done.stderr
