"""`launcher report`. The work is imported on use, and matplotlib only if something is drawn."""

import importlib.util
from pathlib import Path

import click

from protocol.errors import InputError

SUFFIXES = (".html", ".csv", ".md", ".tex")
_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=_PATH)
@click.option(
    "--out", "outs", metavar="FILE", type=_PATH, multiple=True, help="Write .html, .csv, .md or .tex."
)
@click.option("--published", metavar="FILE", type=_PATH, help="A CSV file of figures to compare with.")
@click.option("--figures", metavar="DIR", type=_PATH, help="Save every chart as PNG and PDF.")
@click.option("--tensorboard", metavar="DIR", type=_PATH, help="Write the curves for TensorBoard.")
@click.option(
    "--details", type=click.IntRange(0, 100), default=6, help="Runs to draw peer by peer.  [default: 6]"
)
def report(
    paths: tuple[Path, ...],
    outs: tuple[Path, ...],
    published: Path | None,
    figures: Path | None,
    tensorboard: Path | None,
    details: int,
) -> None:
    """Turn runs or a sweep into tables, charts and a page.

    Runs that differ only in their seed are taken together. --out may be repeated.
    """
    from launcher.inputs.files import blame
    from launcher.report import formats, groups, tables, trials
    from launcher.report.comparison import Comparison
    from launcher.report.published import read_published
    from launcher.sweep.manifest import SUFFIX

    _check(outs, published, tensorboard)
    found, remarks = trials.find(paths)
    grouped = groups.group(found)
    remarks += [remark for trial in found for remark in trial.remarks()]
    settings = groups.common_settings(grouped)
    comparison = Comparison(read_published(published), grouped) if published else None
    shown = [comparison.table()] if comparison else tables.results(grouped)
    for folder in filter(None, [figures, tensorboard, *(out.parent for out in outs)]):
        with blame(folder):
            folder.mkdir(parents=True, exist_ok=True)

    texts = {
        ".csv": formats.as_csv(comparison.tidy() if comparison else tables.tidy(grouped)),
        ".md": formats.as_markdown(shown, settings, remarks),
        ".tex": formats.as_latex(shown, settings, remarks),
    }
    if figures or any(out.suffix.lower() == ".html" for out in outs):
        from launcher.report import page

        name = paths[0].resolve().name.removesuffix(SUFFIX)
        title = name if len(paths) == 1 else f"{len(found)} runs"
        every = shown + (tables.results(grouped) if comparison else [])
        texts[".html"] = page.as_html(title, every, settings, remarks, page.draw(grouped, details, figures))
    for out in outs:
        with blame(out):
            out.write_text(texts[out.suffix.lower()], encoding="utf-8")
    if tensorboard:
        from launcher.report import boards

        boards.export(found, tensorboard)
    formats.print_tables(shown, settings, remarks)  # last, so that a closed pipe costs no file
    for path in filter(None, [*outs, figures, tensorboard]):
        click.echo(f"wrote {path}")


def _check(outs: tuple[Path, ...], published: Path | None, tensorboard: Path | None) -> None:
    for out in outs:
        if out.suffix.lower() not in SUFFIXES or out.is_dir():
            raise InputError(f"--out {out}: name a file that ends in one of {', '.join(SUFFIXES)}")
        if published and out.resolve() == published.resolve():
            raise InputError(f"--out {out} would overwrite the published figures")
    if tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError(
            "--tensorboard needs an extra; in Remnant's checkout: pip install -e '.[tensorboard]'"
        )
