"""What a member hands to a collector: its own log, model, set and ledger, without any path of its machine."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.files import write_atomically
from protocol.record.folder import PeerFolder
from protocol.record.ledger import Ledger

WITHHELD = "the cause is in the member's own log"
# From the first path in a text to the end of its last, since a path may have spaces.
_PATHS = re.compile(r"(?<![\w.])(?:~|\.{1,2})?/(?=\S)(?:.*/)?[^\s:;,]*")


def handed_over(folder: PeerFolder) -> list[Path]:
    """The files of a peer's folder that a collector takes, the log last."""
    return [folder.model, folder.synthetic, Ledger.path(folder), folder.events]


def folder_of(bundle: Bundle) -> Path:
    return bundle.home / "outbox"


def fill(bundle: Bundle, nodes: Iterable[int]) -> Path:
    """Write `outbox/ID/` for each of these peers that has run here. Returns the outbox."""
    spec, outbox = bundle.read_spec(), folder_of(bundle)
    for node in nodes:
        source, target = bundle.peer(node), outbox / str(node)
        if not source.events.exists():
            continue
        lines = [e.encode(_for_others(event, spec)) for event in source.read_events()]
        write_atomically(target / source.events.name, b"".join(lines))
        for path in handed_over(source)[:-1]:
            if path.exists():
                shutil.copyfile(path, target / path.name)
    return outbox


def _for_others(event: e.Event, spec: RunSpec) -> e.Event:
    def told(reason: str) -> str:  # an error may quote a sample
        return WITHHELD if spec.privacy.epsilon is not None else _PATHS.sub("…", reason)

    replace = msgspec.structs.replace
    match event:
        case e.Error():
            return replace(event, reason=told(event.reason), trace="")
        case e.End(state="failed", reason=str(reason)):
            return replace(event, reason=told(reason))
        case e.Warned():
            return replace(event, text=_PATHS.sub("…", event.text))
        case e.Member() | e.Refused():
            return replace(event, address=None)
        case e.Unreachable():
            return replace(event, address="")
        case e.SetArrived():
            return replace(event, classes=None)  # which are another member's to tell
    return event
