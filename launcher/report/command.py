"""`launcher report` and `launcher watch`. The work is imported on use, and matplotlib only for figures."""

import importlib.util
from pathlib import Path

import click

from protocol.errors import InputError

SUFFIXES = (".html", ".csv", ".md", ".tex")
_PATH = click.Path(path_type=Path)
_runs_argument = click.argument("paths", metavar="RUN...", nargs=-1, required=True, type=_PATH)
_details_option = click.option(
    "--details", type=click.IntRange(0, 100), default=6, help="Runs to draw peer by peer.  [default: 6]"
)


@click.command()
@_runs_argument
@click.option(
    "--out", "outs", metavar="FILE", type=_PATH, multiple=True, help="Write .html, .csv, .md or .tex."
)
@click.option("--published", metavar="FILE", type=_PATH, help="A CSV file of figures to compare with.")
@click.option("--curves", metavar="FILE", type=_PATH, help="Write every point of the curves as CSV.")
@click.option("--figures", metavar="DIR", type=_PATH, help="Save every chart as PNG and PDF.")
@click.option("--tensorboard", metavar="DIR", type=_PATH, help="Write the curves for TensorBoard.")
@_details_option
def report(
    paths: tuple[Path, ...],
    outs: tuple[Path, ...],
    published: Path | None,
    curves: Path | None,
    figures: Path | None,
    tensorboard: Path | None,
    details: int,
) -> None:
    """Turn runs or a sweep into tables, charts and a page.

    Runs that differ only in their seed are taken together. --out may be repeated.
    """
    from launcher.inputs.files import blame
    from launcher.report import formats, overview, tables
    from launcher.report.contents import Contents
    from launcher.report.finding import Finder
    from launcher.report.published import read_published

    _check(outs, curves, published, tensorboard)
    contents = Contents(Finder(paths), read_published(published) if published else None)
    comparison, settings, remarks = contents.comparison, contents.settings, contents.remarks
    shown = [comparison.table()] if comparison else contents.results
    files = [*outs, *filter(None, [curves])]
    for folder in filter(None, [figures, tensorboard, *(file.parent for file in files)]):
        with blame(folder):
            folder.mkdir(parents=True, exist_ok=True)

    texts = {
        ".csv": formats.as_csv(comparison.tidy() if comparison else tables.tidy(contents.groups)),
        ".md": formats.as_markdown(shown, settings, remarks),
        ".tex": formats.as_latex(shown, settings, remarks),
    }
    if figures or any(out.suffix.lower() == ".html" for out in outs):
        from launcher.report.page import Page

        page = Page(details, live=False)
        page.update(contents)
        texts[".html"] = page.html()
        if figures:
            from launcher.report.figures import save_all

            save_all(page.illustrations, figures)
    written = {out: texts[out.suffix.lower()] for out in outs}
    if curves:
        written[curves] = formats.as_csv(overview.curve_rows(contents.groups), digits=None)
    for file, text in written.items():
        with blame(file):
            file.write_text(text, encoding="utf-8")
    if tensorboard:
        from launcher.report import boards

        boards.export(contents.trials, tensorboard)
    formats.print_tables(shown, settings, remarks)  # last, so that a closed pipe costs no file
    for path in filter(None, [*files, figures, tensorboard]):
        click.echo(f"wrote {path}")


@click.command()
@_runs_argument
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="On loopback.  [default: a free one]")
@_details_option
def watch(paths: tuple[Path, ...], port: int, details: int) -> None:
    """Serve the report's page on this machine, and keep it current.

    RUN is a run, a sweep, a member's bundle or a folder of them. Ctrl-C ends only the server.
    """
    from launcher.report.server import Server, Watched

    with Server(Watched(paths, details), port) as server:
        click.echo(server.url)
        server.serve_forever()


def _check(
    outs: tuple[Path, ...], curves: Path | None, published: Path | None, tensorboard: Path | None
) -> None:
    for out in outs:
        if out.suffix.lower() not in SUFFIXES or out.is_dir():
            raise InputError(f"--out {out}: name a file that ends in one of {', '.join(SUFFIXES)}")
        if published and out.resolve() == published.resolve():
            raise InputError(f"--out {out} would overwrite the published figures")
    if curves and (curves.suffix.lower() != ".csv" or curves.is_dir()):
        raise InputError(f"--curves {curves}: name a file that ends in .csv")
    if curves and curves.resolve() in [path.resolve() for path in (*outs, published) if path]:
        raise InputError(f"--curves {curves} would overwrite the file of another option")
    if tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError(
            "--tensorboard needs an extra; in Remnant's checkout: pip install -e '.[tensorboard]'"
        )
