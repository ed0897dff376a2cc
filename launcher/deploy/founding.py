"""A group that begins with one member. All others come by invitation."""

from dataclasses import replace
from pathlib import Path

from launcher.deploy import hosts
from launcher.deploy.hosts_file import Machine, listening_address
from launcher.deploy.stage import staged
from launcher.inputs.files import blame
from launcher.plan.planning import Plan
from protocol.config.presets import Tree
from protocol.errors import InputError
from protocol.record.bundle import Bundle


def plan_for(asked: Tree, name: str, listen: str, bind: str | None, quorum: int) -> Plan:
    if planned := asked.keys() & {"nodes", "topology", "churn"}:
        raise InputError(
            f"--{min(planned)}: members come by invitation; to plan several, use `launcher hosts`"
        )
    with blame("--listen"):
        address = listening_address(listen, bind)
        if address.host in ("0.0.0.0", "::"):
            raise InputError(f"{address.host} reaches nobody; give the address at which the others find you")
    machine = Machine(address.host, address.port, address.bind, address.bind_port, name=name)
    plan = hosts.plan_for(asked, [machine], private=True, quorum=quorum)
    if plan.spec.names != (name,):
        raise InputError(f"--name {name}: give a name that is no number, with single spaces in it")
    return replace(
        plan, notes=plan.notes + (f"training begins once {quorum} members are there",) * (quorum > 1)
    )


def write(plan: Plan, out: Path) -> Bundle:
    with staged(plan, out, shards=False) as bundle:
        hosts.Manifest(peers=(0,), private=True).write(bundle)
    return bundle
