"""Whether the files of a split are all there, going by names such as train-00001-of-00004."""

import re
from collections.abc import Sequence
from pathlib import Path

from peer.data.labels import shown
from protocol.errors import InputError

_COUNTED = re.compile(r"(.*?)(\d+)([-_.]of[-_.])(\d+).*", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*)(\d+)\D*")


def check_shards(files: Sequence[Path], chosen_alone: bool) -> list[tuple[str, str]]:
    """Refuse missing and stale shards. Returns warnings, for what the names leave in doubt."""
    series: dict[str, list[re.Match[str]]] = {}
    for file in files:
        if match := _COUNTED.fullmatch(file.name):
            series.setdefault(match[1].rstrip("-_."), []).append(match)
    for stem, shards in series.items():
        if chosen_alone and int(shards[0][4]) > 1:
            return [
                ("missing_files", f"it is one of {int(shards[0][4])} shards; pass the folder to read all")
            ]
        _check_series(shards, [file.name for file in files if file.stem == stem])
    numbered = [match for file in files if (match := _NUMBERED.fullmatch(file.stem))]
    numbers = {int(match[2]) for match in numbered}
    if len({match[1] for match in numbered}) == 1 and min(numbers) <= 1:
        gap = next(number for number in range(1, len(numbers) + 2) if number not in numbers)
        if gap < max(numbers):
            return [("missing_files", f"there is no file numbered {gap} beside {files[0].name}")]
    return []


def _check_series(shards: Sequence[re.Match[str]], unsharded: Sequence[str]) -> None:
    by_number = {int(shard[2]): shard for shard in shards}
    by_total = {int(shard[4]): shard[0] for shard in shards}
    twice = [
        name for s in shards if by_number[int(s[2])] is not s for name in (s[0], by_number[int(s[2])][0])
    ]
    if len(by_total) > 1 or unsharded or twice:
        clash = [*by_total.values(), *unsharded] if len(by_total) > 1 or unsharded else twice
        raise InputError(f"{shown(clash)} are from different versions of the data; remove the stale files")
    (total,) = by_total
    first = int(total in by_number and 0 not in by_number)
    stem, digits, of, count = shards[0].groups()
    for number in range(first, first + total):
        if number not in by_number:
            name = f"{stem}{number:0{len(digits)}}{of}{count}{Path(shards[0][0]).suffix}"
            raise InputError(f"{name} is missing: only {len(shards)} of {total} shards are there")
    if len(shards) > total:
        raise InputError(f"{shards[-1][0]} is one shard more than its name allows; remove the stale files")
