"""Leaving a group, removing a member, and stopping all. The member's own peer signs and spreads each."""

import os
import time

from launcher.deploy import joining
from launcher.deploy.choices import Choices
from launcher.deploy.hosts import Manifest
from launcher.runs import supervisor
from launcher.runs.children import LOOK_EVERY
from launcher.runs.reading import Run
from protocol.config.spec import RunSpec
from protocol.directory.directory import Directory
from protocol.errors import InputError
from protocol.record.bundle import NO_DATA, Bundle
from protocol.record.entries import read_directory
from protocol.record.requests import Request
from protocol.record.wording import listed, what_stays


def _group_spec(bundle: Bundle) -> RunSpec:
    spec = bundle.read_spec()
    if not spec.open:
        raise InputError(
            f"{bundle.home} has a fixed roster: its run has no links, or was planned by an "
            "earlier release. Begin a group with `launcher found` or `launcher hosts`"
        )
    return spec


def acting_member(bundle: Bundle, right: str) -> tuple[int, Directory]:
    """The machine's peer that may do this, and the group as it knows it. A running one is preferred."""
    peers, spec = Manifest.of(bundle).peers, _group_spec(bundle)
    alive = Run(bundle.path).alive
    for node in sorted(peers, key=lambda node: node not in alive):
        directory = read_directory(bundle, spec, node)
        if not (me := directory.members.get(node)):
            raise InputError(f"{bundle.home} has not joined yet; run `launcher join` first")
        if not (fault := directory.lacks_right(me.id, right)):
            return node, directory
    holders = listed(map(directory.name, directory.holders(right))) or "no member any more"
    raise InputError(f"{fault}; that right lies with {holders}")


def stop(run: Run) -> None:
    if run.running and run.spec.open:
        acting_member(Bundle(run.folder.path.resolve()), "stop")
    supervisor.stop(run)


def remove(bundle: Bundle, name: str, forget: bool, say: joining.Say) -> None:
    node, directory = acting_member(bundle, "remove")
    member, run = directory.named(name), Run(bundle.path)
    name = directory.name(member.id)
    if member.id == node:
        raise InputError(f"{name} is this member itself; use `launcher leave`")
    if member.state != "member" and (member.forgotten or not forget):
        say(f"{name} is no member any more: {member.why}")
        return
    request, folder = Request("remove", forget, member.id), bundle.peer(node)
    if node in run.alive:
        request.post(folder)
    while node in run.alive and request.path(folder).exists():
        time.sleep(LOOK_EVERY)
        run.refresh()
    request.withdraw(folder)
    after = read_directory(bundle, bundle.read_spec(), node).members[member.id]
    if after.state == "member" or (forget and not after.forgotten):
        cause = "its log says why" if node in run.alive else "start it with `launcher join`, and ask again"
        raise InputError(f"{directory.name(node)}'s peer has not removed {name}; {cause}")
    say(f"{name} is removed; every member shuts it out as the news reaches it")
    say(what_stays(run.spec, f"{name}'s", forget))


def leave(bundle: Bundle, forget: bool, say: joining.Say) -> None:
    """All of the machine's peers leave. One that is not running is started for that."""
    peers, spec, run = Manifest.of(bundle).peers, _group_spec(bundle), Run(bundle.path)
    present = [node for node in peers if run.histories[node].phase not in ("left", "removed")]
    if not present:
        forgotten = all(read_directory(bundle, spec, node).members[node].forgotten for node in peers)
        if forget and not forgotten:
            raise InputError(
                f"{bundle.home} has left already, and is not heard any more; "
                "ask a member to run `launcher remove BUNDLE NAME --forget`"
            )
        say(f"{bundle.home} has left already")
        return
    if any(run.histories[node].phase == "finished" for node in present):
        raise InputError(
            "the run has finished, so nobody is there to be told; its members keep what they have"
        )
    for node in present:
        Request("leave", forget).post(bundle.peer(node))
    say("leaving after this round; if this command is interrupted, the member still leaves when it next runs")
    if not run.running:
        _start_to_leave(bundle, present, forget, say)
        run.refresh()
    while run.running:
        time.sleep(LOOK_EVERY)
        run.refresh()
    for node in present:
        if (state := run.histories[node].state(alive=False)) != "left":
            raise ChildProcessError(f"{run.spec.name(node)} has not left: its peer is {state}")
        for text in (text for kind, text in run.histories[node].warnings if kind == "left-unheard"):
            advice = f"ask a member to run `launcher remove BUNDLE NAME{' --forget' * forget}`"
            raise ChildProcessError(f"{text}; {advice}")
        say(f"{run.spec.name(node)} has left for good")
    say(what_stays(spec, "your", forget))


def _start_to_leave(bundle: Bundle, nodes: list[int], forget: bool, say: joining.Say) -> None:
    """One that is to be forgotten needs no data, and may have deleted it already."""
    sources = Choices.kept(bundle).data
    is_deleted = forget and any(os.path.isabs(each) and not os.path.exists(each) for each in sources)
    try:
        joining.join(bundle, Choices(data=(NO_DATA,) * len(sources) if is_deleted else ()), say)
    except InputError:
        for node in nodes:
            Request("leave").withdraw(bundle.peer(node))
        raise
