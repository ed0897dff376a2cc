"""The emulated link beside a real one: TCP between network namespaces, whose uplinks the kernel limits."""

import os
import subprocess
from collections.abc import Iterator
from typing import Any

from experiments.benchmark.link import EMULATED, LATENCY, MEGABITS
from experiments.benchmark.processes import environment
from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import LAUNCHER, Work, round_seconds
from experiments.namespaces import Network, UnavailableError, network_of
from protocol.record import events as e
from protocol.record.bundle import Bundle

HOSTS = 4
# Steps on digits take next to no time, so the link is all that is compared.
RUN: dict[str, Any] = {"dataset": "digits", "nodes": HOSTS, "topology": "full", "partition": "iid"}
RUN |= {"local_steps": 1, "device": "cpu", "eval_samples": 1}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "LeNet, dense": ("exchange.codec=dense", {"rounds": 15}),
    "LeNet, quantized": ("exchange.codec=quantized", {"rounds": 40}),
    "a linear model, dense": ("exchange.codec=dense", {"rounds": 40, "model": "linear"}),
}


def _real_round(work: Work, network: Network, setting: str, flags: dict[str, Any]) -> float:
    listing, out = work.new_folder().with_suffix(".csv"), work.new_folder()
    listing.write_text("name,host\n" + "".join(f"h{n},{network.address(n)}\n" for n in range(HOSTS)))
    work.measure(*LAUNCHER, "hosts", "--hosts", listing, "--out", out, *work.options(setting, **flags))
    bundles = [out / "machines" / f"h{host}" for host in range(HOSTS)]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    cores, hosts = sorted(os.sched_getaffinity(0)), []
    for host, bundle in enumerate(bundles):  # on one core, or each would start a thread for every core
        command = network.command(host, "taskset", "-c", cores[host % len(cores)], *LAUNCHER, "join", bundle)
        hosts.append(subprocess.Popen(command, env=environment({}), **quiet))
    statuses = [host.wait() for host in hosts]
    events = [x for node, path in enumerate(bundles) for x in Bundle.at(path).peer(node).read_events()]
    if any(statuses) or any(isinstance(event, e.Lost) for event in events):
        raise ChildProcessError(f"a host was lost, so the times are void; the exit statuses are {statuses}")
    return round_seconds([event.time for event in events if isinstance(event, e.RoundClosed)], HOSTS)


def run(work: Work) -> Iterator[Table]:
    title = f"a round of {HOSTS} peers at {MEGABITS} Mbit/s and {1000 * LATENCY:g} ms"
    table = Table(title, "emulated, s", "real, s", "emulated ÷ real")
    try:
        with network_of(HOSTS, work.new_folder()) as network:
            network.shape(MEGABITS, LATENCY)
            for name, (setting, flags) in CASES.items():
                emulated = work.start(setting, *EMULATED, **RUN | flags).round_seconds()
                real = _real_round(work, network, setting, RUN | flags)
                table.add(name, emulated, real, ratio(emulated, real))
    except UnavailableError as error:
        raise ChildProcessError(error) from None
    yield table
