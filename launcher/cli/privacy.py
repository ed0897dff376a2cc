"""What a member is told of privacy: the budget before it joins, and `launcher disclose`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from protocol.errors import InputError

if TYPE_CHECKING:
    from protocol.config.spec import RunSpec

most_epsilon_option = click.option(
    "--epsilon", "most_epsilon", metavar="E|none", help="The largest privacy budget that you accept."
)


def agree_to_budget(spec: RunSpec, most: str | None, is_new: bool = True, invited: bool = False) -> None:
    """Show the run's budget, and raise if the member refuses it. A new member at a terminal is asked."""
    from protocol.privacy.terms import budget_lines

    lines, epsilon = budget_lines(spec, invited), spec.privacy.epsilon
    for line in lines:
        click.echo(line)
    if most is None:
        if lines and is_new and sys.stdin.isatty() and not click.confirm("join on these terms?"):
            raise InputError("you have refused the run's privacy terms; nothing was sent")
    elif most.lower() != "none":
        limit = click.FLOAT(most)
        if epsilon is None or not epsilon <= limit:
            has = "no privacy budget" if epsilon is None else f"a privacy budget of ε = {epsilon:g}"
            raise InputError(f"the run has {has}, and you accept at most {limit:g}; nothing was sent")


@click.command()
@click.argument("home", metavar="BUNDLE", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE.md", help="Write it to a new file.")
def disclose(home: Path, out: Path | None) -> None:
    """Say what leaves this site, to whom, and what has been spent."""
    from launcher.deploy import disclosure, outbox
    from launcher.deploy.hosts import Manifest
    from protocol.record.bundle import Bundle
    from protocol.record.folder import RunFolder

    if out and out.exists():
        raise InputError(f"{out} already exists; name another --out")
    run = RunFolder(home) if RunFolder(home).spec.exists() else Bundle.at(home)
    spec = run.read_spec()
    nodes = list(range(spec.members))
    if isinstance(run, Bundle) and (home / "machine.json").exists():
        nodes = list(Manifest.of(run).peers)
        outbox.fill(run, nodes)  # so that it is there to look at, even if `join` was killed
    text = disclosure.page(run, spec, nodes)
    if out:
        out.write_text(text, "utf-8")
    else:
        click.echo(text, nl=False)
