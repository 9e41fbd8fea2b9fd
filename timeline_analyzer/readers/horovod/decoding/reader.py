"""Reads a timeline from start to end, in pieces."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from ....core.errors import InputError
from ....streams import Progress, Source
from .events import Decoded
from .folding import Folder
from .pieces import PIECE_BYTES, Piece, empty_timeline, not_a_timeline, read_pieces
from .records import decode
from .scan import scan
from .trace import Trace

# Horovod's first event is a negotiation or a cycle mark. After this much without one, reading on is pointless.
_FOREIGN_AFTER_BYTES = 4 << 20
# Folding must run in order, on one thread, and takes as long as two threads need for decoding.
_DECODING_THREADS = 2


def read_trace(
    path: str | os.PathLike[str],
    *,
    keep_spans: bool = False,
    progress: Progress | None = None,
    piece_bytes: int = PIECE_BYTES,
) -> Trace:
    source = Source(path, progress)
    folder = Folder(keep_spans)
    size, holes = 0, 0
    for piece, decoded in decoded_pieces(source, piece_bytes):
        size, holes = piece.offset + len(piece.data), holes + len(decoded.holes)
        try:
            folder.add(decoded)
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from error
        if not folder.recognised and size > _FOREIGN_AFTER_BYTES and b"\0" not in piece.data:
            break
    if not folder.timed_events and not holes:
        raise empty_timeline(source.name)
    if not folder.recognised:
        is_trace = folder.timed_events or b'"ph"' in piece.data
        if is_trace and not os.path.isfile(path):
            raise InputError(f"{source.name} is another tool's trace. If it is PyTorch's, give its file, not a pipe")
        raise not_a_timeline(source.name, "another tool's trace" if is_trace else "text (a job's log goes after --log)")
    return folder.finish(size, source.broken_archive)


def decode_fast(piece: Piece) -> Decoded:
    return scan(piece) or decode(piece)


def decoded_pieces(source: Source, piece_bytes: int = PIECE_BYTES) -> Iterator[tuple[Piece, Decoded]]:
    """NumPy lets go of the interpreter's lock, so a few pieces are decoded ahead."""
    ahead: deque[tuple[Piece, Future[Decoded]]] = deque()

    def oldest() -> tuple[Piece, Decoded]:
        piece, future = ahead.popleft()
        try:
            return piece, future.result()
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from error

    with ThreadPoolExecutor(_DECODING_THREADS) as pool:
        for piece in read_pieces(source, piece_bytes):
            ahead.append((piece, pool.submit(decode_fast, piece)))
            if len(ahead) > _DECODING_THREADS:
                yield oldest()
        while ahead:
            yield oldest()
