"""Simulated clusters. `doctor`'s own rounds measure a Fabric."""

import random
from dataclasses import dataclass, field

from timeline_analyzer.diagnosis.checks.links import Link, link_findings
from timeline_analyzer.payloads.doctor import rounds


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
