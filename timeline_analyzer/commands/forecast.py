"""`hvd-timeline forecast`"""

from __future__ import annotations

import argparse
import math

from ..core.errors import InputError
from ..core.units import parse_gbit_s
from .arguments import positive_integer
from .printing.output import add_report_arguments, print_report
from .printing.progress import reading_progress
from .reading import prepare_for_reading

# Beyond these, a figure is a typing error, and the replay's arithmetic would overflow.
_FACTORS, _RATES_GBIT_S, _LONGEST_CYCLE_MS = (1e-6, 1e9), (1e-6, 1e9), 60_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="TIMELINE|TRACES|RUN_DIR", help="- reads a timeline from standard input"
    )
    changes = parser.add_argument_group("changes", "Together they make one scenario. With none, all are tried in turn.")
    changes.add_argument(
        "--bandwidth",
        metavar="RATE|FACTORx",
        help="a bus bandwidth, such as 25Gb/s, or a factor on the measured one: 2x",
    )
    changes.add_argument("--hosts", type=positive_integer, metavar="N", help="run on this many hosts")
    changes.add_argument("--fp16", action="store_true", help="compress the gradients to fp16")
    changes.add_argument("--accumulate", type=positive_integer, metavar="K", help="run K passes for each update")
    changes.add_argument("--cycle-time", type=_cycle_ms, metavar="MS", help="set HOROVOD_CYCLE_TIME")
    changes.add_argument("--no-late-ranks", action="store_true", help="make every rank as quick as a usual one")
    changes.add_argument(
        "--microbatches", type=positive_integer, metavar="M", help="cut a pipeline's batch into M micro-batches"
    )
    changes.add_argument("--balance-stages", action="store_true", help="give a pipeline's stages equal work")
    recorded = parser.add_argument_group("the recorded job", "These are needed only where the recording lacks them.")
    recorded.add_argument("--ranks", type=positive_integer, metavar="N", help="its number of ranks")
    recorded.add_argument("--ranks-per-host", type=positive_integer, metavar="N", help="its ranks on each host")
    add_report_arguments(parser)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _cycle_ms(text: str) -> float:
    value = _number(text.strip().removesuffix("ms"))
    if not 0 <= value <= _LONGEST_CYCLE_MS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of milliseconds from 0 to {_LONGEST_CYCLE_MS}")
    return value


def _bandwidth(text: str | None) -> tuple[float | None, float | None]:
    """The factor or the rate in Gbit/s, whichever was given."""
    if text is None:
        return None, None
    error = InputError(
        f"--bandwidth {text!r} is neither a rate nor a factor: write one with its unit, such as 25Gb/s, or 2x or 0.5x"
    )
    if text.strip().lower().endswith("x"):
        factor = _number(text.strip()[:-1])
        if not _FACTORS[0] <= factor <= _FACTORS[1]:
            raise error
        return factor, None
    try:
        gbit_s = parse_gbit_s(text)
    except InputError:
        raise error from None
    if not _RATES_GBIT_S[0] <= gbit_s <= _RATES_GBIT_S[1]:
        raise error
    return None, gbit_s


def execute(args: argparse.Namespace) -> int:
    factor, gbit_s = _bandwidth(args.bandwidth)
    if args.hosts == 1:
        raise InputError("--hosts must be 2 or more: one host uses no link, and `hvd-timeline scale` measures it")
    prepare_for_reading()
    from ..analysis import study
    from ..forecasts.answers import forecast
    from ..forecasts.question import Question
    from ..reports.forecast import forecast_document, forecast_json

    question = Question(
        bandwidth_factor=factor,
        bus_gbit_s=gbit_s,
        hosts=args.hosts,
        fp16=args.fp16,
        accumulate=args.accumulate,
        cycle_ms=args.cycle_time,
        no_late_ranks=args.no_late_ranks,
        microbatches=args.microbatches,
        balances_stages=args.balance_stages,
    )
    with reading_progress() as progress:
        recorded = study(args.paths, ranks=args.ranks, progress=progress)
    result = forecast(recorded, question, args.ranks_per_host)
    print_report(args, recorded, forecast_document(recorded.name, result), forecast_json(result))
    return 0
