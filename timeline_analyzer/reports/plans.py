"""What `--dry-run` shows of a search and of a tuning."""

from __future__ import annotations

from ..core.units import counted
from ..experiments.configurations.grid import count_of, name_by_values
from ..experiments.searching import runs_before_confirming
from ..experiments.tuning.options import FAMILIES
from ..store.sweep_record import SearchPlan, SweepRecord
from .rendering.document import Block, Code, Document, Heading, Paragraph, Table


def _confirmation(plan: SearchPlan) -> str:
    return f"Confirm the one pick against the command as given, in {counted(plan.pairs, 'fresh pair')} of runs."


def search_plan(record: SweepRecord) -> Document:
    plan = record.search
    assert plan and plan.grids
    searching = counted(runs_before_confirming(plan) - 1, "run")
    blocks: list[Block] = [
        Heading(f"The plan, in at most {counted(plan.runs, 'run')}"),
        Paragraph("1. Diagnose one run of the command as given. That decides which configurations are skipped."),
        Paragraph(f"2. Search {counted(count_of(plan.grids), 'configuration')}, in at most {searching}."),
        Paragraph(f"3. {_confirmation(plan)}"),
        Heading("Each configuration has one choice from each line of a group"),
    ]
    for grid in plan.grids:
        axes = [[grid.fixed], *grid.axes] if grid.fixed.settings else grid.axes
        blocks.append(
            Code("\n".join(" | ".join(c.name or name_by_values(c) or "as given" for c in axis) for axis in axes))
        )
    return Document("", [*blocks, Heading("The command as given"), Code(record.configurations[0].command)])


def tuning_plan(record: SweepRecord) -> Document:
    plan = record.search
    assert plan
    rows = [
        [family.when, ", ".join(dict.fromkeys(name for axis in family.axes for s in axis for name in s.mca | s.env))]
        for family in FAMILIES
    ]
    steps = [
        "Diagnose one run of the command as given, and measure the links if they may matter.",
        "Try each cure that the findings offer, in one run: the transport, the interface, the binding, the cycle. "
        "In a PyTorch script: the loader, the buckets, garbage collection, the threads.",
        "Search the settings that can act on what carries the gradients, unless no option can help.",
        _confirmation(plan),
    ]
    return Document(
        "",
        [
            Heading(f"The plan, in at most {counted(plan.runs, 'run')}"),
            *(Paragraph(f"{number}. {step}") for number, step in enumerate(steps, 1)),
            Paragraph(f"Steps 2 and 3 share {counted(runs_before_confirming(plan) - 1, 'run')}."),
            Heading("The settings that may be searched"),
            Table(["when", "settings"], rows),
            Heading("The command as given"),
            Code(record.configurations[0].command),
        ],
    )
