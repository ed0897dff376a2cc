"""The options that the deployment commands share."""

import shlex
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)
out_option = click.option("--out", type=PATH, required=True, metavar="DIR", help="A new folder.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the planned run, and write nothing.")
bundle_argument = click.argument("home", metavar="BUNDLE", type=PATH)


def quorum_option(default: int | None) -> Any:
    shown = default or "the planned ones"
    text = f"Training begins once so many members are there.  [default: {shown}]"
    return click.option("--quorum", type=click.IntRange(1, 1000), metavar="N", default=default, help=text)


def typed(path: Path) -> str:
    """A path as the user would type it."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
