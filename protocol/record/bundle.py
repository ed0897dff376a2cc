"""A run whose members do not share one host: where its files lie, and what they all must agree on."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from protocol.config.names import is_hub_model
from protocol.config.plugin import plugin_of
from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.record import migration
from protocol.record.folder import RunFolder

OWN_DATA = "private"  # in `data.folders`: the member names its source when it joins
NO_DATA = "none"  # such a source: the member only relays

# What each machine may have its own way. Data and code count by what they turn out to be, not by path.
_LOCAL: dict = {
    **dict.fromkeys(("addresses", "device", "cuda_graphs", "evaluation", "checkpoints"), True),
    **dict.fromkeys(("version", "method", "task", "from_run", "warnings"), True),
    "data": {"source", "partition", "folders", "test", "summaries", "holdout"},
    "model": {"name", "pretrained"},
    "exchange": {"codec"},
    "network": {"startup", "restart_after"},
}


@dataclass(frozen=True)
class Bundle(RunFolder):
    """A run folder with its keys and raw samples beside it, so that the folder itself can be passed on."""

    @classmethod
    def at(cls, home: Path) -> Self:
        return cls(home / "run")

    @property
    def home(self) -> Path:
        return self.path.parent

    @property
    def invitation(self) -> Path:
        """The one by which an invited member has joined."""
        return self.home / "secret-keys" / "invitation"

    @property
    def shards(self) -> Path:
        return self.home / "shards"

    def code(self, role: str) -> Path:
        """A copy of the user's file, where the model, the method or the task is `file.py:name`."""
        if not (folder := self.code_folder(role)).exists():
            return self.home / f"{role}.py"
        return folder / Path(self.read_spec().plugins[role].file).name

    def code_folder(self, role: str) -> Path:
        """It exists where that file imports helpers, and then holds them all."""
        return self.home / "code" / role

    @property
    def all_code(self) -> list[Path]:
        return sorted([*self.home.glob("*.py"), *self.home.glob("code/**/*.py")])

    @property
    def encoder(self) -> Path:
        """A copy of the pretrained encoder's files, where members need them."""
        return self.path / "encoder"

    @property
    def encoder_files(self) -> list[Path]:
        return sorted(path for path in self.encoder.rglob("*") if path.is_file())

    def encoder_settings(self, spec: RunSpec) -> dict[str, dict[str, str]]:
        """The settings that name that copy."""
        if not (files := self.encoder_files):
            return {}
        hub = is_hub_model(spec.model.name)
        return {"model": {"name": str(self.encoder)} if hub else {"pretrained": str(files[0])}}

    @property
    def keys(self) -> Path:
        return self.home / "public-keys"

    def public_key(self, node: int) -> Path:
        """Members trade these, so each is called after its member. One that is there by its id counts too."""
        numbered = super().public_key(node)
        if not self._key_names:
            return numbered
        named = self.keys / f"{self._key_names[node]}.key"
        return numbered if numbered.exists() and not named.exists() else named

    @cached_property
    def _key_names(self) -> list[str]:
        """Empty where a name could be taken for an id, or for another name."""
        spec = self.read_spec()
        names = [re.sub(r"[^\w.-]+|^\W", "_", spec.name(node))[:60] for node in range(spec.members)]
        return names if len({name.casefold() for name in names if not name.isdigit()}) == len(names) else []

    def secret_key(self, node: int) -> Path:
        return self.home / "secret-keys" / f"{node}.key_secret"

    def claim(self, node: int) -> Path:
        """Locked by the member's host, also while the peer is starting or waits for a restart."""
        return self.peer(node).path / "host.lock"

    def gate(self, node: int) -> Path:
        """Holds what a check of all members found, and is locked during it; see `peer/host/gates.py`."""
        return self.peer(node).path / "gate"

    def closed(self, node: int) -> Path:
        """Says, by existing, that the run finished without this member."""
        return self.peer(node).path / "closed"


def agreed_settings(spec: RunSpec) -> list[object]:
    model = "" if is_hub_model(spec.model.name) else spec.model.name  # the initial model holds its digest
    named = (model, spec.method, spec.task, spec.exchange.codec)
    code = [plugin.function if (plugin := plugin_of(name)) else name for name in named]
    return [migration.settings_as_agreed(spec.version, spec.model_dump(exclude=_LOCAL)), code]


def sealed_id(spec: RunSpec, sizes: Sizes, files: Iterable[bytes]) -> str:
    """The run's id and a digest of its terms. Messages carry it, so members that differ refuse each other."""
    terms = [*agreed_settings(spec), sizes.model_dump(exclude={"preprocessing"})]
    digest = hashlib.sha256(json.dumps(terms, sort_keys=True).encode())
    for content in files:
        digest.update(hashlib.sha256(content).digest())
    return f"{spec.id}.{digest.hexdigest()[:16]}"
