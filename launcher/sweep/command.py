"""`launcher sweep`. The work is imported on use, so that `--help` stays quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from launcher.sweep.runner import Runner


@click.command()
@click.argument("file", metavar="GRID.toml", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="The folder of its runs.  [default: runs/GRID]")
@click.option("--jobs", type=click.IntRange(1, 64), default=1, help="Runs at once.  [default: 1]")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="A setting for every cell.")
@click.option("--only", metavar="KEY=VALUE", multiple=True, help="Run only such cells; may be repeated.")
@click.option("--dry-run", is_flag=True, help="List the cells, and start nothing.")
def sweep(
    file: Path,
    out: Path | None,
    jobs: int,
    assignments: tuple[str, ...],
    only: tuple[str, ...],
    dry_run: bool,
) -> None:
    """Run a grid of settings and seeds.

    Given again, it skips the runs that finished and resumes the others.
    """
    from launcher.plan import request
    from launcher.sweep.runner import standing
    from launcher.sweep.sweep import Sweep

    planned = Sweep(file, out, request.gather(assignments=assignments), only)
    chosen, due = planned.chosen, planned.due
    for note in planned.notes:
        click.echo(f"note: {note}", err=True)
    for text in planned.warnings:
        click.echo(f"warning: {text}", err=True)
    if dry_run:
        for cell in chosen:
            click.echo(f"{standing(cell):<9}{cell.path}")
    click.echo(f"{len(chosen)} cells: {len(chosen) - len(due)} finished, {len(due)} to run")
    if dry_run:
        return
    with planned.runner(jobs) as runner:
        status = _run(runner, len(due))
    click.echo(f"see the results with: launcher report {planned.out}")
    sys.exit(status)


def _run(runner: Runner, cells: int) -> int:
    from launcher.cli.progress import on_interrupt
    from protocol.record.summary import EXIT_STATUS

    on_interrupt(runner.interrupt)
    runner.run()
    for cell, summary in runner.outcomes:
        if summary["state"] == "failed":
            click.echo(f"error: {cell.title}: {summary['error']}", err=True)
    states = {summary["state"] for _, summary in runner.outcomes}
    if "interrupted" in states or len(runner.outcomes) < cells:
        click.echo("interrupted; give the same command again to go on")
        return EXIT_STATUS["interrupted"]
    return EXIT_STATUS["failed" if "failed" in states else "finished"]
