"""With a codec: who gets a round's coded difference, who the whole copy, and which differences fit.

Each peer has one public copy of what it shares, whose `sequence` counts its messages. The difference and the
whole copy give a receiver the very same numbers. So the choice may depend on timing, and no result does.
"""

from dataclasses import replace

from protocol.exchange.backlogs import MOST_COPIES, Backlogs, share_of_copy
from protocol.node.actions import Follow, Outbox
from protocol.node.links import Links
from protocol.record import events as e
from protocol.wire.messages import Model, Payload, Resend

MOST_WAITING = MOST_COPIES + 2  # times the copy's bytes: one neighbour's backlog, and two rounds' messages


class Differences:
    def __init__(self, copy_bytes: int, guesses: bool, links: Links, backlogs: Backlogs, out: Outbox) -> None:
        self._copy_bytes = copy_bytes
        self._guesses = guesses
        self._backlogs = backlogs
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
        is_short = may_shorten and fits and difference is not None
        message = replace(whole, payload=difference, difference=True) if is_short else whole
        if self._guesses and not is_short and difference is not None:
            message = replace(whole, payload=b"".join((whole.payload, difference)), trailer=len(difference))
        self._backlogs.announce(peer, message, is_routine=link.copy_given == link.whole_given)
        link.copy_given = whole.sequence if link.connected else None
        link.whole_given = link.whole_given if is_short else whole.sequence
        return message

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
        while sum(share_of_copy(each, self._copy_bytes) for each in waiting.values()) > MOST_WAITING:
            del waiting[min(waiting)]

    def follow(self, up_to: int, round: int) -> list[tuple[int, int, str]]:
        """Bring the worker's copies up to that round. Gives the sender, round and fault of each misfit."""
        misfits = []
        for peer, link in self._links.items():
            for model in [link.unfollowed.pop(due) for due in sorted(link.unfollowed) if due <= up_to]:
                # Only two rounds' messages come twice. Older ones would let a neighbour keep the worker busy.
                is_next = model.sequence in (1, link.copy_held + 1) and model.round >= link.followed_in - 1
                if is_next or not model.difference:
                    link.copy_held, link.followed_in = model.sequence, max(link.followed_in, model.round)
                    self._out.append(
                        Follow(peer, model.sequence, model.payload, model.difference, model.trailer)
                    )
                elif model.round >= round or model.sequence > link.copy_held:  # or else it has come twice
                    fault = f"a difference to copy {model.sequence - 1}, which is not held"
                    misfits.append((peer, model.round, fault))
                    self.refuse(peer, model.sequence, fault, round)
        return misfits

    def refuse(self, peer: int, sequence: int, reason: str, round: int) -> None:
        self._out.append(e.Dropped(round=round, sender=peer, reason=reason))
        if peer in self._links:
            self._links.send(peer, Resend(sequence))
