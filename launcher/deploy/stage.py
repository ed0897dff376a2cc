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
from protocol.record.bundle import Bundle


def placed(planned: Plan, addresses: Sequence[Address], startup: float | None = None) -> Plan:
    """The plan with its members' addresses, and how long they wait for each other unless the user said."""
    network = planned.spec.network
    network = network.model_copy(update={"startup": network.startup or startup})
    spec = RunSpec.checked({**planned.spec.model_dump(), "addresses": addresses, "network": network})
    return replace(planned, spec=spec)


@contextmanager
def staged(planned: Plan, out: Path, keys: bool = True, shards: bool = True) -> Iterator[Bundle]:
    """If anything fails before the block ends, `out` is left as it was."""
    existed = out.exists()
    bundle = Bundle.at(new_folder(out, planned.spec.method_word))
    try:
        bundle.path.mkdir()
        planned.write(bundle)
        for role, plugin in planned.spec.plugins.items():
            with blame(plugin.file):
                shutil.copyfile(Path(plugin.file).expanduser(), bundle.code(role))
        children.call("prepare", out.resolve(), *["--apart"] * (not shards))
        if keys:
            children.call("keys", out.resolve())
        yield bundle
    except BaseException:
        undo_new_folder(out, existed)
        raise


def shares(members: int, machines: int) -> list[int]:
    """How many members each machine gets."""
    return [members // machines + (index < members % machines) for index in range(machines)]


def peers_option(nodes: Sequence[int]) -> list[str]:
    return ["--peers", ",".join(map(str, nodes))]
