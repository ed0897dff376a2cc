"""Flower's side of the comparison, started by `flower.py`, which switches its telemetry off.

Both engines run through the entry points that wait for messages. The newer ones poll for them.
"""

import json
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
from flwr.client import start_client
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg

from experiments.benchmark.flower_client import Client, Weights, model_for


class Timed(FedAvg):
    """Every client trains in every round; all evaluate after the last."""

    def __init__(self, client: Callable[[int], Client], weights: Weights, clients: int, rounds: int) -> None:
        super().__init__(
            min_fit_clients=clients,
            min_evaluate_clients=clients,
            min_available_clients=clients,
            initial_parameters=ndarrays_to_parameters(weights),
            on_fit_config_fn=lambda round: {"round": round},
        )
        self._client, self._rounds = client, rounds
        self.listening = multiprocessing.Event()
        self.found: dict[str, Any] = {"closings": []}

    def evaluate(self, server_round: int, parameters: Any) -> None:
        self.listening.set()
        if server_round == self._rounds:
            self.found |= self._client(0).evaluate(parameters_to_ndarrays(parameters), {})[2]

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        orders = super().configure_fit(server_round, parameters, client_manager)
        self.found.setdefault("began", time.time())
        return orders

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        _refuse(failures)
        averaged = super().aggregate_fit(server_round, results, failures)
        self.found["closings"].append(time.time())
        return averaged

    def configure_evaluate(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        last = server_round == self._rounds
        return super().configure_evaluate(server_round, parameters, client_manager) if last else []

    def aggregate_evaluate(self, server_round: int, results: Any, failures: Any) -> Any:
        _refuse(failures)
        return super().aggregate_evaluate(server_round, results, failures)


def _refuse(failures: list[Any]) -> None:
    if failures:
        raise ChildProcessError(f"a client failed, so the times are void: {failures[0]!r}")


def over_grpc(strategy: Timed, client: Callable[[int], Client], clients: int, config: ServerConfig) -> None:
    """A process a client, forked after the imports, as Remnant's peers are."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def join(me: int) -> None:
        mine = client(me).to_client()
        strategy.listening.wait()
        start_client(server_address=address, client=mine, insecure=True)

    for me in range(clients):
        multiprocessing.get_context("fork").Process(target=join, args=(me,), daemon=True).start()
    start_server(server_address=address, config=config, strategy=strategy)


def simulated(strategy: Timed, client: Callable[[int], Client], clients: int, config: ServerConfig) -> None:
    """One single-threaded Ray actor a core plays all the clients."""
    from flwr.simulation import start_simulation

    cores = len(os.sched_getaffinity(0))
    start_simulation(
        client_fn=lambda context: client(int(context.node_config["partition-id"])).to_client(),
        num_clients=clients,
        config=config,
        strategy=strategy,
        client_resources={"num_cpus": 1},
        ray_init_args={"address": "local", "include_dashboard": False, "num_cpus": cores, "num_gpus": 0},
    )


def main(engine: str, shards: Path, initial: str, clients: int, rounds: int, samples: int) -> None:
    tuned = engine != "simulation-plain"
    client = partial(Client, shards, samples=samples, tuned=tuned)
    saved = safetensors.numpy.load_file(initial)
    weights = [saved[name] for name, _ in model_for(shards, True).named_parameters()]
    strategy = Timed(client, weights, clients, rounds)
    (over_grpc if engine == "grpc" else simulated)(strategy, client, clients, ServerConfig(num_rounds=rounds))
    print(json.dumps(strategy.found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], *map(int, sys.argv[4:]))
