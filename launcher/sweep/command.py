"""`launcher sweep`. The work is imported on use, so that `--help` stays quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from protocol.errors import InputError
from protocol.record.files import is_locked, take_lock

if TYPE_CHECKING:
    from launcher.sweep.cells import Cell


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
    from launcher.inputs.files import blame
    from launcher.sweep import cells as planning
    from launcher.sweep.manifest import SUFFIX, Manifest
    from launcher.sweep.runner import standing

    out = out or Path("runs", file.stem)
    if out.is_file() or (out / "run.json").exists():
        raise InputError(f"--out {out} is a file or a single run; name a folder for the sweep's runs")
    cells = planning.plan_cells(file, out, assignments)
    chosen = planning.choose(cells, only)
    for note in planning.notes(chosen):
        click.echo(f"note: {note}", err=True)
    due = [cell for cell in chosen if standing(cell) != "finished"]
    if dry_run:
        for cell in chosen:
            click.echo(f"{standing(cell):<9}{cell.path}")
    click.echo(f"{len(chosen)} cells: {len(chosen) - len(due)} finished, {len(due)} to run")
    if dry_run:
        return
    busy = InputError(f"another sweep is running in {out}; wait, or name another --out")
    if is_locked(out / ".lock"):
        raise busy
    planning.check_inputs(due)
    with blame(out):
        out.mkdir(parents=True, exist_ok=True)
    try:
        take_lock(out / ".lock", wait=False)
    except BlockingIOError:
        raise busy from None
    Manifest(cells=tuple(cell.entry for cell in cells)).write(out / f"{file.stem}{SUFFIX}")
    status = _run(due, jobs)
    click.echo(f"see the results with: launcher report {out}")
    sys.exit(status)


def _run(cells: "list[Cell]", jobs: int) -> int:
    from launcher.cli.progress import on_interrupt
    from launcher.sweep.runner import Runner
    from protocol.record.summary import EXIT_STATUS

    runner = Runner(cells, jobs)
    on_interrupt(runner.interrupt)
    runner.run()
    for cell, summary in runner.outcomes:
        if summary["state"] == "failed":
            click.echo(f"error: {cell.title}: {summary['error']}", err=True)
    states = {summary["state"] for _, summary in runner.outcomes}
    if "interrupted" in states or len(runner.outcomes) < len(cells):
        click.echo("interrupted; give the same command again to go on")
        return EXIT_STATUS["interrupted"]
    return EXIT_STATUS["failed" if "failed" in states else "finished"]
