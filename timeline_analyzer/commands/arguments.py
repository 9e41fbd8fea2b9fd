"""Types and flags that several commands share."""

from __future__ import annotations

import argparse
import math
import os
import re
from pathlib import Path

from ..core.errors import InputError
from ..core.findings import SEVERITIES, Finding, Severity

_START_OF_METRICS = b"# HELP hvd_timeline_"


def positive_integer(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**7:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 9999999")
    return int(text)


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return value


def duration(text: str) -> float:
    """In seconds. "10:00" is refused, since it could be minutes or hours."""
    import pytimeparse2

    is_clear = len(text) < 60 and text.count(":") != 1 and not text.lstrip().startswith("-")
    value = (float(text) if re.fullmatch(r"\d+\.?\d*", text) else pytimeparse2.parse(text)) if is_clear else None
    if not isinstance(value, (int, float)) or not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time above 0: write it as in 90s, 10m or 1h30m")
    return float(value)


def share(text: str) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d*)?|\.\d+) ?%", text.strip())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage: write it with its sign, as in 10%")
    return float(found[1]) / 100


def add_metric_arguments(parser: argparse.ArgumentParser, with_direction: bool = True) -> None:
    parser.add_argument(
        "--metric", metavar="REGEX", help="finds the job's figure in its output; one group, around the number"
    )
    if with_direction:
        parser.add_argument("--lower-is-better", action="store_true", help="the --metric is a time, not a rate")


def check_metric(args: argparse.Namespace) -> None:
    """Before any job is started."""
    from ..logs.parsers.throughput.metric import compile_metric

    if args.metric is not None:
        compile_metric(args.metric)
    elif getattr(args, "lower_is_better", False):
        raise InputError("--lower-is-better needs --metric: throughput and step time have their own directions")


def step_range(text: str) -> tuple[int, int | None]:
    """Either end may be left out."""
    found = re.fullmatch(r"(\d{0,12}):(\d{0,12})", text)
    if not found or (found[2] and int(found[2]) <= int(found[1] or 0)):
        raise InputError(f"--steps {text}: write A:B with A below B, such as 10:12 for steps 10 and 11")
    return int(found[1] or 0), int(found[2]) if found[2] else None


def add_link_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--link", metavar="RATE", help="the link's rate per host: 100Gb/s for an RDMA fabric, 25GbE for plain Ethernet"
    )


def add_fail_on_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on",
        choices=["warning", "critical"],
        help="exit 1 on a finding this grave or graver, or if nothing could be judged",
    )


def fails(finding: Finding, fail_on: Severity | None) -> bool:
    return fail_on is not None and SEVERITIES.index(finding.severity) <= SEVERITIES.index(fail_on)


def add_prometheus_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prometheus",
        type=_metrics_file,
        metavar="FILE",
        help="keep the job's metrics in this file, for node_exporter's textfile collector",
    )


def _metrics_file(text: str) -> Path:
    """The file is replaced again and again, so it must hold nothing else."""
    path = Path(text).absolute()
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{path.parent} is no folder that can be written: make it, or give another")
    if path.exists():
        is_ours = path.is_file() and not path.is_symlink()
        if is_ours:
            with path.open("rb") as file:
                is_ours = file.read(len(_START_OF_METRICS)) in (b"", _START_OF_METRICS)
        if not is_ours:
            raise argparse.ArgumentTypeError(f"{text} exists, and holds no metrics of ours: give a new name")
    return path
