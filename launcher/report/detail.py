"""One run, peer by peer: how it stands, its charts and its tables."""

from collections.abc import Iterator
from dataclasses import dataclass

from launcher.report import charts as c
from launcher.report.followed import FollowedRun
from launcher.report.gallery import gallery
from launcher.report.network import network
from launcher.report.tables import Table
from launcher.report.tiles import Tile, amount, run_tiles
from launcher.report.timeline import event_table, peer_axis, timeline
from launcher.report.trials import Trial
from protocol.record import events as e


@dataclass(frozen=True)
class Closeup:
    title: str
    folder: str
    state: str
    tiles: list[Tile]
    charts: list[c.Chart]
    events: Table
    peers: Table
    settings: str

    @classmethod
    def of(cls, trial: Trial, title: str) -> Closeup:
        run = trial.run
        settings = "  ".join(f"{key}={value}" for key, value in trial.entry.facets.items())
        tables = event_table(run), peer_table(run)
        return cls(
            title, trial.name, trial.state, list(run_tiles(trial)), list(_charts(run)), *tables, settings
        )


def _charts(run: FollowedRun) -> Iterator[c.Chart]:
    yield network(run)
    yield timeline(run)
    peers = {node: run.histories[node] for node in run.learners}
    ready = {node: found for node, history in peers.items() if (found := history.last(e.Ready))}
    if not (classes := next((event.classes for event in ready.values()), None)):
        return
    by_class = c.Axis.of("class", classes)
    if counts := {node: event.class_counts for node, event in ready.items() if event.class_counts}:
        yield c.Grid.laid_out(
            peer_axis(run, list(counts)),
            by_class,
            [[count or None for count in row] for row in counts.values()],
            name="classes",
            title="Who held what",
            caption="Training samples of each class. Peers that are gone have red names.",
            unit="samples",
            top=max(1, *map(max, counts.values())),
            scale=[(0.0, "#e6e0f5"), (1.0, "#9680d6")],
        )
    last = {node: history.evaluation for node, history in peers.items()}
    if recall := {node: event.class_recall for node, event in last.items() if event and event.class_recall}:
        words = {"title": "Who knows what", "caption": "Test recall at each peer's last evaluation."}
        yield c.recall_grid(
            peer_axis(run, list(recall)), by_class, list(recall.values()), name="recall", **words
        )
    if images := gallery(run, classes):
        yield images


def peer_table(run: FollowedRun) -> Table:
    main = next(iter(run.last_scores()), "accuracy")
    rows = [_peer_cells(run, node, main) for node in run.histories]
    headings = [key for key in rows[0] if key in ("peer", "state") or any(row[key] for row in rows)]
    cells = [[row[key] or "-" for key in headings] for row in rows]
    return Table("Peers", "A score is that of the peer's last evaluation.", headings, cells, 2)


def _peer_cells(run: FollowedRun, node: int, main: str) -> dict[str, str | None]:
    history, story = run.histories[node], run.stories.get(node)
    ready, departed, spent = history.last(e.Ready), history.last(e.Departed), history.last(e.Spent)
    score = history.evaluation.scores.get(main) if history.evaluation else None
    heading, form = ("test %", ".2f") if main == "accuracy" else (f"test {main}", ".4g")
    figures = {
        "rounds done": (story.reached if story else None, ","),
        "samples": (ready.samples if ready else None, ","),
        heading: (score, form),
        "departed %": (departed.accuracy if departed else None, ".2f"),
        "ε spent": (spent.epsilon if spent else None, ".3g"),
    }
    return {
        "peer": run.spec.name(node),
        "state": run.states[node],
        **{key: None if value is None else format(value, form) for key, (value, form) in figures.items()},
        **{way: amount(history.bytes[way]) if story else None for way in ("sent", "received")},
    }
