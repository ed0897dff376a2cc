"""Which GPU slice each peer gets. A slice is a whole card, or one MIG instance."""

import itertools
import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from protocol.errors import InputError

MPS_PIPES = "/tmp/nvidia-mps"  # NVIDIA's default
USABLE_MEMORY = 0.9  # of a slice; the rest is for the CUDA contexts, which the allocator does not count


@dataclass(frozen=True)
class Placement:
    slice: str | None = None  # a value for CUDA_VISIBLE_DEVICES; None is the CPU
    memory_share: float = 1.0
    threads: int = 1

    @property
    def device(self) -> str:
        return "cpu" if self.slice is None else "cuda"

    def __str__(self) -> str:
        return "cpu" if self.slice is None else f"cuda:{self.slice}"

    def claim(self, own_code: bool = False) -> None:
        """Bind this process to its slice, before anything in it has touched CUDA.

        Deterministic cuDNN makes the built-in models repeatable. A user's `own_code` may use any operation.
        """
        torch.set_num_threads(self.threads)
        if self.slice is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.slice
            torch.backends.cudnn.deterministic = True
            if own_code:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True, warn_only=True)
            torch.cuda.set_per_process_memory_fraction(self.memory_share)


def find_slices(setting: str, cards: int, visible: str | None, listing: str) -> list[str]:
    """The slices that `--device` allows, given the card count, CUDA_VISIBLE_DEVICES and `nvidia-smi -L`."""
    if setting == "cpu" or (setting == "auto" and not cards):
        return []
    if not cards:
        raise InputError(f"--device {setting}: no CUDA device is available here; use --device cpu")
    instances = _mig_instances(listing)
    if visible:
        allowed = _visible_entries(visible, cards, listing)
    else:  # CUDA counts only one device once any card is partitioned
        allowed = [str(index) for index in range(max(cards, len(re.findall("^GPU ", listing, re.M))))]
    slices = {entry: instances.get(entry) or [entry] for entry in allowed}
    everything = [found for entry in allowed for found in slices[entry]]
    chosen: list[str] = []
    for entry in filter(None, setting.partition(":")[2].split(",")):
        if entry.isdigit() and int(entry) < len(allowed):
            chosen += slices[allowed[int(entry)]]
        elif not entry.isdigit() and entry in everything:
            chosen.append(entry)
        else:
            raise InputError(f"--device {setting}: {entry} is not among the {len(allowed)} visible devices")
    return chosen or everything


def _visible_entries(visible: str, cards: int, listing: str) -> list[str]:
    """CUDA ends the list at its first invalid entry. `cards` counts the valid ones, except under MIG."""
    indices, uuids = re.findall(r"^GPU (\d+):", listing, re.M), re.findall(r"\(UUID: (\S+)\)", listing)

    def is_valid(entry: str) -> bool:
        if entry.isdigit():
            return not indices or int(entry) < len(indices)
        if entry.startswith("GPU-"):  # the start of a UUID will do
            return not uuids or any(uuid.startswith(entry) for uuid in uuids)
        return entry.startswith("MIG-") and (not uuids or entry in uuids or entry.startswith("MIG-GPU-"))

    entries = list(itertools.takewhile(is_valid, map(str.strip, visible.split(","))))
    if not entries:
        raise InputError(f"CUDA_VISIBLE_DEVICES={visible}: list the cards by their numbers or UUIDs")
    return entries if "MIG-" in listing + visible else entries[:cards]


def _mig_instances(listing: str) -> dict[str, list[str]]:
    """Each card's MIG instances, under both its index and its UUID."""
    instances: dict[str, list[str]] = {}
    for index, uuid, below in re.findall(r"^GPU (\d+):.*\(UUID: (\S+)\)\n?((?:\s+MIG.*\n?)*)", listing, re.M):
        instances[index] = instances[uuid] = re.findall(r"\(UUID: (\S+)\)", below)
    return instances


def list_cards() -> str:
    return _nvidia_smi("-L")


def _nvidia_smi(*options: str) -> str:
    program = shutil.which("nvidia-smi")
    return subprocess.run([program, *options], capture_output=True, text=True).stdout if program else ""


def check_modes(placements: Mapping[int, Placement]) -> None:
    """Refuse more peers on a card than its compute mode admits. Under MPS, they all count as one process."""
    sharers = Counter(placement.slice for placement in placements.values() if placement.slice)
    if not sharers:
        return
    has_mps = os.path.exists(os.path.join(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", MPS_PIPES), "control"))
    admitted = {"Prohibited": 0} | ({} if has_mps else {"Exclusive_Process": 1})
    modes = _nvidia_smi("--query-gpu=index,uuid,compute_mode", "--format=csv,noheader")
    for index, uuid, mode in re.findall(r"^(\d+), (\S+), (\S+)$", modes, re.M):
        peers = sum(count for name, count in sharers.items() if name == index or uuid.startswith(name))
        if peers > admitted.get(mode, peers):
            raise InputError(
                f"GPU {index} is in the compute mode {mode}, which admits {admitted[mode]} of the "
                f"{peers} peers that would use it; run fewer peers here, name other cards with "
                "--device cuda:LIST, or have the mode set with `nvidia-smi -c DEFAULT`"
            )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def place(nodes: Sequence[int], slices: Sequence[str], cores: int) -> dict[int, Placement]:
    """Deal slices in turn, and equal shares of the cores, to the peers that share one machine."""
    threads = max(1, cores // len(nodes))
    if not slices:
        return dict.fromkeys(nodes, Placement(threads=threads))
    dealt = {node: slices[turn % len(slices)] for turn, node in enumerate(nodes)}
    sharers = Counter(dealt.values())
    return {node: Placement(name, USABLE_MEMORY / sharers[name], threads) for node, name in dealt.items()}
