"""A run as a report tells it. Every table and chart takes a peer's state from here, so that they agree."""

from pathlib import Path

from launcher.report.curves import Course, Scores
from launcher.report.story import Cost, Story
from launcher.runs.reading import Run
from protocol.record import events as e
from protocol.record.history import GONE
from protocol.record.roster import latest_news
from protocol.record.states import states_of

UNFINISHED = "unfinished"  # a log, or a run, that just ends: it was killed, or copied while it ran
DEPARTED = (*GONE, "absent")
APART = ("isolated", "lost")
UNSEEN = ("not joined", "no log", "admitted", "void")


class FollowedRun(Run):
    """Each `refresh` reads only what the logs have gained."""

    def __init__(self, path: Path | str) -> None:
        self.stories: dict[int, Story] = {}  # of the members whose log is here
        self.states: dict[int, str] = {}
        self._scores = Scores()
        super().__init__(path)

    def _take_in(self, node: int, event: e.Event) -> None:
        super()._take_in(node, event)
        if node not in self.stories:
            self.stories[node] = Story(self.spec, node)
        self.stories[node].add(event, self.histories[node])
        self._scores.add(node, event)

    def refresh(self) -> None:
        super().refresh()
        states = states_of(self.spec, self.histories, self.alive)
        news = self._heard_of = latest_news(self.histories)
        goes_on = self.running or "finished" in states.values()
        stayers = [self.histories[node] for node, state in states.items() if state not in GONE]
        silent = [
            node for node, state in states.items() if state == "crashed" and not self.histories[node].ended
        ]
        witnesses = [*stayers, *(self.histories[node] for node in silent)]
        missed = {lost for history in witnesses for lost in history.experience.lost}
        furthest = self.furthest
        for node, state in states.items():
            joins_later = furthest <= self.spec.joins.get(node, -1) > 0
            if state in ("waiting", "running") and joins_later:
                states[node] = "not joined"
            elif state == "waiting":
                unheard = "starting" if self.hosted and not self.is_bundled else "no log"
                states[node] = news[node].state if node in news else unheard
            elif node in silent and not goes_on and node not in missed:
                states[node] = "not joined" if joins_later else UNFINISHED
        self.states = states

    @property
    def furthest(self) -> int:
        """The most rounds that any member has behind it."""
        return max((story.reached for story in self.stories.values()), default=0)

    @property
    def leavers(self) -> list[int]:
        return [node for node in self.learners if self.states[node] in DEPARTED]

    @property
    def stayers(self) -> list[int]:
        """The peers that count in a mean."""
        outside = (*DEPARTED, *APART)
        return [node for node in self.learners if node in self.stories and self.states[node] not in outside]

    @property
    def logless(self) -> list[int]:
        """The peers that should have a log by now, and have none here."""
        unlogged = (node for node in self.learners if node not in self.stories)
        return [node for node in unlogged if self.states[node] not in ("not joined", "starting")]

    def departure(self, node: int) -> int | None:
        """The first round without a member that is gone, if a log here tells."""
        if node in self.stories and self.histories[node].ended:
            return self.histories[node].active_until
        if node in self.stories:
            return self.stories[node].reached
        return self._heard_of[node].round if node in self._heard_of else None

    def last_scores(self) -> dict[str, list[float]]:
        """Each metric of the stayers' last evaluations, the main one first."""
        found: dict[str, list[float]] = {}
        for node in self.stayers:
            last = self.histories[node].evaluation
            for name, value in last.scores.items() if last else ():
                found.setdefault(name, []).extend([] if value is None else [value])
        return {name: values for name, values in found.items() if values}

    def course(self) -> Course:
        gone = self.leavers
        held = [ready.class_counts for node in gone if (ready := self.histories[node].last(e.Ready))]
        departures = sorted({round for node in gone if (round := self.departure(node)) is not None})
        return self._scores.course(self.stayers or gone, held, departures, self._cost)

    def _cost(self, round: int) -> Cost:
        """What all members had sent by the end of a round, and how long the slowest had taken."""
        costs = [story.cost(round) for story in self.stories.values()]
        return Cost(sum(cost.bytes for cost in costs), max(cost.seconds for cost in costs))
