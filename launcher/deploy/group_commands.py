"""The commands of a group's members. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Any

import click

from launcher.cli.options import announced, run_options
from launcher.cli.privacy import agree_to_budget, most_epsilon_option
from launcher.deploy.options import PATH, bundle_argument, dry_run_option, quorum_option, typed

bind_option = click.option("--bind", metavar="IP[:PORT]", help="Where it listens, behind a forwarded port.")


@click.command()
@run_options
@click.option("--name", required=True, help="What this member is called.")
@click.option("--listen", metavar="HOST:PORT", required=True, help="Where the others reach this machine.")
@bind_option
@quorum_option(2)
@click.option("--out", type=PATH, required=True, metavar="BUNDLE", help="A new folder.")
@dry_run_option
def found(
    name: str, listen: str, bind: str | None, quorum: int, out: Path, dry_run: bool, **choices: Any
) -> None:
    """Begin a group with this machine as its one founder."""
    from launcher.deploy import founding
    from launcher.plan import request

    plan = announced(founding.plan_for(request.gather(**choices), name, listen, bind, quorum), dry_run)
    founding.write(plan, out)
    own = "".join(f" --{role} FILE.py" for role in plan.spec.plugins)
    click.echo(f"start:  launcher join {typed(out)} --data SOURCE{own}")
    click.echo(f"invite: launcher invite {typed(out)} --name NAME --out FILE")


@click.command()
@bundle_argument
@click.option("--name", required=True, help="What the new member is called.")
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A new file.")
@click.option("--expires", metavar="TIME", default="7d", help="Such as 30m or 12h.  [default: 7d]")
@click.option("--rights", metavar="A,B|none", help="Of invite, remove and stop.  [default: your own]")
def invite(home: Path, name: str, out: Path, expires: str, rights: str | None) -> None:
    """Write an invitation, which is good for one new member."""
    from launcher.deploy import invitations
    from protocol.record.bundle import Bundle

    given = None if rights is None else [each for each in rights.replace(",", " ").split() if each != "none"]
    made = invitations.invite(Bundle.at(home), name, out, expires, given)
    click.echo(
        f"wrote {out}; whoever has it can join as {made.name}, once, until {invitations.date_of(made)}"
    )
    click.echo(f"its rights: {', '.join(made.rights) or 'none'}")
    click.echo(f"one of these must be running then: {', '.join(door.name for door in made.doors)}")
    click.echo("send it privately. There: launcher join FILE --out BUNDLE --data SOURCE [--listen HOST:PORT]")


@click.command()
@click.argument("source", metavar="BUNDLE|INVITATION", type=PATH)
@click.option("--out", type=PATH, metavar="BUNDLE", help="With an invitation: a new folder.")
@click.option(
    "--data", metavar="SOURCE|none", multiple=True, help="Your own data; once for each of your peers."
)
@click.option(
    "--listen", metavar="HOST:PORT|none", help="Where others reach you. A newcomer else only dials out."
)
@bind_option
@click.option("--test", metavar="SOURCE", help="Your copy of the common test set.")
@click.option("--model", metavar="FILE.py", help="The model's code, where the run has its own.")
@click.option("--method", metavar="FILE.py", help="The method's code, likewise.")
@click.option("--task", metavar="FILE.py", help="The task's code, likewise.")
@click.option("--codec", metavar="FILE.py", help="The codec's code, likewise.")
@click.option("--device", metavar="auto|cpu|cuda[:LIST]", help="Where this machine's peers compute.")
@click.option("--yes", "-y", is_flag=True, help="Agree to the run's terms without being asked.")
@click.option("--dry-run", is_flag=True, help="Show an invitation's terms, and do nothing.")
@most_epsilon_option
def join(
    source: Path, out: Path | None, yes: bool, dry_run: bool, most_epsilon: str | None, **own: Any
) -> None:
    """Join a group by invitation, or run a bundle's peers from where they were.

    Ctrl-C takes out only this machine, and the same command brings it back.
    """
    from launcher.deploy import invitations, joining
    from launcher.deploy.choices import Choices

    def confirm() -> None:
        if not yes and sys.stdin and sys.stdin.isatty():
            click.confirm("join on these terms?", abort=True)

    choices = Choices.given(**own)
    if dry_run:
        click.echo("\n".join(invitations.agreement(invitations.read_invitation(source), choices)))
        return
    bundle, choices = invitations.bundle_for(source, out, choices, click.echo, confirm)
    if most_epsilon or source.is_dir():  # an invitation's terms have shown the budget
        agree_to_budget(
            bundle.read_spec(),
            most_epsilon,
            is_new=not (yes or any(bundle.path.glob("peers/*/events.jsonl"))),
        )
    status = joining.join(bundle, choices, click.echo).status
    ending = {0: "done", 130: "stopped; the same command goes on"}.get(status, "failed")
    click.echo(f"{ending}; this machine's logs are in {bundle.path}")
    sys.exit(status)


@click.command()
@bundle_argument
@click.option("--forget", is_flag=True, help="Have every member drop your set and statistics.")
def leave(home: Path, forget: bool) -> None:
    """Hand over this member's last set, and leave its group for good."""
    from launcher.deploy import membership
    from protocol.record.bundle import Bundle

    membership.leave(Bundle.at(home), forget, click.echo)


@click.command()
@bundle_argument
@click.argument("name")
@click.option("--forget", is_flag=True, help="Have every member drop its set and statistics.")
def remove(home: Path, name: str, forget: bool) -> None:
    """Shut a member out of the group."""
    from launcher.deploy import membership
    from protocol.record.bundle import Bundle

    membership.remove(Bundle.at(home), name, forget, click.echo)


COMMANDS: list[click.Command] = [found, invite, join, leave, remove]
