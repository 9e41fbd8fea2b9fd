"""`hosts`, on built summaries, on a simulated cluster, and on stored runs."""

import json
import shutil
from pathlib import Path

import pytest

import timeline_analyzer
from timeline_analyzer.cluster.collecting import Collection
from timeline_analyzer.cluster.review import review_hosts
from timeline_analyzer.cluster.verdicts import judge_hosts
from timeline_analyzer.store.host_summary import HOST_SUMMARY, Trouble, write_host_summary

from .mock_launcher import TWO_HOSTS, run, wrapped
from .synthetic_cluster import History, run_on
from .test_host_load import LATE_RANK, sampled

STORED = Path(__file__).parent / "stored"


def reviewed(*runs):
    """Each run is its hosts, as letters, and then its troubles. A last text names its job."""
    summaries = []
    for number, (hosts, *rest) in enumerate(runs):
        job = rest.pop() if rest and isinstance(rest[-1], str) else "train"
        summaries.append(run_on(hosts, *rest, job=job, number=number))
    review = review_hosts(Collection(summaries, {one.id: f"runs/{one.id}" for one in summaries}, []))
    return {host.name: host for host in review.verdicts}


def with_verdict(hosts, verdict):
    return "".join(sorted(name for name, host in hosts.items() if host.verdict == verdict))


def link(host):
    return Trouble("link", "host", (host,))


def late(host, kind="late"):
    return Trouble(kind, "rank", (host,))


def unplaced(hosts, kind="link"):
    return hosts, Trouble(kind, "among", tuple(hosts))


def test_five_runs_that_share_one_bad_host():
    hosts = reviewed(("abce", link("e")), ("abcd",), ("bdef", link("e")), ("cdfg",), ("aefg", link("e")))
    assert (with_verdict(hosts, "bad"), with_verdict(hosts, "good")) == ("e", "abcdfg")
    assert hosts["e"].evidence == ["a slow link in 3 of its 3 runs", "the 2 runs without it are healthy"]
    assert hosts["e"].latest_trouble == "runs/4"


@pytest.mark.parametrize("kind", ["late", "hang", "death"])
def test_a_host_whose_ranks_have_trouble_in_any_place_is_bad(kind):
    hosts = reviewed(("aebc", late("e", kind)), ("abcd",), ("bdef", late("e", kind)), ("afge", late("e", kind)))
    assert (with_verdict(hosts, "bad"), with_verdict(hosts, "suspect")) == ("e", "")


def test_one_run_makes_a_suspect_and_says_what_would_decide():
    hosts = reviewed(("abcd", link("c")))
    assert (with_verdict(hosts, "bad"), with_verdict(hosts, "suspect")) == ("", "c")
    assert "doctor" in hosts["c"].evidence[-1]


def test_no_host_is_blamed_for_its_company():
    """Host b was in all but one of the slow runs too, and has no healthy run."""
    healthy = [("cd",), ("ef",), ("ce",), ("df",)] * 2
    hosts = reviewed(*healthy, *map(unplaced, ["ab", "ab", "ac", "ab", "ad", "ae"]))
    assert (with_verdict(hosts, "bad"), with_verdict(hosts, "suspect"), with_verdict(hosts, "unknown")) == (
        "a",
        "",
        "b",
    )
    assert "with a, which explains them" in hosts["b"].evidence[0]


def test_two_hosts_that_always_ran_together_are_suspects_until_a_run_parts_them():
    together = [*[("cd",), ("ef",)] * 4, *map(unplaced, ["ab"] * 4)]
    hosts = reviewed(*together)
    assert (with_verdict(hosts, "bad"), with_verdict(hosts, "suspect")) == ("", "ab")
    assert "a run with it and without b would decide, such as one on a and c" in hosts["a"].evidence[-1]
    assert with_verdict(reviewed(*together, unplaced("ac"), ("bd",)), "bad") == "a"


def test_no_host_is_blamed_for_always_having_rank_0():
    hosts = reviewed(*((f"a{others}", late("a"), f"job {n % 4}") for n, others in enumerate(["bc", "cd", "db"] * 10)))
    assert with_verdict(hosts, "bad") == with_verdict(hosts, "suspect") == ""
    assert "rank 0" in hosts["a"].evidence[-1]


def test_a_host_with_rank_0_is_bad_if_others_in_its_place_are_never_late():
    assert with_verdict(reviewed(*[("abc", late("a")), ("dbc",), ("bcd",)] * 4), "bad") == "a"


def test_no_host_is_blamed_for_a_bug_that_kills_one_rank_wherever_it_runs():
    hosts = reviewed(*((names, late(names[2], "death")) for names in ["abcd"] * 30 + ["bcde", "cdef", "defa"]))
    assert with_verdict(hosts, "bad") == with_verdict(hosts, "suspect") == ""


def test_a_job_that_always_takes_the_same_hosts_proves_nothing_however_often_it_dies():
    hosts = reviewed(*[("abcd", late("c", "death"), "bug")] * 200, *[("efgh", "other")] * 50)
    assert with_verdict(hosts, "bad") == ""
    assert "in its place" in hosts["c"].evidence[-1]


def test_a_link_that_is_too_slow_for_a_job_on_all_hosts_blames_none():
    hosts = reviewed(*map(unplaced, ["ab", "ac", "ad", "ab", "cd", "bd", "ab"] * 3))
    assert with_verdict(hosts, "unknown") == "abcd"


def test_slow_jobs_that_never_ran_on_other_hosts_blame_none():
    hosts = reviewed(*((*unplaced("ab"), f"job {number}") for number in range(9)), ("ab", late("b"), "job 9"), ("cd",))
    assert with_verdict(hosts, "bad") == ""


def test_a_host_whose_link_was_slow_in_its_latest_run_is_not_good():
    assert reviewed(*[("abcd",)] * 100, ("abcd", link("b")), ("abcd",))["b"].verdict == "suspect"


def test_a_host_whose_runs_say_more_against_it_than_for_it_is_not_good():
    healthy = [("bcde", "other")] * 10
    hosts = reviewed(*healthy, ("abcd",), ("bacd",), ("bacd", late("a", "hang")), ("bacd",), ("bacd",))
    assert (hosts["a"].verdict, hosts["a"].evidence[0]) == ("unknown", "a hang in 1 of its 5 runs")
    assert with_verdict(hosts, "good") == "bcde"


def test_a_host_that_turned_bad_lately_and_one_that_was_mended():
    healthy = [("abcd",)] * 300
    assert with_verdict(reviewed(*healthy, *[("abcd", link("b"))] * 4), "bad") == "b"
    mended = reviewed(*[("abcd", link("b"))] * 8, *healthy[:6])["b"]
    assert (mended.verdict, mended.evidence[-1]) == ("good", "its latest 6 runs are healthy, so it seems to be mended")


def test_precision_on_a_simulated_cluster_of_500_hosts():
    hits, named, bad = 0, 0, 0
    for history in (History(seed, runs=2000) for seed in (100, 101, 102)):
        found = {host for host, judged in judge_hosts(history.summaries).items() if judged.verdict == "bad"}
        hits, named, bad = hits + len(found & history.bad.keys()), named + len(found), bad + len(history.bad)
    assert hits / named > 0.95 and hits / bad > 0.8


@pytest.fixture
def runs(tmp_path):
    """Five run folders, of which only the summaries are read. The bad host's name is hostile."""
    bad = "<b>$(x)"
    for number, hosts in enumerate([["n1", bad], ["n1", "n2"], ["n2.site.org", bad], ["n2", "n3"], ["n3", bad]]):
        folder = tmp_path / "runs" / "ada" / str(number)
        folder.mkdir(parents=True)
        (folder / "run.json").touch()
        write_host_summary(folder, run_on(hosts, *[link(bad)] * (bad in hosts), number=number))
    return tmp_path / "runs"


def test_the_report_ends_with_what_to_paste(cli, runs, tmp_path):
    (tmp_path / "hostfile").write_bytes(
        "# ours\r\nn1 slots=8\r\n<b>$(x).site.org slots=8\r\nn3:8\r\n".encode("utf-8-sig")
    )
    result = cli("hosts", runs, "--hostfile", tmp_path / "hostfile", "--html", tmp_path / "page.html")
    assert "4 hosts in 5 runs: 1 bad, 3 good." in result.out and "--exclude='<b>$(x)'" in result.out
    assert result.out.split("The hostfile without them:")[1].split() == ["#", "ours", "n1", "slots=8", "n3:8"]
    page = (tmp_path / "page.html").read_text()
    assert "Hosts against runs" in page and "<b>$(x)" not in page


def test_json_and_the_frame_agree_and_a_copy_is_no_second_run(cli, runs):
    shutil.copytree(runs / "ada" / "0", runs / "copy")
    report, frame = cli("hosts", runs, runs / "ada" / "1", "--format", "json").json, timeline_analyzer.hosts(runs)
    assert (report["exclude"], [host["runs"] for host in report["hosts"]]) == (["<b>$(x)"], [3, 2, 3, 2])
    assert frame.reset_index()[["name", "verdict"]].values.tolist() == [
        [h["name"], h["verdict"]] for h in report["hosts"]
    ]


def test_redacting_leaves_no_host_and_no_path(cli, runs):
    for form in ("text", "json"):
        out = cli("hosts", runs, "--redact", "--format", form).out
        assert "HOST" in out and not any(private in out for private in ("n1", "$(x)", "ada"))


def test_stored_runs_without_a_summary_are_analysed_and_left_as_they_are(cli):
    files = sorted(STORED.rglob("*"))
    report = cli("hosts", STORED, "--format", "json").json
    assert {"node-a", "node-b"} <= {host["name"] for host in report["hosts"]} and report["exclude"] == []
    assert sorted(STORED.rglob("*")) == files


def test_a_damaged_run_is_named_and_a_damaged_summary_is_made_again(cli, runs):
    (shutil.copytree(STORED / "format-1" / "run", runs / "old") / HOST_SUMMARY).write_text('{"format": 1, "id"')
    (runs / "ada" / "1" / HOST_SUMMARY).unlink()
    report = cli("hosts", runs, "--format", "json").json
    assert "node-a" in [host["name"] for host in report["hosts"]]
    assert len(report["left_out"]) == 1 and "run.json is damaged" in report["left_out"][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_report_that_the_released_doctor_saved(cli, tmp_path, encoding):
    """That one did not put the slow host into its finding's `hosts`."""
    pairs = [(a, b) for a in "abcd" for b in "abcd" if a != b]
    links = [{"from": a, "to": b, "gbit_s": 6 if "c" in (a, b) else 10, "latency_us": 2} for a, b in pairs]
    report = {"schema": 1, "hosts": [{"name": name} for name in "abcd"], "links": links, "findings": []}
    (tmp_path / "doctor.json").write_text(json.dumps(report), encoding)
    assert cli("hosts", tmp_path, "--format", "json").json["exclude"] == ["c"]


@pytest.mark.parametrize(
    ("name", "words"), [("missing", "does not exist"), ("empty", "holds no run"), ("doctor.txt", "--format json")]
)
def test_bad_input_is_named(cli, tmp_path, name, words):
    (tmp_path / "empty").mkdir()
    (tmp_path / "doctor.txt").write_text("No fault in what could be checked.\n")
    result = cli("hosts", tmp_path / name)
    assert result.code == 2 and words in result.err


def test_a_wrapped_run_keeps_its_summary(mock_launcher):
    run(wrapped(*TWO_HOSTS, "true"))
    assert json.loads(Path("run", HOST_SUMMARY).read_text())["id"] == json.loads(Path("run/run.json").read_text())["id"]


def test_a_late_rank_of_an_analysed_run_counts_against_its_host(mock_launcher):
    sampled(LATE_RANK | {"ticks": True}, {}, {}, {})
    Path("run", HOST_SUMMARY).unlink()
    assert timeline_analyzer.hosts("run").verdict.to_dict() == {"node-1": "suspect", "node-0": "good", "node-2": "good"}
