"""What a table's batch column says of the work in a step, and so whether the scaling is strong or weak."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import isclose

from .headings import Column

Size = tuple[int, int]  # hosts, and ranks


@dataclass(frozen=True)
class Batches:
    of_the_job: Mapping[Size, float]
    is_certain: bool  # otherwise the column was taken to count one rank

    def remarks(self) -> Iterator[str]:
        (_, fewest), *_, (_, most) = sorted(self.of_the_job, key=lambda size: size[1])
        batch = next(iter(self.of_the_job.values()))
        if self.is_certain and fewest < most and _is_constant(list(self.of_the_job.values())):
            yield (
                f"This is strong scaling. The global batch stays {batch:,.0f}, so a rank's batch falls from "
                f"{batch / fewest:,.6g} to {batch / most:,.6g}. A device is less efficient on a smaller batch, "
                "so a part of any loss is not one of communication."
            )


def read_batches(cells: Mapping[Size, float], column: Column) -> Batches:
    """A plain "batch size" that grows with the ranks is the job's, and one that falls with them is a rank's."""
    of_each_rank = {size: batch * (size[0] if column.per == "host" else size[1]) for size, batch in cells.items()}
    if column.per:
        return Batches(of_each_rank, is_certain=True)
    if column.is_of_the_job or _is_constant([batch / ranks for (_, ranks), batch in cells.items()]):
        return Batches(cells, is_certain=True)
    return Batches(of_each_rank, is_certain=_is_constant(list(of_each_rank.values())))


def _is_constant(values: list[float]) -> bool:
    return isclose(min(values), max(values), rel_tol=0.05)
