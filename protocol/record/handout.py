"""What any member hands to a newcomer, and the terms by which an invitation vouches for it."""

import hashlib
import json
import re
from pathlib import Path
from typing import Self

import msgspec

from protocol.config.plugin import plugin_of
from protocol.config.presets import Tree, overlay
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.privacy.terms import budget_lines
from protocol.record.bundle import OWN_DATA, Bundle, agreed_settings
from protocol.record.wording import listed

SPEC = "run/run.json"
DIRECTORY = "directory"  # no file: the founders' keys and the entries, as they are at that moment
NOBODY_THERE = "none of the members that the invitation names can be reached; it stays unspent"
_PART = r"[^/.\0][^/\0]{0,200}"
_NAME = re.compile(
    rf"run/(run\.json|initial\.safetensors|inherited/(\d+\.npz|ledgers\.json)|encoder(/{_PART})+)"
    rf"|(model|method|task)\.py|code/(model|method|task)(/{_PART})+\.py"
)


def may_be_handed_out(name: str) -> bool:
    """Whether a path from a bundle's top is one that a newcomer stores."""
    return bool(_NAME.fullmatch(name))


def files_of(bundle: Bundle, spec: RunSpec) -> dict[str, Path]:
    """By their paths from the bundle's top. No key, sample or log is among them."""
    code = [
        path for role in spec.plugins for path in (bundle.code(role), *bundle.code_folder(role).rglob("*.py"))
    ]
    paths = [bundle.spec, bundle.initial, *bundle.inherited.glob("*"), *bundle.encoder_files, *code]
    named = {path.relative_to(bundle.home).as_posix(): path for path in sorted(paths)}
    return {name: path for name, path in named.items() if may_be_handed_out(name)}


def for_newcomer(spec: RunSpec) -> RunSpec:
    """Without what is another machine's own, so that no path is read on its word."""
    data: Tree = {"source": "", "summaries": [], "folders": [OWN_DATA] * spec.nodes}
    if spec.privacy.epsilon is not None and not spec.data.folders:  # its founders' shards were dealt
        data["holdout"] = "content"
    return RunSpec.checked(overlay(spec.model_dump(), {"data": data, "device": "auto"}))


class Terms(msgspec.Struct, frozen=True):
    """The part of an invitation that says what the run is."""

    digest: str  # of the settings and of every other file
    size: int  # of those files together, in bytes
    lines: list[str]  # what the member agrees to
    code: list[str]  # the roles that are a user's Python code

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        spec = for_newcomer(bundle.read_spec())
        files = {name: path for name, path in files_of(bundle, spec).items() if name != SPEC}
        described = [agreed_settings(spec), {name: _digest(path) for name, path in files.items()}]
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()
        return cls(digest, sum(path.stat().st_size for path in files.values()), _lines(spec), [*spec.plugins])

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            return msgspec.msgpack.decode(content, type=cls)
        except ValueError:
            raise InputError("the invitation's terms cannot be read; ask for a new one") from None


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _lines(spec: RunSpec) -> list[str]:
    def label(name: str) -> str:
        return (plugin.label if (plugin := plugin_of(name)) else Path(name).name)[:60]

    shared = ["your name and address", "your model in every round"]
    if spec.spreads_sets:
        made = "statistics of your samples" if spec.trades_statistics else "a synthetic set"
        shared += ["your class counts"] + [made] * (spec.synthetic.use != "off")
    learnt = listed(name[:30] for name in spec.data.classes) or (spec.data.label or "")[:60]
    return [
        f"it trains the model {label(spec.model.name)} on {label(spec.task)} "
        f"by {label(spec.method)}, for {spec.train.rounds:,} rounds",
        *([f"it learns to predict: {learnt}"] if learnt else []),
        f"other members get {', '.join(shared[:-1])} and {shared[-1]}; no raw sample is sent",
        *budget_lines(spec, invited=True),
        *(f"its {role} is Python code, which runs only once you have named it" for role in spec.plugins),
        *(["members are scored on a common test set; name your copy with --test"] if spec.data.test else []),
    ]
