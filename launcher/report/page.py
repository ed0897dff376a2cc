"""Draws a report's charts, and puts them into one self-contained page or into a folder."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2

from launcher.report import detail, overview
from launcher.report.curves import course
from launcher.report.drawing import HALF, Chart, style
from launcher.report.groups import Group
from launcher.report.tables import Table
from launcher.runs.reading import Run


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    wide: bool
    source: str  # a data URL


@dataclass(frozen=True)
class Closeup:
    title: str
    folder: str
    state: str
    pictures: list[Picture]
    peers: Table
    settings: str


@dataclass(frozen=True)
class Drawn:
    overview: list[Picture]
    closeups: list[Closeup]
    runs: int  # how many could have had a close-up


def draw(groups: Sequence[Group], details: int, folder: Path | None) -> Drawn:
    """Each log is held only while it is needed. With a `folder`, charts are also saved there."""
    started = [[trial for trial in group.trials if trial.summary] for group in groups]
    # The first run of every group, then the second of every group, and so on.
    turns = sorted((turn, at) for at, trials in enumerate(started) for turn in range(len(trials)))
    chosen = {started[at][turn].path for turn, at in turns[:details]}
    courses = {}
    closeups: list[Closeup] = []
    with style():
        for group, trials in zip(groups, started, strict=True):
            for trial in trials:
                run = Run(trial.path)
                courses[trial.path] = course(run)
                if trial.path in chosen:
                    name = re.sub(r"[^\w.-]+", "-", trial.path.name)[:120]
                    pictures = _pictures(detail.charts(run), folder, f"run-{len(closeups) + 1}-{name}-")
                    title, peers = f"{group.name}, seed={run.spec.seed}", detail.peer_table(run)
                    settings = "  ".join(f"{key}={value}" for key, value in trial.entry.facets.items())
                    closeups.append(Closeup(title, trial.path.name, trial.state, pictures, peers, settings))
        return Drawn(_pictures(overview.charts(groups, courses), folder, ""), closeups, len(turns))


def _pictures(charts: Iterable[Chart], folder: Path | None, prefix: str) -> list[Picture]:
    pictures = []
    for chart in charts:
        if folder:
            for kind in ("png", "pdf"):
                (folder / f"{prefix}{chart.name}.{kind}").write_bytes(chart.saved(kind))
        svg = chart.saved("svg").replace(b"'DejaVu Sans', ", b"system-ui, ")
        source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
        wide = chart.figure.get_figwidth() > HALF
        pictures.append(Picture(chart.name, chart.title, chart.caption, wide, source))
    return pictures


def as_html(title: str, tables: Sequence[Table], settings: str, remarks: Sequence[str], drawn: Drawn) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
    return template.render(title=title, tables=tables, settings=settings, remarks=remarks, drawn=drawn)
