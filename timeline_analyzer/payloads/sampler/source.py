"""What the job's source code shows of a frame: the calls on its line, and the loop around it. No text of it is kept."""

from __future__ import annotations

import ast
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .processes import read_bytes

_LARGEST_BYTES = 1 << 20
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.BitXor: operator.xor,
}
# The keyword and the place of the peer among the arguments of mpi4py's methods.
_PEERS = {"send": ("dest", 1), "ssend": ("dest", 1), "recv": ("source", 1), "probe": ("source", 0)}


class MpiCall(NamedTuple):
    method: str
    peer: int | None  # None if it is any rank, or not known


@functools.lru_cache(maxsize=32)
def tree_of(path: str) -> ast.AST:
    """Empty if the file cannot be read."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(read_bytes(path, _LARGEST_BYTES))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.parse("")


def _around(node: ast.AST, first: int, last: int) -> Iterator[ast.AST]:
    """The nodes that span these lines, the outermost first."""
    for child in ast.iter_child_nodes(node):
        has_lines = hasattr(child, "lineno")
        if not has_lines or getattr(child, "lineno", 0) <= first <= last <= getattr(child, "end_lineno", 0):
            yield child
            yield from _around(child, first, last)


def _method_calls(tree: ast.AST, line: int) -> list[tuple[ast.Call, ast.Attribute]]:
    calls = [node for node in _around(tree, line, line) if isinstance(node, ast.Call)]
    return [(call, call.func) for call in calls if isinstance(call.func, ast.Attribute)]


def methods_on(tree: ast.AST, line: int) -> list[str]:
    """A call of C code has no frame, so only its line shows it. An import counts too, as in "import mpi4py"."""
    methods = [method.attr for _, method in _method_calls(tree, line)]
    for node in _around(tree, line, line):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            methods += [f"import {module.partition('.')[0]}" for module in modules]
    return methods


def is_open_loop(tree: ast.AST, lines: list[int]) -> bool | None:
    """Whether the innermost loop around these lines is a `while` that compares nothing with a limit.

    None if their function has no such loop.
    """
    loop: ast.AST | None = None
    for node in _around(tree, min(lines), max(lines)):
        if isinstance(node, (ast.While, ast.For, ast.FunctionDef)):
            loop = None if isinstance(node, ast.FunctionDef) else node
    if not isinstance(loop, ast.While):
        return None if loop is None else False
    tests = [node.test for node in ast.walk(loop) if isinstance(node, ast.If) and _leaves_the_loop(node)]
    parts = [part for test in (loop.test, *tests) for part in ast.walk(test)]
    return not any(isinstance(part, (ast.Lt, ast.LtE, ast.Gt, ast.GtE)) for part in parts)


def _leaves_the_loop(branch: ast.If) -> bool:
    return any(isinstance(node, (ast.Break, ast.Return, ast.Raise)) for node in ast.walk(branch))


def names_on(tree: ast.AST, line: int) -> list[str]:
    """Those that `mpi_call_on` needs the values of."""
    parts: list[ast.AST] = []
    for call, method in _method_calls(tree, line):
        parts += filter(None, [method.value, _peer_argument(call, method.attr)])
    names = (_dotted(node) for part in parts for node in ast.walk(part))
    return sorted(set(filter(None, names)))


def functions_on(tree: ast.AST, line: int) -> list[str]:
    """The names of those that it calls."""
    calls = [node for node in _around(tree, line, line) if isinstance(node, ast.Call)]
    return sorted(set(filter(None, (_dotted(call.func) for call in calls))))


def mpi_call_on(tree: ast.AST, line: int, values: dict[str, Any], rank: int) -> MpiCall | None:
    """`values` has whole numbers, "world" for MPI's COMM_WORLD, and "mpi" for any other object of MPI."""
    for call, method in _method_calls(tree, line):
        owner = values.get(_dotted(method.value) or "")
        is_a_request = method.attr.lower().startswith("wait") and isinstance(method.value, ast.Call)
        if owner in ("world", "mpi") and not method.attr.startswith("Get_"):
            peer = _peer_argument(call, method.attr) if owner == "world" else None
            number = _number(peer, values, rank) if peer else None
            return MpiCall(method.attr.lower(), number if number is not None and number >= 0 else None)
        if is_a_request and any(value in ("world", "mpi") for value in values.values()):
            return MpiCall("wait", None)
    return None


def _peer_argument(call: ast.Call, method: str) -> ast.expr | None:
    if method.lower() not in _PEERS:
        return None
    keyword, place = _PEERS[method.lower()]
    return next((given.value for given in call.keywords if given.arg == keyword), next(iter(call.args[place:]), None))


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _number(node: ast.AST, values: dict[str, Any], rank: int) -> int | None:
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = _number(node.left, values, rank), _number(node.right, values, rank)
        divides_by_zero = right == 0 and isinstance(node.op, (ast.Mod, ast.FloorDiv))
        return None if left is None or right is None or divides_by_zero else _ARITHMETIC[type(node.op)](left, right)
    member = node.func if isinstance(node, ast.Call) else node
    if isinstance(member, ast.Attribute) and values.get(_dotted(member.value) or "") == "world":
        return rank if member.attr in ("rank", "Get_rank") else None
    value = node.value if isinstance(node, ast.Constant) else values.get(_dotted(node) or "")
    return value if type(value) is int else None
