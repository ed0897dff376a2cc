"""Invitations, and entries that give the same members in whatever order they come."""

import json
import random

import msgspec
import networkx as nx
import pytest
from hypothesis import given, settings
from networks import make_spec, seeds

from experiments.fake_group import FakeGroup
from experiments.fake_network import identity_of
from protocol.directory import admission, entries
from protocol.directory.admission import MAX_ADMISSIONS, read_request
from protocol.directory.directory import Directory
from protocol.directory.identity import member_id
from protocol.directory.invitations import Invitation, invite, return_request
from protocol.errors import InputError
from protocol.node import actions

SPEC = FakeGroup(make_spec(nx.path_graph(3))).spec


class Office:
    """A directory, and the keys of everyone in it, so that any entry can be signed."""

    def __init__(self):
        self.identities = {founder: identity_of(founder) for founder in range(3)}
        self.founder_keys = {founder: identity.key for founder, identity in self.identities.items()}
        self.directory = Directory(SPEC, self.founder_keys)

    def invitation(self, inviter, name, rights=None):
        """Made as if the inviter knew nothing of what has happened to it."""
        unaware = Directory(SPEC, self.founder_keys, self.directory.credentials_of(inviter))
        unaware.members[inviter].state = "member"
        return invite(
            unaware, self.identities[inviter], inviter, name, 1000, rights, ticket=identity_of(name)
        )

    def sign(self, body):
        return self.directory.add([entries.signed(SPEC.id, self.identities[body.author], body)])

    def admit(self, invitation, who, door=0, time=1):
        identity = self.identities[member_id(identity_of(who).key)] = identity_of(who)
        self.faults = self.sign(
            entries.Admission(door, read_request(invitation.request(identity)).claim, time)
        ).faults
        return member_id(identity.key)

    def remove(self, author, member):
        return self.sign(entries.Removal(author, member, False, self.directory.standing.deeds_of(member)))

    def states(self, *members):
        return [self.directory.members[member].state for member in members]


@pytest.fixture
def group():
    group = FakeGroup(SPEC)
    group.start(1)
    return group


def refusal(group, request, who="eve"):
    answer = group.knock(1, request, identity_of(who))
    assert (answer.member is None) == bool(answer.refusal)
    assert answer.member or group.events(1, "refused")[-1]["reason"] == answer.refusal
    return answer.refusal


def test_an_invitation_is_good_for_one_key_and_until_it_expires(group):
    invitation = Invitation.from_text(group.invite(0, "eve").to_text())
    late = group.invite(0, "late")
    request = invitation.request(identity_of("eve"))
    assert refusal(group, request, "thief") == "the request was made for another key than the connection's"
    assert refusal(group, request) is None
    assert (
        refusal(group, invitation.request(identity_of("bob")), "bob")
        == "the invitation has been used already, by eve"
    )
    group.now = late.expires + 5
    assert refusal(group, late.request(identity_of("bob")), "bob") == "the invitation expired 5 s ago"
    assert refusal(group, request) is None  # its answer may have been lost


@pytest.mark.parametrize(
    ("key", "value"),
    [("name", "root"), ("expires", 2**40), ("rights", []), ("terms", "AAAA"), ("doors", []), ("inviter", 2)],
)
def test_an_altered_invitation_is_refused_by_its_holder_and_at_the_door(group, key, value):
    text = json.dumps(json.loads(group.invite(0, "eve").to_text()) | {key: value})
    with pytest.raises(InputError, match="was altered"):
        Invitation.from_text(text)
    unchecked = msgspec.json.decode(text, type=Invitation)
    assert "was altered" in refusal(group, unchecked.request(identity_of("eve")))


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', "x" * 10**6], ids=lambda text: text[:9])
def test_other_files_are_no_invitations(text):
    with pytest.raises(InputError, match="no invitation"):
        Invitation.from_text(text)


def test_a_foreign_or_void_invitation_and_a_stranger_are_refused(group):
    eve = identity_of("eve")
    foreign = FakeGroup(SPEC.checked(SPEC.model_dump() | {"id": "other"})).invite(0, "eve")
    assert refusal(group, foreign.request(eve)) == "the invitation is for another run"
    assert (
        refusal(group, return_request(group.directories[1], eve))
        == "its key is not a member's, and it has no invitation"
    )
    assert refusal(group, b"\x93") == "the request is malformed"
    group.tell(1, actions.RemoveAsked(0))
    assert "its inviter 0 was shut out" in refusal(group, group.invite(0, "eve").request(eve))


def test_a_door_keeps_to_the_limits_on_members_and_on_the_rate(group, monkeypatch):
    def knock(name):
        return refusal(group, group.invite(0, name).request(identity_of(name)), name)

    assert not any(knock(f"m{index}") for index in range(MAX_ADMISSIONS))
    assert "within a minute" in knock("one more")
    group.now += 60
    assert "called 'm0' already" in refusal(group, group.invite(0, "m0").request(identity_of("eve")))
    assert knock("one more") is None
    monkeypatch.setattr(admission, "MAX_MEMBERS", MAX_ADMISSIONS + 4)
    assert "which is the limit" in knock("too many")


def test_a_door_learns_of_a_member_from_that_member(group):
    office = Office()
    bob = office.admit(office.invitation(office.admit(office.invitation(0, "a"), "ann"), "b"), "bob", door=2)
    assert refusal(group, return_request(office.directory, office.identities[bob]), "bob") is None


def test_nobody_gives_or_uses_a_right_that_it_lacks():
    office = Office()
    ann = office.admit(office.invitation(0, "a", rights=["invite"]), "ann")
    assert office.remove(ann, 1).faults == ["a directory entry was refused: a may not remove 1"]
    with pytest.raises(InputError, match="without the right to stop"):
        office.invitation(ann, "b", rights=["stop"])
    office.directory.members[ann].rights = entries.RIGHTS  # as a dishonest member would see it
    greedy = invite(office.directory, office.identities[ann], ann, "b", 1000)
    office.directory.members[ann].rights = ("invite",)
    assert office.admit(greedy, "bob") not in office.directory.members and "cannot give" in office.faults[0]
    forged = entries.signed(SPEC.id, office.identities[ann], entries.Departure(1, True))
    assert office.directory.add([forged]).faults == ["a directory entry was refused: it is not signed by 1"]


def test_a_removed_members_earlier_deeds_stand_and_later_ones_do_not():
    office = Office()
    ann = office.admit(office.invitation(1, "a"), "ann")
    office.remove(0, 1)
    bob = office.admit(office.invitation(1, "b"), "bob", time=0)
    office.remove(1, 2)
    office.remove(bob, ann)
    assert office.states(1, ann, bob, 2) == ["removed", "member", "void", "member"]


def test_of_two_who_remove_each_other_the_senior_stays():
    office = Office()
    ann = office.admit(office.invitation(1, "a"), "ann")
    for author, member in ((ann, 2), (2, ann)):
        office.sign(entries.Removal(author, member, False, frozenset()))
    assert office.states(2, ann) == ["member", "removed"]


def test_two_who_were_given_one_name_at_once_are_told_apart():
    office = Office()
    first = office.admit(office.invitation(0, "a"), "ann")
    twin = invite(Directory(SPEC, office.founder_keys), office.identities[1], 1, "a", 1000)
    second = office.admit(twin, "bob", time=2)
    assert [office.directory.named(office.directory.name(each)).id for each in (first, second)] == [
        first,
        second,
    ]


@settings(max_examples=30)
@given(seeds)
def test_any_order_of_the_same_entries_gives_the_same_members(seed):
    office, draws, invitations = Office(), random.Random(seed), []
    for step in range(25):
        author, other = draws.sample(list(office.directory.members), 2)
        match draws.randrange(8):
            case 0 | 1 | 2:
                invitations.append((office.invitation(author, f"n{step}"), f"k{step}"))
                office.admit(*invitations[-1], other, draws.randrange(99))
            case 3 if invitations:  # used again: by another, or by the same at another door
                invitation, who = draws.choice(invitations)
                office.admit(invitation, draws.choice((who, f"k{step}")), other, draws.randrange(99))
            case 4 | 5:
                upheld = draws.choice((frozenset(), office.directory.standing.deeds_of(other)))
                office.sign(entries.Removal(author, other, draws.random() < 0.5, upheld))
            case 6:
                office.sign(entries.Departure(author, draws.random() < 0.5))
            case _:
                office.sign(entries.Whereabouts(author, draws.randrange(3), ("host", 1 + step)))
    signed = office.directory.entries()
    assert Directory(SPEC, office.founder_keys, signed).members == office.directory.members
    shuffled = Directory(SPEC, office.founder_keys, draws.sample(signed, len(signed)))
    shuffled.add(office.directory.entries_unlike(shuffled.digests))
    assert shuffled.digests == office.directory.digests and shuffled.members == office.directory.members
