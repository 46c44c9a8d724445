"""Runs contenders in turn, and checks every output against a reference."""

import shutil
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.clicks import BotClicks, Clicks
from benchmarks.inputs import Input
from benchmarks.lineup import Contender
from benchmarks.outputs import Fingerprint
from benchmarks.processes import Failure, Measurement, measure

Source = Input | Clicks | BotClicks


@dataclass(frozen=True)
class Entry:
    """A contender on an input, and whose output it must agree with."""

    contender: Contender
    input: Source
    reference: Contender


@dataclass
class Trials:
    data: Path
    output: Path
    repeats: int
    scale: float
    peers: Sequence[str]
    failures: list[str] = field(default_factory=list)

    def run(
        self, job: str, entries: Sequence[Entry], *, rounds: int = 1, watch_memory: bool = False
    ) -> dict[Entry, list[Measurement]]:
        """The measurements of the entries that ran and were right. One failure stops no other.

        Entries take turns, so that a change in the machine's speed falls on all of them.
        """
        measurements: dict[Entry, list[Measurement]] = {entry: [] for entry in entries}
        answers: dict[tuple[Source, Fingerprint], Hashable] = {}
        for _ in range(self.repeats * rounds):
            # A reference goes first, so that its timed run also gives the answers.
            for entry in sorted(measurements, key=lambda entry: entry.contender != entry.reference):
                label = f"{job}, {entry.contender.name}, {entry.input}"
                fingerprints = {other.contender.fingerprint for other in entries}
                try:
                    measurement = self._run_and_check(entry, answers, fingerprints, watch_memory)
                except Failure as failure:
                    self.fail(label, failure)
                    del measurements[entry]
                else:
                    measurements[entry].append(measurement)
                    if rounds == 1:
                        print(f"{label}: {measurement.seconds:.2f} s", file=sys.stderr)
        return measurements

    def fail(self, label: str, failure: Failure) -> None:
        self.failures.append(label)
        print(f"{label}: FAILED: {failure}", file=sys.stderr)

    def command(self, contender: Contender, source: Source) -> list[str]:
        """Gets the files ready too, so that none of that is timed."""
        if self.output.is_dir():
            shutil.rmtree(self.output)
        self.output.unlink(missing_ok=True)
        return contender.command(source.prepare(self.data), self.output)

    def _run_and_check(
        self,
        entry: Entry,
        answers: dict[tuple[Source, Fingerprint], Hashable],
        fingerprints: set[Fingerprint],
        watch_memory: bool,
    ) -> Measurement:
        fingerprint = entry.contender.fingerprint
        command = self.command(entry.contender, entry.input)
        measurement = measure(command, watch_memory=watch_memory)
        answer = fingerprint(self.output)
        if (entry.input, fingerprint) not in answers:
            if entry.contender != entry.reference:
                try:
                    measure(self.command(entry.reference, entry.input))
                except Failure as failure:
                    raise Failure(f"its reference, {entry.reference.name}, {failure}") from None
            answers.update({(entry.input, each): each(self.output) for each in fingerprints})
        if answer != answers[entry.input, fingerprint]:
            raise Failure(f"its output differs from that of {entry.reference.name}")
        return measurement
