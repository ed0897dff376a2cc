"""Writing an invitation, and making a newcomer's bundle from one."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from launcher.deploy.choices import Choices
from launcher.deploy.hosts import Manifest
from launcher.deploy.joining import Say, knock, printable
from launcher.deploy.membership import acting_member
from launcher.inputs.files import blame
from launcher.runs.folders import new_folder, undo_new_folder
from protocol.config.names import DATASETS
from protocol.config.plugin import plugin_of
from protocol.directory import invitations
from protocol.directory.identity import Identity, member_id
from protocol.directory.invitations import Invitation
from protocol.errors import InputError
from protocol.record import key_files
from protocol.record.bundle import NO_DATA, Bundle
from protocol.record.handout import NOBODY_THERE, Terms

MAX_FILE = 2**16  # bytes
MAX_VALIDITY = 366 * 86_400
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds_of(duration: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", duration.strip().lower())
    if not match or not 0 < (seconds := float(match[1]) * _UNITS[match[2] or "s"]) <= MAX_VALIDITY:
        raise InputError(f"--expires {duration}: give a time of up to a year, such as 30m, 12h or 7d")
    return seconds


def invite(bundle: Bundle, name: str, out: Path, expires: str, rights: Sequence[str] | None) -> Invitation:
    """It needs no running peer. `rights` default to the inviter's own."""
    me, directory = acting_member(bundle, "invite")
    identity = key_files.read_identity(bundle, me)
    assert identity is not None
    if out.exists():
        raise InputError(f"{out} already exists; name another --out")
    until, terms = int(time.time() + seconds_of(expires)), Terms.of(bundle).to_bytes()
    invitation = invitations.invite(directory, identity, me, name, until, rights, terms)
    key_files.write_key(out, invitation.to_text().strip(), 0o600)
    return invitation


def read_invitation(file: Path) -> Invitation:
    with blame(file):
        if file.stat().st_size > MAX_FILE:
            raise InputError("it is too large to be an invitation")
        return Invitation.from_text(file.read_text(encoding="utf-8-sig", errors="replace"))


def date_of(invitation: Invitation) -> str:
    return f"{datetime.fromtimestamp(invitation.expires).astimezone():%Y-%m-%d %H:%M %Z}"


def agreement(invitation: Invitation, choices: Choices) -> list[str]:
    """What the member agrees to. The settings that it fetches must bear every line out."""
    rights, choices = ", ".join(invitation.rights) or "none", _newcomers_choices(choices)
    lines = [
        *Terms.from_bytes(invitation.terms).lines,
        f"you bring {choices.data[0]}" if choices.data[0] != NO_DATA else "you bring no data, and only relay",
        f"you listen at {address}" if (address := choices.address()) else "you only dial out",
        f"your rights over the group: {rights}",
        "you can leave at any time; `launcher leave --forget` has every member drop your set",
    ]
    heading = f"an invitation to join run {invitation.run} as {invitation.name}, until {date_of(invitation)}:"
    return [printable(line) for line in (heading, *(f"  - {line}" for line in lines))]


def _newcomers_choices(choices: Choices) -> Choices:
    """With an invitation, no --data means none, and no --listen means that it only dials out."""
    if len(choices.data) > 1:
        raise InputError("an invitation is for one peer; give --data once")
    for source in (*choices.data, *choices.code.values(), *filter(None, [choices.test])):
        path = Path(plugin.file if (plugin := plugin_of(source)) else source)
        if source not in (NO_DATA, *DATASETS) and not path.exists():
            raise InputError(f"{source}: there is no such file or folder")
    return choices.model_copy(update={"data": choices.data or (NO_DATA,), "listen": choices.listen or "none"})


def bundle_for(
    source: Path, out: Path | None, choices: Choices, say: Say, confirm: Callable[[], object] = lambda: None
) -> tuple[Bundle, Choices]:
    """What `join` starts, and how. `source` is a bundle, or an invitation from which to make `out`."""
    if not source.exists():
        raise InputError(f"{source}: there is no such bundle or invitation")
    if source.is_dir():
        if out:
            raise InputError(f"--out goes with an invitation, and {source} is a folder")
        return Bundle.at(source), choices
    if not out:
        raise InputError("with an invitation, name a new folder for this member: --out BUNDLE")
    choices = _newcomers_choices(choices)
    return _accept(source, out, choices, say, confirm), choices


def _accept(file: Path, out: Path, choices: Choices, say: Say, confirm: Callable[[], object]) -> Bundle:
    """Make the bundle, which `join` then starts. Given the same again, it finds the bundle that it made."""
    invitation, bundle = read_invitation(file), Bundle.at(out)
    if _is_member_by(bundle, invitation):
        return bundle
    for line in agreement(invitation, choices):
        say(line)
    confirm()
    existed, is_ours = out.exists(), bundle.invitation.exists()
    if not is_ours:
        new_folder(out, "")
        identity = Identity.generate()
        me = member_id(identity.key)
        key_files.write_key(bundle.secret_key(me), key_files.as_text(identity.seed), 0o600)
        Manifest(peers=(me,), private=True).write(bundle)
    key_files.write_key(bundle.invitation, invitation.to_text().strip(), 0o600)
    try:
        _fetch_files(bundle, choices, say)
    except BaseException:
        if not is_ours:
            undo_new_folder(out, existed)
        raise
    return bundle


def _fetch_files(bundle: Bundle, choices: Choices, say: Say) -> None:
    try:
        knock(bundle, choices.address(), "--look")
    except ChildProcessError as error:
        if not str(error).startswith(NOBODY_THERE):
            raise
        say(f"{str(error).removeprefix(NOBODY_THERE).strip()}\ntrying again for a while")
        knock(bundle, choices.address(), "--look", "--wait")


def _is_member_by(bundle: Bundle, invitation: Invitation) -> bool:
    """Whether the bundle has spent this invitation. One that has spent another is refused."""
    if not (
        bundle.invitation.exists()
        and any(bundle.peer(n).directory.exists() for n in Manifest.of(bundle).peers)
    ):
        return False
    if read_invitation(bundle.invitation).to_text() != invitation.to_text():
        raise InputError(f"{bundle.home} is another member's bundle already; name another --out")
    return True
