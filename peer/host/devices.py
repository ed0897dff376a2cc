"""Which GPU slice each peer gets. A slice is a whole card, or one MIG instance."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from protocol.errors import InputError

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

    def claim(self) -> None:
        """Bind this process to its slice, before anything in it has touched CUDA."""
        torch.set_num_threads(self.threads)
        if self.slice is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.slice
            torch.backends.cudnn.deterministic = True
            torch.cuda.set_per_process_memory_fraction(self.memory_share)


def find_slices(setting: str, cards: int, visible: str | None, listing: str) -> list[str]:
    """The slices that `--device` allows, given the card count, CUDA_VISIBLE_DEVICES and `nvidia-smi -L`."""
    if setting == "cpu" or (setting == "auto" and not cards):
        return []
    if not cards:
        raise InputError(f"--device {setting}: no CUDA device is available here; use --device cpu")
    instances = _mig_instances(listing)
    if visible:
        allowed = [entry.strip() for entry in visible.split(",") if entry.strip()]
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


def _mig_instances(listing: str) -> dict[str, list[str]]:
    """Each card's MIG instances, under both its index and its UUID."""
    instances: dict[str, list[str]] = {}
    for index, uuid, below in re.findall(r"^GPU (\d+):.*\(UUID: (\S+)\)\n?((?:\s+MIG.*\n?)*)", listing, re.M):
        instances[index] = instances[uuid] = re.findall(r"\(UUID: (\S+)\)", below)
    return instances


def list_cards() -> str:
    program = shutil.which("nvidia-smi")
    return subprocess.run([program, "-L"], capture_output=True, text=True).stdout if program else ""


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
