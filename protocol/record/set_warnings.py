"""Warnings about synthetic sets: those that were thinned, and the classes for which no set stands in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.history import GONE, Histories, History
from protocol.record.roster import latest_news, learners
from protocol.record.states import logged_elsewhere
from protocol.record.wording import Warnings, listed, peers

STILL_HELD = 0.2  # survivors keep a class alive by themselves if they hold this share of its samples


def thinned_sets(spec: RunSpec, histories: Histories) -> Warnings:
    cuts = [(node, got) for node, history in histories.items() for got in history.experience.sets.values()]
    if cuts := [(node, got) for node, got in cuts if got.thinned]:
        bare = sum(not got.images for _, got in cuts)
        text = (
            f"the synthetic sets of {peers(spec, (got.origin for _, got in cuts))} were thinned on their way "
            f"to {len({node for node, _ in cuts}):,} of the peers"
            + f", {bare:,} times to their class counts alone"
            * bool(bare)
        )
        yield "set-thinned", f"{text}; synthetic.budget and network.max_message bound what a peer takes"


def untrained_classes(spec: RunSpec, histories: Histories) -> Warnings:
    """With `synthetic.use=only`, what is not in a peer's set is not trained on."""
    for node, history in histories.items() if spec.synthetic.use == "only" else ():
        made = history.last(e.Condensed)
        if made and made.classes is not None and (missing := _held(history).keys() - made.classes):
            text = f"peer {spec.name(node)} trains on its set alone, which lacks {_named(history, missing)}"
            yield "untrained", text


def classes_without_set(spec: RunSpec, histories: Histories) -> Warnings:
    """Known as soon as every member has made its set."""
    starters = [
        history for node, history in histories.items() if node < spec.nodes and node not in spec.joins
    ]
    made = [history.last(e.Condensed) for history in histories.values()]
    is_known = all(history.last(e.Condensed) for history in starters) and not spec.from_run
    if spec.synthetic.use != "replay" or not spec.edges or not starters or not is_known:
        return
    if any(each and each.classes is None for each in made):
        return
    held = sum((Counter(_held(history)) for history in starters), Counter[int]())
    if bare := held.keys() - {label for each in made if each for label in each.classes or ()}:
        yield (
            "no-set",
            f"no synthetic set stands in for {_named(starters[0], bare, held)}: too few, or unfit, to "
            "condense. If the holders leave, only what the model has learnt by then is kept",
        )


def unprotected_classes(spec: RunSpec, histories: Histories, states: Mapping[int, str]) -> Warnings:
    """What departed members took with them, in a run whose sets were meant to keep it."""
    if spec.synthetic.use in ("off", "only") or not (spec.edges or spec.open) or logged_elsewhere(histories):
        return
    survivors = [history for node, history in histories.items() if states[node] == "finished"]
    forgotten = {node for node, news in latest_news(histories).items() if news.forgotten}
    departed = {
        n: histories[n] for n in learners(spec, histories) if states[n] in GONE and n not in forgotten
    }
    copies = defaultdict(list)
    for got in (got for history in survivors for got in history.experience.sets.values()):
        if spec.set_due(got.origin) < spec.train.rounds:
            copies[got.origin].append(got)
    at_risk = _mostly_gone(survivors, departed.values()) - _replayed(survivors, copies.values(), histories)
    for node, history in departed.items():
        held, made = _held(history), history.last(e.Condensed)
        if node not in copies and (held or not history.last(e.Ready)):
            what = _named(history, held) if held else "data that no log describes"
            text = f"peer {spec.name(node)} is gone, and no survivor has trained on its set; it held {what}"
            yield "set-lost", text
        elif made and made.classes is not None and (exposed := held.keys() & at_risk):
            cause = "its set was thinned" if exposed & set(made.classes) else "too few, or unfit, to condense"
            cause += f" (the audit withheld {made.withheld:,} near copies)" * bool(made.withheld)
            text = f"peer {spec.name(node)} is gone, and no set stands in for {_named(history, exposed)}"
            kept = "; only what the model had learnt by then is kept" * bool(spec.train.distil)
            yield "unprotected", f"{text}: {cause}{kept}"


def _held(history: History) -> dict[int, int]:
    """The real samples of each class that a peer has any of."""
    ready = history.last(e.Ready)
    return {label: count for label, count in enumerate(ready.class_counts if ready else ()) if count}


def _mostly_gone(survivors: Iterable[History], departed: Iterable[History]) -> set[int]:
    balance: dict[int, float] = defaultdict(float)
    for group, weight in ((survivors, 1 - STILL_HELD), (departed, -STILL_HELD)):
        for history in group:
            for label, count in _held(history).items():
                balance[label] += weight * count
    return {label for label, surplus in balance.items() if surplus < 0}


def _replayed(
    survivors: Iterable[History], copies: Iterable[list[e.SetArrived]], histories: Histories
) -> set[int]:
    """The classes of which some survivor has synthetic samples."""
    own = filter(None, (history.last(e.Condensed) for history in survivors))
    sets: list[e.Condensed | e.SetArrived | None] = [*own]
    for got in (got for each in copies for got in each):
        # A log that was handed to a collector leaves a set's classes to its origin's.
        is_told = got.classes is not None or not got.images or got.origin not in histories
        sets.append(got if is_told else histories[got.origin].last(e.Condensed))
    return {label for held in filter(None, sets) for label in held.classes or ()}


def _named(history: History, labels: Iterable[int], held: Mapping[int, int] | None = None) -> str:
    """Some classes, the largest first, each with its number of samples: the peer's own, or those `held`."""
    ready, held = history.last(e.Ready), held or _held(history)
    if not ready or not ready.classes:
        return f"{sum(held.values()):,} samples"
    ordered = sorted(labels, key=lambda label: (-held[label], label))
    names = listed(f"{ready.classes[label]} ({held[label]:,})" for label in ordered)
    return f"{'class' if len(ordered) == 1 else 'classes'} {names}"
