"""A run's real members: the planned ones, and those whom the logs show to have been invited."""

from collections.abc import Mapping

from pydantic import Field

from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.folder import RunFolder
from protocol.record.history import Histories, History

FOR_GOOD = ("left", "removed", "void")  # the states from which no member comes back


class GrownSpec(RunSpec):
    """A run together with its invited members' names."""

    invited: dict[int, str] = Field(default={}, exclude=True)

    def name(self, node: int) -> str:
        return self.invited.get(node) or super().name(node)


def with_names(spec: RunSpec, names: Mapping[int, str]) -> RunSpec:
    if not (invited := {node: name for node, name in names.items() if spec.is_invited(node)}):
        return spec
    invited = getattr(spec, "invited", {}) | invited
    return GrownSpec.model_construct(
        **{key: getattr(spec, key) for key in RunSpec.model_fields}, invited=invited
    )


def logged_here(run: RunFolder, spec: RunSpec) -> list[int]:
    """The planned members, and the invited ones who have a folder here."""
    folders = run.peer(0).path.parent.glob("[0-9]*") if spec.open else ()
    found = {int(path.name) for path in folders if path.name.isdecimal()}
    return sorted({*range(spec.members), *found})


def latest_news(histories: Histories) -> dict[int, e.Member]:
    """The last word on each member, in the order in which they were first heard of."""
    news: dict[int, e.Member] = {}
    logs = [history.experience for history in histories.values()]
    for _, node in sorted(pair for log in logs for pair in log.first_heard):
        if node not in news:
            views = (log.members[node] for log in logs if node in log.members)
            news[node] = max(views, key=lambda view: (view.forgotten, view.state in FOR_GOOD, view.time))
    return news


def whole_roster(spec: RunSpec, histories: Histories) -> tuple[RunSpec, dict[int, History]]:
    """The spec with everyone's name, and a history for each: empty where its log is elsewhere."""
    news = latest_news(histories)
    names = {node: start.name for node, history in histories.items() if (start := history.last(e.Start))}
    names |= {node: view.name for node, view in news.items() if view.state != "void"}
    order = dict.fromkeys([*range(spec.members), *(node for node in news if node in names), *histories])
    return with_names(spec, names), {node: histories.get(node) or History() for node in order}


def read_roster(run: RunFolder, spec: RunSpec) -> tuple[RunSpec, dict[int, History]]:
    return whole_roster(
        spec, {node: History(run.peer(node).read_events()) for node in logged_here(run, spec)}
    )


def learners(spec: RunSpec, histories: Histories) -> list[int]:
    """Every member but the aggregator."""
    return [node for node in histories if node != spec.hub]
