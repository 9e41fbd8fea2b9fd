"""Lets the recorder see sends, receives and waits on Gloo. Flight Recorder and the profiler leave much of them out."""

from __future__ import annotations

from .wrapping import never_compile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # It gets the work, "send" or "recv", the group, the peer's place in that group, and the tag.
    Note = Callable[[Any, str, Any, "int | None", int], None]


def follow_transfers(torch: Any, note: Note) -> None:
    """`note` is called after each one has begun. Its errors never reach the job."""
    group = torch._C._distributed_c10d.ProcessGroup
    for method, kind in (("send", "send"), ("recv", "recv"), ("recv_anysource", "recv")):
        setattr(group, method, _never_compiled(torch, _noting(getattr(group, method), method, kind, note)))


def follow_waits(torch: Any, note: Callable[[], None]) -> Callable[[], None]:
    """`note` is called before each wait for a handle. Returns the function that ends this."""
    work_class = torch._C._distributed_c10d.Work
    plain_wait = work_class.__dict__["wait"]

    # It must have this name, for the reason that `_noting` gives.
    def wait(work: Any, *arguments: Any, **options: Any) -> Any:
        note()
        return plain_wait.__get__(work, work_class)(*arguments, **options)

    work_class.wait = _never_compiled(torch, wait)
    return lambda: setattr(work_class, "wait", plain_wait)


def _never_compiled(torch: Any, function: Any) -> Any:
    function._torchdynamo_disable = True
    never_compile(torch, function)
    return function


def _noting(start: Callable[..., Any], method: str, kind: str, note: Note) -> Callable[..., Any]:
    def start_and_note(group: Any, *arguments: Any, **options: Any) -> Any:
        work = start(group, *arguments, **options)
        try:
            if arguments[0][0].is_cpu:
                note(work, kind, group, arguments[1] if method == kind else None, options.get("tag", arguments[-1]))
        except Exception:  # a backend may give no work
            pass
        return work

    # In a subclass, pybind11 takes this for an override. It avoids calling that again only by the code's name.
    start_and_note.__code__ = start_and_note.__code__.replace(co_name=method)
    return start_and_note
