"""A bundle for each machine of a hosts file, with only that machine's secret keys and shards."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

from launcher.deploy.hosts_file import Machine
from launcher.deploy.seating import Seats, peer_names, seated
from launcher.deploy.stage import placed, staged
from launcher.inputs.files import blame, parse_json, read_text
from launcher.plan import request
from launcher.plan.planning import UNLINKED, Plan, plan
from protocol.config.presets import Tree, overlay
from protocol.config.spec import RunSpec
from protocol.config.strict import Strict
from protocol.config.topology import Graph, with_reachable_ends
from protocol.errors import InputError
from protocol.record.bundle import OWN_DATA, Bundle


class Manifest(Strict):
    """`machine.json`: whose bundle this is."""

    version: Literal[1] = 1
    peers: tuple[int, ...]
    private: bool

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        path = bundle.home / "machine.json"
        if not path.is_file():
            raise InputError(
                f"{bundle.home} is not a machine's bundle: `launcher hosts` puts those in machines/"
            )
        with blame(path):
            return cls.checked(parse_json(read_text(path)))

    def write(self, bundle: Bundle) -> None:
        (bundle.home / "machine.json").write_text(self.model_dump_json() + "\n")


def plan_for(asked: Tree, machines: Sequence[Machine], private: bool, quorum: int | None = None) -> Plan:
    """The run, with its members' names and addresses."""
    counted = sum(machine.peers or 0 for machine in machines)
    if counted and asked.get("nodes", counted) != counted:
        raise InputError(f"--nodes is {asked['nodes']}, but the hosts file has {counted} peers")
    if counted or private:
        asked = {"nodes": counted or len(machines), **asked}
    if private and isinstance(data := asked.get("data", {}), dict) and isinstance(asked["nodes"], int):
        if given := data.keys() & {"partition", "folders"}:
            raise InputError(
                f"--private: each member names its own data when it joins; drop data.{min(given)}"
            )
        asked = overlay(asked, {"data": {"folders": [OWN_DATA] * min(max(asked["nodes"], 0), 100_000)}})
    planned = plan(asked, apart=True, names_for=partial(peer_names, machines))
    if private:
        _check_private(planned.spec, has_example=bool(request.value_at(asked, "data.source")))
    seats = seated(planned.spec, machines)
    dial_out = [node for machine, seat in seats if machine.dials_out for node in seat]
    opened = _opened(planned, dial_out, quorum)
    return placed(opened, [address for _, seat in seats for address in seat.values()])


def _opened(planned: Plan, dial_out: list[int], quorum: int | None) -> Plan:
    """The run as a group, whose members may invite, leave and remove; unless it has no links."""
    spec, notes = planned.spec, planned.notes
    if spec.method in UNLINKED:
        if dial_out or quorum:
            raise InputError(f"{spec.method_label} links nobody, so it takes no quorum and no `dial-out`")
        return planned
    if spec.hub in dial_out:
        raise InputError("the aggregator runs on the last machine, so that one cannot be `dial-out`")
    if len(dial_out) == spec.members:
        raise InputError("every machine only dials out; add one that can be reached, which needs no data")
    edges = with_reachable_ends(Graph(spec.members, spec.edges), dial_out).edges if dial_out else spec.edges
    if moved := set(spec.edges) - set(edges):
        notes += (f"{len(moved)} links joined members that only dial out, and were laid anew",)
    changes = {"open": True, "dial_out": tuple(dial_out), "quorum": quorum or 0, "edges": edges}
    return replace(planned, spec=RunSpec.checked(spec.model_dump() | changes), notes=notes)


def _check_private(spec: RunSpec, has_example: bool) -> None:
    """The form of the members' data must follow from what the planner has."""
    data = spec.data
    if spec.task == "images" and has_example:
        raise InputError("--private: each member names its own pictures when it joins; drop data.source")
    is_known = has_example or data.summaries or spec.from_run
    may_be_table = spec.task == "images" and data.label and not (data.size or data.channels)
    if (may_be_table or spec.task in ("tables", "text")) and not is_known:
        raise InputError(
            "--private: the members' columns and classes must be known beforehand. Have each run "
            "`launcher summarize TABLE --label COLUMN --out NAME.json`, and give "
            "--set data.summaries=A.json,B.json; or give --dataset an example table"
            + ". For pictures, give --classes, data.size and data.channels"
            * bool(may_be_table)
        )


def write(planned: Plan, machines: Sequence[Machine], out: Path, private: bool) -> dict[Path, Seats]:
    spec = planned.spec
    machines, seats = zip(*seated(spec, machines), strict=True)
    bundles = dict(zip((out / "machines" / name for name in _names(machines)), seats, strict=True))
    with staged(planned, out, keys=not private, shards=not spec.data.folders) as whole:
        for home, seat in bundles.items():
            _fill(Bundle.at(home), whole, Manifest(peers=tuple(seat), private=private))
        for folder in (whole.keys, whole.secret_key(0).parent):
            shutil.rmtree(folder, ignore_errors=True)
    return bundles


def _names(machines: Sequence[Machine]) -> list[str]:
    """Folder names that need no quoting, and that differ even where letter case does not count."""
    names = [re.sub(r"[^\w.-]+", "-", m.name or m.host)[:60].strip("-.") or "machine" for m in machines]
    if len({name.casefold() for name in names}) < len(names):
        return [f"{index}-{name}" for index, name in enumerate(names)]
    return names


def _fill(bundle: Bundle, whole: Bundle, manifest: Manifest) -> None:
    bundle.path.mkdir(parents=True)
    bundle.keys.mkdir()
    manifest.write(bundle)
    shards = [whole.shards / str(name) for name in (*manifest.peers, "test")]
    arrays = [path for shard in shards for path in shard.glob("*")]
    files = [whole.spec, whole.initial, *whole.all_code, *whole.inherited.glob("*"), *whole.keys.glob("*")]
    for path in [*files, *whole.encoder_files, *map(whole.secret_key, manifest.peers), *arrays]:
        if path.exists():
            target = bundle.home / path.relative_to(whole.home)
            if path in arrays:
                bundle.shards.mkdir(mode=0o700, exist_ok=True)
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path in arrays:  # large, and never edited
                with contextlib.suppress(OSError):
                    os.link(path, target)
            if not target.exists():
                shutil.copy(path, target)
