"""Who waits for whom. A rank that waits is a victim, so the culprits are where the waits end.

An example, with ranks 0 to 3. Rank 0 waits in a receive from rank 1. Ranks 1 and 3 wait in an allreduce of the group
(1, 2, 3), which rank 2 has not joined. Rank 2 waits for nobody. So it is the culprit, although rank 0 never meets it.

Many ranks wait in one collective for many others. The collective is a node between them, so the graph stays linear.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from ...core.snapshot import Absence, Operation, RankState, Snapshot
from ...core.stacks import own_frame
from .calls import Call, Kind, call_of

# Some ranks can finish these before others have begun them.
_ENDS_UNEVENLY = re.compile(r"(?:broadcast|reduce|gather|scatter)(?:oop)?")
# Ranks may put different amounts into these.
_ANY_SIZES = re.compile(r"alltoall\w*|gather|scatter|barrier|allgather")
# A rank waits in a call once it has been there for this long.
_STILL_S = 2.0


class Pattern(Enum):
    ABSENT = auto()  # others wait for the culprits, which wait for nobody
    LEFT_BEHIND = auto()  # their peers have finished a collective that the culprits are still in
    DIFFERENT = auto()  # they are in another collective than their peers
    CIRCLE = auto()
    UNSEEN = auto()  # others wait for ranks of which nothing is known
    TOGETHER = auto()  # ranks wait, and none is missing
    NOBODY_WAITS = auto()


class Wait(Struct, frozen=True):
    """What one rank waits in."""

    words: str  # as in "all_reduce 1,204"
    call: Call | None = None
    operation: Operation | None = None

    @property
    def may_be_computing(self) -> bool:
        """It is inside its framework, and no unfinished operation shows that it waits there."""
        return self.call is not None and self.call.kind is Kind.FRAMEWORK and not self.operation


@dataclass(frozen=True)
class Blame:
    pattern: Pattern
    culprits: list[int] = field(default_factory=list)
    left_behind: list[int] = field(default_factory=list)  # those of the culprits that are so


class WaitGraph:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.states = {state.rank: state for state in snapshot.ranks if state.rank is not None}
        self.silent = {rank for ranks in snapshot.silent_hosts.values() for rank in ranks} - self.states.keys()
        named = [max(ranks, default=-1) for ranks in (*snapshot.groups.values(), self.states, self.silent)]
        named += [max(absence.ranks, default=-1) for absence in snapshot.absences]
        self.everyone = range(max(snapshot.world or 0, max(named) + 1))
        self.waits: dict[int, Wait] = {}
        self._edges: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._left_behind: set[int] = set()
        self._unplaced: set[int] = set()  # they wait, and nothing shows for whom
        self._sides: list[list[list[int]]] = []  # for each collective on which its members disagree
        self._calls = {rank: call_of(state) for rank, state in self.states.items()}
        for rank, state in self.states.items():
            if wait := self._wait_of(state, self._calls[rank]):
                self.waits[rank] = wait
        self._add_collectives()
        self._add_transfers()
        self._add_absences()
        self._add_other_calls()

    def blame(self) -> Blame:
        awaited = {node for targets in self._edges.values() for node in targets if isinstance(node, int)}
        ends = awaited - self.waits.keys()
        declared = {rank for absence in self._snapshot.absences for rank in absence.ranks}
        unseen = ends - self.states.keys() - self.silent - declared
        has_lost_packets = bool(self._snapshot.stuck_connections)
        left_behind = sorted(self._left_behind)
        if differing := {rank for absence in self._snapshot.absences if absence.differs for rank in absence.ranks}:
            return Blame(Pattern.DIFFERENT, sorted(differing))
        if absent := ends - unseen:
            return Blame(Pattern.ABSENT, sorted({*absent, *left_behind}), left_behind)
        if left_behind:
            return Blame(Pattern.LEFT_BEHIND, left_behind, left_behind)
        if self._sides:
            return Blame(Pattern.DIFFERENT, sorted({rank for sides in self._sides for rank in self._odd(sides)}))
        if not has_lost_packets and (circle := self._circle() or self._in_lone_transfers()):
            return self._of_a_circle(circle)
        if self._snapshot.absences and not declared:
            return Blame(Pattern.ABSENT)  # a library says that a rank is missing, and not which
        if unseen:
            return Blame(Pattern.UNSEEN, sorted(unseen))
        return Blame(Pattern.TOGETHER if self.waits else Pattern.NOBODY_WAITS)

    def _of_a_circle(self, circle: list[int]) -> Blame:
        """A wait that only a stack shows has an edge to each rank that it may be for. So its circle is too wide."""
        in_transfers = [rank for rank in circle if _is_in_a_transfer(self.waits[rank])]
        if any(rank in self._unplaced for rank in in_transfers):
            return Blame(Pattern.CIRCLE, in_transfers if len(in_transfers) > 1 else circle)
        if in_transfers or all(self.waits[rank].operation for rank in circle):
            return Blame(Pattern.CIRCLE, circle)
        return Blame(Pattern.DIFFERENT, self._odd(self._sides_by_call()))

    def _in_lone_transfers(self) -> list[int]:
        """All ranks, if all of them receive or all of them send. Then their peers do not matter."""
        names = [wait.call.name if wait.call else "" for wait in self.waits.values()]
        is_one_sided = any(all(word in name and "sendrecv" not in name for name in names) for word in ("send", "recv"))
        return sorted(self.waits) if is_one_sided and len(self.waits) == len(self.everyone) > 1 else []

    @property
    def is_inside_frameworks(self) -> bool:
        """Whether all that wait may as well be computing."""
        return all(wait.may_be_computing for wait in self.waits.values())

    def _wait_of(self, state: RankState, call: Call | None) -> Wait | None:
        """A rank's CPU can be anywhere while its GPU waits. Without a GPU, its stack must show that it waits."""
        process, operations = state.process, state.operations
        if process and process.state in ("stopped", "ended"):
            return None
        if call and process and process.still_s is not None and process.still_s < _STILL_S and not call.may_poll:
            call = None  # it makes one short call after another
        if operations and (call or not process or not process.frames or operations[0].is_on_gpu):
            is_in_a_transfer = call is not None and call.kind is Kind.TRANSFER
            fitting = [one for one in operations if one.is_on_gpu or (one.number is None) == is_in_a_transfer]
            operation = (fitting or operations)[0]
            return Wait(self._words(operation), call, operation)
        if call is None or (call.kind is Kind.FRAMEWORK and operations is not None and "horovod" not in state.uses):
            return None
        return Wait(call.name if call.peer is None else _transfer_words(call.name, call.peer), call)

    def _words(self, operation: Operation) -> str:
        if operation.number is None:
            peer = self._peer(operation)
            return operation.kind if peer is None else _transfer_words(operation.kind, peer)
        members = self._snapshot.groups.get(operation.group)
        is_a_subgroup = members is not None and len(members) < len(self.everyone)
        return f"{operation.kind} {operation.number:,}" + (f" of group {operation.group}" if is_a_subgroup else "")

    def _peer(self, operation: Operation) -> int | None:
        members = self._snapshot.groups.get(operation.group)
        if operation.peer is None or members is None or not 0 <= operation.peer < len(members):
            return None
        return members[operation.peer]

    def _add_collectives(self) -> None:
        open_in: dict[str, dict[int, list[Operation]]] = defaultdict(lambda: defaultdict(list))
        users: dict[str, set[int]] = defaultdict(set)
        for rank, state in self.states.items():
            for operation in state.operations or []:
                if operation.number is not None:
                    open_in[operation.group][rank].append(operation)
            for group in state.last_numbers:
                users[group].add(rank)
        for group, of_rank in open_in.items():
            # Gloo's dumps do not list a group's members. The first group has all ranks.
            guessed = self.everyone if group in ("", "0") else users[group] | of_rank.keys()
            self._add_group(group, self._snapshot.groups.get(group) or list(guessed), of_rank)

    def _add_group(self, group: str, members: list[int], of_rank: dict[int, list[Operation]]) -> None:
        for number in {operations[0].number or 0 for operations in of_rank.values()}:
            inside = {rank: one for rank, own in of_rank.items() for one in own if one.number == number}
            first = next(iter(inside.values()))
            outside = [rank for rank in members if rank not in inside]
            past = {rank for rank in outside if self._is_past(rank, group, number, of_rank.get(rank))}
            node = (group, number)
            self._edges[node].update(rank for rank in outside if rank not in past)
            self._edges[node].update(rank for rank, one in inside.items() if self._is_held_up(rank, one))
            for rank in inside.keys() & self.waits.keys():
                if of_rank[rank][0].number == number and not self._queues_behind_another(rank, inside[rank]):
                    self._edges[rank].add(node)
            if len(sides := _sides(inside)) > 1:
                for side in [side for side in sides if _has_kind(inside[side[0]], _ENDS_UNEVENLY)][:1]:
                    side += sorted(past)  # they can have finished no other kind
                self._sides.append(sides)
            elif past and not _has_kind(first, _ENDS_UNEVENLY) and not self._snapshot.stuck_connections:
                self._add_those_ahead(inside, past, of_rank)

    def _add_those_ahead(
        self, inside: dict[int, Operation], past: set[int], of_rank: dict[int, list[Operation]]
    ) -> None:
        """Many GPUs do not fail at once. So if only a few ranks are ahead, they may have made another collective."""
        first = next(iter(inside.values()))
        if len(inside) <= 2 * len(past):
            self._left_behind.update(rank for rank in inside if rank in self.waits and first.is_on_gpu)
        elif all(rank in of_rank and of_rank[rank][0].kind not in (first.kind, "collective") for rank in past):
            self._sides.append([list(inside), sorted(past)])

    def _is_past(self, rank: int, group: str, number: int, unfinished: list[Operation] | None) -> bool:
        if unfinished:
            return (unfinished[0].number or 0) > number
        return rank in self.states and self.states[rank].last_numbers.get(group, -1) >= number

    def _is_held_up(self, rank: int, operation: Operation) -> bool:
        """It has begun the collective, and yet does not take part."""
        process = self.states[rank].process
        return bool(process and process.state in ("stopped", "ended")) or self._queues_behind_another(rank, operation)

    def _queues_behind_another(self, rank: int, operation: Operation) -> bool:
        """Sends run beside collectives, so only an earlier collective counts."""
        collectives = (one for one in self.states[rank].operations or [] if one.number is not None)
        return operation.is_on_gpu and next(collectives).group != operation.group

    def _add_transfers(self) -> None:
        """A send and its receive that have both begun wait for neither rank."""
        begun: set[tuple[int, bool, int]] = set()
        for rank, state in self.states.items():
            for operation in state.operations or []:
                if (peer := self._peer(operation)) is not None:
                    begun.add((rank, "send" in operation.kind, peer))
            if (call := self._calls[rank]) and call.peer is not None and call.peer in self.everyone:
                begun.add((rank, "send" in call.name, call.peer))
        for rank, is_a_send, peer in begun:
            if rank in self.waits and ((peer, not is_a_send, rank) not in begun or peer not in self.waits):
                self._edges[rank].add(peer)

    def _add_absences(self) -> None:
        negotiations = [absence for absence in self._snapshot.absences if absence.is_negotiation and absence.ranks]
        for absence in self._snapshot.absences:
            self._edges[absence].update(absence.ranks)
        for absence in self._snapshot.absences:  # a log may show such a rank in a collective that it was late for
            for rank in absence.ranks if absence.is_certain and not absence.is_negotiation else ():
                if rank in self.waits and not self.states[rank].process and not self._edges.get(rank):
                    del self.waits[rank]
        for absence in negotiations:
            for rank in set(self.everyone) - absence.ranks:
                if rank in self.waits or rank not in self.states:
                    self.waits.setdefault(rank, Wait(absence.operation))
                    self._edges[rank].add(absence)
        # A rank that lacks every tensor waits in none, although it may be inside its framework.
        for rank in frozenset.intersection(*(one.ranks for one in negotiations)) if negotiations else ():
            call = self._calls.get(rank)
            if call and call.kind is Kind.FRAMEWORK and len(self.waits) == len(self.everyone):
                del self.waits[rank]

    def _add_other_calls(self) -> None:
        """Where only a stack shows the wait, it may be for any rank that is not in a call of the same kind."""
        unplaced = [rank for rank, wait in self.waits.items() if not wait.operation and rank not in self._edges]
        any_peer = [rank for rank, wait in self.waits.items() if _is_from_anyone(wait) and rank not in self._edges]
        idle = {rank for rank in self.everyone if rank not in self.waits}
        for rank in [*unplaced, *any_peer]:
            call = self.waits[rank].call
            if call and call.peer is not None:
                continue
            key = ("call", self._side_of(rank))
            if key not in self._edges:
                self._edges[key] = {*idle, *self._in_other_calls(rank)}
            self._edges[rank].add(key)
            self._unplaced.add(rank)

    def _in_other_calls(self, rank: int) -> Iterable[int]:
        side = self._side_of(rank)
        if not self._has_a_side(rank):
            return []
        return [other for other in self.waits if self._has_a_side(other) and self._side_of(other) != side]

    def _has_a_side(self, rank: int) -> bool:
        """Inside a framework, a rank may be in any collective. Under Horovod, its line still tells which tensors."""
        wait = self.waits[rank]
        if wait.call is None:
            return False
        return not wait.may_be_computing or "horovod" in self.states[rank].uses

    def _side_of(self, rank: int) -> Hashable:
        """Ranks with equal values can finish together. MPI matches calls by their kind, and Horovod by their names."""
        call = self.waits[rank].call
        if call is None:
            return self.waits[rank].words
        return call.name, own_frame(call.frames) if call.kind in (Kind.HOROVOD, Kind.FRAMEWORK) else None

    def _sides_by_call(self) -> list[list[int]]:
        sides: dict[Hashable, list[int]] = defaultdict(list)
        for rank in sorted(self.waits):
            lacking = frozenset(node for node in self._edges.get(rank, ()) if isinstance(node, Absence))
            sides[lacking or ("numbered" if self.waits[rank].operation else self._side_of(rank))].append(rank)
        return list(sides.values())

    def _odd(self, sides: list[list[int]]) -> list[int]:
        """All but the largest side. Of equally large ones, the one that does what the job usually does is right."""

        def weight(side: list[int]) -> tuple[int, int]:
            operation = self.waits[side[0]].operation if side[0] in self.waits else None
            return len(side), operation.repeats if operation else 0

        *others, usual = sorted(sides, key=weight)
        is_clear = bool(others) and weight(others[-1]) < weight(usual)
        return sorted(rank for side in (others if is_clear else sides) for rank in side)

    def _circle(self) -> list[int]:
        """The ranks that wait for each other, and for nobody else."""
        from scipy.sparse import coo_matrix
        from scipy.sparse.csgraph import connected_components

        pairs = [(node, target) for node, targets in self._edges.items() for target in targets]
        places = {node: place for place, node in enumerate(dict.fromkeys(node for pair in pairs for node in pair))}
        if not pairs:
            return []
        ends = [[places[pair[end]] for pair in pairs] for end in (0, 1)]
        matrix = coo_matrix(([1] * len(pairs), ends), shape=(len(places), len(places)))
        parts = connected_components(matrix, connection="strong")[1].tolist()
        waits_outside = {parts[start] for start, end in zip(*ends, strict=True) if parts[start] != parts[end]}
        ranks_of: dict[int, list[int]] = defaultdict(list)
        for node, place in places.items():
            if isinstance(node, int) and parts[place] not in waits_outside:
                ranks_of[parts[place]].append(node)
        return sorted(rank for ranks in ranks_of.values() if len(ranks) > 1 for rank in ranks)


def _transfer_words(kind: str, peer: int) -> str:
    return f"a send to rank {peer}" if "send" in kind else f"a receive from rank {peer}"


def _is_in_a_transfer(wait: Wait) -> bool:
    return wait.operation.number is None if wait.operation else bool(wait.call and wait.call.kind is Kind.TRANSFER)


def _is_from_anyone(wait: Wait) -> bool:
    return wait.operation is not None and wait.operation.number is None and wait.operation.peer is None


def _plain_kind(operation: Operation) -> str:
    """Dumps have "all_to_all", and logs "ALLTOALL"."""
    return operation.kind.lower().replace("_", "")


def _has_kind(operation: Operation, kinds: re.Pattern[str]) -> bool:
    return bool(kinds.fullmatch(_plain_kind(operation)))


def _sides(inside: dict[int, Operation]) -> list[list[int]]:
    """The ranks of one collective, by what they take it to be. A log can leave its kind or its size out."""
    named = {rank: one for rank, one in inside.items() if one.kind != "collective"}
    has_sizes = all(one.elements is not None and not _has_kind(one, _ANY_SIZES) for one in named.values())
    sides: dict[tuple[str, int | None], list[int]] = defaultdict(list)
    for rank, one in named.items():
        sides[_plain_kind(one), one.elements if has_sizes else None].append(rank)
    return list(sides.values())
