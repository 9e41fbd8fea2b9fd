"""Reads the rows of phase times that the recorder writes. `payloads/recorder/rows.py` explains them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...payloads.recorder import rows as written
from ...recording.columns import Array
from ...recording.history import StepHistory, counted_steps
from ...recording.phases import WORK, PhaseRecord, PhaseRows
from ...streams import Source

ROW = np.dtype(
    [
        *((name, "<u4") for name in ("rank", "process", "last", "count")),
        ("time", "<f8"),
        ("work_s", "<f4", len(WORK)),
        ("wait_s", "<f4", written.WAITS),
        ("events", "<f4", 3),
        ("flags", "<u4"),
    ]
)
# DDP rebuilds its buckets in the second step, and libraries choose their kernels.
WARM_UP_STEPS = 3
# Larger figures come from damage.
_LONGEST_S, _LATEST_TIME = 1e9, 1e12
# The largest history that the recorder can write is far smaller than this.
_LARGEST_BYTES, _BLOCK_BYTES = 64 << 20, 1 << 20
# Of the rings, all ranks together keep this many rows.
_SINGLE_ROWS_OF_ALL_RANKS = 1 << 19
# A rank with less than this share of the rows has stopped recording early, and is left out.
_WHOLE_SHARE = 0.5
# Ranks that are in step take the same time for the same steps, within this share.
_IN_STEP_SHARE = 0.1
_OTHER_GROUPS = "other"


def rows_in(data: bytes) -> Array:
    """Those that are sound. A ring has empty places, and a full disk can leave half a row."""
    rows = np.frombuffer(data, ROW, len(data) // ROW.itemsize)
    figures = np.column_stack([rows["work_s"], rows["wait_s"], rows["events"]])
    is_sound = (rows["flags"] >> 24 == written.LAYOUT >> 24) & (rows["count"] > 0) & (rows["count"] < rows["last"])
    is_sound &= (
        ((figures >= 0) & (figures < _LONGEST_S)).all(axis=1) & (rows["time"] > 0) & (rows["time"] < _LATEST_TIME)
    )
    sound: Array = rows[is_sound]
    return sound


def read_rows(paths: Sequence[Path]) -> Array:
    """Of a damaged file, what could be read."""
    parts = [np.zeros(0, ROW)]
    for path in paths:
        data = bytearray()
        try:
            for block in Source(path).blocks(_BLOCK_BYTES):
                data += block
                if len(data) > _LARGEST_BYTES:
                    break
        except InputError:
            pass
        parts.append(rows_in(bytes(data)))
    return np.concatenate(parts)


def by_rank(rows: Array) -> dict[int, Array]:
    """Of each rank, the rows of its latest process."""
    rows = rows[np.lexsort((rows["time"], rows["rank"]))]
    parts = np.split(rows, np.flatnonzero(np.diff(rows["rank"])) + 1) if len(rows) else []
    return {int(part["rank"][0]): part[part["process"] == part["process"][-1]] for part in parts}


def each_step_once(rows: Array, world: int) -> Array:
    """One rank's rows, in order. Single steps take the place of a sum if all of its steps are there."""
    rows = rows[np.unique(_keys(rows), return_index=True)[1]]
    singles, sums = rows[rows["count"] == 1], rows[rows["count"] > 1]
    if not len(sums):
        ordered: Array = singles
        return ordered
    firsts, numbers = sums["last"] - sums["count"] + 1, singles["last"]
    inside = np.searchsorted(numbers, sums["last"], "right") - np.searchsorted(numbers, firsts)
    is_recent = firsts.astype(np.int64) > int(rows["last"].max()) - _SINGLE_ROWS_OF_ALL_RANKS // world
    sums = sums[(inside < sums["count"]) | ~is_recent]
    if len(sums):
        next_sum = sums[np.minimum(np.searchsorted(sums["last"], numbers), len(sums) - 1)]
        singles = singles[(numbers > next_sum["last"]) | (numbers <= next_sum["last"] - next_sum["count"])]
    rows = np.concatenate([singles, sums])
    return rows[np.argsort(rows["last"])]


def _keys(rows: Array) -> Array:
    keys: Array = rows["last"].astype(np.uint64) << np.uint64(32) | rows["count"]
    return keys


def record_of(
    leader: Array, ranks: Sequence[int], rows_of: Callable[[int], Array], world: int, groups: Mapping[int, list[str]]
) -> PhaseRecord | None:
    """The rows that all ranks share with `leader`, which is one rank's. Only one other rank's are held at a time.

    `groups` has the names of each rank's first groups. None if the ranks count their steps differently.
    """
    keys, shape = _keys(leader), (len(leader), len(ranks))
    work_s: Array = np.zeros((*shape, len(WORK)), np.float32)
    wait_s: Array = np.zeros(shape, np.float32)
    is_there: Array = np.zeros(shape, bool)
    flags: Array = np.zeros(shape, np.uint8)
    events, wait_shares = np.zeros((len(leader), 3)), {}
    for column, rank in enumerate(ranks):
        rows = rows_of(rank)
        _, places, own_places = np.intersect1d(keys, _keys(rows), return_indices=True)
        rows = rows[own_places]
        work_s[places, column], wait_s[places, column] = rows["work_s"], rows["wait_s"].sum(axis=1)
        is_there[places, column], flags[places, column] = True, rows["flags"] & 0xFF
        events[places, 0] += rows["events"][:, 0]
        events[places, 1:] = np.maximum(events[places, 1:], rows["events"][:, 1:])
        wait_shares[rank] = _shares(rows, groups.get(rank, []))

    row_counts = is_there.sum(axis=0)
    is_kept = row_counts >= max(_WHOLE_SHARE * np.median(row_counts), 1)
    if not is_kept.all():
        work_s, wait_s, is_there, flags = (table[:, is_kept] for table in (work_s, wait_s, is_there, flags))
    is_shared: Array = np.asarray(is_there.all(axis=1))
    if not is_kept.any() or not is_shared.any():
        return None
    of_any_rank = np.bitwise_or.reduce(flags, axis=1)
    is_plain = _is_plain(of_any_rank, leader["last"])
    rows_of_all = PhaseRows(_numbers(leader), leader["count"].astype(np.int64), is_plain, work_s, wait_s, events)
    shared = rows_of_all if is_shared.all() else rows_of_all[is_shared]
    if not _are_in_step(shared):
        return None

    def is_usual(flag: int) -> bool:
        return bool((of_any_rank[is_shared] & flag).astype(bool).mean() > 1 / 2)

    return PhaseRecord(
        rows=shared,
        ranks=np.array(ranks)[is_kept],
        world=world,
        on_gpu=is_usual(written.ON_GPU),
        shows_forward=is_usual(written.SAW_FORWARD),
        shows_backward=is_usual(written.SAW_BACKWARD),
        shows_all_waits=is_usual(written.SAW_FORWARD)
        and is_usual(written.SAW_BACKWARD)
        and not is_usual(written.LACKS_WAITS),
        has_sends=is_usual(written.SENDS),
        wait_shares=wait_shares,
    )


def _numbers(rows: Array) -> Array:
    numbers: Array = rows["last"].astype(np.int64) - 1
    return numbers


def _is_plain(flags: Array, last: Array) -> Array:
    """On a GPU, a rank may notice another one's pause for its profiler one step later."""
    lagging = written.DISTURBED | written.ON_GPU
    follows_a_pause = np.append(False, flags[:-1] & lagging == lagging)[: len(flags)]
    is_plain: Array = ~follows_a_pause & (flags & (written.PROFILED | written.DISTURBED) == 0) & (last > WARM_UP_STEPS)
    return is_plain


def _shares(rows: Array, names: list[str]) -> dict[str, float]:
    wait_s = rows["wait_s"][_is_plain(rows["flags"], rows["last"])].sum(axis=0, dtype=float)
    shares: dict[str, float] = {}
    for place in np.flatnonzero(wait_s).tolist():
        name = names[place] if place < len(names) else _OTHER_GROUPS
        shares[name] = shares.get(name, 0) + float(wait_s[place] / wait_s.sum())
    return shares


def _are_in_step(rows: PhaseRows) -> bool:
    """Ranks can end a step up to one step apart, and a profiler's own pause is in no rank's row."""
    lengths_s = (rows.work_s.sum(axis=2) + rows.wait_s)[rows.is_plain]
    totals_s = lengths_s.sum(axis=0, dtype=float)
    return bool(np.ptp(totals_s) <= _IN_STEP_SHARE * totals_s.max() + lengths_s.max(initial=0))


def history_of(rows: Array, record: PhaseRecord | None) -> StepHistory:
    """Of one rank's rows. A sum and the single step after it make one row, so that neighbours are alike."""
    number, count = _numbers(rows), rows["count"].astype(np.int64)
    length_s = rows["work_s"].sum(axis=1, dtype=float) + rows["wait_s"].sum(axis=1)
    is_plain = _is_plain(rows["flags"], rows["last"])
    if record:  # ranks wait for each other, so another rank's profiler counts too
        is_plain &= ~np.isin(number, record.rows.number[~record.rows.is_plain])

    joins_the_next = np.append((count[:-1] > 1) & (count[1:] == 1) & (np.diff(number) == 1), False)[: len(rows)]
    firsts = np.flatnonzero(np.append(True, ~joins_the_next[:-1])[: len(rows)])
    lasts = np.flatnonzero(~joins_the_next)
    mean_s = np.add.reduceat(length_s, firsts) / np.add.reduceat(count, firsts)
    steps = counted_steps(number[lasts], rows["time"][lasts], mean_s, np.logical_and.reduceat(is_plain, firsts))
    return StepHistory(steps, 0, is_counted=True)
