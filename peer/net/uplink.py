"""An emulated slow uplink, for experiments: `network.bandwidth` and `network.latency`."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(slots=True)
class _Sending[Item]:
    item: Item
    seconds: float  # that the rest of it would take with the uplink to itself


class Uplink[Link: Hashable, Item]:
    """Holds each item until it would have arrived.

    The links that have something to send share the rate equally, as TCP connections do. Each keeps its order.
    """

    def __init__(self, megabits: float | None, latency: float) -> None:
        self._seconds_a_byte = 8e-6 / megabits if megabits else 0
        self._latency = latency
        self._sending: dict[Link, deque[_Sending[Item]]] = {}
        self._flying: deque[tuple[float, Link, Item]] = deque()  # by the time of arrival
        self._clock = 0.0

    def put(self, link: Link, item: Item, size: int, now: float) -> None:
        self._advance(now)
        self._sending.setdefault(link, deque()).append(_Sending(item, size * self._seconds_a_byte))

    def is_sending(self, link: Link, now: float) -> bool:
        self._advance(now)
        return link in self._sending

    def arrived(self, now: float) -> list[tuple[Link, Item]]:
        self._advance(now)
        found = []
        while self._flying and self._flying[0][0] <= now:
            found.append(self._flying.popleft()[1:])
        return found

    def take(self, link: Link) -> list[Item]:
        """All that is held for a link, at once."""
        flying = [item for _, to, item in self._flying if to == link]
        self._flying = deque(each for each in self._flying if each[1] != link)
        return flying + [each.item for each in self._sending.pop(link, ())]

    @property
    def next_arrival(self) -> float:
        return self._flying[0][0] if self._flying else self._next_sent + self._latency

    @property
    def _least_left(self) -> float:
        return min(queue[0].seconds for queue in self._sending.values())

    @property
    def _next_sent(self) -> float:
        return self._clock + self._least_left * len(self._sending) if self._sending else math.inf

    def _advance(self, now: float) -> None:
        while (sent := self._next_sent) <= now:
            self._spend(self._least_left, until=sent)
        self._spend((now - self._clock) / max(1, len(self._sending)), until=now)

    def _spend(self, seconds_a_link: float, until: float) -> None:
        self._clock = until
        for link, queue in list(self._sending.items()):
            queue[0].seconds -= seconds_a_link
            if queue[0].seconds <= 0:
                self._flying.append((until + self._latency, link, queue.popleft().item))
                if not queue:
                    del self._sending[link]
