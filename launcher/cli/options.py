"""The options that describe a run, shared by `start` and the deployment commands."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from protocol.config.names import DATASETS, GRAPHS, MODELS
from protocol.config.presets import PRESETS, TASK_PRESETS

if TYPE_CHECKING:
    from launcher.plan.planning import Plan


_TOPOLOGIES = f"{', '.join(GRAPHS)}, or a file."
_OPTIONS = [
    click.argument("config", required=False, type=click.Path(path_type=Path)),
    click.option("--nodes", type=int, help="How many peers.  [default: 16]"),
    click.option("--degree", type=int, help="Neighbours of a peer, or their mean.  [default: 3]"),
    click.option("--topology", metavar="KIND|FILE", help=_TOPOLOGIES),
    click.option("--churn", metavar="FILE", help="A schedule, or an availability trace."),
    click.option(
        "--method", metavar="NAME", help=f"{', '.join(PRESETS)}, or FILE.py:CLASS.  [default: relay]"
    ),
    click.option(
        "--task", metavar="NAME", help=f"{', '.join(TASK_PRESETS)}, or FILE.py:CLASS.  [default: by the data]"
    ),
    click.option(
        "--from",
        "from_run",
        metavar="RUN",
        help="Begin with this run's model, and keep what its absent members knew.",
    ),
    click.option(
        "--dataset",
        metavar="SOURCE",
        help=f"{', '.join(DATASETS)}, a path, or FILE.py:FUNCTION.  [default: digits]",
    ),
    click.option("--label", metavar="COLUMN", help="The column of a table that holds the labels."),
    click.option("--text", metavar="COLUMN", help="The column of a table that holds the text to learn from."),
    click.option("--classes", metavar="A,B", help="Keep only these classes."),
    click.option(
        "--model",
        metavar="NAME",
        help=f"{', '.join(MODELS)}, FILE.py:FUNCTION, or OWNER/NAME on Hugging Face.  [default: lenet]",
    ),
    click.option(
        "--pretrained",
        metavar="[SOURCE]",
        is_flag=False,
        flag_value="default",
        help="Start from ImageNet weights, a Hugging Face id, or a file.",
    ),
    click.option(
        "--partition",
        metavar="RULE|FILE",
        help="dirichlet:A, iid, shards:K, unbalanced, column:NAME, groups, or a file.  "
        "[default: dirichlet:0.01]",
    ),
    click.option("--rounds", type=int, help="The run's length in rounds."),
    click.option("--epochs", type=int, help="The run's length in passes over the data."),
    click.option("--local-steps", type=int, help="Steps in a round."),
    click.option("--batch-size", type=int, help="Real samples in a step."),
    click.option("--lr", type=float, help="The peak learning rate."),
    click.option("--seed", type=int, help="Decides the graph, partition, weights and batches.  [default: 0]"),
    click.option(
        "--epsilon",
        metavar="E|none",
        help="Each member's privacy budget.  [default: 8 where members bring their own data, else none]",
    ),
    click.option("--eval-every", type=int, help="Rounds between evaluations; 0: only at the end."),
    click.option("--eval-samples", type=int, help="A cap on the samples of every evaluation."),
    click.option("--device", metavar="auto|cpu|cuda[:LIST]", help="Where peers compute.  [default: auto]"),
    click.option(
        "--set", "assignments", metavar="SECTION.KEY=VALUE", multiple=True, help="Any other setting."
    ),
]


def run_options[Command: Callable[..., Any]](command: Command) -> Command:
    """The command gets `config`, `assignments` and one keyword a flag: the arguments of `request.gather`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def planned(choices: dict[str, Any], dry_run: bool) -> Plan:
    from launcher.plan import request
    from launcher.plan.planning import plan

    return announced(plan(request.gather(**choices)), dry_run)


def announced(plan: Plan, dry_run: bool) -> Plan:
    """Print the plan's notes and warnings. A dry run prints run.json too, and ends here."""
    for note in plan.notes:
        click.echo(f"note: {note}", err=True)
    for _, text in plan.spec.warnings:
        click.echo(f"warning: {text}", err=True)
    if dry_run:
        click.echo(plan.spec.to_json(), nl=False)
        sys.exit(0)
    return plan
