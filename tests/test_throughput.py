"""The job's own figure. The lines are synthetic, in each program's own format."""

import shlex

import pytest

from .synthetic import finding

NCCL_TESTS = """#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
          8         2   float  sum  -1   30.1  0.00  0.00  0   30.0  0.00  0.00  N/A
  536870912 134217728   float  sum  -1  50000  10.7  20.1  0  50000  10.7  20.0  N/A
 1073741824 268435456   float  sum  -1 100000  10.8  20.3  0 100000  10.8  20.2  N/A
# Avg bus bandwidth    : 6.1
"""
WITH_TIMESTAMPS = NCCL_TESTS.replace("#wrong\n", "#wrong  timestamp\n").replace("N/A\n", "N/A  2026-12-25 10:00:00\n")
OSU_BANDWIDTH = (
    "# OSU MPI Bandwidth Test v7.1\n# Size  Bandwidth (MB/s)\n1  4.10\n2097152  11990.00\n4194304  12010.00\n"
)
OSU_LATENCY = "# OSU MPI Allreduce Latency Test v7.1\n# Size  Avg Latency(us)\n4  3.10\n1000000  500.00\n"
IMB = """# Benchmarking Allreduce
# #processes = 4
       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
      1000000           40       300.00       400.00       350.00
# Benchmarking Allreduce
# #processes = 8
       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
            0         1000         0.03         0.04         0.03
      1000000           40       400.00       500.00       450.00
"""
# An older version, whose MB has 2^20 bytes.
IMB_SENDRECV = """# Benchmarking Sendrecv
       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]   Mbytes/sec
      1048576           40       190.00       200.00       195.00     10000.00
"""
PERFTEST = """                    RDMA_Write BW Test
 #bytes     #iterations    BW peak[{0}/sec]    BW average[{0}/sec]   MsgRate[Mpps]
Conflicting CPU frequency values detected: 800.000000 != 2600.000000. CPU Frequency is not max.
 65536      5000             {1}            {1}\t\t     0.176487
"""
PERFTEST_LATENCY = """ #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec]
 1000000  1000          49.00          900.00       50.00    \t       51.00     \t0.10   \t\t60.00    \t\t900.00
"""
KERAS_2 = (
    "Epoch 1/2\n 40/100 [===>....] - ETA: 9s - loss: 2.0\r100/100 [========] - 13s 125ms/step - loss: 1.9\n"
    + "20/20 [========] - 1s 10ms/step - loss: 1.8\n" * 3
)


@pytest.mark.parametrize(
    ("text", "metric", "value", "unit"),
    [
        (
            "10\timages/sec: 50.0 +/- 0.1\n" + "total images/sec: 400.0\n" * 7 + "total images/sec: 1.0\n",
            None,
            400,
            "images/s",
        ),
        ("Mode:        BenchmarkMode.EVAL\ntotal images/sec: 50.0\n", None, 50, "images/s per rank"),
        ("Img/sec per GPU: 100.0 +-1.0\nTotal img/sec on 8 GPU(s): 800.0 +-8.0\n", None, 800, "images/s"),
        ("Number of GPUs: 4\nIter #0: 90.0 img/sec per GPU\nIter #1: 110.0 img/sec per GPU\n", None, 400, "images/s"),
        ("Iter #0: 90.0 img/sec per GPU\n", None, 90, "images/s per rank"),
        (NCCL_TESTS, None, 20.2, "GB/s"),
        (
            NCCL_TESTS + " 2147483648 536870912  float  sum  -1gpu1:4:5 [0] NCCL INFO opCount 0 count 9 op 0 root 0\n",
            None,
            20.2,
            "GB/s",
        ),
        (WITH_TIMESTAMPS, None, 20.2, "GB/s"),
        (OSU_LATENCY + OSU_BANDWIDTH, None, 12.0, "GB/s"),
        (OSU_LATENCY, None, 2.0, "GB/s"),
        (IMB, None, 2.0, "GB/s"),
        (IMB + IMB_SENDRECV, None, 10.48576, "GB/s"),
        (PERFTEST.format("Gb", "96.00"), None, 12.0, "GB/s"),
        (PERFTEST.format("MB", "10000.00"), None, 10.48576, "GB/s"),
        (PERFTEST_LATENCY, None, 20.0, "GB/s"),
        (KERAS_2, None, 8, "steps/s per rank"),
        ("Epoch 1/3\n500/500 - 4s - loss: 0.2 - 4s/epoch - 8ms/step\n", None, 125, "steps/s per rank"),
        ("Epoch 1/3\n100/100 ━━━━━━ 125s 1s/step - accuracy: 0.5 - loss: 0.9\n", None, 0.8, "steps/s per rank"),
        ("Epoch 1/3\n100/100 - 5s - 50ms/step - accuracy: 0.5 - loss: 0.9\n", None, 20, "steps/s per rank"),
        ("Epoch 1/3\n400/400 - 80s - loss: 0.2\n", None, 5, "steps/s per rank"),
        ("epoch 001:  100 / 900 loss=9.1, wps=41000.5, ups=1.4, wpb=29000\n", None, 41000.5, "words/s"),
        ("| train | epoch 001 | wps 41000 | ups 1.4 |\n| valid | wps 99000 | wpb 3000 |\n", None, 41000, "words/s"),
        ('{"epoch": 1, "wps": "1.2e+06", "ups": "1.4"}\n', None, 1.2e6, "words/s"),
        ("{'train_runtime': 9.0, 'train_samples_per_second': 71.5, 'epoch': 1.0}\n", None, 71.5, "samples/s"),
        ("  eval_samples_per_second = 900.0\n  train_samples_per_second =     71.5\n", None, 71.5, "samples/s"),
        ("total images/sec: 1.0\nwps 1,200.5\nwps 1,300.5\nwps 9.\n", r"wps ([\d,.]+)", 1200.5, ""),
    ],
)
def test_throughput(read, text, metric, value, unit):
    throughput = read(text, metric=metric).throughput
    assert (throughput.value, throughput.unit) == (pytest.approx(value), unit)


def test_a_metric_that_matches_nothing_is_not_replaced_by_another_figure(read):
    analysis = read("total images/sec: 1.0\n", metric=r"wps (\d+)")
    assert analysis.throughput is None and finding(analysis, "metric-not-found")


@pytest.mark.parametrize(
    ("line", "value", "unit", "counts"),
    [
        ("step 7/100 | loss 2.1 | (310.2 ms | 52810 tok/s)", 52810, "tokens/s", "unknown"),
        ("step 7 | loss 2.1 | total_tokens_per_sec: 22.8K", 22800, "tokens/s", "job"),
        ("epoch=1 step=7 RunningAvgSamplesPerSec=41.5, CurrSamplesPerSec=40.1", 40.1, "samples/s", "job"),
        ("iteration 7 | samples per second: 1,204.5 | lr: 1e-4", 1204.5, "samples/s", "unknown"),
        ("Epoch[0] Batch [20]\tSpeed: 388.10 samples/sec\taccuracy=0.1", 388.1, "samples/s", "unknown"),
        ("{'step': 7, 'tokens/s/gpu': 3100.5, 'lr': 0.1}", 3100.5, "tokens/s per rank", "rank"),
        ("Step 7 | loss:2.1 tokens_per_second_per_gpu:3100.5", 3100.5, "tokens/s per rank", "rank"),
    ],
)
def test_a_rate_beside_a_step_is_read_by_its_name(read, line, value, unit, counts):
    rate = read(f"Downloading: 100%| 9/9 [00:01<00:00, 7.00it/s]\n{line}\n").throughput
    assert (rate.value, rate.unit, rate.counts) == (pytest.approx(value), unit, counts)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("loss 2.1 | (310.2 ms | 52810 tok/s)", 52810),
        ("loss 2.1 | 22.8K tokens/s", 22800),
        ("loss 2.1 | tokens per second: 1.2M", 1.2e6),
        ("samples per second: 1,204.5 | lr: 1e-4", 1204.5),
        ("{'tokens/s/gpu': 3.1e+03, 'lr': 0.1}", 3100),
        ("it's at throughput (TFLOP/s/GPU): 140.2 | step 9", 140.2),
        ("Fitting:  5%| | 5/100 [00:05<01:35,  3.50it/s]", 3.5),
    ],
)
def test_the_suggested_metric_reads_the_line_that_it_quotes(read, line, value):
    log = f"Downloading: 100%| 9/9 [00:01<00:00, 7.00it/s]\n{line}\n"
    note = finding(read(log), "throughput-unknown")
    assert note.evidence[0].startswith("part0.log:2:")
    assert read(log, metric=shlex.split(note.advice.partition("--metric")[2])[0]).throughput.value == value
