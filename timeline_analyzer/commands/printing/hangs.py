"""Prints the verdict on a hang in the wrapper's own output, while the job runs."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from ...core.errors import InputError
from ...core.units import format_duration
from ...jobs.process.terminal import write_all
from ...reports.analysis.findings import finding_callout
from ...reports.rendering.document import Block, Document, Paragraph
from ...store.hang import HANG, SnapshotRecord, read_hang
from ...store.run import LAUNCH_FOLDER
from .output import as_text, redactor_for

_POLL_S = 0.5


@contextlib.contextmanager
def telling_of_hangs(folder: Path, args: argparse.Namespace) -> Iterator[None]:
    ended = threading.Event()
    threading.Thread(target=_follow, args=(folder, args, ended), daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _follow(folder: Path, args: argparse.Namespace, ended: threading.Event) -> None:
    changed_at: dict[Path, int] = {}
    told: object = None
    while not ended.wait(_POLL_S):
        for path in [folder / HANG, *folder.glob(f"{LAUNCH_FOLDER.format('*')}/{HANG}")]:
            with contextlib.suppress(OSError, InputError):
                before, changed_at[path] = changed_at.get(path), path.stat().st_mtime_ns
                record = read_hang(path.parent) if changed_at[path] != before else None
                if record and (identity := record.verdict and record.verdict.identity) != told:
                    told = identity
                    _tell(record, folder, args)


def _tell(record: SnapshotRecord, folder: Path, args: argparse.Namespace) -> None:
    """It writes past Python's buffer, whose lock a blocked write would keep from the final report."""
    if record.verdict:
        title = f"hvd-timeline: the job has stopped moving. To see all ranks: hvd-timeline stacks {os.fspath(folder)}"
        blocks: list[Block] = [Paragraph(title), finding_callout(record.verdict)]
    else:
        pause = format_duration(record.went_on_after_s or 0)
        blocks = [Paragraph(f"hvd-timeline: the job went on after {pause}, so that finding is withdrawn.")]
    document, redactor = Document("", blocks), redactor_for(args, record.verdict, record.snapshot(), folder)
    text = as_text(redactor.document(document) if redactor else document, sys.stderr)
    write_all(sys.stderr.fileno(), f"\n{text}\n".encode(sys.stderr.encoding, "backslashreplace"))
