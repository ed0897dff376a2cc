"""When a leaver may go: once those who stay have what would otherwise be lost with it."""

from protocol.directory.admission import FIXED
from protocol.node.attendance import Attendance
from protocol.node.open_neighbourhood import LONGEST_HOLD
from protocol.node.parts import Parts
from protocol.record import events as e


class Leaving:
    def __init__(self, parts: Parts, attendance: Attendance) -> None:
        self._parts = parts
        self._spec = parts.strategy.spec
        self._attendance = attendance
        self._since = 0.0
        self.asked = False  # by command, and not by the schedule
        self.forget = False

    def ask(self, forget: bool, round: int, in_round: bool) -> None:
        """Unless it is to be forgotten, the peer trains one more round, which may give a parting set."""
        if not self._parts.group:
            self._parts.out.append(e.Refused(reason=FIXED))
            return
        self._parts.group.come_alive()
        if forget or not self.asked:
            self._attendance.leaves_at = round + (2 if in_round and not forget else 0)
        self.asked = True
        self.forget |= forget

    def begin(self) -> None:
        self._since = self._parts.links.now
        if self.asked:
            self._parts.strategy.skip_to(self._spec.train.rounds)  # so that nobody waits while it hands over

    def go(self, round: int) -> bool:
        """Whether it may say farewell now. If it was asked to leave, it then signs its departure."""
        parts, group = self._parts, self._parts.group
        if not (group and self.asked):
            alive = list(parts.links.alive(round))
            return parts.strategy.may_depart(round, hands_over=True) and (not alive or self._is_done(alive))
        heirs, is_last = group.heirs(), not group.others_remain()
        if may_go := is_last or self._is_done(heirs):
            group.depart(self.forget, is_heard=is_last or bool(heirs))
        return may_go

    def _is_done(self, heirs: list[int]) -> bool:
        """An heir has its last set and, unless that takes long, all others. It waits only so long."""
        sets, waited = self._parts.sets, (self._parts.links.now - self._since) / self._spec.network.silence
        if waited > LONGEST_HOLD:
            return True
        if not sets or self.forget:
            return bool(heirs)
        return any(sets.has_taken(peer, only_own=not self.asked or waited > 1) for peer in heirs)
