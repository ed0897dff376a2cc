"""What a peer's log says of its dealings with the others: its links, their sets, and what went wrong."""

from collections import Counter

from protocol.record import events as e


class Experience:
    def __init__(self) -> None:
        self.contacts: set[int] = set()  # its neighbours at any time, as far as the log names them
        self.lost: dict[int, int] = {}  # the neighbours that it holds lost, each since which round
        self.outages: list[
            tuple[int, int, int]
        ] = []  # a neighbour, the round it was lost, and that it was back
        self.sets: dict[int, e.SetArrived] = {}  # by origin
        self.drops: Counter[int] = Counter()  # by sender
        self.drop_reasons: dict[int, str] = {}  # the first of each sender
        self.members: dict[int, e.Member] = {}  # of a group, each as it last knew it
        self.first_heard: list[tuple[float, int]] = []  # when, and of whom
        self.paused_since: int | None = None
        self.first_merge: int | None = None  # the round in which it first took in a model
        self.first_training: int | None = None

    def add(self, event: e.Event) -> None:
        match event:
            case e.RoundClosed():
                self._close_round(event)
            case e.Start():
                self._go_back_to(event.round)
            case e.Training():
                self.contacts.update(event.neighbours)
            case e.Linked():
                self.contacts.add(event.neighbour)
            case e.Lost():
                self.lost[event.neighbour] = event.round
            case e.Back():
                self.contacts.add(event.neighbour)
                if (since := self.lost.pop(event.neighbour, event.round)) < event.round:
                    self.outages.append((event.neighbour, since, event.round))
            case e.SetArrived():
                self.sets[event.origin] = event
            case e.SetDropped():
                self.sets.pop(event.origin, None)
            case e.Member():
                if event.member not in self.members:
                    self.first_heard.append((event.time, event.member))
                self.members[event.member] = event
            case e.Dropped():
                self.drops[event.sender] += 1
                self.drop_reasons.setdefault(event.sender, event.reason)

    def _close_round(self, closed: e.RoundClosed) -> None:
        for neighbour, why in closed.skipped.items():
            if why == "lost":  # which a checkpoint may have brought along
                self.lost.setdefault(int(neighbour), closed.round)
        if closed.idle != "paused":
            self.paused_since = None
        elif self.paused_since is None:
            self.paused_since = closed.round
        if closed.merged and self.first_merge is None:
            self.first_merge = closed.round
        if closed.idle is None and self.first_training is None:
            self.first_training = closed.round

    def _go_back_to(self, round: int) -> None:
        """The rounds from here on are done again."""
        self.lost = {neighbour: since for neighbour, since in self.lost.items() if since < round}
        self.outages = [outage for outage in self.outages if outage[1] < round]
        self.paused_since, self.first_merge, self.first_training = (
            at if at is not None and at < round else None
            for at in (self.paused_since, self.first_merge, self.first_training)
        )
