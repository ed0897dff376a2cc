"""A Compose project: one container a member, and one that writes the summary when they have ended."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from launcher.deploy.stage import on_gpus, peers_option, placed, staged
from launcher.plan.planning import Plan
from launcher.runs.children import HOST
from protocol.config.spec import FORMAT, Address, RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle

PORT = 7400
IMAGE = "remnant"
IMAGE_USER = "10001:10001"  # as in docker/Dockerfile
MOUNT = "/job"

Service = dict[str, Any]


def in_containers(planned: Plan, gpus: str | None) -> Plan:
    members = range(planned.spec.members)
    addresses = [Address(host=f"peer-{node}", port=PORT) for node in members]
    return placed(on_gpus(planned, gpus), addresses, startup=60 + 5 * len(members))


def build_command(spec: RunSpec) -> str:
    """The Dockerfile takes PyTorch from an index of CPU builds. Without that, pip takes the one with CUDA."""
    cuda = " --build-arg TORCH_INDEX=" if spec.device.startswith("cuda") else ""
    return f"docker build -t {IMAGE} -f docker/Dockerfile{cuda} ."


def write(planned: Plan, out: Path, image: str | None, gpus: str | None, user: str | None) -> Bundle:
    if image is not None and not re.fullmatch(r"[a-zA-Z0-9][\w.:/@-]*", image, re.ASCII):
        raise InputError(f"--image {image}: not the name of an image")
    user = user or (f"{os.getuid()}:{os.getgid()}" if os.getuid() else IMAGE_USER)
    if not re.fullmatch(r"[0-9]{1,9}:[0-9]{1,9}", user):
        raise InputError(f"--user {user}: give numbers, as in 1000:1000")
    spec, reserved = planned.spec, _reservation(planned.spec.device, gpus)
    with staged(planned, out) as bundle:
        for node in range(spec.members):
            bundle.peer(node).path.mkdir(parents=True)
        services = {address.host: _peer(bundle, node) for node, address in enumerate(spec.addresses)}
        services["summary"] = _summary(bundle, spec)
        common: Service = {
            "image": image or IMAGE,
            "pull_policy": "missing" if image else "never",
            "user": user,
            "init": True,
            "restart": "no",  # a host restarts its own peer, and only when the run says so
            "stop_grace_period": "5m",
            "read_only": True,
            "tmpfs": ["/tmp"],
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges:true"],
            **reserved,
        }
        project = {
            "x-remnant-format": FORMAT,
            "name": f"remnant-{spec.id}",
            "services": {name: common | service for name, service in services.items()},
            "networks": {"default": {"internal": True}},
        }
        text = yaml.dump(project, Dumper=_Plain, sort_keys=False, default_flow_style=None, width=200)
        (out / "compose.yaml").write_text(text)
        if os.getuid() == 0:
            for path in out.rglob("*"):
                os.chown(path, *map(int, user.split(":")))
    return bundle


class _Plain(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _peer(bundle: Bundle, node: int) -> Service:
    shared = [
        bundle.spec,
        bundle.initial,
        bundle.inherited,
        bundle.encoder,
        bundle.keys,
        *bundle.all_code,
        bundle.shards / "test",
    ]
    own = [bundle.secret_key(node), bundle.shards / str(node)]
    return {
        "command": ["python", "-P", "-m", HOST, "run", MOUNT, *peers_option([node]), "--contained"],
        "volumes": _mounts(bundle, bundle.peer(node).path, [*own, *shared]),
    }


def _summary(bundle: Bundle, spec: RunSpec) -> Service:
    """It scores the survivors on the leavers' shards, unless those are private. It has no key or network."""
    readable = [] if spec.data.folders else [bundle.shards, *bundle.all_code]
    return {
        "command": ["python", "-P", "-m", HOST, "conclude", MOUNT, "--wait"],
        "network_mode": "none",
        "volumes": _mounts(bundle, bundle.path, readable),
    }


def _mounts(bundle: Bundle, writable: Path, readable: list[Path]) -> list[dict[str, Any]]:
    """The paths are relative, so the folder can be moved, and its name never reaches the file."""
    names = {
        path.relative_to(bundle.home): path != writable for path in [writable, *readable] if path.exists()
    }
    return [
        {"type": "bind", "source": f"./{name}", "target": f"{MOUNT}/{name}", "read_only": read_only}
        for name, read_only in names.items()
    ]


def _reservation(device: str, gpus: str | None) -> Service:
    """Every container sees all the reserved cards, and takes the slice that a local run would give it."""
    if gpus is None and not device.startswith("cuda"):
        return {}
    gpus = "all" if gpus is None else gpus
    cards: dict[str, Any]
    if gpus == "all" or re.fullmatch(r"[1-9][0-9]{0,3}", gpus):
        cards = {"count": gpus if gpus == "all" else int(gpus)}
    elif re.fullmatch(r"device=[\w:/-]+(,[\w:/-]+)*", gpus, re.ASCII):
        cards = {"device_ids": gpus.removeprefix("device=").split(",")}
    else:
        raise InputError(f"--gpus {gpus}: give all, a number of cards, or a list such as device=0,2")
    devices = [{"driver": "nvidia", **cards, "capabilities": ["gpu"]}]
    return {"deploy": {"resources": {"reservations": {"devices": devices}}}}
