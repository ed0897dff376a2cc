"""The page for a data protection officer: what leaves a site, to whom, and under which guarantee."""

import math
from collections.abc import Iterator, Sequence

from protocol.config.spec import RunSpec
from protocol.privacy.accounting import Release
from protocol.privacy.terms import NO_GUARANTEE
from protocol.record import events as e
from protocol.record.folder import RunFolder
from protocol.record.history import History
from protocol.record.ledger import InheritedLedgers, Ledger, keys_of
from protocol.record.roster import read_roster

MOST_NAMED = 40

_NOT_COVERED = (
    "Who takes part, from which address and when, and how long each step takes. Times hint at a site's size.",
    "The run's settings, its classes, a table's headings, and any example or common test set.",
    "Several samples of one person. The promise is for each sample, and weakens with their number.",
    "Other runs on the same samples, unless this one continues them with --from. Each has its own budget.",
    "What a group of samples has in common. That is what the others are meant to learn.",
)


def page(run: RunFolder, spec: RunSpec, nodes: Sequence[int]) -> str:
    """As Markdown, which also reads as plain text. `nodes` are the site's peers."""
    spec, histories = read_roster(run, spec)
    lines = [f"# What leaves {_listed([spec.name(node) for node in nodes])} in run {spec.id}", ""]
    sections = {
        "The guarantee": _guarantee(spec),
        "What leaves, and to whom": _flows(spec, nodes, [node for node in histories if node not in nodes]),
        "What has been spent": (line for node in nodes for line in _spent(run, spec, node)),
        "What the guarantee does not cover": _limits(spec),
    }
    for title, section in sections.items():
        if body := list(section):
            lines += [f"## {title}", "", *body, ""]
    return "\n".join(lines)


def _listed(names: Sequence[str]) -> str:
    """Names are the planner's text, and must not become markup or the terminal's commands."""
    plain = ["".join(c if c.isprintable() and c not in "`|" else "?" for c in name) for name in names]
    more = f" and {len(plain) - MOST_NAMED:,} more" * (len(plain) > MOST_NAMED)
    return ", ".join(f"`{name}`" for name in plain[:MOST_NAMED]) + more


def _guarantee(spec: RunSpec) -> Iterator[str]:
    epsilon, delta = spec.privacy.epsilon, spec.privacy.delta
    if epsilon is None:
        yield f"None: {NO_GUARANTEE}."
        yield "Treat all that is listed below as you would treat the samples themselves."
        return
    yield f"Differential privacy, with a budget of ε = {epsilon:g} and δ = {delta:g} for each sample."
    yield "It covers all that is listed below, taken together, even if all who receive it work together."
    yield "Whether any one sample is in this site's data changes the chance of any conclusion that they draw"
    yield f"by a factor of at most e^ε = {math.exp(epsilon):,.1f}, plus δ. The noise is added at this site."


def _flows(spec: RunSpec, nodes: Sequence[int], others: Sequence[int]) -> Iterator[str]:
    is_private = spec.privacy.epsilon is not None
    how = "Noised" if is_private else "Exact"
    everyone = "every member, and the collector"
    rows = [("The number of samples, in all and of each class", everyone, how)]
    if spec.data.summaries:
        summary = "A table's summary: its columns' means and spreads, and common categories"
        rows.insert(0, (summary, "the planner, and every member", how))
    if spec.synthetic.use != "off":
        what = "Sums over the samples" if spec.trades_statistics else "Synthetic samples"
        to = "the collector" if spec.synthetic.use == "only" else everyone
        rows.append((what, to, "Made from noised sums" if is_private else "Made from the real samples"))
    trained = "Trained on the real samples"
    if is_private:
        trained = "Trained on noised gradients" if spec.training_share else "Computed from the members' sets"
    if spec.edges and not spec.trades_statistics:
        rows.append(("The model, in every round", "the neighbours of the time", trained))
    rows.append(("The last model", "the collector", trained))
    if spec.scores_on_own_samples:
        rows.append(("Scores on the site's own test samples", "the collector", how))
    rows.append(("A log of rounds, times and traffic", "the collector", "Holds no path of this machine"))
    yield from ("| What | To whom | How |", "|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows), "")
    near = sorted({other for node in nodes if node < spec.members for other in spec.neighbours[node]})
    if others:
        yield f"The other members are {_listed([_where(spec, node) for node in others])}."
    if planned := [spec.name(node) for node in near if node not in nodes]:
        yield f"The planned neighbours are {_listed(planned)}; as members come and go, any may become one."
    if spec.open:
        yield "Members may invite others, who then get all that members get, also what was sent before."
    yield "The collector is whoever is sent this bundle's `outbox` folder. No other file is meant to leave."


def _where(spec: RunSpec, node: int) -> str:
    listens = node < len(spec.addresses) and node not in spec.dial_out
    return f"{spec.name(node)} at {spec.addresses[node]}" if listens else spec.name(node)


def _spent(run: RunFolder, spec: RunSpec, node: int) -> Iterator[str]:
    if spec.privacy.epsilon is None:
        return
    name, logged = _listed([spec.name(node)]), History(run.peer(node).read_events()).last(e.Spent)
    ledger = Ledger.read(Ledger.path(run.peer(node)))
    if logged and (not ledger or ledger.epsilon < logged.epsilon):
        yield f"{name}'s ledger is lost or out of date. Its log says ε = {logged.epsilon:.4g}."
        return
    if not ledger:
        earlier = InheritedLedgers.of(run, spec).costliest(keys_of(spec, node))
        before = f" Earlier runs have spent ε = {earlier.epsilon:.4g}." if earlier else ""
        summary = " Its table's summary is entered when it starts." * bool(spec.data.summaries)
        yield f"{name} has not started, and has spent nothing in this run.{before}{summary}"
        return
    yield f"{name} has spent ε = {ledger.epsilon:.4g} of {spec.privacy.epsilon:g}, at δ = {ledger.delta:g}:"
    yield from ("", "| Release | Run | Of which samples | Times | Noise | Sampling rate |", "|---" * 6 + "|")
    yield from (_row(release, "earlier") for release in ledger.earlier)
    yield from (_row(release, "this") for release in ledger.releases)
    yield from ("", "Noise is Gaussian; its deviation is in units of the most that one sample can change.")


def _row(release: Release, run: str) -> str:
    what = "".join(c for c in release.what if c.isprintable() and c not in "`|<>[]")
    figures = f"{release.count:,} | {release.noise:.4g} | {release.rate:.4g}"
    return f"| {what} | {run} | {release.samples} | {figures} |"


def _limits(spec: RunSpec) -> Iterator[str]:
    if spec.privacy.epsilon is None:
        return
    yield from (f"- {line}" for line in _NOT_COVERED)
    if any(kind == "uncovered" for kind, _ in spec.warnings):
        yield "- Samples that were in the run that this one continues, which had no budget."
    if not spec.data.folders:
        yield "- Anything from whoever dealt the shards, who holds all the samples."
    if spec.plugins:
        yield f"- What the code of the run's own {' and '.join(spec.plugins)} does outside its interface."
