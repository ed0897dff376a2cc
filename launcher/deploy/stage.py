"""What every deployment begins with: one folder with the run, its initial model, its shards and its keys."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from launcher.inputs.files import blame
from launcher.plan.planning import Plan
from launcher.runs import children
from launcher.runs.folders import new_folder, undo_new_folder
from protocol.config.spec import Address, RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.code import helpers_of


def placed(planned: Plan, addresses: Sequence[Address], startup: float | None = None) -> Plan:
    """The plan with its members' addresses, and how long they wait for each other unless the user said."""
    network = planned.spec.network
    network = network.model_copy(update={"startup": network.startup or startup})
    spec = RunSpec.checked({**planned.spec.model_dump(), "addresses": addresses, "network": network})
    return replace(planned, spec=spec)


def on_gpus(planned: Plan, gpus: object) -> Plan:
    """Who asks for GPUs gets them or an error, and never the CPU in silence."""
    if gpus and planned.spec.device == "cpu":
        raise InputError("--gpus does not go with --device cpu")
    if gpus and planned.spec.device == "auto":
        return replace(planned, spec=planned.spec.model_copy(update={"device": "cuda"}))
    return planned


@contextmanager
def staged(planned: Plan, out: Path, keys: bool = True, shards: bool = True) -> Iterator[Bundle]:
    """If anything fails before the block ends, `out` is left as it was."""
    existed = out.exists()
    bundle = Bundle.at(new_folder(out, planned.spec.method_word))
    try:
        bundle.path.mkdir()
        planned.write(bundle)
        for role, plugin in planned.spec.plugins.items():
            _copy_code(Path(plugin.file).expanduser(), bundle, role)
        children.call("prepare", out.resolve(), *["--apart"] * (not shards))
        if keys:
            children.call("keys", out.resolve())
        yield bundle
    except BaseException:
        undo_new_folder(out, existed)
        raise


def _copy_code(file: Path, bundle: Bundle, role: str) -> None:
    """A file that imports helpers keeps its name, and they keep their places around it."""
    with blame(file):
        helpers = helpers_of(file)
        for name, helper in helpers.items():
            if name.startswith(".."):
                raise InputError(
                    f"it imports {helper}, which lies outside its folder, so no bundle can carry it; "
                    "move it beside the file, or install it on every machine"
                )
            (copy := bundle.code_folder(role) / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(helper, copy)
        shutil.copyfile(file, bundle.code(role))


def shares(members: int, machines: int) -> list[int]:
    """How many members each machine gets."""
    return [members // machines + (index < members % machines) for index in range(machines)]


def peers_option(nodes: Sequence[int]) -> list[str]:
    return ["--peers", ",".join(map(str, nodes))]
