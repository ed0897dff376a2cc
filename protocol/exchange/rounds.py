"""Synchronous rounds: train, send, wait for the neighbours, average.

Every link carries one message each way in every round: a model, or `churned` in its place. So
neighbours are never more than a round apart, and what a round merges does not depend on timing.
"""

from dataclasses import replace
from typing import Any

from protocol.exchange import mixing, partners
from protocol.exchange.backlogs import Backlogs
from protocol.exchange.detours import Detours
from protocol.exchange.differences import Differences
from protocol.exchange.strategy import Strategy, Turn
from protocol.node.actions import Contribution, Merge, Trained, TrainSteps, Undecodable
from protocol.node.links import NEVER
from protocol.record import events as e
from protocol.wire.messages import Churned, Lagging, Model, NoModel, Payload, Resend


class Rounds(Strategy):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._inbox: dict[int, dict[int, Model | Churned | str]] = {}  # a string says why it was dropped
        self._sent: dict[int, Model | Churned] = {}  # the last two rounds, for neighbours that reconnect
        self._outgoing: dict[int, dict[int, Model | Churned]] = {}  # by round: what each neighbour gets
        self._mixable: tuple[int, ...] = ()  # the neighbours whose links are old enough to carry models
        self._partners = partners.Partners(frozenset(), frozenset())
        self._catching_up: set[int] = set()  # those that may take over this peer's model in this round
        self._were_catching_up: set[int] = set()  # in the last round
        self._detours = Detours(self.spec, self.me, self.links, self.membership, self.out)
        copy_bytes = self.sizes.payload_bytes(self.spec)
        self._backlogs = Backlogs(self.spec, copy_bytes, self.links, self.membership)
        self._differences = Differences(
            copy_bytes, self.spec.exchange.guesses, self.links, self._backlogs, self.out
        )
        self._chain: dict[int, list[int]] = {}  # the detours around this peer
        self._degree = 0
        self._loss: float | None = None
        self._is_ahead = False  # the round's message has gone, and its steps are being taken

    def state_dict(self) -> dict[str, Any]:
        return {"catching_up": sorted(self._were_catching_up), "staying": self._detours.staying}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._were_catching_up = set(state.get("catching_up", ()))
        self._detours.staying = state.get("staying", [])

    def open(self, turn: Turn) -> None:
        self.turn = turn
        self._loss = None
        self._inbox = {round: held for round, held in self._inbox.items() if round >= turn.round}
        awaited = self.links.awaited(turn.round)
        self._mixable = tuple(peer for peer, link in awaited.items() if link.mixes_from <= turn.round)
        self._partners = partners.choose(self.spec, self.me, turn.round, self._mixable, turn.gone)
        self._catching_up = {peer for peer in self._mixable if self._may_catch_up(peer)}
        self._chain = self._detours.around_me(self._mixable) if turn.away_next else {}
        steady = self.spec.exchange.mixing in mixing.STEADY
        self._degree = sum(
            steady or turn.round not in awaited[peer].away for peer in self._partners.take_from
        )
        self._begin()

    def _may_catch_up(self, peer: int) -> bool:
        """It said so in the last round; or it is idle in this one, and is new or may end a long pause."""
        link = self.links[peer]
        may_listen = link.streak == 0 or self.spec.exchange.catch_up is not None
        return peer in self._were_catching_up or (may_listen and self.turn.round in link.away)

    def _begin(self) -> None:
        turn = self.turn
        if turn.idle and turn.hands_over:
            self.out.append(TrainSteps(turn.round, 0, True, self._mixable, turn.gone, with_model=True))
            return
        if turn.idle:
            self._share(turn.churned(turn.idle))
            return
        share, with_model = bool(self.links), bool(self._catching_up)
        self.out.append(
            TrainSteps(turn.round, self.worker.steps, share, self._mixable, turn.gone, with_model, turn.last)
        )

    def trained(self, result: Trained) -> None:
        turn = self.turn
        self._loss = None if turn.idle else result.loss
        has_sent, self._is_ahead = self._is_ahead, result.is_ahead
        if has_sent:
            return
        if result.payload is None:
            self._share(turn.churned("new link"))
            return
        model = Model(turn.round, turn.away_next, self._degree, self.worker.samples, facts=turn.facts)
        model = replace(model, payload=result.payload, last=turn.last, sequence=result.sequence)
        self._differences.keep(result.sequence, result.difference)
        self._share(model, result.with_model)

    def _share(self, message: Model | Churned, with_model: Payload = None) -> None:
        round = self.through = message.round
        for old in [old for old in self._sent if old < round - 1]:
            del self._sent[old], self._outgoing[old]
        self._sent[round] = message
        self._outgoing[round] = {peer: self._addressed(peer, message, with_model) for peer in self.links}
        for peer in self.links.awaited(round):
            self._send(peer, round)

    def _addressed(self, peer: int, message: Model | Churned, with_model: Payload = None) -> Model | Churned:
        """The round's message as one neighbour gets it."""
        link = self.links[peer]
        if isinstance(message, Churned):
            is_current = message.round == self.turn.round and peer in self._chain
            return replace(message, links=tuple(self._chain[peer])) if is_current else message
        if self.turn.idle and self.turn.round == message.round and peer not in self.joining():
            return _in_place_of(message, self.turn.idle)
        if link.mixes_from > message.round:
            return _in_place_of(message, "not chosen" if link.mixes_from == NEVER else "new link")
        if peer in self._catching_up and with_model is not None:
            return replace(message, streak=link.streak, payload=with_model)
        # A neighbour that was lost when the round opened gets the model too, should it come back in time.
        if peer in self._mixable and peer not in self._partners.send_to | self._catching_up:
            return _in_place_of(message, "not chosen")
        return replace(message, streak=link.streak)

    def _send(self, peer: int, round: int) -> None:
        sent = self._sent[round]
        message = self._outgoing[round].get(peer) or self._addressed(peer, sent)
        if isinstance(message, Model) and isinstance(sent, Model) and self.spec.exchange.is_coded:
            message = self._differences.shortest(peer, message, may_shorten=message.payload is sent.payload)
        self.links.send(peer, message)

    def hear_of_copies(self, peer: int, said: Resend | Lagging) -> None:
        if isinstance(said, Resend):
            self._differences.resend(peer, said)
        else:
            self._backlogs.hear(peer, said)

    def acknowledged(self, peer: int) -> None:
        self._backlogs.acknowledged(peer)

    def undecodable(self, failure: Undecodable, round: int) -> None:
        self._differences.refuse(failure.peer, failure.sequence, failure.reason, round)
        if link := self.links.get(failure.peer):
            link.streak = 0  # it was counted as mixed; now both ends forget the link's past

    def greet(self, peer: int) -> None:
        self._differences.start_anew(peer)
        self._backlogs.end(peer)
        for round in self._sent:
            if self.links[peer].awaited(round):
                self._send(peer, round)

    def receive(self, peer: int, message: Model | Churned, fault: str | None, round: int) -> None:
        link = self.links[peer]
        link.passed(message.round, message.away)
        if isinstance(message, Churned) and message.reason in ("paused", "handing over"):
            link.away.add(message.round)  # its notice is missed by a peer that connects late
        link.round = max(link.round, message.round)
        if isinstance(message, Model) and self.spec.exchange.is_coded:
            self._backlogs.receive(peer)
            self._differences.receive(peer, message, fault)
        if message.round >= round:
            self._inbox.setdefault(message.round, {})[peer] = f"dropped: {fault}" if fault else message
            for stale in sorted(held for held in self._inbox if peer in self._inbox[held])[:-3]:
                del self._inbox[stale][peer]
                if not self._inbox[stale]:
                    del self._inbox[stale]

    def close(self) -> bool | None:
        if self.through < self.turn.round or self._is_ahead:
            return None
        if self._backlogs.all_lag(self.turn.round):  # once one is prompt, this peer goes on where that is
            self._follow(NEVER)
            return None
        return self._merge() if self.all_passed() else None

    def _follow(self, up_to: int) -> None:
        for peer, round, fault in self._differences.follow(up_to, self.turn.round):
            if peer in self._inbox.get(round, ()):
                self._inbox[round][peer] = f"dropped: {fault}"

    def _merge(self) -> bool:
        round = self.turn.round
        self._follow(round)
        inbox = dict(sorted(self._inbox.pop(round, {}).items()))
        models: dict[int, Model] = {}
        skipped = {
            peer: "lost" if link.state == "lost" else "lagging" if link.is_lagging else "no model came"
            for peer, link in self.links.items()
            if link.since <= round and peer not in inbox
        }
        for peer, message in inbox.items():
            if isinstance(message, str):
                skipped[peer] = message
                continue
            self.learn(peer, message.facts, round)
            if isinstance(message, Churned):
                skipped[peer] = message.reason
            elif peer not in self.links or self.links[peer].mixes_from > round:
                skipped[peer] = "new link"
            elif self.turn.listens or self._takes_from(peer):
                models[peer] = message
            else:
                skipped[peer] = "not chosen"
        self._were_catching_up = {peer for peer, why in skipped.items() if why == "catching up"}
        merge = self._weigh(models)
        if merge:
            self.out.append(merge)
        merged = [part.peer for part in merge.parts] if merge else []
        skipped |= {peer: self.turn.idle or "no data" for peer in models if peer not in merged}
        self.out.append(
            e.RoundClosed(
                round=round,
                loss=self._loss,
                idle=self.turn.idle,
                merged=merged,
                weights=[part.weight for part in merge.parts] if merge else [],
                skipped={str(peer): why for peer, why in sorted(skipped.items()) if why != "not chosen"},
            )
        )
        self._detours.follow(round, inbox)
        return bool(merged)

    def _takes_from(self, peer: int) -> bool:
        return peer in self._partners.take_from or self.spec.exchange.partners == "all"

    def _weigh(self, models: dict[int, Model]) -> Merge | None:
        if self.turn.idle:
            return self._take_over(models) if self.turn.listens else None
        if isinstance(self._sent[self.turn.round], Churned):
            models = {}  # the neighbours got no model, so mixing would be one-sided
        parts = []
        for peer, weight in mixing.RULES[self.spec.exchange.mixing](self._degree, models).items():
            link, model = self.links[peer], models[peer]
            one_way = self.spec.exchange.partners == "exponential"  # then only one end counts
            restart = link.streak != model.streak and not one_way
            link.streak = 1 if restart else link.streak + 1
            link.degree = model.degree
            parts.append(Contribution(peer, weight, _tensors_of(model), restart, model.samples))
        return Merge(self.turn.round, tuple(parts))

    def _take_over(self, models: dict[int, Model], weights: dict[int, float] | None = None) -> Merge | None:
        """Replace the model by the weighted sum of those that came whole; by default, by their mean."""
        whole = [peer for peer, model in models.items() if self._holds_model(model)]
        weights = {peer: 1 / len(whole) for peer in whole} if weights is None else weights
        parts = tuple(
            Contribution(peer, weight, _tensors_of(models[peer]), samples=models[peer].samples)
            for peer, weight in weights.items()
        )
        return Merge(self.turn.round, parts, replace=True) if parts else None

    def _holds_model(self, model: Model) -> bool:
        return self.sizes.shares_model or len(model.tensors) > self.sizes.payload_bytes(self.spec)

    def is_left_behind(self, round: int) -> bool:
        alive = self.links.alive(round).values()
        return bool(alive) and all(link.round > round + 1 for link in alive)

    def may_depart(self, round: int, hands_over: bool) -> bool:
        """Neighbours that leave in the same round hand over one after the other, lowest id first."""
        return not any(
            link.round < round or (hands_over and link.leaving and peer < self.me)
            for peer, link in self.links.awaited(round).items()
        )

    def stop_proposals(self, round: int, not_begun: int) -> list[tuple[int, int]]:
        return [link.stop for link in self.links.awaited(round).values()]


def _tensors_of(model: Model) -> Payload:
    return None if model.difference else model.tensors


def _in_place_of(model: Model, reason: NoModel) -> Churned:
    return Churned(model.round, reason, model.away, model.facts, last=model.last)
