"""All profiles of one job to a Recording."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ...core.context import JobContext
from ...recording.recording import Recording
from ...streams import Progress
from ..reader import PathLike
from ..traces.choice import NUMBERED_BY_DEVICE, number_by_device
from ..traces.files import reduce_files
from ..traces.joining import join_ranks
from .devices import read_devices


def read_profiles(paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
    """A GPU's profile may not say which of the job's devices it shows. HLO's groups need that, so it is read again."""
    ranks, remarks = reduce_files(partial(read_devices, {}), paths, progress)
    if all(rank.number is None for rank in ranks):
        number_by_device(ranks)
        remarks = [*remarks, NUMBERED_BY_DEVICE] if len(ranks) > 1 else remarks
        if len({rank.number for rank in ranks}) == ranks[0].world:
            assumed = {(rank.epoch_us, rank.figures.host, rank.figures.device): rank.number or 0 for rank in ranks}
            ranks = reduce_files(partial(read_devices, assumed), paths, progress)[0]
    return join_ranks(ranks, remarks, context)
