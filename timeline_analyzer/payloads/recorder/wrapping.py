"""Puts our calls around PyTorch's functions, in a way that torch.compile neither traces nor compiles."""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # It gets the call's arguments. What it returns is called after the call, with the result.
    Before = Callable[["tuple[Any, ...]"], "Callable[[Any], None] | None"]


def never_compile(torch: Any, function: Any, with_its_calls: bool = True) -> None:
    """A compiled function may call ours. To compile that too takes time, and ends a job that forbids recompilation.

    torch.compiler.disable is not used. It imports the compiler, which takes seconds.
    """
    try:
        frames = torch._C._dynamo.eval_frame
        if hasattr(frames, "set_code_exec_strategy"):
            actions = frames._FrameAction
            strategy = frames._FrameExecStrategy(actions.SKIP, actions.SKIP if with_its_calls else actions.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, strategy)
        else:  # before PyTorch 2.7
            frames.skip_code(function.__code__)
    except AttributeError:  # this build has no compiler
        pass


def is_compiling_of(torch: Any) -> Callable[[], bool]:
    own = getattr(getattr(torch, "compiler", None), "is_compiling", None)
    return own or getattr(torch._utils, "is_compiling", bool)


def wrapped(torch: Any, plain: Any, before: Before, fail: Callable[[Exception], None]) -> Any:
    """Errors of our own go to `fail`, and never reach the job. Those of `plain` pass unchanged."""
    is_compiling = is_compiling_of(torch)

    def call(*arguments: Any, **options: Any) -> Any:
        after = None
        if not is_compiling():
            try:
                after = before(arguments)
            except Exception as error:
                fail(error)
        if after is None:
            return plain(*arguments, **options)
        result = None
        try:
            result = plain(*arguments, **options)
            return result
        finally:
            try:
                after(result)
            except Exception as error:
                fail(error)

    # In a subclass, pybind11 takes this for an override. It avoids calling that again only by the code's name.
    call.__code__ = call.__code__.replace(co_name=plain.__name__)
    never_compile(torch, call, with_its_calls=False)
    return functools.update_wrapper(call, plain)
