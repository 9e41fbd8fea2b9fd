"""The recorder's rules for GPUs. There is no GPU here, so PyTorch's CUDA module is emulated."""

import atexit
import os
import sys
from types import SimpleNamespace

import pytest

from timeline_analyzer.payloads.recorder import rows
from timeline_analyzer.payloads.recorder.clocks import GpuClock
from timeline_analyzer.payloads.recorder.gpu import Gpu
from timeline_analyzer.payloads.recorder.phases import Phases
from timeline_analyzer.payloads.recorder.recorder import Recorder
from timeline_analyzer.payloads.recorder.window import events_give_sizes


def emulated_torch(cuda_release, backends="cuda:nccl", release="2.6"):
    class Graph:
        def capture_begin(self, pool=None):
            return pool

        def replay(self):
            return "replayed"

    class Event:
        def record(self, stream):
            self.stream = stream

        def query(self):
            return not cuda.busy.get(self.stream)

    cuda = SimpleNamespace(
        CUDAGraph=Graph,
        Event=Event,
        busy={},
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: False,
        current_stream=lambda device: device.index,
    )
    distributed = SimpleNamespace(get_backend_config=lambda: backends)
    return SimpleNamespace(
        cuda=cuda, version=SimpleNamespace(cuda=cuda_release), distributed=distributed, __version__=release
    )


@pytest.mark.parametrize(("release", "is_refused"), [("11.8", True), ("12.1", False), ("13.0", False), (None, False)])
def test_a_captured_graph_stops_the_profiler_only_on_cuda_11(release, is_refused):
    torch = emulated_torch(release)
    gpu = Gpu(torch)
    gpu.notice_graphs()
    assert gpu.why_not_profile() is None
    assert torch.cuda.CUDAGraph().capture_begin(pool=7) == 7
    assert (gpu.why_not_profile() is not None) == is_refused


@pytest.mark.parametrize(
    ("release", "users_value", "seen"),
    [("12.6", None, "1"), ("12.10", None, "1"), ("12.4", None, None), ("13.0", "0", "0"), (None, None, None)],
)
def test_cupti_is_detached_where_that_is_safe_and_the_user_has_not_chosen(monkeypatch, release, users_value, seen):
    monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
    if users_value:
        monkeypatch.setenv("TEARDOWN_CUPTI", users_value)
    with Gpu(emulated_torch(release)).detaching():
        assert os.environ.get("TEARDOWN_CUPTI") == seen
    assert os.environ.get("TEARDOWN_CUPTI") == users_value


def test_only_the_parameters_gpu_is_asked_whether_it_has_caught_up():
    torch = emulated_torch("12.8")
    parameters = [SimpleNamespace(device=SimpleNamespace(type=kind, index=3)) for kind in ("cpu", "cuda")]
    gpu = Gpu(torch)
    gpu.follow(SimpleNamespace(param_groups=[{"params": parameters}]))
    gpu.note_queued_work()
    torch.cuda.busy = {3: True}
    assert not gpu.has_caught_up()
    torch.cuda.busy = {0: True}
    assert gpu.has_caught_up()


@pytest.mark.parametrize(
    ("backends", "release", "has_sizes"),
    [
        ("cuda:nccl", "2.6", True),
        ("cpu:gloo,cuda:nccl", "2.6", True),
        ("cpu:gloo,cuda:gloo", "2.6", False),
        ("cuda:nccl", "2.2", False),
    ],
)
def test_shapes_are_recorded_only_where_the_events_lack_sizes(backends, release, has_sizes):
    assert events_give_sizes(emulated_torch("12.8", backends, release)) == has_sizes


def test_each_replay_of_a_graph_that_holds_the_update_is_a_step(tmp_path, monkeypatch):
    torch, hooks = emulated_torch("12.6"), []
    torch.compiler, torch.autograd = SimpleNamespace(is_compiling=bool), SimpleNamespace(_get_sequence_nr=lambda: 7)
    torch.amp = SimpleNamespace(GradScaler=SimpleNamespace(step=print))
    torch.distributed.is_available = bool
    optimizers = SimpleNamespace(register_optimizer_step_post_hook=hooks.append)
    monkeypatch.setitem(sys.modules, "torch.optim.optimizer", optimizers)
    monkeypatch.setattr(atexit, "register", lambda *_: None)
    monkeypatch.setattr(os, "register_at_fork", lambda **_: None)
    (tmp_path / "order.json").write_text('{"may_profile": false}')
    (tmp_path / "out").mkdir()
    recorder = Recorder(torch, str(tmp_path))
    recorder.install()

    forward, whole_step = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    forward.capture_begin()
    whole_step.capture_begin()
    torch.cuda.is_current_stream_capturing = lambda: True
    hooks[0](optimizer := SimpleNamespace(param_groups=[]))
    hooks[0](optimizer)
    torch.cuda.is_current_stream_capturing = lambda: False
    assert recorder.count_steps() == 0
    assert [graph.replay() for graph in (forward, whole_step) * 5] == ["replayed"] * 10
    assert recorder.count_steps() == 5
    recorder._finish()


class EmulatedStream:
    """Its kernels run when `run_until` says so. An event that is read too early is an error, as on a real GPU."""

    def __init__(self):
        self.queued_ms, self.done_ms, self.events, self.is_capturing = 0.0, 0.0, 0, False
        stream = self

        class Event:
            def __init__(self, enable_timing):
                stream.events += enable_timing

            def record(self, _stream):
                assert not stream.is_capturing
                self.at_ms = stream.queued_ms

            def query(self):
                return self.at_ms <= stream.done_ms

            def elapsed_time(self, later):
                assert self.query() and later.query()
                return later.at_ms - self.at_ms

        self.cuda = SimpleNamespace(
            Event=Event, current_stream=lambda _: self, is_current_stream_capturing=lambda: self.is_capturing
        )

    def step(self, phases, number, waits=1):
        """The CPU queues a whole step at once."""
        phases.begin_forward()
        self.queued_ms += 30
        phases.begin_backward()
        self.queued_ms += 60
        for _ in range(waits):
            phases.enter(rows.FIRST_WAIT)
            self.queued_ms += 8 / waits
            phases.leave()
        phases.end_backward()
        self.queued_ms += 2
        phases.end_update()
        phases.end_step(number, "plain")


def on_an_emulated_gpu():
    stream, written = EmulatedStream(), []
    clock = GpuClock(lambda *row: written.append(row), stream, device=0)
    return stream, Phases(clock, lambda: -1), written


def test_a_gpus_phases_are_its_own_times_and_are_read_late():
    stream, phases, written = on_an_emulated_gpu()
    for number in range(2, 102):
        stream.step(phases, number)
        stream.done_ms = stream.queued_ms - 250
    assert [number for number, *_ in written] == list(range(2, 98))
    expected_s = {rows.FORWARD: 0.03, rows.BACKWARD: 0.06, rows.OPTIMIZER: 0.002, rows.FIRST_WAIT: 0.008}
    for _, _, figures, flags in written:
        assert figures == pytest.approx([expected_s.get(place, 0) for place in range(rows.FIGURES)])
        assert flags & rows.ON_GPU
    assert stream.events < 40  # they are used again


def test_a_stuck_gpu_gets_a_bounded_number_of_events():
    stream, phases, written = on_an_emulated_gpu()
    stream.done_ms = -1
    for number in range(2, 12):
        stream.step(phases, number, waits=1000)
    assert stream.events <= 4096 and written == []


def test_no_event_becomes_a_part_of_a_graph():
    stream, phases, _ = on_an_emulated_gpu()
    stream.is_capturing, before = True, stream.events
    phases.begin_forward()
    phases.begin_backward()
    assert stream.events == before
