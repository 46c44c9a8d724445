"""The command line."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.cluster import driver, faults, many_runs, network, partitioners, speed
from benchmarks.cluster.bed import NODES, Bed
from benchmarks.processes import CORES, Failure
from benchmarks.tables import print_table

# Faults come last, since they end the nodes that the others have warmed.
PARTS = {
    "driver": driver.run,
    "locality": partitioners.locality,
    "breakdown": partitioners.breakdown,
    "speed": speed.run,
    "runs": many_runs.run,
    "network": network.run,
    "faults": faults.run,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--repeats",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="Runs of each contender. Each fault, and each size of `driver`, runs once.",
)
@click.option(
    "--scale",
    type=click.FloatRange(min=0.01),
    default=1.0,
    show_default=True,
    help="Multiplies the size of the inputs, except those of `driver`. The targets are set for 1.",
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=Path(tempfile.gettempdir(), "unskew-benchmarks"),
    show_default=True,
    help="Where inputs are kept and outputs are written.",
)
def main(parts: tuple[str, ...], repeats: int, scale: float, data: Path) -> None:
    """Run each part (default: all) on a private Ray cluster on loopback, and check the outputs.

    The status is 1 if an answer is wrong; a missed target is only reported.
    """
    print(
        f"{NODES} Ray nodes of one worker, on one machine with {CORES} cores; "
        f"repeats {repeats}, scale {scale:g}",
        flush=True,
    )
    rows = []
    with ExitStack() as cleanup:
        bed = Bed(data, repeats, scale, cleanup)
        for part in (part for part in PARTS if part in parts or not parts):
            started_s = time.monotonic()
            try:
                rows += [target.row() for target in PARTS[part](bed)]
            except Failure as failure:
                raise click.ClickException(f"{part}: {failure}") from None
            print(f"{part} took {time.monotonic() - started_s:.0f} s", file=sys.stderr)
    if rows:
        print_table("targets", ["", "", "target", "measured", ""], rows, text_columns=2)
    print("\nAll outputs agree.")


if __name__ == "__main__":
    main()
