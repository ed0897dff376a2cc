"""With a codec: who gets a round's coded difference, who the whole copy, and which differences fit.

Each peer has one public copy of what it shares, whose `sequence` counts its messages. The difference and the
whole copy give a receiver the very same numbers. So the choice may depend on timing, and no result does.
"""

from dataclasses import replace

from protocol.node.actions import Follow, Outbox
from protocol.node.links import Links
from protocol.record import events as e
from protocol.wire.messages import Model, Payload, Resend

MOST_WAITING = 4  # of one neighbour's messages: a round ahead, this round's, and two that it sends again


class Differences:
    def __init__(self, links: Links, out: Outbox) -> None:
        self._links = links
        self._out = out
        self._made: dict[int, Payload] = {}  # by sequence: those of the last two messages

    # Sending.

    def keep(self, sequence: int, difference: Payload) -> None:
        self._made = {sequence - 1: self._made.get(sequence - 1), sequence: difference}

    def shortest(self, peer: int, whole: Model, may_shorten: bool) -> Model:
        """The message that goes to `peer` now."""
        link, difference = self._links[peer], self._made.get(whole.sequence)
        fits = whole.sequence == 1 or link.copy_given == whole.sequence - 1
        link.copy_given = whole.sequence if link.connected else None
        if may_shorten and fits and difference is not None:
            return replace(whole, payload=difference, difference=True)
        link.whole_given = whole.sequence
        return whole

    def start_anew(self, peer: int) -> None:
        """What was sent may not have arrived, or the neighbour has started again."""
        self._links[peer].copy_given = None

    def resend(self, peer: int, asked: Resend) -> None:
        if self._links[peer].whole_given <= asked.sequence:  # or else a whole copy is on its way
            self.start_anew(peer)

    # Receiving.

    def receive(self, peer: int, model: Model, fault: str | None) -> None:
        """Also a message that will not be merged, as in a pause, keeps the copy in step."""
        if fault:
            self._links.send(peer, Resend(model.sequence))
            return
        waiting = self._links[peer].unfollowed
        waiting[model.round] = model
        if len(waiting) > MOST_WAITING:
            del waiting[min(waiting)]

    def follow(self, round: int) -> dict[int, str]:
        """Bring the worker's copies up to `round`. Gives those whose message does not fit, and why."""
        misfits = {}
        for peer, link in self._links.items():
            for model in [link.unfollowed.pop(due) for due in sorted(link.unfollowed) if due <= round]:
                if not model.difference or model.sequence in (1, link.copy_held + 1):
                    link.copy_held = model.sequence
                    self._out.append(Follow(peer, model.sequence, model.payload, model.difference))
                elif model.round == round:
                    misfits[peer] = f"a difference to copy {model.sequence - 1}, which is not held"
                    self.refuse(peer, model.sequence, misfits[peer], round)
        return misfits

    def refuse(self, peer: int, sequence: int, reason: str, round: int) -> None:
        self._out.append(e.Dropped(round=round, sender=peer, reason=reason))
        if peer in self._links:
            self._links.send(peer, Resend(sequence))
