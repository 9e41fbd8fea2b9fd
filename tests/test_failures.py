"""A job that died is said to have, with its first error. The lines are synthetic."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from timeline_analyzer import analyze
from timeline_analyzer.logs.errors.rules import known_rules, tomllib

from .log_lines import IB, mpi, nccl, via
from .real_hosts import ROOT
from .synthetic import Job, alarms, finding

LINES = tomllib.loads(Path(__file__).with_name("error_lines.toml").read_text())
HARMLESS, UNKNOWN = LINES.pop("harmless"), LINES.pop("unknown")
HEALTHY = nccl(*IB, via("IB/0/GDRDMA"))
# More than the reader takes in full at a log's start, and more than one of its blocks.
LONG_START = nccl("AllReduce: opCount 1 count 1024") * 12_000
EXITED = "srun: error: gpu1: task 0: Exited with exit code 1\n"
ABORTED = "Primary job  terminated normally, but 1 process returned\n"


def steps(first, count=5):
    return "".join(f"step {number} loss 2.5\n" for number in range(first, first + count))


def traceback(error, prefix="", function="<module>"):
    lines = ["Traceback (most recent call last):", f'  File "train.py", line 9, in {function}', "    main()", error]
    return "".join(f"{prefix}{line}\n" for line in lines)


def watchdog(rank, number=70, operation="ALLREDUCE", second=30):
    return (
        f"[rank{rank}]:[E1225 10:10:{second}.1 ProcessGroupNCCL.cpp:9] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={number}, OpType={operation}, Timeout(ms)=600000)\n"
    )


def warning(message, host="gpu1"):
    return f"{host}:40:49 [0] a.cc:9 NCCL WARN {message}\n"


def first_alarm(analysis):
    return next(found for found in analysis.findings if found.severity != "note")


def test_every_rule_has_a_line_a_cure_and_a_place_in_the_manual():
    named = [rule for rule in known_rules().all if rule.name]
    assert {rule.name for rule in named} == LINES.keys()
    assert all(rule.meaning and rule.cure for rule in named)
    manual = (ROOT / "docs/reference/failures.md").read_text()
    assert [rule.name for rule in named if f"`{rule.name}`" not in manual] == []


@pytest.mark.parametrize(("name", "line"), [(name, line) for name, lines in LINES.items() for line in lines])
def test_a_known_error(read, name, line):
    [rule, *_] = [rule for rule in known_rules().all if rule.name == name]
    found = first_alarm(read(f"{HEALTHY}{steps(0)}{line}\n"))
    assert found.id == rule.finding and found.evidence[0].startswith("part0.log:9: ")
    assert found.cause == name or rule.finding in ("stalled-rank", "no-transport")


@pytest.mark.parametrize("line", UNKNOWN)
def test_an_error_that_no_rule_knows_is_quoted(read, line):
    found = first_alarm(read(f"{HEALTHY}{steps(0)}{line}\n"))
    assert (found.id, found.cause, found.evidence) == ("job-failed", None, [f"part0.log:9: {' '.join(line.split())}"])


def test_errors_are_found_far_into_a_log(read):
    assert first_alarm(read(LONG_START + LINES["dma-buf"][0] + "\n" + LONG_START)).cause == "dma-buf"
    assert alarms(read(warning("Unheard of") + LONG_START + steps(0))) == []


@pytest.mark.parametrize("line", HARMLESS)
def test_a_harmless_line_stays_quiet(read, line):
    assert read(f"{HEALTHY}{line}\n").findings == read(HEALTHY).findings


OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
PEER_GONE = "RuntimeError: Connection closed by peer [10.1.0.6]:4"
NCCL_FAILED = "RuntimeError: NCCL error in: a.cpp:9, unhandled system error"
GRAPH_FAILED = "tensorflow.python.framework.errors_impl.UnknownError: Graph execution error:"
# For each: the logs, and then the cause, the ranks and some words of the first error.
STORIES = {
    "the other ranks speak first": (
        [traceback(PEER_GONE, "[rank0]: ") + traceback("KeyError: 'label'", "[rank3]: ") + EXITED],
        (None, [3], "KeyError"),
    ),
    "one file a rank": (
        [watchdog(0), traceback(PEER_GONE), traceback(OUT_OF_MEMORY, "[rank2]: ")],
        ("gpu-memory", [2], "out of memory"),
    ),
    "time beats the order of lines": (
        ["2026-12-25T10:00:09Z [rank0]: ValueError: late\n2026-12-25T10:00:02Z [rank1]: TypeError: early\n"],
        (None, [1], "early"),
    ),
    "time beats the order of files": (
        ["2026-12-25 10:00:09 ValueError: late\n", "2026-12-25 10:00:02 Segmentation fault\n"],
        ("crash", [], "Segmentation"),
    ),
    "what breaks while the job is torn down": (
        [watchdog(1) + traceback("AttributeError: no handle") + "Segmentation fault (core dumped)\n"],
        ("collective-timeout", [], "Watchdog"),
    ),
    "NCCL's own words beat PyTorch's": (
        [nccl("comm 0x1 rank 5 nranks 8") + warning("Unheard of") + traceback(NCCL_FAILED)],
        (None, [5], "Unheard of"),
    ),
    "a warning that NCCL got past": (
        [warning("Unheard of") + nccl("comm 0x1 rank 0 nranks 2 - Init COMPLETE") + watchdog(0)],
        ("collective-timeout", [], "Watchdog"),
    ),
    "a warning that has nothing to do with it": (
        [warning("Unheard of") + traceback("ValueError: bad batch")],
        (None, [], "bad batch"),
    ),
    "an error that was handled long before": (
        [traceback("TimeoutError: upload") + steps(0) + traceback("ValueError: bad batch")],
        (None, [], "bad batch"),
    ),
    "the same error twice": (
        [traceback(OUT_OF_MEMORY) + steps(0) + traceback(OUT_OF_MEMORY)],
        ("gpu-memory", [], "part0.log:13:"),
    ),
    "buffered steps after the error": (
        [traceback("ValueError: bad batch") + steps(0, 50) + EXITED],
        (None, [0], "bad batch"),
    ),
    "buffered steps, and then the errors of the other ranks": (
        [traceback("KeyError: 7") + steps(0) + traceback(GRAPH_FAILED) + "Horovod has been shut down.\n"],
        (None, [], "KeyError"),
    ),
    "a lost peer, long after an error that was handled": (
        [traceback("KeyError: 7") + steps(0, 200) + traceback(GRAPH_FAILED) + "Horovod has been shut down.\n"],
        ("peer-gone", [], "shut down"),
    ),
    "progress bars that are drawn again": (
        [traceback("ValueError: bad batch") + "Epoch 0:  5%| | 5/100 [00:05<01:35, 1.0it/s, loss=2]\r" * 8],
        (None, [], "bad batch"),
    ),
    "a chain of exceptions": (
        [traceback("_queue.Empty") + "\n" + traceback("OSError: [Errno 24] Too many open files")],
        ("too-many-files", [], "Errno 24"),
    ),
    "an exception with an unusual name": ([traceback("data.Exhausted: no shards")], (None, [], "Exhausted")),
    "a prefix that we do not know": ([traceback("KeyError: 7", "(Worker pid=9) INFO ")], (None, [], "KeyError")),
    "the launcher knows the rank": (
        [traceback("KeyError: 7") + "  Process name: [[901,1],6]\n  Exit code:    1\n"],
        (None, [6], "KeyError"),
    ),
    "the script's own last words": (["ERROR: no shards\n" + EXITED], (None, [0], "no shards")),
    "last words with no mark": (["Could not open shard 7\n" + EXITED], (None, [0], "shard 7")),
    "a library's errors after it lost its peer": (
        [warning("socketProgress: Connection closed by remote peer gpu2<4>") + warning("Unheard of")],
        ("peer-gone", [], "closed"),
    ),
    "a kill that Slurm explains later": (
        ["run.sh: line 3: 41 Killed   python\nslurmstepd: error: Detected 1 oom-kill event(s)\n"],
        ("host-memory", [], "oom-kill"),
    ),
    "a kill that the others report first": (
        [traceback(PEER_GONE) + "srun: error: gpu2: task 5: Killed\n"],
        ("killed", [5], "Killed"),
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_the_first_error_is_told_from_those_that_follow(read, story):
    (*logs, last_log), (cause, ranks, words) = STORIES[story]
    found = first_alarm(read(*logs, f"{last_log}\n{ABORTED}"))
    assert (found.id, found.severity, found.cause, found.ranks) == ("job-failed", "critical", cause, ranks)
    assert words in found.evidence[0]


@pytest.mark.parametrize(
    "text",
    [
        nccl("comm 0x1 rank 3 nranks 4", host="gpu2") + traceback("KeyError: 7", "[1,3]<stderr>:"),
        mpi("mca: bml: Using self btl for send to [[9,1],3] on node gpu2", host="gpu2") + "3: KeyError: 7\n",
        traceback("KeyError: 7", "gpu2: [rank3]: "),
        traceback("KeyError: 7") + "Root Cause (first observed failure):\n  host      : gpu2.lan\n  rank      : 3 (",
        "KeyError: 7\nmpirun noticed that process rank 3 with PID 0 on node gpu2 exited on signal 6 (Aborted).\n",
    ],
)
def test_the_first_errors_host_and_rank(read, text):
    found = first_alarm(read(text))
    assert (found.ranks, found.hosts) == ([3], ["gpu2"]) and "rank 3, on gpu2" in found.summary


def test_a_files_name_gives_the_rank(tmp_path):
    for rank, text in enumerate([traceback(PEER_GONE), traceback("KeyError: 7")]):
        (tmp_path / f"rank.{rank}").mkdir()
        (tmp_path / f"rank.{rank}" / "stderr").write_text(text)
    assert first_alarm(analyze(tmp_path)).ranks == [1]


def test_two_errors_with_no_times_are_both_shown(read):
    evidence = first_alarm(read(traceback("KeyError: 7"), traceback("TypeError: 8"))).evidence
    assert "KeyError" in evidence[0] and "no timestamp" in evidence[1] and "TypeError" in evidence[1]


@pytest.mark.parametrize(
    ("timeouts", "suspects"),
    [
        ([watchdog(rank) for rank in (0, 1, 2, 4, 5, 6, 7)], [3]),
        ([*(watchdog(rank) for rank in range(7)), watchdog(7, 71, "BROADCAST")], [7]),
        ([watchdog(rank) for rank in range(8)], []),
        ([watchdog(5)], []),
    ],
)
def test_a_timeout_names_the_rank_that_did_not_arrive(read, timeouts, suspects):
    assert first_alarm(read("".join(timeouts), ranks=8)).ranks == suspects


@pytest.mark.parametrize(
    ("text", "name", "severity"),
    [
        (traceback("TimeoutError: upload") + steps(0), "logged-error", "note"),
        (
            steps(0) + "Exception ignored in: <function close>\n" + traceback("KeyError: 7") + steps(5, 1) * 3,
            "logged-error",
            "note",
        ),
        (LINES["port-event"][0] + "\n" + steps(0), "logged-error", "warning"),
        (traceback(OUT_OF_MEMORY) + EXITED + steps(0), "job-failed", "warning"),
    ],
)
def test_an_error_after_which_the_job_went_on(read, text, name, severity):
    analysis = read(HEALTHY + text)
    assert [(found.id, found.severity) for found in analysis.findings] == [(name, severity)]


@pytest.mark.parametrize(("start", "asks"), [("", True), (HEALTHY, False), ("export NCCL_DEBUG=WARN\n", False)])
def test_no_option_is_asked_for_that_is_on(read, start, asks):
    analysis = read(start + traceback(NCCL_FAILED))
    assert ("NCCL_DEBUG" in finding(analysis, "job-failed").settings.env) == asks


def test_debug_lines_that_are_there_are_not_asked_for(read):
    assert not finding(read(nccl("Connected all rings")), "transport-unknown").settings
    asked = finding(read(mpi("select: component ucx selected")), "transport-unknown").settings
    assert "pml_base_verbose" not in asked.mca and "UCX_LOG_LEVEL" in asked.env


@pytest.fixture
def run_with(tmp_path):
    def analyse(status, exit_code, log, **fields):
        shutil.copy(ROOT / "tests/stored/format-1/run/run.json", tmp_path)
        record = json.loads((tmp_path / "run.json").read_text()) | fields
        record["outcome"] |= {"status": status, "exit_code": exit_code}
        (tmp_path / "run.json").write_text(json.dumps(record))
        (tmp_path / "job.log").write_text(HEALTHY + log)
        return tmp_path

    return analyse


@pytest.mark.parametrize(
    ("status", "exit_code", "log", "expected"),
    [
        ("exited", 3, steps(0), [("critical", None)]),
        ("exited", 137, steps(0), [("critical", "killed")]),
        ("exited", 1, traceback("KeyError: 7"), [("critical", None)]),
        ("exited", 0, traceback("KeyError: 7"), []),
        ("exited", 0, traceback("KeyError: 7") + EXITED, [("warning", None)]),
        ("exited", 0, warning("Unheard of") + "ERROR: no plot\n", []),
        ("interrupted", 130, traceback("KeyboardInterrupt") + traceback(PEER_GONE), []),
        ("timeout", 124, "srun: error: gpu2: task 5: Killed\n", []),
        ("timeout", 124, traceback(OUT_OF_MEMORY), [("warning", "gpu-memory")]),
        ("timeout", 124, watchdog(0), [("critical", "collective-timeout")]),
    ],
)
def test_a_runs_own_end_counts(cli, run_with, status, exit_code, log, expected):
    folder = run_with(status, exit_code, log)
    assert [(f.severity, f.cause) for f in analyze(folder).findings if f.id == "job-failed"] == expected
    assert exit_code == 0 or "no fault" not in cli("analyze", folder).out


HANDLED = {
    "an exception": traceback("ImportError: No module named 'apex'"),
    "a batch that is too large": traceback(OUT_OF_MEMORY, "[rank1]: "),
    "a broken upload": traceback("ConnectionResetError: [Errno 104] Connection reset by peer", function="upload"),
    "a port that is tried": "OSError: [Errno 98] Address already in use\n",
}


@pytest.mark.parametrize("text", HANDLED.values(), ids=HANDLED)
def test_only_the_jobs_end_tells_whether_an_exception_was_handled(read, run_with, text):
    alone = finding(read(HEALTHY + text), "job-failed")
    assert alone.severity == "warning" and "may have handled it" in alone.summary and "died" not in alone.summary
    assert finding(read(HEALTHY + text + ABORTED), "job-failed").severity == "critical"
    assert finding(analyze(run_with("exited", 1, text)), "job-failed").severity == "critical"
    ended_well = analyze(run_with("exited", 0, text))
    assert alarms(ended_well) == [] and "status 0" in finding(ended_well, "logged-error").summary


@pytest.mark.parametrize(("silent_s", "expected"), [(0.2, []), (3600, ["job-failed"])])
def test_an_exception_in_a_job_that_was_stopped(run_with, silent_s, expected):
    folder = run_with("timeout", 124, HANDLED["an exception"], silent_s=silent_s)
    Job().write(folder)
    assert [name for name in alarms(analyze(folder)) if name != "no-progress"] == expected


PORT_TAKEN = "NCCL WARN Call to bind failed: Address already in use\n"
GOES_ON = "Reading the data\nBuilding the model\nCompiling\n"
NO_ERRORS = {
    "a warning with its traceback": "WARNING:root:no cache\n" + traceback("KeyError: 7", function="load_cache"),
    "an exception at exit": "Exception ignored in: <function close>\n" + traceback("KeyError: 7", function="close"),
    "a missing extra": "Could not import apex: No module named 'apex'\n",
    "a logger's short level": "2026-12-25 10:00:01,120 WARN the cache is cold\n10:00:02 WARN Too many open files\n",
    "a skipped batch": "CUDA out of memory, so this batch is skipped\n" + GOES_ON,
    "Horovod's remark on import": "Extension horovod.torch has not been built: mpi_lib.so not found\n" + GOES_ON,
    "NCCL's optional port": f"gpu1:40:49 [0] ras/client_support.cc:9 {PORT_TAKEN}",
    "a warning that NCCL got past": f"gpu1:40:49 [0] a.cc:9 {PORT_TAKEN}gpu1:40:41 [0] NCCL INFO Init COMPLETE\n",
}


@pytest.mark.parametrize("text", NO_ERRORS.values(), ids=NO_ERRORS)
def test_a_warning_is_no_error(read, text):
    assert alarms(read(HEALTHY + text)) == []
    assert alarms(read(LONG_START + text)) == []


def test_a_warning_stands_while_one_of_its_processes_has_not_got_past_it(read):
    text = (
        f"gpu1:40:49 [0] a.cc:9 {PORT_TAKEN}gpu1:50:59 [1] a.cc:9 {PORT_TAKEN}gpu1:40:41 [0] NCCL INFO Init COMPLETE\n"
    )
    found = first_alarm(read(text))
    assert (found.severity, found.cause) == ("critical", "port-in-use")


def test_a_death_just_after_a_warning_is_not_taken_for_a_handled_exception(read):
    handled = NO_ERRORS["a warning with its traceback"]
    found = first_alarm(read(f"{handled}WARNING:root:slow disk\n{traceback('ValueError: bad batch')}{EXITED}"))
    assert found.severity == "critical" and "bad batch" in found.summary


def test_horovods_warning_of_a_stall_proves_no_death(read):
    analysis = read(HANDLED["an exception"] + LINES["horovod-stall"][0] + "\n")
    assert finding(analysis, "job-failed").severity == "warning"


def test_the_first_rank_to_exit_is_not_blamed_where_the_others_failed_too(read):
    victims = traceback("UnknownError: Horovod has been shut down.") * 3
    found = first_alarm(read(traceback("KeyError: 7") + victims + "  Process name: [[901,1],3]\n"))
    assert (found.severity, found.ranks) == ("critical", [])
    assert "KeyError" in found.summary and "rank 3" not in found.summary and "--tag-output" in found.advice


FATAL = [line for name in ("dma-buf", "crash", "peer-gone", "collective-timeout") for line in LINES[name]]


@given(
    st.lists(st.sampled_from([*HARMLESS, *UNKNOWN, *FATAL, steps(0), steps(9)]), max_size=12), st.sampled_from(FATAL)
)
def test_a_log_that_ends_with_a_fatal_line_is_always_critical(read, before, last):
    assert first_alarm(read("\n".join([*before, last, ""]))).severity == "critical"


def test_last_words_that_arrive_after_mpiruns_first_banner(read):
    summary = "mpirun detected that one or more processes exited with non-zero status, thus causing\n"
    assert "no such layer" in finding(read(ABORTED + "Error: no such layer\n" + summary), "job-failed").summary


def test_last_words_after_mpiruns_banner_count_although_its_summary_is_lost(read):
    log = f"{ABORTED}a non-zero exit code. Per user-direction, the job has been aborted.\nError: no such layer\n"
    assert "no such layer" in finding(read(log), "job-failed").summary


def test_the_recorders_frames_are_never_the_users_line(read):
    frames = ['"/home/ada/train.py", line 7, in main', '"/tmp/x/hvd_timeline_recorder/wrapping.py", line 53, in wait']
    log = "".join(["Traceback (most recent call last):\n", *(f"  File {frame}\n" for frame in frames), "KeyError: 1\n"])
    [stack] = read(log).findings[0].stacks
    assert [frame.function for frame in stack.frames] == ["main"]


TERMINATED = (
    "W1225 10:00:09.1 71 torch/distributed/elastic/agent/server/api.py:9] Received 15 death signal, shutting down\n"
)
CQE = warning("NET/IB: Got CQE with error (devIndex=0, wr_id=0)")


@pytest.mark.parametrize(
    ("logs", "cause"),
    [
        ([TERMINATED + traceback(PEER_GONE) + EXITED], "terminated"),
        ([traceback(PEER_GONE) + EXITED, TERMINATED], "terminated"),
        ([EXITED + TERMINATED], None),
        ([TERMINATED, EXITED], None),
        ([TERMINATED, traceback(OUT_OF_MEMORY) + EXITED], "gpu-memory"),
        ([TERMINATED + LINES["time-limit"][0] + "\n"], "time-limit"),
    ],
)
def test_a_signal_from_outside_is_the_cause_only_if_no_process_failed_by_itself(read, logs, cause):
    assert first_alarm(read(*logs)).cause == cause


@pytest.mark.parametrize("name", ["retries-exhausted", "cannot-connect", "port-event", "dma-buf"])
@pytest.mark.parametrize("unknown", [CQE, warning("Unheard of")], ids=["cqe", "new"])
def test_an_unknown_line_hides_no_known_cause_beside_it(read, name, unknown):
    known = LINES[name][0] + "\n"
    assert first_alarm(read(unknown + known + EXITED)).cause == name
    assert first_alarm(read(unknown, known)).cause == name


def joining(*ranks):
    return "".join(f"Initializing distributed: GLOBAL_RANK: {rank}, MEMBER: {rank + 1}/4\n" for rank in ranks)


BARRIER = "RuntimeError: Timed out initializing process group in store based barrier (world_size=4, worker_count={})"


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        (joining(0, 1, 1, 0), ["ranks-misnumbered"]),
        (joining(0, 1), []),
        (joining(0, 1, 2, 3) * 2, []),
        ((joining(0, 1) + "All distributed processes registered. Starting with 4 processes\n") * 2, []),
        (joining(0, 1) + traceback(OUT_OF_MEMORY) + EXITED + joining(0, 1), ["gpu-memory"]),
        (traceback(BARRIER.format(8)) + EXITED, ["ranks-misnumbered"]),
        (traceback(BARRIER.format(2)) + EXITED, ["rendezvous"]),
    ],
)
def test_processes_that_do_not_add_up_to_the_world_size(read, log, causes):
    assert [found.cause for found in read(log).findings if found.severity != "note"] == causes


@pytest.mark.parametrize(
    ("line", "spelling"),
    [
        ("W1225 10:00:00.1 71 torch/distributed/run.py:9] *****", "PYTHONFAULTHANDLER=1 torchrun ..."),
        ("[2026-12-25 10:00:00,100] [INFO] [runner.py:9:main] cmd = python", "PYTHONFAULTHANDLER=1 deepspeed ..."),
        ("[gpu1:mpispawn_0][readline] Unexpected End-Of-File", "mpirun_rsh ... PYTHONFAULTHANDLER=1 PROGRAM"),
        ("[proxy:0:1@gpu1] assert (!closed) failed", "-genv PYTHONFAULTHANDLER 1"),
        ("srun: launching the step", "PYTHONFAULTHANDLER=1 srun ..."),
        ("srun: launching the step\nmpirun noticed that something ended", "-x PYTHONFAULTHANDLER=1"),
    ],
)
def test_advice_is_spelt_for_the_launcher_that_the_log_shows(cli, tmp_path, line, spelling):
    (tmp_path / "job.log").write_text(f"Segmentation fault (core dumped)\n{line}\n")
    out = cli("analyze", tmp_path / "job.log").out
    assert spelling in out and ("-x " in out) == spelling.startswith("-x")


def test_mvapichs_prefix_gives_the_rank_and_the_host(read):
    found = first_alarm(read(LINES["crash"][0] + "\n"))
    assert (found.ranks, found.hosts) == ([3], ["gpu1"])


def test_the_ranks_files_are_read_where_torchrun_names_their_folder(read, tmp_path):
    rank = tmp_path / "none_x" / "attempt_0" / "1"
    log = f"E1225 torch/distributed/elastic/api.py:9] failed (exitcode: 1)\n  error_file: {rank}/error.json\n"
    assert str(rank.parents[1]) in first_alarm(read(log)).advice
    rank.mkdir(parents=True)
    (rank / "stderr.log").write_text(traceback(OUT_OF_MEMORY, "[rank1]: "))
    found = first_alarm(read(log))
    assert (found.cause, found.ranks) == ("gpu-memory", [1])
