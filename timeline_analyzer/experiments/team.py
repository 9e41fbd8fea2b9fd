"""One tuning with a command on each host, as on Kubernetes. They share its folder.

One command leads: it chooses each run, and writes an order. All then start their own torchrun into that run's folder.
"""

from __future__ import annotations

import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from ..core.errors import InputError
from ..core.settings import Settings
from ..core.units import counted
from ..jobs.planning.plan import Ended, RecordOptions, plan_run
from ..jobs.process.runner import run_job
from ..jobs.remote.survey import Checks, with_link_probe
from ..launchers.launch import Launch
from ..launchers.pytorch.torchrun import Torchrun
from ..store.run import claim_folder
from ..store.run_parts import claim_part, read_whole_run
from ..store.team import Member, Order, read_members, read_order, remove_member, write_member, write_order

_BEAT_S, _POLL_S = 1.0, 0.2
# A command whose file has not changed for this long is gone. A file server can hide a change for a minute.
_GONE_S = 120.0
# One that has removed its file is gone after this long.
_LEFT_S = 10.0
# A scheduler can take long to start all pods.
_GATHERING_S = 1800.0


@dataclass(frozen=True)
class Job:
    launch: Launch
    settings: Settings  # `launch` has them already; other hosts add them to their own command
    folder: Path
    record_options: RecordOptions
    timeout_s: float | None
    is_probe: bool = False  # it measures the links, in place of the job's program
    checks: Checks = field(default_factory=Checks)

    def run_in(self, own_folder: Path) -> Ended:
        launch = with_link_probe(self.launch, self.checks) if self.is_probe else self.launch
        plan, _ = plan_run(launch, own_folder, self.record_options)
        return run_job(replace(plan, timeout_s=self.timeout_s, attached=False))


class Alone:
    """One command starts all ranks."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    def run(self, job: Job) -> Ended:
        return job.run_in(claim_folder(job.folder))


class Team(Alone):
    def __init__(self, launch: Launch, folder: Path, say: Callable[[str], None]) -> None:
        super().__init__(launch)
        self._folder, self._say, self._size = folder, say, launch.host_count or 0
        node_rank = launch.node_rank if isinstance(launch, Torchrun) else None
        self._me = Member(name=secrets.token_hex(8), host=socket.gethostname(), node_rank=node_rank)
        self._seen: dict[str, tuple[Member, float | None]] = {}  # each with the time of its last change
        self._members: list[Member] = []
        self._orders, self._lock = 0, threading.Lock()
        self.exit_code = 2  # that the leader gives to the others

    @property
    def is_leader(self) -> bool:
        return self._members[0].name == self._me.name

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        """Meanwhile this command is a member, and all others have come."""
        self._beat()
        ended = threading.Event()
        heart = threading.Thread(target=self._keep_beating, args=(ended,), daemon=True)
        heart.start()
        try:
            self._gather()
            yield
        finally:
            ended.set()
            heart.join()
            if self._members and self.is_leader:
                with contextlib.suppress(OSError):
                    write_order(self._folder, replace(self._next_order(), exit_code=self.exit_code))
            remove_member(self._folder, self._me)

    def run(self, job: Job) -> Ended:
        """It returns when all hosts have filed their parts. A failure of any part is the run's."""
        own_folder = claim_part(job.folder, self._size)
        order = replace(
            self._next_order(),
            folder=str(job.folder.relative_to(self._folder)),
            settings=job.settings,
            record_options=asdict(job.record_options),
            timeout_s=job.timeout_s,
            is_probe=job.is_probe,
        )
        write_order(self._folder, order)
        ended = job.run_in(own_folder)
        while not ended.signal and any(self._latest(other).done < order.number for other in self._members[1:]):
            time.sleep(_POLL_S)
        return ended if ended.signal else replace(ended, record=read_whole_run(job.folder))

    def follow(self) -> int:
        """Carries out the leader's orders, and returns the exit code."""
        leader = self._members[0]
        self._say(f"{leader.host} leads this tuning, and prints its report")
        while True:
            order = read_order(self._folder)
            if not order or self._me.name not in order.members or order.number <= self._me.done:
                self._latest(leader, or_order_after=self._me.done)
                time.sleep(_POLL_S)
            elif order.folder is None:
                return order.exit_code
            elif signal := self._carry_out(order, order.folder):
                return 128 + signal

    def _carry_out(self, order: Order, name: str) -> int | None:
        launch = self.launch.with_settings(order.settings) if order.settings else self.launch
        self._say(f"running {name}")
        options = msgspec.convert(order.record_options, RecordOptions)
        job = Job(launch, order.settings, self._folder / name, options, order.timeout_s, order.is_probe)
        ended = job.run_in(claim_part(job.folder, self._size, is_ordered=True))
        if not ended.signal:
            self._beat(done=order.number)
        return ended.signal

    def _next_order(self) -> Order:
        self._orders += 1
        return Order(number=self._orders, leader=self._me.name, members=[member.name for member in self._members])

    def _beat(self, done: int | None = None) -> None:
        with self._lock:
            self._me = replace(self._me, beats=self._me.beats + 1, done=done or self._me.done)
            write_member(self._folder, self._me)

    def _keep_beating(self, ended: threading.Event) -> None:
        while not ended.wait(_BEAT_S):
            with contextlib.suppress(OSError):
                self._beat()

    def _living(self) -> list[Member]:
        """The hosts' clocks may differ, so only a change shows that a file is no leftover."""
        now, members = time.monotonic(), read_members(self._folder)
        for member in members:
            known, changed = self._seen.get(member.name, (member, None))
            self._seen[member.name] = member, changed if known == member else now
        return [one for one in members if (changed := self._seen[one.name][1]) and now - changed < _GONE_S]

    def _gather(self) -> None:
        self._say(f"waiting for the commands of all {self._size} hosts, which must share {self._folder}")
        deadline = time.monotonic() + _GATHERING_S
        while len(living := self._living()) < self._size:
            order = read_order(self._folder)
            if order and self._me.name in order.members:  # the leader has seen all, and may have ended already
                unseen = Member(name=order.leader, host="another host", node_rank=0)
                leader = self._seen.get(order.leader, (unseen, None))[0]
                self._seen[order.leader], self._members = (leader, time.monotonic()), [leader, self._me]
                return
            if time.monotonic() > deadline:
                raise InputError(
                    f"only {counted(len(living), 'host')} of {self._size} came to {self._folder}: start the same "
                    "`hvd-timeline tune` on each host, with an --out on a disk that they share"
                )
            time.sleep(_POLL_S)
        if len(living) > self._size:
            raise InputError(f"another tuning is running in {self._folder}: wait for it, or use another --out")
        self._members = sorted(living, key=lambda member: (member.node_rank or 0, member.host, member.name))

    def _latest(self, member: Member, or_order_after: int | None = None) -> Member:
        """Raises InputError if it is gone, unless it has left a later order."""
        if living := next((other for other in self._living() if other.name == member.name), None):
            return living
        last_seen, changed = self._seen[member.name]
        order = read_order(self._folder) if or_order_after is not None else None
        has_left_word = order and order.leader == member.name and order.number > (or_order_after or 0)
        if has_left_word or time.monotonic() - (changed or 0) < _LEFT_S:
            return last_seen
        raise InputError(f"the command on {member.host} has ended: repeat the command on all hosts to resume")
