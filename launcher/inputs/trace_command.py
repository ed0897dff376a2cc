"""`launcher trace`. The readers are imported on use, so that `--help` stays quick."""

import json
from pathlib import Path
from typing import Literal

import click

from protocol.errors import InputError


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--nodes", type=int, required=True, help="Peers in the run.")
@click.option("--rounds", type=int, required=True, help="Rounds in the run.")
@click.option(
    "--seconds-per-round", type=float, help="Trace time for each round.  [default: fit the whole trace]"
)
@click.option(
    "--departures",
    type=click.Choice(["leave", "crash"], case_sensitive=False),
    default="leave",
    show_default=True,
    help="What a peer does when it goes for good.",
)
@click.option("--out", type=click.Path(path_type=Path), help="A new file to write.  [default: print]")
def trace(
    file: Path,
    nodes: int,
    rounds: int,
    seconds_per_round: float | None,
    departures: Literal["leave", "crash"],
    out: Path | None,
) -> None:
    """Turn an availability trace into a churn schedule.

    FILE has rows of milliseconds,add|remove,node or of node,start,end.
    """
    from launcher.inputs.files import blame
    from launcher.inputs.schedules import VERSION
    from launcher.inputs.traces import read_trace

    events = read_trace(file, nodes, rounds, seconds_per_round, departures).events
    lines = ",".join(f"\n  {json.dumps(event.model_dump(exclude_none=True))}" for event in events)
    text = f'{{"version": {VERSION}, "events": [{lines}\n]}}\n'
    if out is None:
        click.echo(text, nl=False)
        return
    with blame(out):
        try:
            with out.open("x", encoding="utf-8") as target:
                target.write(text)
        except FileExistsError:
            raise InputError("already exists: choose another --out") from None
    click.echo(f"Wrote {len(events)} events for {nodes} peers and {rounds} rounds to {out}", err=True)
