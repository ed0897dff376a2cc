"""Puts the machines' log folders together into one run folder."""

import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from launcher.deploy.outbox import handed_over
from launcher.runs import children
from launcher.runs.reading import Run
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.folder import PeerFolder
from protocol.record.roster import latest_news


class _Log(NamedTuple):
    node: int
    folder: PeerFolder
    seal: str
    version: int  # of the format; each has its own seals
    last_word: float  # so that an older copy never replaces a newer one


def collect(bundle: Bundle, sources: Sequence[Path]) -> Run:
    """Copy logs, models, synthetic sets and ledgers, and nothing else; then write the summary."""
    run = Run(bundle.path)
    if run.running:
        raise InputError(f"{bundle.path} is still running")
    found = [log for source in sources for log in _logs_in(source, run)]
    for source in (*bundle.home.glob("machines/*"), bundle.path):
        found += _logs_in(source, run, needed=False)
    if not found:
        raise InputError(f"no peer has logged anything in {bundle.home}; name the machines' folders after it")
    newest = {log.node: log for log in sorted(found, key=lambda log: log.last_word)}
    seals = Counter((log.version, log.seal) for log in newest.values())
    usual = dict(pair for pair, _ in reversed(seals.most_common()))
    if odd := [log for log in newest.values() if log.seal != usual[log.version]]:
        raise InputError(
            f"the peer in {odd[0].folder.path} had another run.json, model or initial.safetensors than "
            "the others, and did not train with them; leave it out"
        )
    for node, log in newest.items():
        target = bundle.peer(node).path
        target.mkdir(parents=True, exist_ok=True)
        for path in handed_over(log.folder):
            if path.is_file() and not path.is_symlink() and not path.parent.samefile(target):
                shutil.copyfile(path, target / path.name)
    for node, news in latest_news(Run(bundle.path).histories).items():
        if news.forgotten:
            bundle.peer(node).synthetic.unlink(missing_ok=True)
    command = children.command("conclude", bundle.home.resolve())
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 2 or not bundle.summary.exists():
        raise children.failure(done.returncode, done.stderr)
    return Run(bundle.path)


def _logs_in(source: Path, run: Run, needed: bool = True) -> list[_Log]:
    """`source` is a bundle, its run folder, the peers/ in that, or one peer's folder under any name."""
    patterns = ("events.jsonl", "*/events.jsonl", "peers/*/events.jsonl", "run/peers/*/events.jsonl")
    paths = [path for pattern in patterns for path in sorted(source.glob(pattern)) if not path.is_symlink()]
    if needed and not paths:
        raise InputError(f"{source} holds no peer's events.jsonl")
    by_name = {run.spec.name(node): node for node in range(run.spec.members)}  # format 2 logged no id
    found = []
    for path in paths:
        folder = PeerFolder(path.parent)
        own = [event for event in folder.read_events() if not isinstance(event, e.Departed)]
        start = next((event for event in reversed(own) if isinstance(event, e.Start)), None)
        node = None if not start else by_name.get(start.name) if start.member is None else start.member
        if not start or start.run.partition(".")[0] != run.spec.id or node is None:
            raise InputError(f"{path} is not a log of the run in {run.folder.path}")
        found.append(_Log(node, folder, start.run, start.version, own[-1].time))
    return found
