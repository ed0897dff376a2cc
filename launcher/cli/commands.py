"""The `launcher` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from launcher.cli.options import planned, run_options
from launcher.cli.trained import export, predict
from launcher.deploy.commands import COMMANDS as DEPLOYMENT_COMMANDS
from launcher.deploy.group_commands import COMMANDS as GROUP_COMMANDS
from launcher.inputs.trace_command import trace
from launcher.report.command import report, watch
from launcher.sweep.command import sweep
from protocol.errors import InputError, exit_status

if TYPE_CHECKING:
    from launcher.runs.supervisor import Job

LAUNCHED = time.time()
run_argument = click.argument("path", metavar="RUN", type=click.Path(path_type=Path))
detach_option = click.option("--detach", is_flag=True, help="Return once the peers have started.")


class _Launcher(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(exit_status(error))
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(
    cls=_Launcher, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="remnant")
def main() -> None:
    """Remnant: peer-to-peer learning that keeps what departed members knew.

    Exit status: 0 finished, 1 failed, 2 bad input, 130 interrupted and resumable.
    """


@main.command()
@run_options
@click.option(
    "--out", type=click.Path(path_type=Path), help="The run's folder.  [default: a new one in runs/]"
)
@click.option("--dry-run", is_flag=True, help="Print run.json, and start nothing.")
@detach_option
def start(out: Path | None, dry_run: bool, detach: bool, **choices: Any) -> None:
    """Start peers on this machine, and print their result."""
    from launcher.runs.supervisor import Job

    plan = planned(choices, dry_run)
    _follow(Job.start(plan, out, LAUNCHED), detach, shown=plan.spec.warnings)


@main.command()
@run_argument
@click.option(
    "--rounds", type=int, help="Extend the run to this many rounds in all, even if it has finished."
)
@detach_option
def resume(path: Path, rounds: int | None, detach: bool) -> None:
    """Go on with a run that was stopped or killed, or give one more rounds."""
    from launcher.cli.summary_table import print_summary
    from launcher.runs.reading import Run
    from launcher.runs.supervisor import Job

    run = Run(path)
    if run.is_complete and rounds in (None, run.spec.train.rounds):
        click.echo(f"{path} has already finished")
        print_summary(run.summary())
    else:
        _follow(Job.resume(run, LAUNCHED, rounds), detach)


def _follow(job: Job, detach: bool, shown: tuple[tuple[str, str], ...] = ()) -> None:
    """`shown` are the warnings that were printed before the start."""
    from launcher.cli.progress import Progress, on_interrupt
    from launcher.cli.summary_table import print_summary
    from launcher.runs.reading import Run
    from protocol.record.summary import EXIT_STATUS

    on_interrupt(job.interrupt)
    path = job.run.folder.path
    with Progress() as progress:
        summary = job.follow(progress, until_started=detach)
    if summary["state"] == "running":
        click.echo(f"running in {path}; see `launcher status {path}`")
        return
    unseen = [each for each in summary["warnings"] if (each["kind"], each["text"]) not in shown]
    print_summary(summary | {"warnings": unseen})
    click.echo(f"{'run folder':<27}{path}")
    if advice := Run(path).how_to_go_on:
        click.echo(advice)
    if summary["error"]:
        click.echo(f"error: {summary['error']}", err=True)
    sys.exit(EXIT_STATUS[summary["state"]])


@main.command()
@run_argument
@click.option("--json", "as_json", is_flag=True, help="Print it in the form of summary.json.")
def status(path: Path, as_json: bool) -> None:
    """Show how far a run and each of its peers are."""
    from launcher.runs.reading import Run

    run = Run(path)
    summary = run.summary()
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    from launcher.cli.progress import Snapshot
    from launcher.cli.summary_table import print_summary

    print_summary(summary, every_peer=True)
    if run.running:
        click.echo(Snapshot.of(run))
    if summary["error"]:
        click.echo(f"error: {summary['error']}")
    if advice := run.how_to_go_on:
        click.echo(advice)


@main.command()
@run_argument
@click.option("--peer", "peers", metavar="ID|NAME", multiple=True, help="Only this peer; may be repeated.")
@click.option("--event", "kinds", metavar="NAME", multiple=True, help="Only this event; may be repeated.")
@click.option("--round", "rounds", metavar="R|A-B", help="Only this round, or these.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, with every field.")
def logs(
    path: Path,
    peers: tuple[str, ...],
    kinds: tuple[str, ...],
    rounds: str | None,
    follow: bool,
    as_json: bool,
) -> None:
    """Print the peers' events in order of time."""
    from launcher.runs import logs
    from launcher.runs.reading import Run
    from protocol.record.events import Member, as_dict
    from protocol.record.roster import with_names

    run = Run(path)
    folder, spec, members = run.folder, run.spec, [logs.member(run, peer) for peer in peers]
    within = logs.round_range(rounds) if rounds else None
    for node, event in logs.events(folder, spec, members, [kind.lower() for kind in kinds], within, follow):
        if isinstance(event, Member) and follow:
            spec = with_names(spec, {event.member: event.name})
        print(
            json.dumps({"peer": node, **as_dict(event)}) if as_json else logs.describe(spec, node, event),
            flush=follow,
        )


@main.command()
@run_argument
def stop(path: Path) -> None:
    """Stop a run at a common round, so that it can be resumed."""
    from launcher.deploy import membership
    from launcher.runs.reading import Run

    run = Run(path)
    was_running = run.running
    membership.stop(run)
    state = run.summary()["state"]
    click.echo(f"{path}: {state}" if was_running else f"{path} was not running: {state}")
    if advice := run.how_to_go_on:
        click.echo(advice)


main.add_command(export)
main.add_command(predict)
main.add_command(report)
main.add_command(sweep)
main.add_command(trace)
main.add_command(watch)
for command in (*DEPLOYMENT_COMMANDS, *GROUP_COMMANDS):
    main.add_command(command)
