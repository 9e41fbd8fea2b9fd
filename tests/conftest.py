import json
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from timeline_analyzer import analyze
from timeline_analyzer.commands.main import main

from .mock_launcher import install
from .real_hosts import Hosts, need, need_horovod, need_open_mpi
from .synthetic import Job

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("few", settings.get_profile("seeded"), max_examples=8)
settings.load_profile("seeded")
# Started in the background, the tests would ignore Ctrl-C, and so would every program that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)
for ignored in (signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP):  # nohup and CI ignore these too
    signal.signal(ignored, signal.SIG_DFL)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs `hvd-timeline ARGS...` in this process."""

    def run(*args):
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "mock_launcher" in item.fixturenames:
            item.add_marker(pytest.mark.wrapping)
        if item.get_closest_marker("launchers") or item.get_closest_marker("rdma") or item.get_closest_marker("timing"):
            item.add_marker(pytest.mark.real)
    # A hung job mostly waits. Started last, such a test would leave the cores idle at the end of the pass.
    items.sort(key=lambda item: not item.path.name.startswith("test_hangs_"))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """CI installs every real part, so a skip there would hide a missing test."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"


@pytest.fixture(scope="session")
def two_hosts(tmp_path_factory):
    yield from _made_hosts(tmp_path_factory, 2)


@pytest.fixture(scope="session")
def four_hosts(tmp_path_factory):
    yield from _made_hosts(tmp_path_factory, 4)


@pytest.fixture(scope="session")
def eight_hosts(tmp_path_factory):
    yield from _made_hosts(tmp_path_factory, 8)


def _made_hosts(tmp_path_factory, count):
    need_open_mpi()
    need(os.geteuid() == 0 and shutil.which("ip"), "network namespaces need root and iproute2")
    made = Hosts(tmp_path_factory.mktemp("hosts"), count)
    try:
        try:
            made.create(is_beside_other_tests="PYTEST_XDIST_WORKER" in os.environ)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.decode()}")
        yield made
    finally:
        made.remove()


@pytest.fixture
def hosts(two_hosts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two_hosts.limit("200mbit")
    for path in two_hosts.leftover_files():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return two_hosts


@pytest.fixture
def mock_launcher(tmp_path, monkeypatch):
    """Works in a new folder, where `mpirun` is a mock.

    Its jobs' noise is seeded. So is a sweep in this process, whose seed decides which run gets which noise.
    """
    install(tmp_path, monkeypatch)
    monkeypatch.setattr("secrets.randbelow", lambda _: 1)


@pytest.fixture
def stack():
    """For tests that need Horovod or mpi4py."""
    need_horovod()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Analyses texts as a job's logs, with a synthetic timeline if `style` names one."""
    folder = tmp_path_factory.mktemp("logs")

    def analyse(*texts, style=None, **options):
        paths = [folder / f"part{number}.log" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return analyze(Job(style=style).write(folder) if style else None, logs=paths, **options)

    return analyse
