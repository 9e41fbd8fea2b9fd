"""`scale` on figures from public bug reports, and the ladder that it derives from a command."""

import pytest
from pytest import approx

from timeline_analyzer.comparison.scaling import Measurement, read_scaling

RATES = "hosts,ranks,throughput\n"
TCP = RATES + "1,1,195.11\n1,8,1188.51\n2,16,745.06\n"


@pytest.fixture
def scale(cli, tmp_path):
    def read(content, *flags):
        (tmp_path / "r.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("scale", tmp_path / "r.csv", *(flags or ("--format", "json")))

    return read


def column(report, name):
    return [point[name] and round(point[name], 2) for point in report["points"]]


def ids(report):
    return [finding["id"] for finding in report["findings"]]


def test_horovod_resnet101_on_tcp(scale):
    report = scale(TCP).json
    assert column(report, "efficiency") == [1, 0.76, 0.24]
    assert ids(report) == ["loss-between-hosts", "loss-inside-host"]
    assert "slower than" in report["findings"][0]["summary"] and "transport" in report["findings"][0]["advice"]


def test_horovod_resnet101_on_rdma(scale):
    report = scale(RATES + "1,1,195.64\n1,8,1193.40\n2,16,2361.88\n").json
    assert column(report, "efficiency_vs_previous") == [None, 0.76, 0.99]
    assert ids(report) == ["loss-inside-host"]


def test_alpa_vit(scale):
    report = scale(RATES + "1,2,368.2\n1,4,424.7\n").json
    assert (column(report, "efficiency"), ids(report)) == ([1, 0.58], ["loss-inside-host"])
    assert "100% GPU use proves nothing" in report["findings"][0]["advice"]


def test_fairseq_on_cloud_ethernet(scale):
    report = scale("hosts,ranks,seconds\n1,8,4800\n2,16,96 min\n").json
    assert (column(report, "speedup"), ids(report)) == ([1, 0.83], ["loss-between-hosts", "equal-work-assumed"])


def test_accelerate_behind_a_slow_pcie_link(scale):
    report = scale("hosts,ranks,seconds\n1,1,51.8\n1,3,238.4\n").json
    assert (column(report, "speedup"), ids(report)[0]) == ([1, 0.22], "loss-inside-host")
    assert "PCIe" in report["findings"][0]["advice"]


def test_xlm_has_a_longer_epoch_but_no_slowdown(scale):
    report = scale('hosts,ranks,seconds,samples\n1,1,2342,"300,000"\n1,2,2716,600000\n').json
    assert (column(report, "speedup"), column(report, "efficiency")) == ([1, 1.72], [1, 0.86])
    assert ids(report) == ["longer-not-slower"]


def test_a_loss_with_no_full_host_to_compare_with_is_not_placed(scale):
    assert ids(scale(RATES + "1,1,195\n2,16,745\n").json) == ["loss-unplaced"]


@pytest.mark.parametrize(
    "content",
    [
        TCP.replace("\n", "\r\n").encode("utf-8-sig"),
        TCP.replace(",", "\t").encode("utf-16"),
        "sep=;\nHosts;Ranks;Throughput\n1;1;195,11\n1;8;1.188,51\n2;16;745,06\n;;\n",
        'Our résultats\n\nnote,GPUs,Nodes,Throughput (img/s)\n,16,2,745.06\nx,8,1,"1,188.51"\n,1,1, 195.11\n'.encode(
            "cp1252"
        ),
        TCP + "Total,,2128.68\n",
        TCP + "2,16,700\n2,16,800\n",
    ],
)
def test_the_file_as_spreadsheets_save_it(scale, content):
    assert column(scale(content).json, "throughput") == [195.11, 1188.51, 745.06]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header row"),
        ("hosts,ranks\n1,1\n", "throughput or seconds"),
        (RATES + "1,1,195\n", "two different sizes"),
        (RATES + "1,1,195\n1,2,n/a\n", "line 3: throughput is 'n/a'"),
        (RATES + "1,1,195\n1,2,0\n", "not a number above 0"),
        (RATES + "1,1,195\n1,8,1,188.51\n", "more cells than the header"),
        (RATES + "1,1,195\n4,2,300\n", "ranks those of all hosts together"),
        ("hosts;ranks;throughput\n1;1;195\n1;8;1.188\n", "can be read two ways"),
        (RATES + "1,1,195\n1,8,1e99\n1,9,1e-99\n", None),
    ],
)
def test_a_file_that_cannot_be_read_safely(scale, content, cause):
    result = scale(content)
    assert result.code == (2 if cause else 0) and (cause or "") in result.err


def test_a_slow_host_is_not_taken_for_a_slow_link():
    rungs = [("a", 1, 100), ("a", 4, 390), ("b", 4, 200), ("ab", 8, 395)]
    reading = read_scaling([Measurement(hosts=len(h), host_names=list(h), ranks=n, throughput=t) for h, n, t in rungs])
    assert [finding.id for finding in reading.findings] == ["slow-host"]
    assert str(reading.worst) == "4 ranks on b"
    assert reading.points[-1].efficiency_vs_previous == approx(395 / 400)


@pytest.mark.parametrize(
    ("options", "rungs"),
    [
        ("-np 6 -H a:2,b:2,c:2", ["1 -H a:1", "2 -H a:2", "2 -H b:2", "2 -H c:2", "4 -H a:2,b:2", "6 -H a:2,b:2,c:2"]),
        ("-np 2 -H a,b", ["1 -H a:1", "1 -H b:1", "2 -H a:1,b:1"]),
        ("-np 4", ["1 -H localhost:1", "2 -H localhost:2", "4 -H localhost:4"]),
    ],
)
def test_the_ladder(cli, options, rungs):
    out = cli("scale", "--dry-run", "--", "mpirun", *options.split(), "--bind-to", "none", "train", "-np").out
    assert out.splitlines()[1::2] == [f"mpirun -np {rung} --bind-to none train -np" for rung in rungs]
