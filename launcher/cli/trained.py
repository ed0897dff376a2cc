"""The commands that use a trained model."""

from pathlib import Path

import click

_PATH = click.Path(path_type=Path)
_peer = click.option("--peer", metavar="ID|NAME", help="Whose model.  [default: the first that finished]")
_model = click.option("--model", metavar="FILE.py", help="Your copy of the run's model, where that is code.")
_task = click.option("--task", metavar="FILE.py", help="Your copy of the run's task, where that is code.")


@click.command()
@click.argument("path", metavar="RUN", type=_PATH)
@click.option("--out", type=_PATH, help="A new folder.  [default: RUN/export]")
@_peer
@_model
@_task
def export(path: Path, out: Path | None, peer: str | None, **code: str | None) -> None:
    """Write a model that plain PyTorch loads, with its class names and preprocessing."""
    from launcher.runs import trained

    out = out or path / "export"
    click.echo(f"wrote the model of peer {trained.export(path, out, peer, code)} to {out}")


@click.command()
@click.argument("path", metavar="RUN|EXPORT", type=_PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=_PATH)
@click.option("--out", metavar="FILE.csv", type=_PATH, required=True, help="Where the predictions go.")
@_peer
@_model
@_task
def predict(path: Path, inputs: tuple[Path, ...], out: Path, peer: str | None, **code: str | None) -> None:
    """Predict for files and folders, which are read as the run read its own."""
    from launcher.runs import trained

    found = trained.predict(path, inputs, out, peer, code)
    for text in found.warnings:
        click.echo(f"warning: {text}", err=True)
    click.echo(f"wrote {len(found.rows):,} prediction{'s' * (len(found.rows) != 1)} to {out}")
