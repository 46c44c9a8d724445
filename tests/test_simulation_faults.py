"""The scheduler under crashes and late or repeated messages. `--seeds 5000` runs thousands.

A test's id holds its seed, so `--seeds 5000 -k "[1234]"` replays one.
"""

import random
from collections import Counter

from auditing import Audit

from unskew.simulation.cluster import Cluster
from unskew.simulation.model import MB, Faults, JobSpec, Model

FAULTS = Faults(crash=0.06, freeze=0.02, crawl=0.03, late_message=0.05, repeated_message=0.1)


def audited(seed, **faults):
    chance = random.Random(seed)
    shape = chance.randint(1, 4), chance.randint(1, 3), chance.randint(1, 2)
    model = Model(*shape, as_hadoop=chance.random() < 0.5, replicas=chance.randint(1, 2))
    jobs = []
    for _ in range(chance.randint(2, 9)):
        size = int(MB * 10 ** chance.uniform(0, 3.3))
        shuffle = int(size * chance.choice([0, 0.1, 1]))
        grain, backups = chance.choice([1 << 16, 50 * MB, 10_000 * MB]), chance.random() < 0.3
        effort = 10 ** chance.uniform(-0.7, 0.7)
        jobs.append(JobSpec(chance.uniform(0, 30), size, shuffle, size, effort, 0, grain, backups))
    policy = chance.choice(["fifo", "fair", "fcs", "fcs", "fcs"])
    audit = Audit(Cluster(jobs, model, policy, seed, **faults))
    audit.cluster.run()
    audit.check_end()
    return audit


def test_the_books_hold_after_every_event_and_every_job_ends(simulation_seed):
    assert audited(simulation_seed, faults=FAULTS).committed


def test_the_quick_batch_meets_every_kind_of_incident():
    counts = sum((audited(seed, faults=FAULTS).cluster.counts for seed in range(40)), Counter())
    for kind in "retries", "steals", "checkpoints", "preemptions", "pauses", "backups":
        assert counts[kind] >= 3, kind


def test_a_seed_replays():
    first, again, other = (audited(seed, faults=FAULTS).commands for seed in (7, 7, 8))
    assert first == again != other
