"""Export and prediction: whose model is used, and which of a user's code may run for it."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from launcher.report.formats import as_csv
from launcher.runs import children, logs
from launcher.runs.reading import Run
from protocol.config.plugin import ROLE_KEYS, plugin_of
from protocol.config.presets import nested, overlay
from protocol.config.settings import Settings
from protocol.errors import InputError
from protocol.record.bundle import OWN_DATA, Bundle
from protocol.record.exported import is_export, read_description
from protocol.record.files import write_atomically

COLUMNS = ("input", "prediction", "confidence")
Code = Mapping[str, str | Path | None]  # the user's own files, by their role: "model" or "task"


class Predictions(NamedTuple):
    rows: list[list[Any]]  # by COLUMNS
    warnings: list[str]


def export(path: Path, out: Path, peer: int | str | None, code: Code) -> str:
    """Returns the name of the peer whose model it wrote."""
    run = Run(path)
    node = _chosen_peer(run, peer)
    children.call(
        "export", run.folder.path.absolute(), "--peers", node, f"--out={out}", *_run_code(run, code)
    )
    return run.spec.name(node)


def predict(
    path: Path, inputs: Sequence[Path], out: Path | None, peer: int | str | None, code: Code
) -> Predictions:
    """`path` is a run or an export."""
    if out:
        _check_replaceable(out)
    if missing := [given for given in inputs if not given.expanduser().exists()]:
        raise InputError(f"{missing[0]}: there is no such file or folder")
    options: list[object]
    if not is_export(path):
        run = Run(path)
        path, options = run.folder.path, ["--peers", _chosen_peer(run, peer), *_run_code(run, code)]
    elif peer is not None:
        raise InputError(f"{path} is an export, which holds one peer's model; drop --peer")
    else:
        settings = read_description(path)[0]
        # The program stands for the model, but an encoder may be built from its code.
        needed = {role: file for role, file in code.items() if role != "model" or settings.model.has_encoder}
        options = [*_named_code(path, settings, needed, trusted=False)]
    with tempfile.NamedTemporaryFile("w") as listing:
        json.dump([str(given.expanduser()) for given in inputs], listing)
        listing.flush()
        found = Predictions(**children.ask("predict", path.absolute(), "--inputs", listing.name, *options))
    if out:
        rows = [[json.dumps(cell) if isinstance(cell, list) else cell for cell in row] for row in found.rows]
        write_atomically(out, as_csv([COLUMNS, *rows], digits=None))
    return found


def _check_replaceable(out: Path) -> None:
    if out.is_file():
        with open(out, "rb") as file:
            if file.readline(100).strip() in (b"", ",".join(COLUMNS).encode()):
                return
    if out.exists():
        raise InputError(f"{out} exists already, and is no file of predictions; name a new one")


def _chosen_peer(run: Run, peer: int | str | None) -> int:
    finished = [each["id"] for each in run.summary()["peers"] if each["state"] == "finished"]
    if peer is None and not finished:
        raise InputError(f"no peer of {run.folder.path} has finished; resume it, or name one with --peer")
    node: int = finished[0] if peer is None else logs.member(run, str(peer))
    if not run.folder.peer(node).model.exists():
        raise InputError(f"peer {run.spec.name(node)} has saved no model")
    return node


def _run_code(run: Run, code: Code) -> list[str]:
    """A bundle's peers ran its own copies of the code; but members with their own data named theirs."""
    bundle, folders = Bundle(run.folder.path.resolve()), run.spec.data.folders
    joined = (bundle.home / "machine.json").exists()
    private = OWN_DATA in folders or (joined and bool(folders))
    if not private and bundle.keys.is_dir():
        copies = {role: bundle.code(role) for role in run.spec.plugins if bundle.code(role).is_file()}
        code = {role: file or copies.get(role) for role, file in code.items()}
    return _named_code(run.folder.path, run.spec, code, trusted=not private)


def _named_code(path: Path, settings: Settings, code: Code, trusted: bool) -> list[str]:
    """The host's option that puts these files in place of the stored names, which run only if `trusted`."""
    layers = []
    for role, file in code.items():
        plugin = settings.plugins.get(role)
        if plugin and file:
            own = plugin._replace(file=str(file).removesuffix(f":{plugin.function}"))
            if not plugin_of(str(own)):
                raise InputError(f"--{role} {file}: name the Python file that defines {plugin.function}")
            layers.append(nested(ROLE_KEYS[role], str(own)))
        elif file:
            raise InputError(f"--{role}: the {role} of {path} is built in, and needs no file")
        elif plugin and not trusted:
            raise InputError(
                f"the {role} of {path} is Python code, {plugin.label}: "
                f"read it, then name it with --{role} FILE.py"
            )
    return ["--local", json.dumps(overlay({}, *layers))]
