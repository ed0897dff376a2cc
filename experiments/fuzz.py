"""Feeds arbitrary, mutated and absurd messages to the decoder, and what it accepts to a node.

The decoder may raise WireError and nothing else. The node may raise nothing, and whatever it sends in
answer must decode. Run `python -m experiments.fuzz --seconds 600`.
"""

import argparse
import dataclasses
import math
import random
import time
from collections import Counter
from typing import Any

import msgpack

from experiments.fake_network import identity_of, sizes_of
from protocol.config.presets import overlay, preset_of
from protocol.config.spec import RunSpec
from protocol.directory import entries
from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.directory.invitations import invite
from protocol.errors import WireError
from protocol.node import actions as a
from protocol.node.machine import Node
from protocol.wire import messages as m
from protocol.wire.encoding import Encoding

SIZES = sizes_of((1, 8, 8), ("a", "b"), values=4)
WEIGHTS = bytes(16)
NUMBERS = (-1, 0, 0, 1, 1, 2, 3, 4, 5, 29, 30, 31, 2**31 - 1, 2**48 - 1)
MISFITS: Any = (None, True, -(2**63), 2**64 - 1, 0.5, math.nan, math.inf, "", "1", "left", b"", (), {})
MESSAGES_A_NODE = 200
IDENTITIES = [identity_of(node) for node in range(6)]  # the last is a newcomer's


def spec_of(method: str, open: bool = False) -> RunSpec:
    edges = [(n, 4) for n in range(4)] if method == "federated" else [(0, 1), (1, 2), (2, 3), (0, 3)]
    run = {"id": "fuzz", "topology": "ring", "nodes": 4, "edges": edges, "train": {"rounds": 30}}
    addresses = [{"port": 1 + node} for node in range(4 + (method == "federated"))]
    preset = preset_of(method)
    return RunSpec.checked(overlay(preset, run, {"open": open, "addresses": addresses}))


def credentials_of(spec: RunSpec, me: int) -> Credentials:
    directory = Directory(spec, {node: IDENTITIES[node].key for node in range(spec.members)})
    return Credentials(IDENTITIES[me], directory, spec.addresses[me])


def signed_news(author: Credentials, sender: int, draws: random.Random) -> m.News:
    """Absurd, but with the sender's true signature."""
    member, version, state = draws.randrange(6), draws.choice(NUMBERS[1:]), draws.choice((0, 1, 2, 3))
    fact = m.Fact(member, version, state, sender, author.sign("fact", member, version, state))  # type: ignore[arg-type]
    whereabouts = entries.Whereabouts(sender, version, draws.choice((None, ("host", 1))))
    removal = entries.Removal(sender, member, draws.random() < 0.5, frozenset(draws.sample(range(6), 2)))
    (body,) = draws.choices((whereabouts, removal, entries.Departure(sender, True)), (20, 2, 1))
    entry = entries.signed("fuzz", author.identity, body)
    return m.News((draws.choice((entry, mutated(entry, draws))),), (fact,))


def knock(inviter: Credentials, sender: int, draws: random.Random) -> a.Knocked:
    newcomer = IDENTITIES[-1]
    invitation = invite(inviter.directory, inviter.identity, sender, "new", 100, ticket=identity_of("ticket"))
    request = invitation.request(newcomer)
    return a.Knocked(
        None, mutated(request, draws) if draws.random() < 0.9 else request, newcomer.curve_key, 0
    )


def synthetic_set(origin: int) -> m.SyntheticSet:
    return m.SyntheticSet(origin, 0, (5, 5), (1, 1), (1, 4, 4), bytes(32))


def examples(round: int, origin: int) -> list[m.Message]:
    facts = (m.Fact(origin, 1, 1), m.Fact(2, 1, 2))
    held = synthetic_set(origin)
    return [
        m.Status(round, round - 1),
        m.Pulse(),
        m.Model(round, degree=2, samples=10, age=3, facts=facts, payload=WEIGHTS),
        m.Model(round, degree=2, samples=10, payload=WEIGHTS),
        m.Churned(round, "paused", facts=facts, links=(2,)),
        m.Ack("model"),
        m.Catalog(12, (m.Offer(origin, 0, held.size, held.size, False),)),
        m.Want(((0, 0, 16), (origin, 0, held.size))),
        m.Relink("detour", round),
        m.Resend(1),
        m.Lagging(True),
        m.Relink("lasting"),
        m.Relink("closed"),
        m.Status(round, round - 1, order=m.StopOrder(origin, 1, bytes(64)), ready=True, wanted=True),
        m.Digest(bytes(512), 0),
        m.News((bytes(70),), facts),
        held,
    ]


def absurd(value: Any, draws: random.Random, misfits: bool = False) -> Any:
    """`value` with some of its parts replaced: by others of their type, or with `misfits` by anything."""
    if misfits and draws.random() < 0.05:
        return draws.choice(MISFITS)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value)(**absurd(fields, draws))
    if isinstance(value, dict):
        return {key: absurd(part, draws, misfits) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(absurd(part, draws, misfits) for part in value)
    if draws.random() < 0.75:
        return value
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return draws.choice(NUMBERS)
    return draws.choice((*m.FAREWELLS, "new link", "no data")) if value == "paused" else value


def mutated(data: bytes, draws: random.Random) -> bytes:
    changed = bytearray(data)
    for _ in range(draws.randint(1, 4)):
        at = draws.randrange(len(changed) + 1)
        nested = draws.choice((b"\x91", b"\x81\xa0", b"\xdd\x00\x03\xff\xff")) * draws.choice((1, 30, 1010))
        changed[at : at + draws.choice((0, 1, 1, 8, 999))] = draws.choice((b"", draws.randbytes(1), nested))
    return bytes(changed)


def attack(codec: Encoding, sender: int, message: m.Message, draws: random.Random) -> list[bytes]:
    frames = codec.encode(sender, message)
    match draws.randrange(10):
        case 0:
            return [draws.randbytes(draws.randrange(64)) for _ in range(draws.randrange(4))]
        case 1 | 2:
            at = draws.randrange(len(frames))
            frames[at] = mutated(frames[at], draws)
        case 3:
            frames[0] = msgpack.packb(absurd(msgpack.unpackb(frames[0], use_list=False), draws, True))
        case 4 | 5 | 6:
            return codec.encode(sender, absurd(message, draws))
    return frames


def episode(seed: int) -> Counter[str]:
    """One node's life among dishonest neighbours."""
    draws = random.Random(seed)
    spec = spec_of(draws.choice(("relay", "dpsgd", "gossip", "federated")), open=draws.random() < 0.5)
    me = draws.choice((0, spec.members - 1))
    credentials = credentials_of(spec, me) if spec.open or draws.random() < 0.5 else None
    codec, node = Encoding(spec, SIZES), Node(spec, SIZES, me, credentials=credentials)
    others = [other for other in range(spec.members) if other != me]
    pending: list[a.Input] = [a.Tick(), a.Ready(10, 1, synthetic_set(me))]
    tally: Counter[str] = Counter()
    for index in range(MESSAGES_A_NODE):
        sender = draws.choice(others)
        example = draws.choice(examples(node.round, draws.choice(others)))
        if spec.open and draws.random() < 0.05:
            author = credentials_of(spec, sender)
            example = signed_news(author, sender, draws)
            pending.append(knock(author, sender, draws))
        frames = attack(codec, sender, example, draws)
        try:
            message = codec.decode(sender, frames)
        except WireError:
            tally["refused"] += 1
        else:
            tally["decoded"] += 1
            pending.append(a.Received(sender, message, codec.fault(message)))
        events, pending = [*pending, a.Tick()], []
        for action in (action for event in events for action in node.handle(event, index / 10)):
            if isinstance(action, a.Send):
                codec.decode(me, codec.encode(me, action.message))
            elif isinstance(action, a.Dial):
                assert action.peer in others
                pending.append(a.Connected(action.peer))
            elif isinstance(action, a.TrainSteps):
                tally["trained"] += 1
                pending.append(a.Trained(0.5, WEIGHTS if action.share else None))
            elif isinstance(action, a.Merge):
                assert all(0 <= part.weight <= 1 and len(part.payload) == 16 for part in action.parts)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="of the first node; each further one adds 1")
    arguments = parser.parse_args()
    tally: Counter[str] = Counter()
    failures: dict[str, int] = {}
    seed, end = arguments.seed, time.monotonic() + arguments.seconds
    while time.monotonic() < end:
        try:
            tally += episode(seed)
        except Exception as error:
            failures.setdefault(repr(error)[:200], seed)
        seed += 1
    print(f"{seed - arguments.seed} nodes, {dict(tally)}, {time.process_time():.0f} s of CPU")
    for failure, first in failures.items():
        print(f"seed {first}: {failure}")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
