"""The model that turns bytes into time, and the faults that may be added to it.

A job has a map task for each split, whose data lies on `replicas` nodes. Transfers into a node
share its link equally, and add to their tasks' times. Senders, disks and switches never limit. The
model has no skewed keys.

Under Hadoop's conditions, maps and reduces have separate slots, and reduce tasks fetch while the
maps end. Under the engine's, they share the slots, reduce tasks start after the maps, and there are
steals and checkpoints.
"""

import math
from typing import NamedTuple

MB = 1 << 20


class JobProfile(NamedTuple):
    """When a job arrives, and the bytes that it reads, shuffles and writes."""

    submitted_s: float
    input: int
    shuffle: int
    output: int
    # How much longer than the model's rates say its functions take. The scheduler is not told.
    effort: float = 1.0
    group: int = 0  # of jobs of about its size
    # A task can be cut only at multiples of this, so a large one stands for an indivisible key.
    grain: int = 1 << 16
    backups: bool = False

    def placement_seed(self, seed: int) -> str:
        """Seeds where its input lies. Any change to this text changes the published figures."""
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{seed} JobSpec({fields})"


class Model(NamedTuple):
    """A cluster's shape and speeds."""

    nodes: int = 20
    map_slots: int = 4
    reduce_slots: int = 2
    # Separate slots, slow start, and no steals or checkpoints; or else the engine's defaults.
    as_hadoop: bool = True
    split_size: int = 128 * MB
    replicas: int = 3
    # Bytes a second: for one worker, and into one node.
    map_rate: float = 32 * MB
    reduce_rate: float = 16 * MB
    write_rate: float = 128 * MB
    link_rate: float = 125e6
    # Each attempt's speed is drawn within this share of the usual one.
    jitter: float = 0.1
    start_s: float = 0.05
    message_s: float = 0.005
    heartbeat_s: float = 0.5
    link_slowness: tuple[float, ...] = ()  # a factor for each of the first nodes
    # Under the engine's conditions: each worker gets a span with a home, and fetches it first.
    assigns_homes: bool = False
    # Whether the scheduler, and the choice of homes, know each link's true rate.
    schedules_by_links: bool = False
    assigns_by_links: bool = False

    def link_rate_of(self, node: int) -> float:
        return self.link_rate / (self.link_slowness[node] if node < len(self.link_slowness) else 1)

    def first_workers(self) -> list[range]:
        """The workers of each initial node. They are numbered across the nodes in turn."""
        workers = (self.map_slots + self.reduce_slots) * self.nodes
        return [range(node, workers, self.nodes) for node in range(self.nodes)]

    def maps_of(self, job: JobProfile) -> int:
        size = job.input if job.shuffle else max(job.input, job.output)
        return max(1, min(job.input, math.ceil(size / self.split_size)))

    def reduces_of(self, job: JobProfile) -> int:
        """One for each split's worth of data, up to a single wave, as Hadoop's manual advises."""
        wave = max(1, int(0.95 * self.reduce_slots * self.nodes))
        return min(job.shuffle, wave, math.ceil(max(job.shuffle, job.output) / self.split_size))

    def tasks_of(self, job: JobProfile) -> int:
        return self.maps_of(job) + self.reduces_of(job)

    def map_work_s(self, job: JobProfile) -> float:
        written = 0 if job.shuffle else job.output
        return job.effort * job.input / self.map_rate + written / self.write_rate

    def reduce_work_s(self, job: JobProfile) -> float:
        written = job.output if job.shuffle else 0
        return job.effort * job.shuffle / self.reduce_rate + written / self.write_rate


class Faults(NamedTuple):
    """The chance of each for an attempt, or for a message; and how many nodes come and go."""

    crash: float = 0
    freeze: float = 0
    crawl: float = 0
    late_message: float = 0
    repeated_message: float = 0
    lost_nodes: int = 0  # each is replaced, sooner or later
    new_nodes: int = 0
