"""Simulated clusters. `doctor`'s own rounds measure a Fabric, and `hosts` judges a History."""

import random
from dataclasses import dataclass, field

from timeline_analyzer.diagnosis.checks.links import Link, link_findings
from timeline_analyzer.payloads.doctor import rounds
from timeline_analyzer.store.host_summary import HostSummary, Trouble


def name_of(number):
    return f"n{number:04}"


@dataclass
class Fabric:
    """A measurement has 4% of noise, and now and then other traffic halves it."""

    count: int
    gbit_s: object = lambda sender, receiver: 100  # by their numbers
    cards: object = lambda host: "15b3:101b"
    disturbed_share: float = 0.02
    seed: int = 0
    bad: set = field(default_factory=set)
    rounds: int = 0

    @classmethod
    def with_bad_hosts(cls, count, bad, seed):
        chosen = set(random.Random(seed).sample(range(count), bad))
        return cls(count, lambda *ends: 60 if chosen & set(ends) else 100, seed=seed, bad=set(map(name_of, chosen)))

    def findings(self, has_all_pairs=False):
        draw, links = random.Random(self.seed), []
        rates = rounds.Rates([self.cards(host) for host in range(self.count)])

        def measure(pairs, is_survey):
            assert len({host for pair in pairs for host in pair}) == 2 * len(pairs)
            self.rounds += 1
            for path in [*pairs, *(pair[::-1] for pair in pairs)]:
                gbit_s = self.gbit_s(*path) * draw.gauss(1, 0.04) / (1 + (draw.random() < self.disturbed_share))
                rates.add(path, gbit_s, is_survey)
                links.append(Link(*map(name_of, path), gbit_s, 2, [], is_survey))

        for pairs in rounds.survey(self.count, has_all_pairs):
            measure(pairs, is_survey=True)
        for pairs in rounds.follow_ups(rates):
            measure(pairs, is_survey=False)
        return list(link_findings(links, [], {name_of(host): self.cards(host) for host in range(self.count)}))


class History:
    """A simulated cluster's runs, as their summaries. It has bad hosts, and everything that looks like one.

    - A bad host spoils a share of its runs, some only from a later day. A slow link is not always placed.
    - Jobs have bugs: rank 0 is late, one rank dies, ranks die at random, the link is always too slow.
    - Small jobs prefer the first hosts, and some users always take the same hosts.
    - Any run can fail by chance, and a sound host can be named by mistake.
    """

    def __init__(self, seed, hosts=500, runs=10_000, jobs=300, bad=15):
        self._draw = draw = random.Random(seed)
        self._names = list(map(name_of, range(hosts)))
        kinds = ("link", "late", "compute", "hang", "death")
        self.bad = {
            name: (draw.choice(kinds), draw.uniform(0.15, 1), draw.choice([0, 0, draw.uniform(0, 0.9)]) * runs)
            for name in draw.sample(self._names, bad)
        }
        self._jobs = [self._job(number) for number in range(jobs)]
        weights = [draw.paretovariate(1.2) for _ in self._jobs]
        self.summaries = [
            self._run(number, job) for number, job in enumerate(draw.choices(self._jobs, weights, k=runs))
        ]

    def _job(self, number):
        draw = self._draw
        size = draw.choice([1, 2, 2, 4, 4, 8, 8, 16, 32, 64])
        bug = draw.choices([None, "rank 0", "one rank", "any rank", "link", "hang"], [55, 15, 8, 10, 8, 4])[0]
        own_hosts = self._hosts(size) if draw.random() < 0.2 else None
        return f"job{number}", size, bug, draw.uniform(0.2, 1), draw.randrange(size), own_hosts

    def _hosts(self, size):
        draw = self._draw
        first = draw.randrange(len(self._names) // 25 if size <= 2 and draw.random() < 0.5 else len(self._names))
        near = [self._names[(first + step) % len(self._names)] for step in range(size + size // 2)]
        return tuple(sorted(draw.sample(near, size)))

    def _run(self, number, job):
        name, size, bug, bug_share, place, own_hosts = job
        draw, hosts = self._draw, own_hosts or self._hosts(size)
        seen = []  # each with its kind, its basis, its host, and the chance that it is placed there
        if bug and draw.random() < bug_share:
            seen.append(
                {
                    "rank 0": ("late", "rank", hosts[0], 0.8),
                    "one rank": ("death", "rank", hosts[place], 0.9),
                    "any rank": ("death", "rank", draw.choice(hosts), 0.9),
                    "link": ("link", "host", None, 0),
                    "hang": ("hang", "rank", draw.choice(hosts), 0.6),
                }[bug]
            )
        for host in hosts:
            kind, share, since = self.bad.get(host, (None, 0, 0))
            if number >= since and draw.random() < share:
                seen.append((kind, "host" if kind in ("link", "compute") else "rank", host, 0.7))
        if draw.random() < 0.06:
            kind = draw.choice(["link", "late", "death", "hang"])
            seen.append((kind, "host" if kind == "link" else "rank", draw.choice(hosts), 0.6))
        troubles = [
            Trouble(kind, basis, (host,)) if draw.random() < placed else Trouble(kind, "among", hosts)
            for kind, basis, host, placed in seen
            if size > 1
        ]
        return run_on(hosts, *dict.fromkeys(troubles), job=name, number=number)


def run_on(hosts, *troubles, job="train", number=0):
    hosts = tuple(hosts)
    return HostSummary(id=str(number), time=number, job=job, hosts=hosts, shows_speed=len(hosts) > 1, troubles=troubles)
