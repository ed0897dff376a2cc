"""The report's page, saved or live. It has named parts, so that a live one is sent only what changed."""

import base64
import gzip
import hashlib
import time
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib import resources
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from launcher.report import overview
from launcher.report.contents import Contents
from launcher.report.curves import thinned
from launcher.report.formats import as_csv
from launcher.report.illustrations import Illustrations
from launcher.report.tiles import run_tiles, sweep_tiles

SCRIPTS = ("charts.js", "page.js")


class Page:
    def __init__(self, details: int, live: bool) -> None:
        self.illustrations = Illustrations(details)
        self.version = 0  # microseconds, so that a server that is started again goes on from its last
        self._live = live
        self._parts: dict[str, tuple[int, Markup]] = {}  # each with the version in which it last changed

    def update(self, contents: Contents) -> None:
        self.contents = contents
        self.illustrations.update(contents)
        self.version = time.time_ns() // 1000
        before = self._parts
        self._parts = {
            name: before[name] if name in before and before[name][1] == html else (self.version, html)
            for name, html in self._render(contents)
        }

    def parts(self, since: int = 0) -> list[tuple[str, Markup | None]]:
        """All, in order. One that is as it was in version `since` comes without its HTML."""
        return [(name, html if changed > since else None) for name, (changed, html) in self._parts.items()]

    def curves(self) -> str:
        return as_csv(overview.curve_rows(self.contents.groups, list if self._live else thinned), digits=None)

    def html(self) -> str:
        scripts = [_own_file(name) for name in SCRIPTS]
        packed, digest = _plotly()
        return (
            _templates()
            .get_template("page.html")
            .render(
                title=self.contents.title,
                live=self._live,
                written=datetime.fromtimestamp(self.version / 1e6).astimezone(),
                version=self.version,
                parts=self.parts(),
                style=_own_file("page.css"),
                scripts=scripts,
                plotly=packed,
                digests=[digest, *(_digest(script.encode()) for script in scripts)],
            )
        )

    def _render(self, contents: Contents) -> Iterator[tuple[str, Markup]]:
        macros: Any = _templates().get_template("parts.html").module
        trials, charts, closeups = contents.trials, self.illustrations.overview, self.illustrations.closeups
        alone = len(trials) == 1 and bool(trials[0].summary)
        tables = [*([contents.comparison.table()] if contents.comparison else []), *contents.results]
        if alone and trials[0].state != "finished" and not contents.comparison:
            tables = []
        sections = {"tables": tables, "charts": charts, "runs": closeups}
        yield (
            "head",
            macros.head(contents.title, contents.settings, [key for key in sections if sections[key]]),
        )
        closeup = next(iter(closeups.values()), None) if alone else None
        tiles = closeup.tiles if closeup else run_tiles(trials[0]) if alone else sweep_tiles(trials)
        yield "tiles", macros.tiles(list(tiles))
        remarks = contents.remarks[1:] if alone and trials[0].state == "running" else contents.remarks
        if remarks:
            yield "remarks", macros.remarks(remarks)
        if closeup:  # one run's network comes first
            yield "now", macros.figures(closeup.charts[:2])
        if tables:
            yield "tables", macros.tables(tables)
        if charts:
            link = "curves.csv" if self._live else f"data:text/csv;base64,{_base64(self.curves().encode())}"
            yield "charts", macros.charts(charts, link)
        if closeups:
            yield "runs", macros.runs(len(closeups), sum(bool(trial.summary) for trial in trials))
        for at, (path, found) in enumerate(closeups.items()):
            name = "run-" + hashlib.sha256(bytes(path)).hexdigest()[:12]
            yield name, macros.closeup(found, alone, not at or found.state == "running")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _digest(script: bytes) -> str:
    """By which the page's security policy allows a script."""
    return _base64(hashlib.sha256(script).digest())


def _own_file(name: str) -> str:
    return (resources.files("launcher.report") / "web" / name).read_text("utf-8")


@cache
def _plotly() -> tuple[str, str]:
    """The library's script, packed to two fifths of its size, and its digest."""
    script = (resources.files("plotly") / "package_data/plotly.min.js").read_bytes()
    return _base64(gzip.compress(script, 6, mtime=0)), _digest(script)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_own_file),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    environment.filters |= {
        "base64": _base64,
        "kind": lambda chart: chart.__struct_config__.tag,
        "with_only": lambda chart, panel: msgspec.structs.replace(chart, panels=[panel]),
    }
    return environment
