"""A Slurm job: the batch script, and the steps that it calls once the nodes are known.

`python -m launcher.deploy.slurm place FOLDER` reads lines of a node's name and, if known, its address, and
spreads the members over them. `... task FOLDER` is what srun starts on each node.
"""

import json
import os
import shlex
import sys
from pathlib import Path

from launcher.deploy.hosts_file import Machine
from launcher.deploy.seating import spread
from launcher.deploy.stage import peers_option, placed, shares, staged
from launcher.plan.planning import Plan
from launcher.runs import children
from launcher.runs.children import HOST
from launcher.runs.ports import PORTS
from launcher.runs.reading import Run
from protocol.config.spec import FORMAT, Address
from protocol.errors import InputError, exit_status
from protocol.record.bundle import Bundle

STARTUP = 300  # seconds; a cold import of torch from a cluster's file system takes minutes

SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=remnant-{method}
#SBATCH --nodes={machines}
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task={cpus}
#SBATCH --signal=TERM@120
{gpus}
# Remnant job, format {version}. Options given to sbatch replace those above.
# Submitted again, it goes on from where it was stopped.
set -euo pipefail
python={python}
folder={folder}

# Only sinfo knows the nodes' addresses. Where PrivateData=nodes hides them, their names must resolve.
nodes=$(sinfo --all --noheader --Node --nodes="$SLURM_JOB_NODELIST" --format='%N %o' 2>/dev/null) || nodes=
[[ $nodes ]] || nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
"$python" -P -m launcher.deploy.slurm place "$folder" <<<"$nodes"

trap : TERM  # the peers get it too, and stop at a common round
status=0
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \\
  --cpus-per-task="${{SLURM_CPUS_PER_TASK:-1}}" --kill-on-bad-exit=0 --wait=0 \\
  "$python" -P -m launcher.deploy.slurm task "$folder" || status=$?
if ((status == 2)); then exit 2; fi

status=0
"$python" -P -m {host} conclude "$folder" || status=$?
"$python" -P -m launcher status "$folder/run"
exit "$status"
"""


def write(planned: Plan, out: Path, machines: int, cpus: int | None, gpus: int | None) -> Path:
    spec = planned.spec
    if machines > spec.members:
        raise InputError(f"--machines is {machines}, but the run has only {spec.members} members")
    gpus = gpus or int(spec.device.startswith("cuda"))
    unknown = [Address(host="unallocated", port=PORTS.start)] * spec.members
    with staged(placed(planned, unknown, STARTUP), out):
        script = out / "job.sbatch"
        text = SCRIPT.format(
            version=FORMAT,
            host=HOST,
            method=spec.method_word,
            machines=machines,
            cpus=cpus or min(shares(spec.members, machines)[0], os.cpu_count() or 1),
            gpus=f"#SBATCH --gres=gpu:{gpus}\n" if gpus else "",
            python=shlex.quote(sys.executable),
            folder=shlex.quote(str(out.resolve())),
        )
        script.write_bytes(os.fsencode(text))
    return script


def _placement(bundle: Bundle) -> Path:
    return bundle.home / "placement.json"


def place(bundle: Bundle) -> None:
    run = Run(bundle.path)
    if run.running:
        raise InputError(f"{bundle.path} is still running")
    spec = run.spec
    if any(history.lives for history in run.histories.values()):
        children.call("recover", bundle.home)
    hosts = {words[0]: words[-1] for words in map(str.split, sys.stdin) if words}
    nodes = list(hosts.items())[: spec.members]
    counts = shares(spec.members, len(nodes))
    # Jobs that share a node take different ports.
    first = PORTS.start + int(os.environ["SLURM_JOB_ID"]) * 1009 % max(1, len(PORTS) - spec.members)
    seats = spread([Machine(address) for _, address in nodes], counts, first)
    addresses = tuple(address for seat in seats for address in seat.values())
    bundle.spec.write_text(spec.model_copy(update={"addresses": addresses}).to_json())
    bundle.summary.unlink(missing_ok=True)
    peers = {name: list(seat) for (name, _), seat in zip(nodes, seats, strict=True)}
    _placement(bundle).write_text(json.dumps({"version": FORMAT, "peers": peers}))
    for name, members in peers.items():
        print(f"{name}: peers {', '.join(map(spec.name, members))}")


def task(bundle: Bundle) -> None:
    bundle.read_spec()  # which says so if this node cannot see the folder
    peers = json.loads(_placement(bundle).read_text())["peers"].get(os.environ["SLURMD_NODENAME"])
    if peers:
        command = children.command("run", bundle.home, *peers_option(peers))
        os.execv(command[0], command)


if __name__ == "__main__":
    try:
        {"place": place, "task": task}[sys.argv[1]](Bundle.at(Path(sys.argv[2])))
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(exit_status(error))
