"""`analyze`, and its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

from .. import analysis
from ..readers.reader import PathLike


@dataclass(frozen=True, kw_only=True)
class Analysis(analysis.Analysis):
    """The fields of `analyze --format json`, as attributes. A part with no data is None."""

    def _repr_html_(self) -> str:
        from ..reports.analysis.report import brief_document
        from ..reports.rendering.html import render_html

        return render_html(brief_document(self, vars(self).get("_launcher")), whole_page=False)


def analyze(
    path: PathLike | Sequence[PathLike] | None = None,
    *,
    logs: Sequence[PathLike] = (),
    link_gbit_s: float | None = None,
    ranks: int | None = None,
    metric: str | None = None,
    steps: tuple[int, int | None] | None = None,
) -> Analysis:
    """Diagnose a timeline, profiler traces or a run folder; a job's logs; or both. Raises InputError for bad input."""
    study = analysis.study(path, logs=logs, link_gbit_s=link_gbit_s, ranks=ranks, metric=metric, steps=steps)
    result = Analysis(**{field.name: getattr(study.analysis, field.name) for field in fields(Analysis)})
    vars(result)["_launcher"] = study.context.spelling  # it is no field, since the fields are JSON's
    return result
