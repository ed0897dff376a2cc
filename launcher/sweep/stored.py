"""The runs that a sweep's folder already holds, and which cell each of them is."""

import contextlib
from dataclasses import replace
from pathlib import Path

from launcher.plan.planning import Plan, asks_mirroring, plan
from launcher.plan.questions import Questions
from launcher.sweep.identity import (
    RunDigest,
    digest_in,
    digest_of,
    lasting_digest,
    setup_digest,
    stored_owners,
)
from protocol.config.names import MODELS
from protocol.config.presets import Tree, overlay
from protocol.config.spec import FORMAT
from protocol.errors import InputError
from protocol.record.events import Ready
from protocol.record.folder import RunFolder

FORMER_MIRRORING = "former-mirroring"  # a kind of warning
# How each format's defaults differ from those of the next. Before format 3, nothing was whitened either.
FORMER_DEFAULTS: dict[int, Tree] = {
    3: {"train": {"boost": 1}},
    2: {"exchange": {"codec": "dense"}, "train": {"distil": 0}},
}


class StoredRuns:
    """Folders are found by digest, since the rest of a name changes when the grid gains an axis."""

    def __init__(self, out: Path) -> None:
        self._named: dict[RunDigest, RunFolder] = {}
        self._lasting: dict[RunDigest, RunFolder] = {}  # a Remnant with more settings gives other names
        self._formats: dict[RunFolder, int] = {}  # of the runs that an earlier release began
        for folder in map(RunFolder, sorted(file.parent for file in out.glob("*/run.json"))):
            if not (digest := digest_in(folder.path.name)):
                continue
            self._named[digest] = folder
            with contextlib.suppress(InputError):
                spec = folder.read_spec()
                self._lasting[lasting_digest(spec, stored_owners(folder), digest.files)] = folder
                if spec.version < FORMAT and folder.peer(0).path.parent.exists():
                    self._formats[folder] = spec.version

    def folder_of(self, planned: Plan) -> RunFolder | None:
        spec, owners = planned.spec, planned.owners
        digest = digest_of(spec, setup_digest(spec, owners))
        return self._named.get(digest) or self._lasting.get(lasting_digest(spec, owners, digest.files))

    def begun_earlier(self, asked: Tree, today: Plan, questions: Questions) -> Plan | None:
        """The cell under an earlier release's defaults, where only such a run of it is stored."""
        if not self._formats or self.folder_of(today):
            return None
        for version, defaults in FORMER_DEFAULTS.items():
            asked = overlay(defaults, asked)
            for redraw in (False, True):  # its graph was redrawn if another method of the sweep needed that
                then = plan(asked, questions, redraw=redraw, plain=version < 3)
                if self._format_of(then) == version:
                    return then
        return self._begun_under_format_1(asked, today, questions)

    def _format_of(self, planned: Plan) -> int | None:
        folder = self.folder_of(planned)
        return self._formats.get(folder) if folder else None

    def _begun_under_format_1(self, asked: Tree, today: Plan, questions: Questions) -> Plan | None:
        """Then `relay` mirrored all colour pictures, and a graph was redrawn even where repair was on.
        A frozen backbone ran in every step, and all arrays were pictures."""
        if today.spec.method == "relay" and not asks_mirroring(asked):
            asked = overlay(asked, {"train": {"flip": None}})
        if today.spec.model.features and today.spec.model.name in MODELS:
            asked = overlay({"model": {"features": False}}, asked)
        if today.spec.task == "arrays":
            asked = {"task": "images"} | asked
        then = plan(asked, questions, redraw=True, plain=True)
        if (folder := self.folder_of(then)) is None or self._formats.get(folder) != 1:
            return None
        if then.spec.train.flip == today.spec.train.flip or _is_grey(folder):
            return then
        text = "a run that an earlier release began still mirrors colour pictures, though nobody asked for it"
        warnings = (*then.spec.warnings, (FORMER_MIRRORING, text))
        return replace(then, spec=then.spec.model_copy(update={"warnings": warnings}))


def _is_grey(folder: RunFolder) -> bool:
    ready = next((event for event in folder.peer(0).read_events() if isinstance(event, Ready)), None)
    return ready is not None and ready.shape[0] == 1
