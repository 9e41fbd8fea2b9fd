"""Notes which group each of Gloo's collectives belongs to. PyTorch's traces say that only for NCCL.

Each Gloo group runs its collectives on threads of its own, and starts them when it is made.
So it is enough to note the new threads of each group. No collective is slowed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any


class GroupThreads:
    def __init__(self) -> None:
        self.group_of_thread: dict[str, str] = {}

    def install(self) -> None:
        c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
        register = getattr(c10d, "_register_process_group", None)
        if register is None:
            return

        @functools.wraps(register)
        def register_and_note(*arguments: Any, **options: Any) -> Any:
            with contextlib.suppress(Exception):
                self._note(str(arguments[0]))
            return register(*arguments, **options)

        c10d._register_process_group = register_and_note

    def _note(self, group: str) -> None:
        """Other new threads do no harm here, since they run no collective."""
        threads = set(os.listdir("/proc/self/task"))
        self.group_of_thread = {thread: self.group_of_thread.get(thread, group) for thread in threads}
