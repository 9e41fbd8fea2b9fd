"""Which host and rank wrote a line, and when, as far as the line itself says."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..line import Line, short_name

_NAME = r"[A-Za-z\d][\w.-]{0,63}"
_NO_SOURCE_FILE = r"(?<!\.py)(?<!\.cpp)(?<!\.cc)(?<!\.c)(?<!\.h)"
_PROCESSES = re.compile(
    rf"({_NAME}):(\d{{1,10}}):\d{{1,10}} \[-?\d{{1,3}}\] "  # NCCL
    rf"|\[([A-Za-z][\w.-]{{0,63}}){_NO_SOURCE_FILE}:(\d{{1,10}})(?: *:[\w ]{{1,16}}){{0,2}}\] "  # MPI, UCX
)
_HOSTS = re.compile(
    rf"\bon node ({_NAME})|srun: error: ({_NAME}): tasks? \d| ON ({_NAME}) CANCELLED|slurmstepd-({_NAME}):"
    rf"|^\[({_NAME})\]\[\[\d|^({_NAME}): (?:rank \d|Test \w+ failure)|\[({_NAME}):(?:mpi_rank|mpispawn)_\d"
)
_RANKS = re.compile(
    r"\[rank ?(\d{1,7})\]|\bRank (\d{1,7})\]|\bprocess rank (\d{1,7}) |: rank (\d{1,7}) (?:died|exited)"
    r"|invoked on rank (\d{1,7})|: task (\d{1,7}):|\[[^\[\]]+,\d+\],(\d{1,7})\]|\[[\w.-]+@\d+,(\d{1,7})\]"
    r"|:mpi_rank_(\d{1,7})\]|MPI process \(rank: (\d{1,7}),|^\[cli_(\d{1,7})\]"
)
_RANK_OF_STREAM = re.compile(r"(?:.*,)?(\d+)(?:out|err|diag)|\[(?:rank)?(\d+)\]:?|(\d+):")
_RANK_OF_FILE = re.compile(r"(?:^|[/_.-])rank[._-]?(\d{1,7})(?:[/_.-]|$)")

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"(?P<clock>\d\d:\d\d:\d\d)"
_DATES = (
    re.compile(rf"\d{{4}}-(?P<month>\d\d)-(?P<day>\d\d)[T ]{_CLOCK}(?P<part>[.,]\d+)?"),
    re.compile(rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) {_CLOCK}(?P<part>)"),
    # glog's form. PyTorch takes its part of a second from another clock, so that part is not read.
    re.compile(rf"\b[EFW](?P<month>\d\d?)(?P<day>\d\d) {_CLOCK}(?P<part>)"),
)
_EPOCH = re.compile(r"\[(\d{10}\.\d+)\]")
_STAMP_CHARACTERS = 100


class Time(NamedTuple):
    clock: str  # times can be compared only if this is the same, since time zones are not known
    seconds: float


class Origin(NamedTuple):
    host: str
    pid: str
    rank: int | None
    time: Time | None


def origin_of(line: Line) -> Origin:
    host, pid = process_of(line.text)
    if not host and (match := _HOSTS.search(line.text)):
        host = short_name(_the_group(match))
    return Origin(host, pid, rank_of(line), _time_of(line))


def rank_of(line: Line) -> int | None:
    """PyTorch's own prefix has the rank in the job. The text after it may have the rank in a group."""
    of_pytorch = _RANK_OF_STREAM.fullmatch(line.stream) if line.stream.startswith("[rank") else None
    rank = of_pytorch or _RANKS.search(line.text) or _RANK_OF_STREAM.fullmatch(line.stream)
    rank = rank or _RANK_OF_FILE.search(line.file)
    return int(_the_group(rank)) if rank else None


def process_of(text: str) -> tuple[str, str]:
    """The host and the process id in a library's prefix."""
    match = _PROCESSES.search(text)
    return (short_name(match[1] or match[3]), (match[2] or match[4]).lstrip("0")) if match else ("", "")


def _the_group(match: re.Match[str]) -> str:
    return next(group for group in match.groups() if group is not None)


def _time_of(line: Line) -> Time | None:
    text = line.stamp or line.text[:_STAMP_CHARACTERS]
    for pattern in _DATES:
        if match := pattern.search(text):
            month = _MONTHS.index(match["month"]) + 1 if match["month"] in _MONTHS else int(match["month"])
            hours, minutes, seconds = map(int, match["clock"].split(":"))
            days = month * 31 + int(match["day"])
            part = float(match["part"].replace(",", ".")) if match["part"] else 0.0
            return Time("calendar", ((days * 24 + hours) * 60 + minutes) * 60 + seconds + part)
    epoch = _EPOCH.search(text)
    return Time("epoch", float(epoch[1])) if epoch else None
