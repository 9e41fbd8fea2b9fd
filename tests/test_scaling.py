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


@pytest.mark.parametrize(
    ("table", "efficiencies", "usual"),
    [
        ("hosts,ranks,seconds\n1,8,100\n2,16,110\n", {"fixed": 0.45, "per-rank": 0.91}, "fixed"),
        ("hosts,ranks,steps/s\n1,8,10\n2,16,9.8\n", {"fixed": 0.49, "per-rank": 0.98}, "per-rank"),
    ],
)
def test_times_and_steps_get_a_question_about_the_work(scale, table, efficiencies, usual):
    report = scale(table).json
    assert column(report, "efficiency")[-1] == efficiencies[usual] and ids(report)[-1] == "equal-work-assumed"
    assert all(f"{share:.0%}" in report["findings"][-1]["summary"] for share in efficiencies.values())
    assert scale(table, "--format=text").out.removeprefix("WARNING ").startswith("If ")
    for work, share in efficiencies.items():
        answered = scale(table, "--format=json", f"--work={work}").json
        assert column(answered, "efficiency")[-1] == share and "equal-work-assumed" not in ids(answered)
        assert ("critical" in [finding["severity"] for finding in answered["findings"]]) == (work == "fixed")


def test_a_header_is_looked_for_only_near_the_start(scale):
    assert scale("a remark\n" * 199 + TCP).code == 0
    assert "in the first 200 lines" in scale("a remark\n" * 200 + TCP).err


def test_accelerate_behind_a_slow_pcie_link(scale):
    report = scale("hosts,ranks,seconds\n1,1,51.8\n1,3,238.4\n").json
    assert (column(report, "speedup"), ids(report)[0]) == ([1, 0.22], "loss-inside-host")
    assert "PCIe" in report["findings"][0]["advice"]


def test_xlm_has_a_longer_epoch_but_no_slowdown(scale):
    report = scale('hosts,ranks,seconds,samples\n1,1,2342,"300,000"\n1,2,2716,600000\n').json
    assert (column(report, "speedup"), column(report, "efficiency")) == ([1, 1.72], [1, 0.86])
    assert ids(report) == ["loss-inside-host", "longer-not-slower"] and report["findings"][0]["severity"] == "note"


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


# Each is the same job: 1 host of 4 ranks at 1,200 samples a second, and 2 hosts at 1,800.
@pytest.mark.parametrize(
    "content",
    [
        "nodes,gpus,images/s\n1,4,1200\n2,8,1800\n",
        "nodes,gpus,throughput (per GPU)\n1,4,300\n2,8,225\n",
        "nodes,gpus,throughput\n,,img/s per GPU\n1,4,300\n2,8,225\n",
        "nodes,gpus,tokens/sec/GPU\n1,4,300\n2,8,225\n",
        "nodes,gpus,throughput\n1,4,300 img/s per GPU\n2,8,225 img/s per GPU\n",
        "nodes,gpus (per node),samples per second per node\n1,4,1200\n2,4,900\n",
        "nnodes,nproc_per_node,img/s per GPU,total img/s\n1,4,300,1200\n2,4,225,1800\n",
        "GPUs,GPUs/node,Throughput,Ideal throughput\n4,4,1.2k,1200\n8,4,1.8k,2400\n",
        "| GPU | Nodes | GPUs | Throughput |\n|-|-|-|-|\n| A100 | 1 | 4 | ~1,200 tok/s |\n| A100 | 2 | 8 | "
        "**1,800 tok/s** |",
        "Results:\n\nNodes   World size   Speed (samples/s)\n1       4            1200 +/- 8\n2       8         "
        "   1800 (1.5x)\n",
        "hosts,ranks,time (min),samples per GPU\n1,4,1,18000\n2,8,1,13500\n",
    ],
)
def test_a_table_as_people_post_it(scale, content):
    report = scale(content).json
    assert (column(report, "ranks"), column(report, "throughput")) == ([4, 8], [1200, 1800])


@pytest.mark.parametrize(
    ("heading", "cells", "seconds", "shown"),
    [
        ("time", ("7 days", "4 days 12 hours"), [604_800, 388_800], "4 d 12 h"),
        ("Training time", ("1h 20 mins", "45 minutes"), [4_800, 2_700], "1 h 20 min"),
        ("real time", ("3m58.350s", "0m51.772s"), [238.35, 51.77], "51.8 s"),
        ("Elapsed", ("1-02:00:00", "14:30:00"), [93_600, 52_200], "14 h 30 min"),
        ("time per epoch (min)", ("90", "47.5"), [5_400, 2_850], "47 min 30 s"),
        ("hours", ('"1,5"', "1"), [5_400, 3_600], "1 h 30 min"),
    ],
)
def test_times_are_read_and_shown_as_times(scale, heading, cells, seconds, shown):
    content = f"hosts,ranks,{heading}\n1,4,{cells[0]}\n2,8,{cells[1]}\n"
    assert column(scale(content).json, "seconds") == seconds
    out = scale(content, "--format", "text").out
    assert shown in out and "runs/s" not in out


@pytest.mark.parametrize(
    "columns", ["it/s\n1,4,2\n2,8,1.6", "step time (ms)\n1,4,500\n2,8,625", "s/it\n1,4,0.5\n2,8,0.625"]
)
def test_steps_are_each_ranks_own(scale, columns):
    report = scale(f"hosts,ranks,{columns}\n").json
    assert column(report, "efficiency") == [1, 0.8] and "batch size" in report["findings"][-1]["summary"]


@pytest.mark.parametrize(
    ("headings", "first", "second"),
    [
        ("samples/s (x1000)", "2", "3"),
        ("samples/s (K)", "2k", "3"),
        ("throughput (thousand samples/s)", "2", "3"),
        ("throughput (10\u00b3 img/s)", "2", "3"),
        ("Throughput [1e3 img/s]", "2", "3"),
        ("tokens/s per GPU (in millions)", "0.002", "0.0015"),
        ("tokens/s (seq 1000)", "2000", "3000"),
        ("ImageNet 1k, ResNet 103, img/s", "2000", "3000"),
        ("samples (millions)|time (1000 s)", "6|3", "6|2"),
        ("global batch|time for 100 steps (s)", "600|30", "600|20"),
        ("global batch (k)|s/1k iter", "0.6|300", "0.6|200"),
        ("global batch|step time (ms)|data time (ms)", "600|300|10", "600|200|10"),
        ("global batch|step time (ms)|eval samples/s", "600|300|9000", "600|200|18000"),
        ("forward img/s|img/s per GPU", "6000|2000", "12000|1500"),
        ("inference img/s", "2000", "3000"),
    ],
)
def test_the_words_of_a_heading_that_change_its_figures(scale, headings, first, second):
    report = scale(f"|GPUs|{headings}|\n|1|{first}|\n|2|{second}|\n").json
    assert column(report, "throughput") == [2000, 3000]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("hosts,ranks,img/s,tok/s\n1,1,5,6\n1,2,7,9\n", "two columns for throughput"),
        ("hosts,ranks,time\n1,1,2 h\n1,2,70\n", "has no unit"),
        ("hosts,ranks,time\n1,1,2 h\n1,2,9 steps\n", "not a time"),
        (RATES + "1,1,900 img/s\n1,2,800 img/s/GPU\n", "in one unit"),
        (RATES + "1,1,900-950\n1,2,1700\n", "line 2"),
        ("gpus,loss\n1,900\n2,1700\n", "has only ranks"),
        (b"PK\x03\x04....[Content_Types].xml", "save its sheet as CSV"),
    ],
)
def test_a_table_that_leaves_doubt(scale, content, cause):
    result = scale(content)
    assert result.code == 2 and cause in result.err


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1,1,100\n1,2,176\n1,4,310\n2,8,600", ("loss-inside-host", "warning")),
        ("1,4,400\n2,8,700\n4,16,1220\n8,32,2150", ("loss-between-hosts", "warning")),
        ("1,4,400\n2,8,720", ("loss-between-hosts", "note")),
    ],
)
def test_a_gradual_loss_gets_a_place_and_a_next_step(scale, rows, expected):
    [found] = scale(f"{RATES}{rows}\n").json["findings"]
    assert (found["id"], found["severity"]) == expected and "hvd-timeline run" in found["advice"]


@pytest.mark.parametrize(
    "content",
    [
        "GPUs,images/s\n1,100\n2,180\n4,300\n",
        "Results\n\n| # of A100s | Speed (img/sec) |\n|--|--|\n| 1 | 100 |\n| 2 | 180 |\n| 4 | 300 |\n",
        "nodes\tthroughput\n1\t100\n2\t180\n4\t300\n",
        "| | 1 GPU | 2 GPUs | 4 GPUs |\n|-|-|-|-|\n| MFU | 40% | 36% | 30% |\n| tok/s | ~0.1k | ~0.18k | ~0.3k |\n",
        "GPUs,1,2,4\nsamples/s,100,180,300\n",
        "| 4 GPUs | 2 GPUs | 1 GPU | metric |\n|-|-|-|-|\n| 300 | 180 | 100 | tok/s |\n",
        "images/sec | 1x V100 | 2x V100 | 4x V100\nResNet-50 | 100 | 180 | 300\n",
        "I got:\n1 GPU = 100 img/sec\n2 GPU = 180 img/sec\n4 GPU = 300 img/sec\nWhy?\n",
        "- **1 GPU**: ~100 samples/s\n- **2 GPUs**: 180 samples/s (1.8x)\n- **4 GPUs**: 300 samples/s.\n",
        "1 node, 1 GPU -> 100 tok/s/GPU\n1 node, 2 GPUs -> 90 tok/s/GPU\n2 nodes x 2 GPUs -> 75 tok/s/GPU\n",
        "CPUs,img/sec per CPU\n1,100\n2,90\n4,75\n",
        "cores,samples/s/core\n1,100\n2,90\n4,75\n",
        "replicas,TGS\n1,100\n2,90\n4,75\n",
        "GPUs,samples/s\n1x1,100\n1x2,180\n2x2,300\n",
        "GPUs,global batch,steps/s\n1,20,5\n2,20,9\n4,20,15\n",
        "GPUs,batch size per GPU,step time (ms)\n1,90,900\n2,90,1000\n4,90,1200\n",
        "GPUs,batch size,s/it\n1,90,0.9\n2,180,1.0\n4,360,1.2\n",
        "GPUs,batch size,s/it\n1,360,3.6\n2,180,2.0\n4,90,1.2\n",
        "GPUs,micro batch,grad accumulation,step time (s)\n1,90,4,3.6\n2,90,2,2.0\n4,90,1,1.2\n",
        "GPUs,samples,GPU seconds\n1,900,9\n2,900,10\n4,900,12\n",
    ],
)
def test_a_table_as_people_type_it(scale, content):
    report = scale(content).json
    assert (column(report, "ranks"), column(report, "throughput")) == ([1, 2, 4], [100, 180, 300])
    assert "equal-work-assumed" not in ids(report)


def test_without_hosts_a_loss_is_not_placed(scale):
    report = scale("GPUs,images/s\n8,800\n16,900\n").json
    assert (column(report, "hosts"), ids(report)) == ([None, None], ["loss-unplaced"])
    assert "number of hosts" in report["findings"][0]["advice"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "GPUs,batch size,steps/s\n1,64,10\n2,64,9\n",
            "one rank, 2 ranks reach 90%. If the batch is that of the whole job",
        ),
        ("1 GPU: 100 ms/step\n2 GPUs: 111 ms/step\n", "its batch size, 2 ranks reach 90%. If the global batch"),
        ("GPUs,time per 100 iterations (s)\n1,100\n2,111\n", "its batch size, 2 ranks reach 90%. If the global batch"),
        ("1 GPU: 1h 40min\n2 GPUs: 55 min 30 s\n", "the same work, 2 ranks reach 90%. If each rank"),
    ],
)
def test_where_a_table_cannot_tell_both_readings_are_given(scale, content, words):
    [question] = [found for found in scale(content).json["findings"] if found["id"] == "equal-work-assumed"]
    assert words in question["summary"] and "--work" in question["advice"]


def test_a_fixed_global_batch_is_called_strong_scaling(scale):
    assert "strong scaling" in scale("GPUs,batch / GPU,samples/s\n1,1024,100\n8,128,500\n", "--format", "text").out
    assert "strong" not in scale("GPUs,batch / GPU,samples/s\n1,128,100\n8,128,500\n", "--format", "text").out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("hosts,ranks,samples/s per core\n1,1,100\n1,2,90\n", "for each core"),
        ("GPUs,samples/s per rack\n1,100\n2,90\n", "for each rack"),
        ("GPUs,samples/s per node\n8,100\n16,90\n", "needs a column of hosts"),
        ("GPUs,batch,samples/s\n1,32,100\n1,64,120\n2,32,190\n", "another batch"),
        ("img/s,1 GPU,2 GPUs\nResNet,100,180\nVGG,50,70\n", "remove one"),
        ("metric,1 GPU,2 GPUs\nscore,100,180\n", "line 1 gives sizes, but no row below it names"),
        ("1 GPU = 100 img/s\n2 GPUs = 90 img/s per GPU\n", "one unit"),
        ("1 GPU = 100 img/s\n2 nodes = 900 img/s\n", "give the ranks of each"),
    ],
)
def test_no_word_that_changes_a_figure_is_dropped(scale, content, cause):
    result = scale(content)
    assert result.code == 2 and cause in result.err
