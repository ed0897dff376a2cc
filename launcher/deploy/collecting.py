"""Puts the machines' log folders together into one run folder."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from launcher import children
from launcher.deploy.stage import HOST
from launcher.runs import Run
from protocol.bundle import Bundle
from protocol.errors import InputError
from protocol.history import parse
from protocol.layout import PeerFolder


def collect(bundle: Bundle, sources: Sequence[Path]) -> Run:
    """Copy logs, models and synthetic sets, and nothing else; then write the summary."""
    run = Run(bundle.path)
    if run.running:
        raise InputError(f"{bundle.path} is still running")
    found = [pair for source in sources for pair in _peers_in(source, run)]
    found += [pair for home in bundle.home.glob("machines/*") for pair in _peers_in(home, run, needed=False)]
    if not found and not any(history.lives for history in run.histories.values()):
        raise InputError(f"no peer has logged anything in {bundle.home}; name the machines' folders after it")
    for node, folder in sorted(found, key=lambda pair: _last_word(pair[1])):
        target = bundle.peer(node)
        if _last_word(folder) > _last_word(target):
            target.path.mkdir(parents=True, exist_ok=True)
            for path in (folder.model, folder.synthetic, folder.events):
                if path.is_file() and not path.is_symlink():
                    shutil.copyfile(path, target.path / path.name)
    command = children.command(HOST, "conclude", bundle.home.resolve())
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 2 or not bundle.summary.exists():
        raise children.failure(done.returncode, done.stderr)
    return Run(bundle.path)


def _peers_in(source: Path, run: Run, needed: bool = True) -> list[tuple[int, PeerFolder]]:
    """`source` is a bundle, its run folder, the peers/ in that, or one peer's folder under any name."""
    patterns = ("events.jsonl", "*/events.jsonl", "peers/*/events.jsonl", "run/peers/*/events.jsonl")
    logs = [path for pattern in patterns for path in sorted(source.glob(pattern)) if not path.is_symlink()]
    if needed and not logs:
        raise InputError(f"{source} holds no peer's events.jsonl")
    by_name = {run.spec.name(node): node for node in range(run.spec.members)}
    found = []
    for path in logs:
        with open(path, "rb") as lines:
            start = next((event for event in parse(lines) if event["event"] == "start"), {})
        if str(start.get("run")).partition(".")[0] != run.spec.id or str(start.get("name")) not in by_name:
            raise InputError(f"{path} is not a log of the run in {run.folder.path}")
        found.append((by_name[start["name"]], PeerFolder(path.parent)))
    return found


def _last_word(folder: PeerFolder) -> float:
    """When the peer itself last logged, so that an older copy never replaces a newer one."""
    if not folder.events.exists():
        return 0
    with open(folder.events, "rb") as lines:
        own = (event["time"] for event in parse(lines, every_round=False) if event["event"] != "departed")
        return max(own, default=0)
