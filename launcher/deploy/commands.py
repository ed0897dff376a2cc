"""The deployment commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from launcher.cli.options import announced, run_options
from launcher.cli.privacy import disclose
from launcher.deploy.options import PATH, bundle_argument, dry_run_option, out_option, quorum_option, typed

if TYPE_CHECKING:
    from launcher.plan.planning import Plan

POSITIVE = click.IntRange(1, 100_000)


def _plan(choices: dict[str, Any]) -> Plan:
    from launcher.plan import request
    from launcher.plan.planning import plan

    return plan(request.gather(**choices), apart=True)


@click.command()
@run_options
@out_option
@dry_run_option
@click.option("--image", help="An image built from docker/Dockerfile.  [default: remnant, never pulled]")
@click.option("--gpus", metavar="all|N|device=LIST", help="Reserve these GPUs, and compute on them.")
@click.option("--user", metavar="UID:GID", help="Who runs in the containers.  [default: you; never root]")
def compose(
    out: Path, dry_run: bool, image: str | None, gpus: str | None, user: str | None, **choices: Any
) -> None:
    """Write a Docker Compose project with one container a peer."""
    from launcher.deploy.compose import build_command, in_containers, write

    plan = announced(in_containers(_plan(choices), gpus), dry_run)
    bundle = write(plan, out, image, gpus, user)
    if not image:
        click.echo(f"build once, in Remnant's checkout: {build_command(plan.spec)}")
    click.echo(f"start: docker compose -f {typed(out / 'compose.yaml')} up")
    click.echo(f"watch: launcher status {typed(bundle.path)}")


@click.command()
@run_options
@out_option
@dry_run_option
@click.option("--machines", type=POSITIVE, default=1, help="How many of Slurm's nodes.  [default: 1]")
@click.option("--cpus", type=POSITIVE, help="On each node.  [default: one a peer, up to this machine's]")
@click.option("--gpus", type=POSITIVE, help="On each node.  [default: one with --device cuda, else none]")
def slurm(
    out: Path, dry_run: bool, machines: int, cpus: int | None, gpus: int | None, **choices: Any
) -> None:
    """Write a Slurm batch script that spreads the peers over its nodes."""
    from launcher.deploy.slurm import write
    from launcher.deploy.stage import on_gpus

    script = write(announced(on_gpus(_plan(choices), gpus), dry_run), out, machines, cpus, gpus)
    click.echo(f"start: sbatch {typed(script)}")
    click.echo(f"watch: launcher status {typed(out / 'run')}")


@click.command()
@run_options
@out_option
@dry_run_option
@click.option("--hosts", "file", type=PATH, required=True, metavar="FILE", help="A list, table or ip.json.")
@click.option("--private", is_flag=True, help="Members make their own keys, and bring their own data.")
@quorum_option(None)
def hosts(out: Path, dry_run: bool, file: Path, private: bool, quorum: int | None, **choices: Any) -> None:
    """Write a bundle for each machine of a hosts file."""
    from launcher.deploy.hosts import plan_for, write
    from launcher.deploy.hosts_file import read_hosts
    from launcher.plan import request

    machines = read_hosts(file)
    plan = announced(plan_for(request.gather(**choices), machines, private, quorum), dry_run)
    for home, seats in write(plan, machines, out, private).items():
        places = {
            node: "dials out" if node in plan.spec.dial_out else f"at {at}" for node, at in seats.items()
        }
        peers = ", ".join(f"{plan.spec.name(node)} {place}" for node, place in places.items())
        click.echo(f"{home}: {peers}")
    click.echo("copy each bundle to its machine, and there, in any order:")
    if private:
        click.echo("  launcher keys BUNDLE, and trade the files in BUNDLE/public-keys")
    own = [" --data FOLDER" if plan.spec.task == "images" else " --data SOURCE"]
    own += [f" --{role} FILE.py" for role in plan.spec.plugins]
    click.echo("  launcher join BUNDLE" + "".join(own) * private)
    click.echo(f"bring each BUNDLE/outbox back, then: launcher collect {typed(out)} FOLDER...")


@click.command()
@click.argument("dataset", metavar="TABLE", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=PATH, required=True, metavar="FILE.json", help="A new file.")
@click.option("--label", metavar="COLUMN", help="The column that holds the labels.")
@click.option("--text", metavar="COLUMN", help="The column that holds the text to learn from.")
@click.option("--classes", metavar="A,B", help="Keep only these classes.")
@click.option(
    "--epsilon", metavar="E|none", help="The run's privacy budget, of which it spends a part.  [default: 8]"
)
@click.option(
    "--set", "assignments", metavar="data.KEY=VALUE", multiple=True, help="The run's other data settings."
)
def summarize(out: Path, **choices: Any) -> None:
    """Write your table's summary, for whoever plans a private run."""
    from launcher.deploy import summaries
    from launcher.plan import request

    for text in summaries.write(request.gather(**choices), out):
        click.echo(f"warning: {text}", err=True)
    click.echo(f"read it, and send it to whoever plans the run: {out}")


@click.command()
@bundle_argument
def keys(home: Path) -> None:
    """Make your own keys in a private bundle."""
    from launcher.deploy.joining import make_keys
    from protocol.record.bundle import Bundle

    bundle = Bundle.at(home)
    for path in make_keys(bundle):
        click.echo(f"send to every other member: {path}  ({path.read_text().strip()})")
    click.echo(f"put the files that they send you in {bundle.keys}")


@click.command()
@click.argument("home", metavar="DIR", type=PATH)
@click.argument("sources", metavar="[FOLDER]...", type=PATH, nargs=-1)
def collect(home: Path, sources: tuple[Path, ...]) -> None:
    """Put the machines' log folders together in DIR/run, and score the run."""
    from launcher.cli.summary_table import print_summary
    from launcher.deploy import collecting
    from protocol.record.bundle import Bundle
    from protocol.record.summary import EXIT_STATUS

    run = collecting.collect(Bundle.at(home), sources)
    summary = run.summary()
    print_summary(summary)
    click.echo(f"{'run folder':<27}{run.folder.path}")
    if silent := [run.spec.name(node) for node, history in run.histories.items() if not history.lives]:
        click.echo(f"note: no log came from {', '.join(silent)}", err=True)
    if summary["error"]:
        click.echo(f"error: {summary['error']}", err=True)
    sys.exit(EXIT_STATUS[summary["state"]])


COMMANDS: list[click.Command] = [compose, slurm, hosts, summarize, keys, disclose, collect]
